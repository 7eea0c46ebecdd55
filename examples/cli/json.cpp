#include "json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "console.hpp"
#include "failure.hpp"

namespace drywood::cli {
namespace {

std::string json_literal(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

template <class Item, class Spell>
std::string json_list(const std::vector<Item>& list, Spell spell) {
  std::string items;
  for (const Item& item : list) items += (items.empty() ? "" : ", ") + spell(item);
  return "[" + items + "]";
}

/// Visits each bracket, comma and colon outside strings, with the brackets open there, its own too.
template <class Visit>
void for_each_mark(std::string_view text, Visit visit) {
  std::size_t depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (c == '\\') ++at;
    if (quoted || std::string_view("[]{},:").find(c) == std::string_view::npos) continue;
    if (c == '[' || c == '{') ++depth;
    visit(at, depth);
    if ((c == ']' || c == '}') && depth > 0) --depth;
  }
}

}  // namespace

std::string_view member_text(std::string_view object, const std::string& key) {
  std::string_view found;
  std::size_t start = 0;
  bool wanted = false;
  for_each_mark(object, [&](std::size_t at, std::size_t depth) {
    if (depth != 1) return;
    const std::string_view before = object.substr(start, at - start);
    if (wanted) found = before;
    wanted = object[at] == ':' && nlohmann::json::parse(before) == key;
    start = at + 1;
  });
  return found;
}

bool is_utf8(const std::string& text) {
  try {
    return !nlohmann::json(text).dump().empty();
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

Json::Json(std::shared_ptr<const nlohmann::json> value, std::string place)
    : value_(std::move(value)), place_(std::move(place)) {}

Json Json::parse(std::string_view text, const std::string& origin) {
  // The parser would take a zero byte for the end, and overlook what follows.
  if (text.find('\0') != std::string_view::npos) fail("{}: not JSON: it has a zero byte", origin);
  try {
    return {std::make_shared<const nlohmann::json>(nlohmann::json::parse(text)), origin};
  } catch (const nlohmann::json::exception& error) {
    std::string_view cause = error.what();  // "[json.exception.NAME] CAUSE; last read: 'TEXT'"
    cause = cause.substr(cause.find(' ') + 1);
    // The origin of a single line has that line's true number.
    constexpr std::string_view first_line = "parse error at line 1, ";
    if (cause.starts_with(first_line)) cause.remove_prefix(first_line.size());
    fail("{}: not JSON: {}", origin, cause.substr(0, cause.find("; last read")).substr(0, 200));
  }
}

Json Json::parse(std::string_view text, const std::string& origin, Limits limits) {
  std::size_t values = 0;
  for_each_mark(text, [&](std::size_t at, std::size_t depth) {
    if (depth > limits.depth) fail("{}: nested over {} deep", origin, limits.depth);
    const bool begins_value = text[at] == '[' || text[at] == '{' || text[at] == ',';
    if (begins_value && ++values > limits.values) {
      fail("{}: more than {} values", origin, limits.values);
    }
  });
  return parse(text, origin);
}

void Json::reject(std::string_view problem) const { fail("{}: {}", place_, problem); }

void Json::expect(bool found, std::string_view what) const {
  if (found) return;
  reject(fmt::format("expected {}, found {}", what,
                     value_->is_number() ? json_literal(*value_) : value_->type_name()));
}

Json Json::child(const nlohmann::json& value, std::string_view name) const {
  return {{value_, &value}, place_ + std::string(name)};
}

bool Json::is_string() const { return value_->is_string(); }

bool Json::is_list() const { return value_->is_array(); }

bool Json::equals(std::string_view other) const { return *value_ == nlohmann::json::parse(other); }

bool Json::boolean() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

std::string Json::string() const {
  expect(is_string(), "a string");
  return value_->get<std::string>();
}

double Json::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

std::uint64_t Json::whole() const {
  if (value_->is_number_unsigned()) return value_->get<std::uint64_t>();
  // Spreadsheets and data frames write 16 as 16.0.
  const double real = value_->is_number_float() ? number() : -1;
  expect(real >= 0 && real < 0x1p53 && real == std::floor(real), "a whole number of 0 or more");
  return static_cast<std::uint64_t>(real);
}

std::int64_t Json::integer() const {
  const double real = number();
  const bool exact = value_->is_number_integer() && real < 0x1p63;
  expect(exact || (std::abs(real) < 0x1p53 && real == std::floor(real)), "a whole number");
  return value_->get<std::int64_t>();
}

std::vector<Json> Json::items() const {
  expect(value_->is_array(), "a list");
  std::vector<Json> all;
  for (const auto& item : *value_) all.push_back(child(item, fmt::format("[{}]", all.size())));
  return all;
}

std::vector<std::string> Json::keys() const {
  expect(value_->is_object(), "an object");
  std::vector<std::string> all;
  for (const auto& member : value_->items()) all.push_back(member.key());
  return all;
}

std::optional<Json> Json::find(const std::string& key) const {
  expect(value_->is_object(), "an object");
  const auto member = value_->find(key);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return child(*member, ": " + key);
}

Json Json::at(const std::string& key) const {
  auto member = find(key);
  if (!member) reject(fmt::format("\"{}\" is missing", key));
  return *std::move(member);
}

bool Json::has(const std::string& key) const { return value_->contains(key); }

Record& Record::add_literal(std::string_view name, const std::string& literal) {
  fields_.push_back({std::string(name), literal, literal});
  return *this;
}

Record& Record::add(std::string_view name, std::string_view text) {
  fields_.push_back({std::string(name), json_literal(text), std::string(text)});
  return *this;
}

Record& Record::add(std::string_view name, const Record& inner) {
  return add_literal(name, inner.json());
}

Record& Record::add(std::string_view name, std::optional<double> number) {
  fields_.push_back({std::string(name), "null", std::nullopt});
  if (number) {
    fields_.back().json = json_literal(*number);
    fields_.back().plain = fmt::format("{:.6g}", *number);
  }
  return *this;
}

Record& Record::add(std::string_view name, const std::vector<std::int32_t>& list) {
  return add_literal(name, json_list(list, [](std::int32_t item) { return std::to_string(item); }));
}

Record& Record::add(std::string_view name, const std::vector<float>& list) {
  return add_literal(name, json_list(list, json_literal));
}

Record& Record::add(std::string_view name, const std::vector<std::string>& list) {
  return add_literal(name, json_list(list, json_literal));
}

Record& Record::add(std::string_view name, const std::vector<Record>& list) {
  return add_literal(name, json_list(list, [](const Record& item) { return item.json(); }));
}

std::string Record::json() const {
  std::string members;
  for (const Field& field : fields_) {
    members += fmt::format("{}\"{}\": {}", members.empty() ? "" : ", ", field.name, field.json);
  }
  return "{" + members + "}";
}

void Record::print(bool as_json) const {
  if (as_json) return cli::print(json() + '\n');
  for (const Field& field : fields_) {
    if (field.plain) cli::print(fmt::format("{:<16} {}\n", field.name, *field.plain));
  }
}

}  // namespace drywood::cli
