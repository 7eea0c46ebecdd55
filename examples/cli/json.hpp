// JSON in and out. Only json.cpp includes the whole of nlohmann's slow header.
#pragma once

#include <fmt/format.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drywood::cli {

bool is_utf8(const std::string& text);

/// A member of a valid JSON object as it is written, with the order of keys that `Json` forgets.
std::string_view member_text(std::string_view object, const std::string& key);

/// A parsed value. Reading it as the wrong type fails with a message that says where it stands.
class Json {
 public:
  struct Limits {
    std::size_t depth;
    std::size_t values;
  };

  /// `origin` begins every message, such as "requests.jsonl line 3".
  static Json parse(std::string_view text, const std::string& origin);
  /// The same for a stranger's text, whose tree could take far more memory than the text does.
  static Json parse(std::string_view text, const std::string& origin, Limits limits);

  bool is_string() const;
  bool is_list() const;
  /// Whether it has the value of this JSON text.
  bool equals(std::string_view other) const;
  bool boolean() const;
  std::string string() const;
  double number() const;
  std::uint64_t whole() const;
  std::int64_t integer() const;
  std::vector<Json> items() const;
  std::vector<std::string> keys() const;
  /// A member that is null counts as missing.
  std::optional<Json> find(const std::string& key) const;
  Json at(const std::string& key) const;
  /// Here a member that is null counts.
  bool has(const std::string& key) const;

  [[noreturn]] void reject(std::string_view problem) const;

 private:
  Json(std::shared_ptr<const nlohmann::json> value, std::string place);
  Json child(const nlohmann::json& value, std::string_view name) const;
  void expect(bool found, std::string_view what) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string place_;
};

/// Named results, in the order in which they were added.
class Record {
 public:
  Record& add(std::string_view name, std::string_view text);
  Record& add(std::string_view name, const Record& inner);
  /// A missing or infinite number is null.
  Record& add(std::string_view name, std::optional<double> number);

  template <std::integral Integer>
  Record& add(std::string_view name, Integer value) {
    return add_literal(name, fmt::format("{}", value));
  }

  Record& add(std::string_view name, const std::vector<std::int32_t>& list);
  Record& add(std::string_view name, const std::vector<float>& list);
  Record& add(std::string_view name, const std::vector<std::string>& list);
  Record& add(std::string_view name, const std::vector<Record>& list);
  Record& add_null(std::string_view name) { return add(name, std::optional<double>()); }

  std::string json() const;
  /// Prints one line of JSON, or for people a line for each field that is not null.
  void print(bool as_json) const;

 private:
  struct Field {
    std::string name;
    std::string json;
    std::optional<std::string> plain;
  };

  Record& add_literal(std::string_view name, const std::string& literal);

  std::vector<Field> fields_;
};

}  // namespace drywood::cli
