#include "format/json.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/file.hpp"

namespace drywood {
namespace {

void dump_string(std::string_view text, std::string& out) {
  out += '"';
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < 0x20) {
      out += format_text("\\u{:04x}", static_cast<int>(c));
    } else {
      if (c == '"' || c == '\\') out += '\\';
      out += c;
    }
  }
  out += '"';
}

void dump_value(const Json& value, std::string& out) {
  if (const auto* flag = value.get<bool>()) {
    out += *flag ? "true" : "false";
  } else if (const auto* integer = value.get<std::int64_t>()) {
    out += std::to_string(*integer);
  } else if (const auto* number = value.get<double>()) {
    out += std::isfinite(*number) ? format_text("{}", *number)
           : std::isnan(*number)  ? "NaN"
           : *number > 0          ? "Infinity"
                                  : "-Infinity";
  } else if (const auto* text = value.get<std::string>()) {
    dump_string(*text, out);
  } else if (const auto* array = value.get<Json::Array>()) {
    out += '[';
    for (const Json& item : *array) {
      if (&item != array->data()) out += ',';
      dump_value(item, out);
    }
    out += ']';
  } else if (const auto* object = value.get<Json::Object>()) {
    out += '{';
    for (const auto& member : *object) {
      if (&member != object->data()) out += ',';
      dump_string(member.first, out);
      out += ':';
      dump_value(member.second, out);
    }
    out += '}';
  } else {
    out += "null";
  }
}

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

std::string Json::dump() const {
  std::string out;
  dump_value(*this, out);
  return out;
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

JsonField JsonField::operator[](std::string_view key) const {
  if (*this && !is<Json::Object>()) expected("an object");
  return {present() ? value_->find(key) : nullptr, file_,
          path_.empty() ? std::string(key) : format_text("{}.{}", path_, key)};
}

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> fields;
  for (const Json& item : array()) {
    fields.push_back({&item, file_, format_text("{}[{}]", path_, fields.size())});
  }
  return fields;
}

bool JsonField::boolean() const { return require<bool>("true or false"); }
const std::string& JsonField::string() const { return require<std::string>("a string"); }
const Json::Array& JsonField::array() const { return require<Json::Array>("an array"); }
const Json::Object& JsonField::object() const { return require<Json::Object>("an object"); }

std::size_t JsonField::integer(std::size_t lowest, std::size_t highest) const {
  std::int64_t value = -1;
  if (is<std::int64_t>()) {
    value = *value_->get<std::int64_t>();
  } else if (is<double>()) {
    const double real = *value_->get<double>();
    if (std::abs(real) < 0x1p53 && real == std::floor(real))
      value = static_cast<std::int64_t>(real);
  }
  if (std::cmp_less(value, lowest) || std::cmp_greater(value, highest)) {
    expected(format_text("an integer from {} to {}", lowest, highest));
  }
  return static_cast<std::size_t>(value);
}

double JsonField::number() const {
  if (is<std::int64_t>()) return static_cast<double>(*value_->get<std::int64_t>());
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
  return path_.empty() ? file_ : format_text("{}: {}", file_, quote(path_));
}

void JsonField::expected(std::string_view what) const {
  const std::string found = !present()           ? "nothing"
                            : is<Json::Object>() ? "an object"
                            : is<Json::Array>()  ? "an array"
                            : is<std::string>()  ? quote(*value_->get<std::string>())
                                                 : value_->dump();
  fail(ErrorCode::corrupt, "{}: expected {}, found {}", where(), what, found);
}

}  // namespace drywood
