// Builds a `Json` from nlohmann-json's events.
#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/file.hpp"
#include "format/file_diagnostics.hpp"
#include "format/json.hpp"

namespace drywood {
namespace {

struct NonFinite {
  std::string_view word;
  double value;
};
constexpr std::array non_finite_words{
    NonFinite{"NaN", std::numeric_limits<double>::quiet_NaN()},
    NonFinite{"Infinity", std::numeric_limits<double>::infinity()},
    NonFinite{"-Infinity", -std::numeric_limits<double>::infinity()}};

/// Rewrites Python's bare NaN and Infinity as {"__float__":"NaN"}, which is valid JSON and is how
/// transformers itself spells them.
std::string wrap_non_finite(std::string_view text) {
  std::string out;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word = std::find_if(
        non_finite_words.begin(), non_finite_words.end(),
        [&](const NonFinite& entry) { return !in_string && text.starts_with(entry.word); });
    if (word != non_finite_words.end()) {
      out += format_text(R"({{"__float__":"{}"}})", word->word);
      text.remove_prefix(word->word.size());
      continue;
    }
    if (text[0] == '"') in_string = !in_string;
    const std::string_view piece = text.substr(0, in_string && text[0] == '\\' ? 2 : 1);
    out += piece;
    text.remove_prefix(piece.size());
  }
  return out;
}

}  // namespace

class JsonBuilder {
 public:
  explicit JsonBuilder(std::string_view name) : name_(name) {}
  /// For `parse_strict_json`.
  JsonBuilder(std::string_view name, std::size_t max_depth, std::size_t max_values)
      : name_(name), strict_(true), max_depth_(max_depth), max_values_(max_values) {}

  /// `json::sax_parse` does the same, but adds 60 KB of readers for binary formats to every host.
  bool parse(std::string_view text) {
    using Input = decltype(nlohmann::detail::input_adapter(text));
    return nlohmann::detail::parser<nlohmann::json, Input>(nlohmann::detail::input_adapter(text))
        .sax_parse(this);
  }
  Json take() { return std::move(root_); }
  std::size_t error_offset() const { return error_offset_; }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return strict_ || std::in_range<std::int64_t>(value) ? add(value)
                                                         : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_array(std::size_t /*size*/) { return open(Json::Array{}); }
  bool start_object(std::size_t /*size*/) { return open(Json::Object{}); }
  bool key(std::string& key) {
    std::get<Json::Object>(open_.back().value_).emplace_back(key, Json{});
    return true;
  }
  bool end_array() { return add(close()); }
  bool end_object() {
    Json object = close();
    const Json* wrapped =
        !strict_ && object.get<Json::Object>()->size() == 1 ? object.find("__float__") : nullptr;
    if (const auto* word = wrapped != nullptr ? wrapped->get<std::string>() : nullptr) {
      for (const NonFinite& entry : non_finite_words) {
        if (*word == entry.word) return add(entry.value);
      }
    }
    return add(std::move(object));
  }
  bool parse_error(std::size_t offset, const std::string& /*token*/, const std::exception& error) {
    error_offset_ = offset;
    if (!strict_) return false;
    std::string_view cause = error.what();  // "[json.exception.NAME] CAUSE; last read: 'TEXT'"
    cause.remove_prefix(cause.find(' ') + 1);
    // If the text is one line of a file, its name has that line's true number.
    constexpr std::string_view first_line = "parse error at line 1, ";
    if (cause.starts_with(first_line)) cause.remove_prefix(first_line.size());
    fail(ErrorCode::corrupt, "{}: not JSON: {}", name_,
         cause.substr(0, cause.find("; last read")).substr(0, 200));
  }

 private:
  bool open(Json container) {
    if (open_.size() == max_depth_) {
      if (strict_) fail(ErrorCode::limit_exceeded, "{}: nested over {} deep", name_, max_depth_);
      fail(ErrorCode::limit_exceeded, "{}: JSON is nested deeper than the limit of {}", name_,
           max_json_depth);
    }
    open_.push_back(std::move(container));
    return true;
  }

  Json close() {
    Json container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  bool add(Json value) {
    if (++values_ > max_values_) {
      fail(ErrorCode::limit_exceeded, "{}: more than {} values", name_, max_values_);
    }
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* array = std::get_if<Json::Array>(&open_.back().value_)) {
      array->push_back(std::move(value));
    } else {
      std::get<Json::Object>(open_.back().value_).back().second = std::move(value);
    }
    return true;
  }

  std::string_view name_;
  bool strict_ = false;
  std::size_t max_depth_ = max_json_depth;
  std::size_t max_values_ = SIZE_MAX;
  std::size_t values_ = 0;
  std::vector<Json> open_;
  Json root_;
  std::size_t error_offset_ = 0;
};

Json parse_json(std::string_view text, std::string_view name) {
  if (JsonBuilder strict(name); strict.parse(text)) return strict.take();
  const std::string wrapped = wrap_non_finite(text);
  JsonBuilder builder(name);
  if (builder.parse(wrapped)) return builder.take();

  reject_wrong_file(text, name);
  if (builder.error_offset() > wrapped.size()) {
    fail(ErrorCode::corrupt, "{}: the JSON text ends early, after {} bytes", name, text.size());
  }
  const std::string_view before = std::string_view(wrapped).substr(0, builder.error_offset());
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  fail(ErrorCode::corrupt, "{}: invalid JSON on line {}, at the end of {}", name,
       std::count(before.begin(), before.end(), '\n') + 1,
       quote(line.substr(line.size() - std::min<std::size_t>(line.size(), 40))));
}

Json parse_strict_json(std::string_view text, std::string_view name, std::size_t max_depth,
                       std::size_t max_values) {
  // The parser would take a zero byte for the end, and overlook what follows.
  if (text.find('\0') != text.npos)
    fail(ErrorCode::corrupt, "{}: not JSON: it has a zero byte", name);
  JsonBuilder builder(name, max_depth, max_values);
  builder.parse(text);
  return builder.take();
}

Json read_json_file(const std::filesystem::path& path, std::size_t limit) {
  return parse_json(read_text_file(path, limit), display(path));
}

}  // namespace drywood
