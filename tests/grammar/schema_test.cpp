// JSON Schema, in the cases that random schemas do not reach: syntax, drafts, formats and refusals.
#include "grammar/fixture.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

using Texts = std::vector<std::string>;

std::unique_ptr<grammar::TokenMatcher> schema_matcher(const std::string& schema) {
  return grammar::TokenMatcher::create(awkward_tokenizer(), Constraint::json_schema(schema));
}

void check_schema(const std::string& schema, const Texts& valid, const Texts& invalid) {
  const auto matcher = schema_matcher(schema);
  for (const std::string& text : valid) {
    CAPTURE(schema, text);
    CHECK(matches(*matcher, text));
  }
  for (const std::string& text : invalid) {
    CAPTURE(schema, text);
    CHECK_FALSE(matches(*matcher, text));
  }
}

/// Each text must be taken up to its last byte, and that byte refused.
void check_last_byte_refused(const std::string& schema, const Texts& texts) {
  for (const std::string& text : texts) {
    CAPTURE(schema, text);
    const auto matcher = schema_matcher(schema);
    CHECK(matcher->advance_bytes(text.substr(0, text.size() - 1)));
    CHECK_FALSE(matcher->advance_bytes(text.substr(text.size() - 1)));
  }
}

void check_format(const std::string& name, Texts valid, Texts invalid) {
  for (Texts* texts : {&valid, &invalid}) {
    for (std::string& text : *texts) text = Json(text).dump();
  }
  check_schema(format_text(R"({{"format": "{}"}})", name), valid, invalid);
}

void check_refused(const std::string& schema, ErrorCode code, std::string_view words) {
  CAPTURE(schema.substr(0, 200));
  require_error(Matcher::create(awkward_tokenizer(), Constraint::json_schema(schema)), code, words);
}

/// `pattern` once for each number below `count`, with commas between. It names that number {0}, and
/// the next {1}.
std::string numbered(int count, std::string_view pattern) {
  std::string list;
  for (int i = 0; i < count; ++i) {
    const int next = i + 1;
    list += (i == 0 ? "" : ",") + format_arguments(pattern, fmt::make_format_args(i, next));
  }
  return list;
}

}  // namespace

TEST_CASE("any JSON is exactly one JSON value") {
  check_schema("true",
               {"0", "-0", "-1.5e+10", "1E-999", " \n{ }", "[[],{},null]", R"({"":{"":false}})",
                R"("\/\b\u0041\uD83D\ude00")", "\"\x7F\xF4\x8F\xBF\xBF\""},
               {"", "01", "1.", ".5", "+1", "1e", "1e309", "nul", "NaN", "[1,]", "{,}", "{\"a\"}",
                "[1 2]", "[}", "1 1", "{} ", "'a'", R"({"a":1,"a":2})"});
  check_last_byte_refused("true", {"\"\n", "\"\\x", "\"\\u00g", "\"\xC0", "\"\x80", "\"\xE0\x9F",
                                   "\"\xED\xA0", "\"\xF4\x90", "\"\xC3\"", R"("\udc)",
                                   R"("\ud800")", R"("\ud800\u0)", R"("\ud800\udb)"});
}

TEST_CASE("runs of whitespace and of digits are bounded") {
  const std::string spaces(grammar::max_whitespace, ' ');
  check_schema("true", {spaces + "[" + spaces + "1" + spaces + "]"}, {});
  check_last_byte_refused("true", {spaces + "\n", "[1" + spaces + " ", std::string(33, '1')});

  const auto matcher = schema_matcher("true");
  for (std::size_t i = 0; i <= grammar::max_whitespace; ++i) {
    const std::vector<std::uint64_t> mask = mask_of(*matcher);
    for (Token token = 0; std::cmp_less(token, awkward_tokenizer().size()); ++token) {
      if (has_token(mask, token) != matcher->allows(token)) FAIL(i << " spaces, token " << token);
    }
    matcher->advance_bytes(" ");
  }
}

TEST_CASE("values may be nested to any depth") {
  check_schema(R"({"items": {"$ref": "#"}})", {std::string(50'000, '[') + std::string(50'000, ']')},
               {});
}

TEST_CASE("keys come in any order, once each, however they are spelled") {
  const std::string open = R"({"properties": {"a": {"type": "null"}}, "required": ["a", "b"]})";
  check_schema(open, {R"({"b":1,"z":2,"a":null})", R"({"\u0061":null,"b":1})"},
               {R"({"a":null})", R"({"\u0061":1,"b":1})", R"({"a":null,"b":1,"\u0062":1})"});
  const std::string closed =
      R"({"properties": {"ab": {}, "ac": {}}, "additionalProperties": false})";
  check_last_byte_refused(closed, {R"({"ab":1,"ab)", R"({"ac":1,"ab":1,)", R"({"\)"});
  check_last_byte_refused(R"({"propertyNames": {"pattern": "^[éê]$"}})",
                          {"{\"é\":1,\"\xC3\xA9", R"({"é":1,"\u00e9)", R"({"é":1,"ê":2,)"});
  check_last_byte_refused(R"({"required": ["id"], "maxProperties": 2})", {R"({"x":1,"y)"});
}

TEST_CASE("numbers are exact decimals") {
  check_schema(R"({"multipleOf": 0.1})", {"0.3", "-12.70", "0"}, {"0.35"});
  check_schema(R"({"type": "integer"})", {"1.0", "-7"}, {"1.5"});
  check_schema(R"({"default": "-1 \" 2.5", "maximum": 18446744073709551615})",
               {"18446744073709551615", "1.8e19"}, {"18446744073709551616", "1.9e19"});
  check_schema(R"({"const": 0.1000000000000000000001})", {"0.10000000000000000000010"}, {"0.1"});
  check_schema(R"({"exclusiveMinimum": 1e-300, "maximum": 1e308})", {"1e-07", "1e308"},
               {"0", "1e-300", "1.1e308"});
  check_last_byte_refused(R"({"type": "integer", "minimum": 17, "maximum": 120})",
                          {"-", "0", "121", "16", "11.", "17.5", "17e"});
  check_last_byte_refused(R"({"multipleOf": 7, "maximum": 99})", {"15", "8."});
  check_last_byte_refused(R"({"minimum": 0, "maximum": 100})", {"500", "-", "5e2"});
}

TEST_CASE("lengths count characters, and patterns see the decoded string") {
  check_schema(R"({"minLength": 2, "maxLength": 2})", {R"("\ud83d\ude00é")", R"("\n\\")"},
               {R"("\ud83d\ude00")", R"("abc")"});
  check_schema(R"({"pattern": "\"\\n"})", {R"("a\u0022\nb")"}, {R"("\"\\n")"});
  check_last_byte_refused(R"({"pattern": "^(a|bbb|ccccc)$", "minLength": 2, "maxLength": 4})",
                          {"\"a", "\"c"});
}

TEST_CASE("strings can be unique items") {
  check_schema(R"({"items": {"type": "string"}, "uniqueItems": true})", {R"(["a","ab",""])"},
               {R"(["a","b","\u0061"])"});
  check_last_byte_refused(R"({"items": {"enum": ["ab", "b"]}, "uniqueItems": true})",
                          {R"(["ab","a)", R"(["b","ab",)"});
}

TEST_CASE("older drafts keep their meanings") {
  const std::string draft4 = R"({"$schema": "http://json-schema.org/draft-04/schema#", )";
  check_schema(draft4 + R"("type": "integer", "minimum": 1, "exclusiveMinimum": true})", {"2"},
               {"1", "2.0"});
  check_schema(draft4 + R"("items": [{"$ref": "#n"}], "additionalItems": false,
                           "definitions": {"x": {"id": "#n", "type": "null"}}})",
               {"[null]"}, {"[1]", "[null,null]"});
  check_schema(draft4 + R"("dependencies": {"a": ["b"], "b": {"maxProperties": 2}}})",
               {R"({"a":1,"b":1})"}, {R"({"a":1})", R"({"b":1,"c":1,"d":1})"});
  // Draft 4 has no `const`, so to its validators a 5 matches both branches.
  check_schema(draft4 + R"("oneOf": [{"const": 1}, {"minimum": 5}]})", {"1"}, {"2", "5"});
  const std::string siblings =
      R"("$ref": "#/definitions/a", "maximum": 1, "definitions": {"a": {}}})";
  check_schema(draft4 + siblings, {"2"}, {});
  check_schema("{" + siblings, {"1"}, {"2"});
  check_schema(R"({"$id": "http://a.example/b/c", "$recursiveAnchor": true, "$ref": "../b/list",
                   "maxItems": 1, "$defs": {"x": {"$id": "list", "$recursiveAnchor": true,
                                                  "items": {"$recursiveRef": "#"}}}})",
               {"[[1]]"}, {"[[1,2]]"});
}

TEST_CASE("a oneOf of many tagged branches is taken") {
  check_schema("{\"oneOf\": [" + numbered(800, R"({{"const": "w{0}"}})") + "]}", {"\"w799\""},
               {"\"w800\""});
  check_schema("{\"oneOf\": [" + numbered(200, R"({{"type": "object", "required": ["f"],
                                      "properties": {{"f": {{"const": "f{0}"}}, "x": {{"const": {0}}}}}}})") +
                   "]}",
               {R"({"x":7,"f":"f7"})"}, {R"({"x":7,"f":"f8"})"});
}

TEST_CASE("formats") {
  check_format("date", {"2024-02-29", "2000-02-29", "0001-12-31"},
               {"2023-02-29", "1900-02-29", "2024-04-31", "2024-13-01", "0000-01-01", "2024-1-1"});
  check_format("date-time", {"2024-01-31T23:59:59.5+01:00", "2024-01-31t00:00:00z"},
               {"2024-01-31T24:00:00Z", "2024-01-31T12:00:00", "2024-01-31 12:00:00Z"});
  check_format("time", {"08:30:06Z"}, {"08:30Z", "08:60:06Z"});
  check_format("duration", {"P1Y2M3DT4H5M6S", "PT5M", "P2W"}, {"P", "PT", "P1Y2W", "P2D1Y"});
  check_format("email", {"a.b+c@d-e.example"}, {"a", "a@", ".a@b", "a..b@c", "a@-b", "a b@c"});
  check_format("hostname", {"a-1.example", std::string(63, 'a')},
               {"", "-a", "a_b", std::string(64, 'a')});
  check_format("ipv4", {"0.10.199.255"}, {"1.2.3.256", "01.2.3.4", "1.2.3"});
  check_format("ipv6", {"::", "::1", "1::", "1:2:3:4:5:6:7:8", "1:2:3:4:5:6:7::", "::ffff:1.2.3.4"},
               {":::", "1::2::3", "1:2:3:4:5:6:7", "1:2:3:4::5:6:7:8", "12345::"});
  check_format("uuid", {"2eb8aa08-AA98-11ea-b4aa-73b441d16380"},
               {"2eb8aa08aa9811eab4aa73b441d16380"});
  check_format("uri",
               {"https://u:p@a.example:80/b/%20?c=d#e", "urn:a:b", "http://[::1]/", "file:///a"},
               {"/a", "//a.example", "http://a b", "http://a/%2", "http://a/é", "1a:b"});
  check_format("uri-reference", {"/a", "a/b:c", "#a", ""}, {"\\a", "#a#b"});
  check_format("iri", {"http://é.example/中"}, {"é"});
  check_format("uri-template", {"/a/{b:3}{?c,d*}"}, {"/a/{b"});
  check_format("json-pointer", {"", "/a~1b/"}, {"a", "/~2"});
  check_format("relative-json-pointer", {"0#", "1/a"}, {"/a", "01"});
  check_format("a name of the author's own", {"anything"}, {});
}

TEST_CASE("what cannot be enforced is refused with its pointer") {
  constexpr ErrorCode unsupported = ErrorCode::unsupported;
  check_refused(R"({"properties": {"a/b": {"uniqueItems": true}}})", unsupported,
                "#/properties/a~1b/uniqueItems:");
  check_refused(R"({"not": {"uniqueItems": true}})", unsupported, "#/not/uniqueItems:");
  check_refused(R"({"anyOf": [{"pattern": "(a)\\1"}]})", unsupported, "#/anyOf/0/pattern:");
  check_refused(R"({"items": {"$ref": "other.json"}})", unsupported, "#/items/$ref:");
  check_refused(R"({"format": "regex"})", unsupported, "#/format:");
  check_refused(R"({"$schema": "http://json-schema.org/draft-03/schema#"})", unsupported,
                "#/$schema:");
  check_refused(R"({"maxProperties": 2, "not": {"additionalProperties": {"type": "null"}}})",
                unsupported, "#/not/additionalProperties:");

  constexpr ErrorCode invalid = ErrorCode::invalid_argument;
  check_refused("{", invalid, "ends early");
  check_refused("[]", invalid, "expected a schema");
  check_refused(R"({"type": "text"})", invalid, "#/type:");
  check_refused(R"({"minLength": -1})", invalid, "#/minLength:");
  check_refused(R"({"minimum": NaN})", invalid, "#/minimum:");
  check_refused(R"({"multipleOf": 0})", invalid, "#/multipleOf:");
  check_refused(R"({"required": true})", invalid, "#/required:");
  check_refused(R"({"$ref": "#/$defs/a"})", invalid, "names nothing");
  check_refused(R"({"type": "integer", "minimum": 1.1, "maximum": 1.9})", invalid, "no value");
  check_refused(R"({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}})",
                invalid, "no value");
}

TEST_CASE("a schema past a limit is refused") {
  constexpr ErrorCode limit = ErrorCode::limit_exceeded;
  check_refused(std::string(grammar::max_source_bytes, ' ') + "{}", limit, "bytes");
  check_refused(std::string(100, '[') + std::string(100, ']'), limit, "nested");
  check_refused(R"({"$ref": "#"})", limit, "circle");
  check_refused(R"({"type": "null", "anyOf": [{"not": {"$ref": "#"}}, false]})", limit, "circle");
  check_refused(R"({"const": 1e40})", limit, "#/const:");
  check_refused(
      R"({"multipleOf": 1125899906842624e16, "allOf": [{"multipleOf": 59604644775390625e15}]})",
      limit, "divisors");
  check_refused(R"({"minLength": 1e30})", limit, "too much work");
  check_refused("{\"dependencies\": {" + numbered(20, R"("a{0}": ["b{0}"])") + "}}", limit,
                "#/dependencies: one value has over");
  check_refused(
      R"({"$ref": "#/$defs/0", "$defs": {"40": {"minimum": 1}, )" +
          numbered(
              40, R"("{0}": {{"allOf": [{{"$ref": "#/$defs/{1}"}}, {{"$ref": "#/$defs/{1}"}}]}})") +
          "}}",
      limit, "too much work");
}

TEST_CASE("a schema in OpenAI's wrapping binds, with its references and exact numbers") {
  const std::string named = R"({"name": "n", "strict": true, "schema":
      {"$ref": "#/$defs/n", "$defs": {"n": {"type": "number", "maximum": 0.10000000000000000001}}}})";
  const std::string form = R"({"type": "json_schema", "json_schema": )" + named + '}';
  for (const std::string& schema : {named, form, R"({"response_format": )" + form + '}'}) {
    check_schema(schema, {"0.10000000000000000001"}, {"0.10000000000000000002", "[]"});
  }
  check_schema(R"({"const": 1, "schema": {"const": 2}})", {"1"}, {"2"});
}
