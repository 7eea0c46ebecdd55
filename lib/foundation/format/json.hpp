// A JSON tree that keeps key order. Only one source file includes the parser's heavy header.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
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
  Json(std::string_view value) : value_(std::string(value)) {}
  template <std::integral T>
  Json(T value)
      : value_(std::in_range<std::int64_t>(value) ? Value(static_cast<std::int64_t>(value))
                                                  : Value(static_cast<std::uint64_t>(value))) {}
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <class T>
  Json(const std::vector<T>& values) : value_(Array(values.begin(), values.end())) {}

  Json(const Json& other);
  Json(Json&&) noexcept = default;
  Json& operator=(Json other) noexcept {
    value_ = std::move(other.value_);
    return *this;
  }

  bool is_null() const noexcept { return value_.index() == 0; }

  /// The value if it is a `T`: bool, std::int64_t, double, std::string, Array or Object.
  /// `parse_json` makes doubles of the integers that do not fit 64 signed bits. From any other
  /// source they are std::uint64_t if they fit that.
  template <class T>
  const T* get() const noexcept {
    return std::get_if<T>(&value_);
  }

  /// The last member with this key, as Python takes it. Null if there is none or this is no object.
  const Json* find(std::string_view key) const noexcept;

  /// Compact JSON text. Numbers read back to the same value.
  std::string dump() const;
  /// The same for other programs to read: standard JSON, spaced as Python writes it. A whole double
  /// keeps its ".0", a number that is not finite is null, and invalid UTF-8 becomes U+FFFD.
  std::string dump_strict() const;

  /// Appends a member to an object. Null counts as an empty one.
  Json& add(std::string_view key, Json value) &;
  Json&& add(std::string_view key, Json value) && { return std::move(add(key, std::move(value))); }

 private:
  friend class JsonBuilder;
  using Value = std::variant<std::monostate, bool, std::int64_t, double, std::string, Array, Object,
                             std::uint64_t>;
  Value value_;
};

/// Accepts a byte-order mark, and NaN and Infinity as Python writes them. `name` is for messages.
Json parse_json(std::string_view text, std::string_view name);

/// Accepts only standard JSON. A tree takes far more memory than its text, so text from a client
/// needs the limits.
Json parse_strict_json(std::string_view text, std::string_view name,
                       std::size_t max_depth = max_json_depth, std::size_t max_values = SIZE_MAX);

/// Says so if the file turns out to be a Git LFS pointer or a web page.
Json read_json_file(const std::filesystem::path& path, std::size_t limit = max_json_bytes);

/// Null if there is no such file.
Json read_json_if_present(const std::filesystem::path& path);

/// Typed reading with messages that name the file and the field. It refers to its `Json`.
class JsonField {
 public:
  JsonField(const Json& root, std::string file) : value_(&root), file_(std::move(file)) {}
  /// For a request or a response. Messages never quote its strings, which may hold secrets.
  static JsonField of_message(const Json& root, std::string origin) {
    return {&root, std::move(origin), {}, true};
  }

  /// A member, which may be absent. This field must be an object, or be null or absent itself.
  JsonField operator[](std::string_view key) const;
  /// The elements of an array. For long arrays, `array()` is cheaper.
  std::vector<JsonField> items() const;
  /// The members of an object that are not null, in order.
  std::vector<std::pair<std::string_view, JsonField>> members() const;
  /// Requires `present()`.
  const Json& json() const noexcept { return *value_; }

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
  std::int64_t signed_integer(std::int64_t lowest, std::int64_t highest) const;
  double number() const;  ///< Finite.
  double number(double lowest, double highest) const;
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
  /// Throws `corrupt`, naming this field.
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  JsonField(const Json* value, std::string file, std::string path, bool in_message)
      : value_(value), file_(std::move(file)), path_(std::move(path)), in_message_(in_message) {}

  JsonField member(std::string_view key, const Json* value) const;
  std::optional<std::int64_t> whole_number() const noexcept;
  template <class T>
  const T& require(std::string_view what) const;

  const Json* value_;
  std::string file_;
  std::string path_;
  bool in_message_ = false;
};

}  // namespace drywood
