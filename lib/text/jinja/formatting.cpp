#include "jinja/formatting.hpp"

#include <algorithm>
#include <array>

#include "jinja/printer.hpp"

namespace drywood::jinja {
namespace {

[[noreturn]] void refuse_format(TextView rest) {
  fail(ErrorCode::unsupported, "the format at {} is not supported", quote(rest.bytes));
}

[[noreturn]] void refuse_format_arguments(TextView pattern) {
  fail(ErrorCode::invalid_argument, "the arguments do not match the format {}",
       quote(pattern.bytes));
}

// Copies up to the next of `stops` and moves `rest` there. False at the end of the text.
bool copy_until(Text& out, TextView& rest, std::string_view stops) {
  const std::size_t at = std::min(rest.bytes.find_first_of(stops), rest.size());
  out.budget().step();
  out.budget().scan(at);
  out += rest.substr(0, at);
  rest = rest.substr(at);
  return !rest.empty();
}

struct Conversion {
  char flag = ' ';
  int width = 0;
  std::optional<int> precision;
  char type = '\0';
};

// Reads [-0][width][.precision]type from the start of `rest`.
Conversion read_conversion(TextView& rest) {
  const auto take = [&](std::string_view allowed, std::size_t most) {
    const std::string_view start = rest.bytes.substr(0, most);
    const std::string_view taken = start.substr(0, start.find_first_not_of(allowed));
    rest = rest.substr(taken.size());
    return taken;
  };
  const auto take_number = [&] { return parse_number<int>(take("0123456789", 2)).value_or(0); };
  Conversion conversion;
  if (const std::string_view flag = take("-0", 1); !flag.empty()) conversion.flag = flag[0];
  conversion.width = take_number();
  if (!take(".", 1).empty()) conversion.precision = take_number();
  const std::string_view type = take(conversion.precision ? "f" : "srdixf", 1);
  if (type.empty()) refuse_format(rest);
  conversion.type = type[0];
  return conversion;
}

void convert(Text& out, const Conversion& conversion, const Value& value) {
  const int zeros = conversion.flag == '0' ? conversion.width : 1;
  Text field(out.budget());
  if (conversion.type == 's') {
    print(field, value);
  } else if (conversion.type == 'r') {
    print_repr(field, value);
  } else if (conversion.type == 'f') {
    field += format_text("{:0{}.{}f}", value.real(), zeros, conversion.precision.value_or(6));
    out.budget().scan(16 * field.view().size());
  } else if (conversion.type == 'x') {
    field += format_text("{:0{}x}", value.integer(), zeros);
  } else {
    const auto whole = value.is_integer() ? value.integer() : truncate_real(value.real());
    if (!whole) value.expected("a number that fits 64 bits");
    field += format_text("{:0{}}", *whole, zeros);
  }
  const auto padding =
      conversion.width - static_cast<std::int64_t>(count_chars(out.budget(), field.view()));
  if (conversion.flag != '-') out.repeat(" ", padding);
  out += field.view();
  if (conversion.flag == '-') out.repeat(" ", padding);
}

// Empty for an unknown directive.
std::string time_field(char directive, bool padded, const std::tm& time) {
  constexpr std::array<std::string_view, 12> months{
      "January", "February", "March",     "April",   "May",      "June",
      "July",    "August",   "September", "October", "November", "December"};
  constexpr std::array<std::string_view, 7> days{"Sunday",   "Monday", "Tuesday", "Wednesday",
                                                 "Thursday", "Friday", "Saturday"};
  const std::string_view month = months.at(static_cast<std::size_t>(time.tm_mon));
  const std::string_view day = days.at(static_cast<std::size_t>(time.tm_wday));
  const auto number = [&](int value, int width) {
    return format_text("{:0{}}", value, padded ? width : 1);
  };
  const auto part = [&](char inner) { return time_field(inner, true, time); };
  switch (directive) {
    case 'Y': return number(time.tm_year + 1900, 1);
    case 'y': return number((time.tm_year + 1900) % 100, 2);
    case 'm': return number(time.tm_mon + 1, 2);
    case 'B': return std::string(month);
    case 'b': return std::string(month.substr(0, 3));
    case 'd': return number(time.tm_mday, 2);
    case 'e': return format_text("{:{}}", time.tm_mday, padded ? 2 : 1);
    case 'j': return number(time.tm_yday + 1, 3);
    case 'A': return std::string(day);
    case 'a': return std::string(day.substr(0, 3));
    case 'w': return number(time.tm_wday, 1);
    case 'H': return number(time.tm_hour, 2);
    case 'I': return number((time.tm_hour + 11) % 12 + 1, 2);
    case 'p': return time.tm_hour < 12 ? "AM" : "PM";
    case 'M': return number(time.tm_min, 2);
    case 'S': return number(time.tm_sec, 2);
    case 'F': return format_text("{}-{}-{}", part('Y'), part('m'), part('d'));
    case 'T': return format_text("{}:{}:{}", part('H'), part('M'), part('S'));
    case '%': return "%";
    default: return {};
  }
}

}  // namespace

Text format_percent(Budget& budget, TextView pattern, const Value& arguments) {
  const std::span<const Value> positional =
      arguments.is(Kind::tuple) ? std::span(arguments.list().begin(), arguments.list().end())
                                : std::span(&arguments, 1);
  Text out(budget);
  std::size_t used = 0;
  for (TextView rest = pattern; copy_until(out, rest, "%");) {
    rest = rest.substr(1);
    if (rest.bytes.starts_with('%')) {
      out += rest.substr(0, 1);
      rest = rest.substr(1);
      continue;
    }
    const Value* value = nullptr;
    if (rest.bytes.starts_with('(')) {
      const std::size_t close = rest.bytes.find(')');
      if (close == npos) refuse_format(rest);
      value = arguments.dict().find(rest.bytes.substr(1, close - 1));
      rest = rest.substr(close + 1);
    } else if (used < positional.size()) {
      value = &positional[used++];
    }
    if (value == nullptr) refuse_format_arguments(pattern);
    convert(out, read_conversion(rest), *value);
  }
  if (used < positional.size() && !arguments.is(Kind::dict)) refuse_format_arguments(pattern);
  return out;
}

Text format_braces(Budget& budget, TextView pattern, std::span<const Value> positional,
                   const Dict& named) {
  Text out(budget);
  std::size_t used = 0;
  for (TextView rest = pattern; copy_until(out, rest, "{}");) {
    if (rest.bytes.starts_with("{{") || rest.bytes.starts_with("}}")) {
      out += rest.substr(0, 1);
      rest = rest.substr(2);
      continue;
    }
    const std::size_t close = rest.bytes.find_first_of("}:!.[");
    if (close == npos || close == 0 || rest.bytes[close] != '}') refuse_format(rest);
    const std::string_view field = rest.bytes.substr(1, close - 1);
    const Value* value = named.find(field);
    const std::size_t index =
        field.empty() ? used++ : parse_number<std::size_t>(field).value_or(npos);
    if (index < positional.size()) value = &positional[index];
    if (value == nullptr) refuse_format_arguments(pattern);
    print(out, *value);
    rest = rest.substr(close + 1);
  }
  return out;
}

Text format_time(Budget& budget, TextView pattern, const std::tm& time) {
  Text out(budget);
  for (TextView rest = pattern; copy_until(out, rest, "%");) {
    const std::size_t at = rest.bytes.starts_with("%-") ? 2 : 1;
    const std::string field = at < rest.size() ? time_field(rest.bytes[at], at == 1, time) : "";
    if (field.empty()) refuse_format(rest);
    out.append(field, rest.mark(at));
    rest = rest.substr(at + 1);
  }
  return out;
}

std::optional<std::int64_t> truncate_real(double value) noexcept {
  if (value >= -0x1p63 && value < 0x1p63) return static_cast<std::int64_t>(value);
  return std::nullopt;
}

}  // namespace drywood::jinja
