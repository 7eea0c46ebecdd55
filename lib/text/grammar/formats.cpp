// The string formats of JSON Schema, as regular expressions written from their RFCs. Where common
// parsers take less than the RFC does, as with leap seconds and the year 0000, so do these.
#include "grammar/formula.hpp"
#include "grammar/regex.hpp"

namespace drywood::grammar {
namespace {

std::string date_regex() {
  const std::string multiple_of_4 = "(0[48]|[2468][048]|[13579][26])";
  return R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-)"
         R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
         R"((\d\d)" +
         multiple_of_4 + "|" + multiple_of_4 + "00)-02-29)";
}

std::string time_regex() {
  return R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d))";
}

std::string duration_regex() {
  const std::string time = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  return R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + time + ")?|" + time + R"(|\d+W))";
}

std::string ipv4_regex() {
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  return byte + R"((\.)" + byte + "){3}";
}

/// Eight groups, or fewer around "::". The last two may be an IPv4 address.
std::string ipv6_regex(bool with_ipv4) {
  const std::string group = "[0-9A-Fa-f]{1,4}";
  const auto before = [&](int most) {
    return most == 0 ? "::" : format_text("(({0}:){{0,{1}}}{0})?::", group, most - 1);
  };
  std::string heads = "(" + group + ":){6}";
  for (int most = 0; most <= 5; ++most) {
    heads += format_text("|{}({}:){{{}}}", before(most), group, 5 - most);
  }
  return format_text("(({0})({1}:{1}{2})|{3}{1}|{4})", heads, group,
                     with_ipv4 ? "|" + ipv4_regex() : "", before(6), before(7));
}

std::string hostname_regex() {
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
  return label + R"((\.)" + label + ")*";
}

std::string email_regex() {
  const std::string atom = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+";
  return atom + R"((\.)" + atom + ")*@" + hostname_regex();
}

std::string uri_regex(bool international, bool may_be_relative) {
  const auto chars = [&](std::string_view more) {
    return format_text(
        R"(([\w.~!$&'()*+,;={}{}-]|%[0-9A-Fa-f]{{2}}))", more,
        international ? R"(\xA0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\u{10000}-\u{1FFFD})" : "");
  };
  const std::string segments = "(/" + chars(":@/") + "*)?";
  const std::string rooted = "//(" + chars(":") + R"(*@)?(\[)" + ipv6_regex(false) + R"(\]|)" +
                             chars("") + R"(*)(:\d*)?)" + segments + "|/(" + chars(":@") + "+" +
                             segments + ")?|";
  std::string start =
      "[A-Za-z][A-Za-z0-9+.-]*:(" + chars(":@") + "+" + segments + "|" + rooted + ")";
  if (may_be_relative) start += "|" + chars("@") + "+" + segments + "|" + rooted;
  return "(" + start + R"()(\?)" + chars(":@/?") + "*)?(#" + chars(":@/?") + "*)?";
}

std::string uri_template_regex() {
  const std::string name = R"((\w|%[0-9A-Fa-f]{2})+)";
  const std::string variable = name + R"((\.)" + name + R"()*(:[1-9]\d{0,3}|\*)?)";
  return R"(([^\x00-\x20\x7F-\x9F"'%<>\\^`{|}]|%[0-9A-Fa-f]{2}|\{[+#./;?&]?)" + variable + "(," +
         variable + R"()*\})*)";
}

std::string format_regex(std::string_view name) {
  const std::string pointer = "(/([^~/]|~[01])*)*";
  if (name == "date") return date_regex();
  if (name == "time") return time_regex();
  if (name == "date-time") return date_regex() + "[Tt]" + time_regex();
  if (name == "duration") return duration_regex();
  if (name == "email") return email_regex();
  if (name == "hostname") return hostname_regex();
  if (name == "ipv4") return ipv4_regex();
  if (name == "ipv6") return ipv6_regex(true);
  if (name == "uuid") return "[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}";
  if (name == "uri" || name == "iri") return uri_regex(name[0] == 'i', false);
  if (name == "uri-reference" || name == "iri-reference") return uri_regex(name[0] == 'i', true);
  if (name == "uri-template") return uri_template_regex();
  if (name == "json-pointer") return pointer;
  if (name == "relative-json-pointer") return R"((0|[1-9]\d*)(#|)" + pointer + ")";
  if (name == "regex" || name == "idn-email" || name == "idn-hostname") {
    fail(ErrorCode::unsupported, "this format cannot be enforced; use a pattern instead");
  }
  return {};
}

}  // namespace

Format find_format(std::string_view name, Budget& budget) {
  const std::string regex = format_regex(name);
  if (regex.empty()) return {};
  return {share(compile_regex(regex, Anchoring::whole, budget)), name == "hostname" ? 253
                                                                 : name == "email"  ? 254
                                                                                    : unbounded};
}

}  // namespace drywood::grammar
