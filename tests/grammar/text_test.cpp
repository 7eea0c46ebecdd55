// Choices, and the syntax of regular expressions and of GBNF.
#include "grammar/fixture.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

void check_texts(const Constraint& constraint, const std::vector<std::string>& valid,
                 const std::vector<std::string>& invalid) {
  const auto matcher = grammar::TokenMatcher::create(awkward_tokenizer(), constraint);
  for (const bool expected : {true, false}) {
    for (const std::string& text : expected ? valid : invalid) {
      CAPTURE(std::string(constraint.source()), text.substr(0, 100));
      CHECK(matches(*matcher, text) == expected);
    }
  }
}

void check_error(const Constraint& constraint, ErrorCode code, std::string_view words) {
  CAPTURE(std::string(constraint.source().substr(0, 100)));
  require_error(Matcher::create(awkward_tokenizer(), constraint), code, words);
}

}  // namespace

TEST_CASE("a choice is one of its texts") {
  check_texts(Constraint::choice({"attack", "at", "é.*", "", "at"}), {"attack", "at", "é.*", ""},
              {"att", "é", "attack ", "\xC3"});
  check_error(Constraint::choice({}), ErrorCode::invalid_argument, "empty");
  check_error(Constraint::choice({"\xFF"}), ErrorCode::invalid_argument, "UTF-8");
  check_error(Constraint::choice(std::vector<std::string>(grammar::max_choices + 1)),
              ErrorCode::limit_exceeded, "over");
}

TEST_CASE("regular expressions have JavaScript's syntax") {
  check_texts(Constraint::regex(R"(\x41\u00e9\u{1F600}\uD83D\uDE00\cJ\t\-)"), {"Aé😀😀\n\t-"}, {});
  check_texts(Constraint::regex(R"((?<n>a)(?:b){,2}c{x}])"), {"ac{x}]", "abbc{x}]"}, {"abbbc{x}]"});
  check_texts(Constraint::regex("a{1, 2}"), {"a{1, 2}"}, {"aa"});
  check_texts(Constraint::regex(R"([\w-.]+[^][\b])"), {"a-.\n\b"}, {"é.\b"});
  check_texts(Constraint::regex(R"(\s\S.)"), {"\xC2\xA0--"}, {"  -", " -\n"});
  check_texts(Constraint::regex(R"(\p{Lu}\p{Letter}\P{L}\p{Co})"), {"É中1\xF4\x8F\xBF\xBD"},
              {"é中1\xEE\x80\x80", "É中1\xF4\x8F\xBF\xBE"});
  check_texts(Constraint::regex(R"((?=.*\d)(?!ab).{3})"), {"a1b"}, {"abc", "ab1"});
}

TEST_CASE("a regular expression that is wrong, unsupported or too large is refused") {
  for (const char* pattern : {"(a", "a)", "[a", "*a", "a**", "a{2,1}", "[b-a]", "\\", "\\u12"}) {
    check_error(Constraint::regex(pattern), ErrorCode::invalid_argument, "regex, line 1, column");
  }
  for (const char* pattern : {"(a)\\1", "\\ba", "(?<=a)b", "a(?=b)b", "(?i)a", "\\p{Greek}",
                              "[[:alpha:]]", "\\ud800", "\\e"}) {
    check_error(Constraint::regex(pattern), ErrorCode::unsupported, "supported");
  }
  check_error(Constraint::regex("a^b|[]"), ErrorCode::invalid_argument, "no text");
  check_error(Constraint::regex(std::string(100'000, '(')), ErrorCode::limit_exceeded, "nested");
  for (const char* pattern : {"(a|b)*a(a|b){30}", "(((){999}){999}){999}", "a{99999999999}"}) {
    check_error(Constraint::regex(pattern), ErrorCode::limit_exceeded, "too much work");
  }
}

TEST_CASE("grammars have llama.cpp's syntax") {
  check_texts(Constraint::grammar(R"(# A comment.
root ::= list-item{2,3} (  # Another.
    "\x21\u00e9\U0001F600\"" |
    [^\]a-z-] . )?
list-item ::= | "ab"+ [0-9]{ 2 } "#\n")"),
              {"", "abab12#\n!é😀\"", "Aé"}, {"ab1#\n", "]a", "-a", "A"});
}

TEST_CASE("grammars may be left-recursive, right-recursive and ambiguous") {
  check_texts(Constraint::grammar(R"x(root ::= root "+" root | "(" root ")" | [0-9])x"),
              {"1+(2+3)+4", std::string(5000, '(') + "1" + std::string(5000, ')')}, {"1+", "(1))"});
  // These would pass the limit on work if each character took time in proportion to the text.
  const std::string text(100'000, 'a');
  check_texts(Constraint::grammar(R"(root ::= "a" root | "")"), {text}, {text + "b"});
  check_texts(Constraint::grammar(R"(root ::= ([a-z]+ " "?)*)"), {text}, {text + "  "});
  check_texts(Constraint::grammar(R"(root ::= [a-z]{0,5000})"), {text.substr(0, 5000)},
              {text.substr(0, 5001)});
}

TEST_CASE("a branch of a grammar that can never end is not entered") {
  const auto matcher = grammar::TokenMatcher::create(
      awkward_tokenizer(), Constraint::grammar("root ::= \"a\" loop | \"b\"\nloop ::= \"a\" loop"));
  CHECK_FALSE(matcher->advance_bytes("a"));
  CHECK(matcher->advance_bytes("b"));
}

TEST_CASE("a grammar that is wrong, unsupported or too large is refused") {
  constexpr ErrorCode invalid = ErrorCode::invalid_argument;
  check_error(Constraint::grammar("a ::= \"a\""), invalid, "no root");
  check_error(Constraint::grammar("root ::=\n  b"), invalid, "line 2, column 3: the rule \"b\"");
  check_error(Constraint::grammar("root ::= \"a\" root ::= \"b\""), invalid, "twice");
  check_error(Constraint::grammar("root ::= \"a"), invalid, "ends early");
  check_error(Constraint::grammar("root ::= \"a\")"), invalid, "expected");
  check_error(Constraint::grammar("root ::= root \"a\""), invalid, "no text");
  check_error(Constraint::grammar("root ::= <think>"), ErrorCode::unsupported, "token");
  check_error(Constraint::grammar("root ::= " + std::string(100'000, '(')),
              ErrorCode::limit_exceeded, "nested");
  check_error(Constraint::grammar("root ::= \"a\"{0,99999999}"), ErrorCode::limit_exceeded, "work");
}
