#include "format/json.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/utf8.hpp"

namespace drywood {
namespace {

// The compact form is part of the bytes of `.dw` files, so it must never change.
struct JsonWriter {
  void write(std::string_view text) {
    constexpr std::string_view named = "\b\f\n\r\t";
    out += '"';
    while (!text.empty()) {
      const Utf8Char next = read_utf8(text);
      const char first = text[0];
      if (strict && !next.valid) {
        append_utf8(out, replacement_character);
      } else if (strict && named.find(first) != named.npos) {
        out += {'\\', "bfnrt"[named.find(first)]};
      } else if (next.code < 0x20) {
        out += format_text("\\u{:04x}", static_cast<int>(first));
      } else {
        if (first == '"' || first == '\\') out += '\\';
        out += text.substr(0, next.size);
      }
      text.remove_prefix(next.size);
    }
    out += '"';
  }

  void write(double number) {
    if (!std::isfinite(number)) {
      out += strict ? "null" : std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
      return;
    }
    const std::string shortest = format_text("{}", number);
    out += shortest;
    if (strict && shortest.find_first_of(".e") == shortest.npos) out += ".0";
  }

  void write_value(const Json& value) {
    const char* const comma = strict ? ", " : ",";
    if (const auto* flag = value.get<bool>()) {
      out += *flag ? "true" : "false";
    } else if (const auto* integer = value.get<std::int64_t>()) {
      out += std::to_string(*integer);
    } else if (const auto* large = value.get<std::uint64_t>()) {
      out += std::to_string(*large);
    } else if (const auto* number = value.get<double>()) {
      write(*number);
    } else if (const auto* text = value.get<std::string>()) {
      write(*text);
    } else if (const auto* array = value.get<Json::Array>()) {
      out += '[';
      for (const Json& item : *array) {
        if (&item != array->data()) out += comma;
        write_value(item);
      }
      out += ']';
    } else if (const auto* object = value.get<Json::Object>()) {
      out += '{';
      for (const auto& member : *object) {
        if (&member != object->data()) out += comma;
        write(member.first);
        out += strict ? ": " : ":";
        write_value(member.second);
      }
      out += '}';
    } else {
      out += "null";
    }
  }

  std::string text_of(const Json& value) && {
    write_value(value);
    return std::move(out);
  }

  bool strict;
  std::string out{};
};

}  // namespace

// The variant's own copy, in libstdc++ 12, jumps to a wild address if an allocation fails.
Json::Json(const Json& other)
    : value_(std::visit([](auto copy) { return Value(std::move(copy)); }, other.value_)) {}

const Json* Json::find(std::string_view key) const noexcept {
  const auto* object = get<Object>();
  if (object == nullptr) return nullptr;
  const auto found = std::find_if(object->rbegin(), object->rend(),
                                  [&](const auto& member) { return member.first == key; });
  return found == object->rend() ? nullptr : &found->second;
}

std::string Json::dump() const { return JsonWriter{false}.text_of(*this); }
std::string Json::dump_strict() const { return JsonWriter{true}.text_of(*this); }

Json& Json::add(std::string_view key, Json value) & {
  if (is_null()) value_ = Object();
  std::get<Object>(value_).emplace_back(key, std::move(value));
  return *this;
}

Json read_json_if_present(const std::filesystem::path& path) {
  return file_present(path) ? read_json_file(path) : Json();
}

template <class T>
const T& JsonField::require(std::string_view what) const {
  const T* typed = present() ? value_->get<T>() : nullptr;
  if (typed == nullptr) expected(what);
  return *typed;
}

JsonField JsonField::member(std::string_view key, const Json* value) const {
  return {value, file_, path_.empty() ? std::string(key) : format_text("{}.{}", path_, key),
          in_message_};
}

JsonField JsonField::operator[](std::string_view key) const {
  if (*this && !is<Json::Object>()) expected("an object");
  return member(key, present() ? value_->find(key) : nullptr);
}

std::vector<std::pair<std::string_view, JsonField>> JsonField::members() const {
  std::vector<std::pair<std::string_view, JsonField>> fields;
  for (const auto& [key, value] : object()) {
    if (!value.is_null()) fields.emplace_back(key, member(key, &value));
  }
  return fields;
}

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> fields;
  for (const Json& item : array()) {
    fields.push_back({&item, file_, format_text("{}[{}]", path_, fields.size()), in_message_});
  }
  return fields;
}

bool JsonField::boolean() const { return require<bool>("true or false"); }
const std::string& JsonField::string() const { return require<std::string>("a string"); }
const Json::Array& JsonField::array() const { return require<Json::Array>("an array"); }
const Json::Object& JsonField::object() const { return require<Json::Object>("an object"); }

std::optional<std::int64_t> JsonField::whole_number() const noexcept {
  if (is<std::int64_t>()) return *value_->get<std::int64_t>();
  const double real = is<double>() ? *value_->get<double>() : 0.5;
  if (std::abs(real) < 0x1p53 && real == std::floor(real)) return static_cast<std::int64_t>(real);
  return std::nullopt;
}

std::size_t JsonField::integer(std::size_t lowest, std::size_t highest) const {
  const auto checked = [&](auto value) {
    if (std::cmp_less(value, lowest) || std::cmp_greater(value, highest)) {
      expected(format_text("an integer from {} to {}", lowest, highest));
    }
    return static_cast<std::size_t>(value);
  };
  return is<std::uint64_t>() ? checked(*value_->get<std::uint64_t>())
                             : checked(whole_number().value_or(-1));
}

std::int64_t JsonField::signed_integer(std::int64_t lowest, std::int64_t highest) const {
  const auto value = whole_number();
  if (value && *value >= lowest && *value <= highest) return *value;
  expected(format_text("an integer from {} to {}", lowest, highest));
}

double JsonField::number(double lowest, double highest) const {
  if (const double value = number(); value >= lowest && value <= highest) return value;
  expected(format_text("a number from {} to {}", lowest, highest));
}

double JsonField::number() const {
  if (is<std::int64_t>()) return static_cast<double>(*value_->get<std::int64_t>());
  if (is<std::uint64_t>()) return static_cast<double>(*value_->get<std::uint64_t>());
  const double value = require<double>("a number");
  if (!std::isfinite(value)) expected("a finite number");
  return value;
}

std::vector<std::string> JsonField::strings_or_none() const {
  std::vector<std::string> strings;
  if (!*this) return strings;
  for (const JsonField& item : items()) strings.push_back(item.string());
  return strings;
}

std::string JsonField::where() const {
  if (path_.empty()) return file_;
  return format_text("{}: {}", file_, in_message_ ? path_ : quote(path_));
}

void JsonField::reject(std::string_view problem) const {
  fail(ErrorCode::corrupt, "{}: {}", where(), problem);
}

void JsonField::expected(std::string_view what) const {
  if (in_message_ && !present()) {
    const std::size_t dot = path_.rfind('.');
    const JsonField parent(nullptr, file_, dot == path_.npos ? "" : path_.substr(0, dot), true);
    parent.reject(format_text("\"{}\" is missing", path_.substr(dot + 1)));
  }
  const std::string found = !present()           ? "nothing"
                            : is<Json::Object>() ? (in_message_ ? "object" : "an object")
                            : is<Json::Array>()  ? (in_message_ ? "array" : "an array")
                            : !is<std::string>() ? value_->dump()
                            : in_message_        ? "text"
                                                 : quote(*value_->get<std::string>());
  reject(format_text("expected {}, found {}", what, found));
}

}  // namespace drywood
