#include "c/arguments.hpp"

#include "base/file.hpp"
#include "protocols/errors.hpp"
#include "protocols/requests.hpp"

namespace drywood::c_api {
namespace {

constexpr std::size_t max_argument_bytes = std::size_t{256} << 20;
constexpr std::size_t max_argument_values = std::size_t{1} << 24;

void read_fields(const JsonField& body, openai::CompletionRequest& into) {
  openai::read_single_request(body, into, "tenant");
  if (!into.cache_salt.empty()) body["cache_salt"].reject("not supported; give a tenant");
  into.request.options.tenant = body["tenant"].string_or("");
}

}  // namespace

std::string_view text_argument(const char* text, std::string_view name) {
  const std::string_view given = &required(text, name);
  if (given.size() > max_argument_bytes) {
    fail(ErrorCode::limit_exceeded, "{}: more than {} MiB. Send it in parts", name,
         max_argument_bytes >> 20);
  }
  openai::require_utf8(given, name);
  return given;
}

std::filesystem::path path_argument(const char* path, std::string_view name) {
  constexpr bool names_are_bytes = sizeof(std::filesystem::path::value_type) == 1;
  return path_from_utf8(names_are_bytes ? &required(path, name) : text_argument(path, name));
}

void read_json(const char* text, std::string_view name,
               const std::function<void(const JsonField&)>& read) {
  try {
    const Json json =
        parse_strict_json(text_argument(text, name), name, max_json_depth, max_argument_values);
    read(JsonField::of_message(json, std::string(name)));
  } catch (const openai::ApiError& problem) {
    if (problem.code() != std::string_view("unsupported")) throw;
    throw Failure({ErrorCode::unsupported, problem.what()});
  } catch (const Failure& problem) {
    if (problem.error().code != ErrorCode::corrupt) throw;
    throw Failure({ErrorCode::invalid_argument, problem.what()});
  }
}

std::vector<std::string> texts_argument(const char* list, std::string_view name) {
  std::vector<std::string> texts;
  read_json(list, name, [&](const JsonField& json) {
    for (const JsonField& item : json.items()) texts.push_back(item.string());
  });
  return texts;
}

Request request_argument(const char* request, const drywood_adapter* adapter) {
  openai::CompletionRequest parsed;
  read_json(request, "request", [&](const JsonField& body) {
    parsed.response.api = openai::api_of(body);
    read_fields(body, parsed);
  });
  parsed.request.options.adapter = adapter_of(adapter);
  return std::move(parsed.request);
}

GenerateOptions turn_argument(const char* options) {
  if (options == nullptr) return {};
  const Request stand_in{.messages = {{"user"}}};
  openai::CompletionRequest parsed{.request = stand_in, .response = {.api = openai::Api::chat}};
  GenerateOptions turn;
  read_json(options, "options", [&](const JsonField& body) {
    if (body["prompt"]) body["prompt"].reject("a turn has a message in its place");
    read_fields(body, parsed);
    turn = std::exchange(parsed.request.options, {});
    if (merge_key(parsed.request) == merge_key(stand_in)) return;
    body.reject(
        "a turn cannot set messages, tools or how they are rendered. Give them when the chat is "
        "made, and limit reasoning with reasoning_budget");
  });
  return turn;
}

void OptionReader::read(std::string_view key, std::filesystem::path& target) {
  const JsonField json = take(key);
  if (!json) return;
  if (json.string().find('\0') != std::string::npos) json.reject("a path cannot hold a zero byte");
  target = path_from_utf8(json.string());
}

void OptionReader::finish() const {
  for (const auto& [key, value] : object_.members()) {
    if (std::ranges::count(known_, key) != 0) continue;
    std::string keys;
    for (const std::string_view name : known_) keys.append(keys.empty() ? "" : ", ").append(name);
    object_.reject(format_text("unknown key {}; the keys are {}", quote(key), keys));
  }
}

void read_options(const char* options, const std::function<void(OptionReader&)>& read) {
  if (options == nullptr) return;
  read_json(options, "options", [&](const JsonField& object) {
    OptionReader reader(object);
    read(reader);
    reader.finish();
  });
}

}  // namespace drywood::c_api
