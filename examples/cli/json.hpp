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

/// A parsed value. Reading it as the wrong type fails with a message that says where it stands.
class Json {
 public:
  /// `origin` begins every message, such as "requests.jsonl line 3".
  static Json parse(std::string_view text, const std::string& origin);

  bool is_string() const;
  std::string string() const;
  double number() const;
  std::uint64_t whole() const;
  std::vector<Json> items() const;
  std::vector<std::string> keys() const;
  /// A member that is null counts as missing.
  std::optional<Json> find(const std::string& key) const;
  Json at(const std::string& key) const;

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
  Record& add(std::string_view name, const std::vector<Record>& list);

  /// Prints one line of JSON, or for people a line for each field that is not null.
  void print(bool as_json) const;

 private:
  struct Field {
    std::string name;
    std::string json;
    std::optional<std::string> plain;
  };

  Record& add_literal(std::string_view name, const std::string& literal);
  std::string json() const;

  std::vector<Field> fields_;
};

}  // namespace drywood::cli
