// A JSON tree that keeps key order. Only one source file includes the parser's heavy header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace drywood {

constexpr std::size_t max_json_depth = 64;
constexpr std::size_t max_json_bytes = std::size_t{32} << 20;

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;  ///< In file order; keys may repeat.

  Json() = default;
  Json(bool value) : value_(value) {}
  Json(std::int64_t value) : value_(value) {}
  Json(double value) : value_(value) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}

  Json(const Json& other);
  Json(Json&&) noexcept = default;
  Json& operator=(Json other) noexcept {
    value_ = std::move(other.value_);
    return *this;
  }

  bool is_null() const noexcept { return value_.index() == 0; }

  /// The value if it is a `T`: bool, std::int64_t, double, std::string, Array or Object.
  /// Integers that do not fit 64 signed bits are doubles.
  template <class T>
  const T* get() const noexcept {
    return std::get_if<T>(&value_);
  }

  /// The last member with this key, as Python takes it. Null if there is none or this is no object.
  const Json* find(std::string_view key) const noexcept;

  /// Compact JSON text. Numbers read back to the same value.
  std::string dump() const;

 private:
  friend class JsonBuilder;
  using Value =
      std::variant<std::monostate, bool, std::int64_t, double, std::string, Array, Object>;
  Value value_;
};

/// Accepts a byte-order mark, and NaN and Infinity as Python writes them. `name` is for messages.
Json parse_json(std::string_view text, std::string_view name);

/// Says so if the file turns out to be a Git LFS pointer or a web page.
Json read_json_file(const std::filesystem::path& path, std::size_t limit = max_json_bytes);

/// Null if there is no such file.
Json read_json_if_present(const std::filesystem::path& path);

/// Typed reading with messages that name the file and the field. It refers to its `Json`.
class JsonField {
 public:
  JsonField(const Json& root, std::string file) : value_(&root), file_(std::move(file)) {}

  /// A member, which may be absent. This field must be an object, or be null or absent itself.
  JsonField operator[](std::string_view key) const;
  /// The elements of an array. For long arrays, `array()` is cheaper.
  std::vector<JsonField> items() const;

  bool present() const noexcept { return value_ != nullptr; }
  /// Present and not null.
  explicit operator bool() const noexcept { return present() && !value_->is_null(); }
  template <class T>
  bool is() const noexcept {
    return present() && value_->get<T>() != nullptr;
  }

  bool boolean() const;
  /// Also takes a whole number written as 4.0.
  std::size_t integer(std::size_t lowest, std::size_t highest) const;
  double number() const;  ///< Finite.
  const std::string& string() const;
  const Json::Array& array() const;
  const Json::Object& object() const;

  bool boolean_or(bool fallback) const { return *this ? boolean() : fallback; }
  double number_or(double fallback) const { return *this ? number() : fallback; }
  std::string string_or(std::string_view fallback) const {
    return *this ? string() : std::string(fallback);
  }
  /// An array of strings. Empty if the field is absent or null.
  std::vector<std::string> strings_or_none() const;

  /// "file: a.b[2]", to begin a message with.
  std::string where() const;
  /// Throws `corrupt`: expected `what`, found this value.
  [[noreturn]] void expected(std::string_view what) const;

 private:
  JsonField(const Json* value, std::string file, std::string path)
      : value_(value), file_(std::move(file)), path_(std::move(path)) {}

  template <class T>
  const T& require(std::string_view what) const;

  const Json* value_;
  std::string file_;
  std::string path_;
};

}  // namespace drywood
