#include "cli/chat_settings.hpp"

#include "protocols/field_values.hpp"
#include "protocols/foreign_fields.hpp"
#include "protocols/requests.hpp"

namespace drywood::cli {
namespace {

/// The table has one field for a constraint, and JSON has a key for each kind.
constexpr std::string_view constraint_kinds[]{"json_schema", "regex", "grammar", "choices",
                                              "response_format"};

bool is_constraint_kind(std::string_view name) {
  return std::ranges::count(constraint_kinds, name) != 0;
}

struct Setting {
  std::string name;
  Json value;
  std::string_view help{};
};

/// The fields that a `Chat` takes from its host, and whose effect shows in the answer.
std::vector<Setting> settings_of(const Request& request) {
  std::vector<Setting> settings;
  const auto in_options = [&](const void* member) {
    const std::less<const void*> less;
    return !less(member, &request.options) && less(member, &request.options + 1);
  };
  for_each_request_field(request, [&]<class Field>(const Field& field, const auto& value) {
    const void* const member = &value;
    const bool taken =
        in_options(member) || member == &request.tools || member == &request.render.variables;
    if (!taken || !openai::in_scope(field, true) || !field.affects_output) return;
    if (field.name.ends_with("logprobs")) return;
    const Json json = openai::write_value(value, field);
    if (member == &request.options.constraint) {
      for (const std::string_view kind : constraint_kinds) {
        const Json* const source = json.find(kind);
        settings.push_back({std::string(kind), source != nullptr ? *source : Json()});
      }
      return;
    }
    settings.push_back({std::string(field.name), json});
    if constexpr (std::is_same_v<Field, SamplingField>) settings.back().help = field.help;
  });
  return settings;
}

/// Takes the spelling of a flag too, and other servers' names.
std::string setting_named(std::string typed) {
  typed.erase(0, typed.find_first_not_of('-'));
  std::ranges::replace(typed, '-', '_');
  const std::vector<std::string> names = ChatSettings::names();
  const std::string_view usual = openai::usual_name(typed);
  if (std::ranges::count(names, usual) != 0) return std::string(usual);
  const std::string guess = did_you_mean(typed, names);
  fail("there is no setting {}{}", quote(typed), guess.empty() ? ". /set lists them" : guess);
}

void replace_change(Json::Object& changes, std::string_view name, const Json& value) {
  std::erase_if(changes, [&](const auto& change) {
    return change.first == name || (is_constraint_kind(name) && is_constraint_kind(change.first));
  });
  if (!value.is_null()) changes.emplace_back(name, value);
}

std::string short_text(const Json& value) {
  if (const double* real = value.get<double>()) return format_text("{:.6g}", *real);
  const std::string text = value.dump_strict();
  if (text == "null" || text == "[]" || text == R"("")") return "-";
  return text.size() <= 56 ? text : text.substr(0, valid_utf8_size(text.substr(0, 53))) + "...";
}

}  // namespace

ChatSettings::ChatSettings(const Model& model, const Options& flags)
    : model_(model), flags_(flags), request_{.options = flags.generate, .tools = flags.tools} {}

std::vector<std::string> ChatSettings::names() {
  std::vector<std::string> names;
  for (const Setting& setting : settings_of({})) names.push_back(setting.name);
  return names;
}

void ChatSettings::set(const std::string& name, const std::string& value) {
  const std::string key = setting_named(name);
  const auto set_to = [&](const Json& json) {
    Json::Object changes = changes_;
    replace_change(changes, key, json);
    apply(std::move(changes), "/set");
  };
  if (value == "default") return set_to(Json());
  const Result<Json> json =
      guard([&] { return parse_strict_json(value.starts_with('.') ? '0' + value : value, key); });
  if (!json) return set_to(value);
  // A stop string or a pattern may happen to be JSON.
  const Status status = guard([&] { set_to(*json); });
  if (!status && !guard([&] { set_to(value); })) unwrap(status);
}

std::string ChatSettings::set_all(const JsonField& request) {
  const std::vector<std::string> known = names();
  Json::Object changes;
  std::string unused;
  for (const auto& [given, value] : request.members()) {
    // Clients write null for what they leave unset, also beside another name for the same setting.
    if (given == "messages" || value.json().is_null()) continue;
    const std::string_view name = openai::usual_name(given);
    if (std::ranges::count(known, name) != 0) {
      replace_change(changes, name, value.json());
    } else {
      unused += (unused.empty() ? "" : ", ") + quote(given);
    }
  }
  apply(std::move(changes), request.where());
  return unused;
}

void ChatSettings::apply(Json::Object changes, const std::string& origin) {
  // A request is only read and checked with a message.
  openai::CompletionRequest parsed{
      .request = {.messages = {{"user", ""}}, .options = flags_.generate, .tools = flags_.tools},
      .response = {.api = openai::Api::chat}};
  const Json body = changes;
  openai::read_request(JsonField(body, origin), parsed);
  check_tools(parsed.request);
  if (const Constraint& constraint = parsed.request.options.constraint) {
    unwrap(Matcher::create(model_.tokenizer(), constraint));
  }
  request_ = std::move(parsed.request);
  changes_ = std::move(changes);
}

std::string ChatSettings::describe(const std::string& name) const {
  const std::string only = name.empty() ? name : setting_named(name);
  Request shown = request_;
  shown.options.sampling = resolve_sampling(shown.options.sampling, model_.info().sampling);
  shown.options.sampling.seed = request_.options.sampling.seed;
  std::string text;
  for (Setting& setting : settings_of(shown)) {
    if (!only.empty() && setting.name != only) continue;
    // As it is typed, for no limit.
    if (setting.name != "seed" && setting.value.dump() == Json(max_token_count).dump())
      setting.value = -1;
    const std::string_view help =
        only.empty() ? setting.help.substr(0, setting.help.find(" (")) : "";
    const std::string line =
        format_text("{:<21} {:<7} {}", setting.name, short_text(setting.value), help);
    text.append(trimmed(line)) += '\n';
  }
  return text;
}

Json::Object ChatSettings::members() const {
  Json::Object members = changes_;
  if (request_.tools.empty()) return members;
  replace_change(members, "tools", openai::write_value(request_.tools, {.name = "tools"}));
  return members;
}

}  // namespace drywood::cli
