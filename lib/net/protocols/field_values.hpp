// The JSON of each type that a field of a request can have: a `read_value` and a `write_value`.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "base/strings.hpp"
#include "format/json.hpp"
#include "request/fields.hpp"

namespace drywood::openai {

template <class T>
void read_value(const JsonField& json, const RequestField& field, std::optional<T>& value);
template <class T>
Json write_value(const std::optional<T>& value, const RequestField& field);

inline void read_value(const JsonField& json, const RequestField& /*field*/, bool& value) {
  value = json.boolean();
}
inline Json write_value(bool value, const RequestField& /*field*/) { return value; }

template <class T>
requires std::is_arithmetic_v<T>
void read_value(const JsonField& json, const RequestField& field, T& value) {
  const auto [least, most] = field.accepted;
  if constexpr (std::is_floating_point_v<T>) {
    value = static_cast<T>(json.number(least, most));
  } else if constexpr (std::is_signed_v<T>) {
    value = static_cast<T>(json.signed_integer(static_cast<T>(least), static_cast<T>(most)));
  } else {
    value = json.integer(static_cast<T>(least), field.accepted.most_whole());
  }
}
/// A count beyond what a server accepts has the same effect as the largest that it does.
template <class T>
requires std::is_arithmetic_v<T> Json write_value(T value, const RequestField& field) {
  if constexpr (std::is_unsigned_v<T>) {
    return std::min<std::uint64_t>(value, field.accepted.most_whole());
  } else {
    return value;
  }
}

inline void read_value(const JsonField& json, const RequestField& /*field*/, std::string& text) {
  text = json.string();
}
inline void require_utf8(std::string_view text, std::string_view name) {
  if (const std::size_t valid = valid_utf8_size(text); valid < text.size()) {
    fail(ErrorCode::invalid_argument, "{}: expected UTF-8, found a bad byte at offset {}", name,
         valid);
  }
}
/// Some servers answer invalid UTF-8 with a 500, which would count as a failure of theirs.
inline Json write_value(const std::string& text, const RequestField& field) {
  require_utf8(text, field.name);
  return text;
}

inline void read_value(const JsonField& json, const RequestField& field, Milliseconds& time) {
  time = Milliseconds(json.number(field.accepted.least, field.accepted.most));
}
inline Json write_value(Milliseconds time, const RequestField& /*field*/) { return time.count(); }

inline void read_value(const JsonField& json, const RequestField& field,
                       std::chrono::system_clock::time_point& time) {
  const std::size_t seconds = json.integer(0, field.accepted.most_whole());
  time = std::chrono::system_clock::time_point(std::chrono::seconds(seconds));
}
inline Json write_value(std::chrono::system_clock::time_point time, const RequestField& /*field*/) {
  return std::chrono::floor<std::chrono::seconds>(time.time_since_epoch()).count();
}

/// No request has one in its JSON. A server offers its adapters as models.
inline void read_value(const JsonField& json, const RequestField& /*field*/, Adapter& /*adapter*/) {
  json.reject("name an adapter as the model");
}
inline Json write_value(const Adapter& adapter, const RequestField& /*field*/) {
  return adapter.fingerprint();
}

inline bool in_scope(const RequestField& field, bool chat) {
  return field.scope == FieldScope::all ||
         field.scope == (chat ? FieldScope::chat : FieldScope::text);
}

/// A string, or a list of parts that are all text. Absent or null is empty.
std::string read_content(const JsonField& content);
/// JSON that a host has given, so that a mistake in it is an `invalid_argument`.
Json parse_given_object(std::string_view text, std::string_view name);
/// The text of a JSON Schema, which may itself be given in a string.
std::string read_schema(const JsonField& json);

void read_value(const JsonField& json, const RequestField& field, Message& message);
Json write_value(const Message& message, const RequestField& field);
Json write_value(const ToolCall& call, const RequestField& field);

/// An object with a function's name, description and schema.
Tool read_function(const JsonField& json);
/// Each is a function, either under the key "function" or on its own.
void read_value(const JsonField& json, const RequestField& field, std::vector<Tool>& tools);
Json write_value(const Tool& tool, const RequestField& field);

void read_value(const JsonField& json, const RequestField& field, ToolChoice& choice);
Json write_value(ToolChoice choice, const RequestField& field);

/// In OpenAI's map of biases, this is the largest size, and its negative rules a token out.
constexpr float max_mapped_bias = 100;

/// OpenAI's map from id to number, or llama.cpp's list of pairs, where `false` rules a token out.
/// Only the list can hold every bias exactly, so that is what is written.
inline void read_value(const JsonField& json, const RequestField& /*field*/,
                       std::vector<LogitBias>& biases) {
  biases.clear();
  if (json.is<Json::Array>()) {
    for (const JsonField& item : json.items()) {
      const std::vector<JsonField> pair = item.items();
      if (pair.size() != 2) item.expected("a token id and its bias");
      const bool banned = pair[1].is<bool>() && !pair[1].boolean();
      biases.push_back(
          {static_cast<Token>(pair[0].integer(0, INT32_MAX)),
           banned ? -INFINITY : static_cast<float>(pair[1].number(-FLT_MAX, FLT_MAX))});
    }
    return;
  }
  for (const auto& [key, member] : json.members()) {
    const std::uint64_t id = parse_unsigned(key).value_or(UINT64_MAX);
    if (id > INT32_MAX) json.reject("expected token ids as its keys");
    const auto bias = static_cast<float>(member.number(-max_mapped_bias, max_mapped_bias));
    biases.push_back({static_cast<Token>(id), bias == -max_mapped_bias ? -INFINITY : bias});
  }
}
inline Json write_value(const LogitBias& entry, const RequestField& /*field*/) {
  const Json bias = entry.bias == -INFINITY ? Json(false) : Json(static_cast<double>(entry.bias));
  return Json::Array{Json(entry.token), bias};
}

/// What OpenAI's `json_object` stands for.
constexpr std::string_view any_object_schema = R"({"type": "object"})";

/// JSON has a key for each kind of constraint, and `field.name` says which one this is.
void read_value(const JsonField& json, const RequestField& field, Constraint& constraint);
/// An object with that one key, or null for no constraint.
Json write_value(const Constraint& constraint, const RequestField& field);

/// One string may stand for a list of strings.
template <class T>
void read_value(const JsonField& json, const RequestField& field, std::vector<T>& values) {
  const bool single = std::is_same_v<T, std::string> && json.is<std::string>();
  values.clear();
  for (const JsonField& item : single ? std::vector{json} : json.items()) {
    read_value(item, field, values.emplace_back());
  }
}
template <class T>
Json write_value(const std::vector<T>& values, const RequestField& field) {
  Json::Array items;
  items.reserve(values.size());
  for (const T& value : values) items.push_back(write_value(value, field));
  return items;
}

template <class T>
void read_value(const JsonField& json, const RequestField& field, std::optional<T>& value) {
  read_value(json, field, value.emplace());
}
template <class T>
Json write_value(const std::optional<T>& value, const RequestField& field) {
  return value ? write_value(*value, field) : Json();
}

}  // namespace drywood::openai
