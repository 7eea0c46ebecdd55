#include "json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "console.hpp"
#include "failure.hpp"

namespace drywood::cli {
namespace {

std::string json_literal(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

bool is_utf8(const std::string& text) {
  try {
    return !nlohmann::json(text).dump().empty();
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

Json::Json(std::shared_ptr<const nlohmann::json> value, std::string place)
    : value_(std::move(value)), place_(std::move(place)) {}

Json Json::parse(std::string_view text, const std::string& origin) {
  // The parser would take a zero byte for the end, and overlook what follows.
  if (text.find('\0') != std::string_view::npos) fail("{}: not JSON: it has a zero byte", origin);
  try {
    return {std::make_shared<const nlohmann::json>(nlohmann::json::parse(text)), origin};
  } catch (const nlohmann::json::exception& error) {
    std::string_view cause = error.what();  // "[json.exception.NAME] CAUSE; last read: 'TEXT'"
    cause = cause.substr(cause.find(' ') + 1);
    // The origin of a single line has that line's true number.
    constexpr std::string_view first_line = "parse error at line 1, ";
    if (cause.starts_with(first_line)) cause.remove_prefix(first_line.size());
    fail("{}: not JSON: {}", origin, cause.substr(0, cause.find("; last read")).substr(0, 200));
  }
}

void Json::reject(std::string_view problem) const { fail("{}: {}", place_, problem); }

void Json::expect(bool found, std::string_view what) const {
  if (found) return;
  reject(fmt::format("expected {}, found {}", what,
                     value_->is_number() ? json_literal(*value_) : value_->type_name()));
}

Json Json::child(const nlohmann::json& value, std::string_view name) const {
  return {{value_, &value}, place_ + std::string(name)};
}

bool Json::is_string() const { return value_->is_string(); }

std::string Json::string() const {
  expect(is_string(), "a string");
  return value_->get<std::string>();
}

double Json::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

std::uint64_t Json::whole() const {
  if (value_->is_number_unsigned()) return value_->get<std::uint64_t>();
  // Spreadsheets and data frames write 16 as 16.0.
  const double real = value_->is_number_float() ? number() : -1;
  expect(real >= 0 && real < 0x1p53 && real == std::floor(real), "a whole number of 0 or more");
  return static_cast<std::uint64_t>(real);
}

std::vector<Json> Json::items() const {
  expect(value_->is_array(), "a list");
  std::vector<Json> all;
  for (const auto& item : *value_) all.push_back(child(item, fmt::format("[{}]", all.size())));
  return all;
}

std::vector<std::string> Json::keys() const {
  expect(value_->is_object(), "an object");
  std::vector<std::string> all;
  for (const auto& member : value_->items()) all.push_back(member.key());
  return all;
}

std::optional<Json> Json::find(const std::string& key) const {
  expect(value_->is_object(), "an object");
  const auto member = value_->find(key);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return child(*member, ": " + key);
}

Json Json::at(const std::string& key) const {
  auto member = find(key);
  if (!member) reject(fmt::format("\"{}\" is missing", key));
  return *std::move(member);
}

Record& Record::add_literal(std::string_view name, const std::string& literal) {
  fields_.push_back({std::string(name), literal, literal});
  return *this;
}

Record& Record::add(std::string_view name, std::string_view text) {
  fields_.push_back({std::string(name), json_literal(text), std::string(text)});
  return *this;
}

Record& Record::add(std::string_view name, const Record& inner) {
  return add_literal(name, inner.json());
}

Record& Record::add(std::string_view name, std::optional<double> number) {
  fields_.push_back({std::string(name), "null", std::nullopt});
  if (number) {
    fields_.back().json = json_literal(*number);
    fields_.back().plain = fmt::format("{:.6g}", *number);
  }
  return *this;
}

Record& Record::add(std::string_view name, const std::vector<std::int32_t>& list) {
  std::string items;
  for (const std::int32_t item : list) items += (items.empty() ? "" : ", ") + std::to_string(item);
  return add_literal(name, "[" + items + "]");
}

Record& Record::add(std::string_view name, const std::vector<Record>& list) {
  std::string items;
  for (const Record& item : list) items += (items.empty() ? "" : ", ") + item.json();
  return add_literal(name, "[" + items + "]");
}

std::string Record::json() const {
  std::string members;
  for (const Field& field : fields_) {
    members += fmt::format("{}\"{}\": {}", members.empty() ? "" : ", ", field.name, field.json);
  }
  return "{" + members + "}";
}

void Record::print(bool as_json) const {
  if (as_json) return cli::print(json() + '\n');
  for (const Field& field : fields_) {
    if (field.plain) cli::print(fmt::format("{:<16} {}\n", field.name, *field.plain));
  }
}

}  // namespace drywood::cli
