// Reads the text, the bytes and the JSON that a C host passes.
#pragma once

#include <filesystem>
#include <functional>

#include "c/handles.hpp"
#include "protocols/field_values.hpp"
#include "protocols/records.hpp"

namespace drywood::c_api {

/// Throws unless it is valid UTF-8.
std::string_view text_argument(const char* text, std::string_view name);
/// Where the system's file names are bytes, these need not be UTF-8.
std::filesystem::path path_argument(const char* path, std::string_view name);

template <class T>
std::span<const T> span_argument(const T* values, std::size_t count, std::string_view name) {
  if (values == nullptr && count != 0) reject_null(name);
  return {values, count};
}

/// Parses `text` for `read`. Whatever either refuses is the caller's mistake, not a damaged file.
void read_json(const char* text, std::string_view name,
               const std::function<void(const JsonField&)>& read);

std::vector<std::string> texts_argument(const char* list, std::string_view name);

/// Has "messages" or a "prompt", and any field of the request's table.
Request request_argument(const char* request, const drywood_adapter* adapter);
/// The fields of a request that can differ between the turns of a chat.
GenerateOptions turn_argument(const char* options);

/// Reads the members of an object, each into a target that keeps its value if there is none.
class OptionReader {
 public:
  static constexpr NumberRange any_size{0, 0x1p62};

  explicit OptionReader(const JsonField& object) : object_(object) {}

  /// The member, which then counts as known.
  JsonField take(std::string_view key) {
    known_.push_back(key);
    return object_[key];
  }

  template <class T>
  void read(std::string_view key, T& target, NumberRange accepted = {}) {
    if (const JsonField json = take(key))
      openai::read_value(json, {.name = key, .accepted = accepted}, target);
  }
  void read(std::string_view key, std::filesystem::path& target);

  template <class Target, class Value>
  void choose(std::string_view key, Target& target, const Spellings<Value>& choices) {
    const JsonField json = take(key);
    if (!json) return;
    std::string names;
    for (const auto& [name, value] : choices) {
      if (name == json.string()) return void(target = value);
      names.append(names.empty() ? "" : ", ").append(name);
    }
    json.reject("expected one of " + names);
  }

  /// The two options that all who compute have.
  template <class Options>
  void read_threads(Options& options) {
    read("threads", options.threads, {0, 1024});
    read("low_priority", options.low_priority);
  }

  /// Refuses a member that has not been asked for, since it is most likely a typo.
  void finish() const;

 private:
  JsonField object_;
  std::vector<std::string_view> known_;
};

/// `read_json` for an object whose keys must all be known. Null is an empty one.
void read_options(const char* options, const std::function<void(OptionReader&)>& read);

}  // namespace drywood::c_api
