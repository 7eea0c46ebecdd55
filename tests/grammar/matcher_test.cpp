// Tokens, drafts, markers and the cache.
#include <set>
#include <thread>

#include "grammar/fixture.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;
using grammar::TokenMatcher;

namespace {

using Pieces = std::vector<std::string>;

Token token_of(std::string_view text) {
  std::string spelling;
  append_byte_spelling(spelling, text);
  return awkward_tokenizer().find(spelling).value();
}

Pieces pieces_of(const std::vector<Token>& tokens) {
  Pieces pieces;
  pieces.reserve(tokens.size());
  for (const Token token : tokens) pieces.push_back(unwrap(awkward_tokenizer().token_bytes(token)));
  return pieces;
}

std::unique_ptr<TokenMatcher> matcher_after(const Constraint& constraint, std::string_view text,
                                            std::vector<Token> stop_tokens = {}) {
  auto matcher = TokenMatcher::create(awkward_tokenizer(), constraint, std::move(stop_tokens));
  REQUIRE(matcher->advance_bytes(text));
  return matcher;
}

std::string likely_text(TokenMatcher& matcher) {
  std::string text;
  for (const std::string& piece : pieces_of(matcher.likely_tokens(100))) text += piece;
  return text;
}

Constraint order_schema() {
  return Constraint::json_schema(R"({"type": "object", "additionalProperties": false,
      "properties": {"orderId": {"type": "integer"}, "name": {"type": "string"}},
      "required": ["orderId", "name"]})");
}

}  // namespace

TEST_CASE("constraints are values that can be compared and used as keys") {
  const std::vector<Constraint> all{{},
                                    Constraint::json(),
                                    Constraint::regex(""),
                                    Constraint::regex("a"),
                                    Constraint::grammar("a"),
                                    Constraint::choice({"a", "b"}),
                                    Constraint::choice({"a1:b"}),
                                    Constraint::choice({"ab", ""})};
  for (const Constraint& a : all) {
    CHECK(static_cast<bool>(a) == (&a != all.data()));
    for (const Constraint& b : all) {
      CHECK((a == b) == (&a == &b));
      CHECK(grammar::constraint_key(a).starts_with(grammar::constraint_key(b)) == (&a == &b));
    }
  }
  CHECK(all[3] == Constraint::regex("a"));
  CHECK(all[5].choices()[1] == "b");
}

TEST_CASE("a host's loop masks, advances and rolls back") {
  const Token stop = token_of("<|end|>");
  Matcher matcher = unwrap(Matcher::create(
      awkward_tokenizer(), Constraint::choice({"flee", "fleet"}), {.stop_tokens = {stop}}));
  const auto allowed = [&] {
    std::vector<std::uint64_t> mask(awkward_tokenizer().size() / 64 + 3, ~std::uint64_t{0});
    unwrap(matcher.fill_mask(mask));
    std::vector<Token> tokens;
    for (Token token = 0; std::cmp_less(token, 64 * mask.size()); ++token) {
      if (has_token(mask, token)) tokens.push_back(token);
    }
    return pieces_of(tokens);
  };
  CHECK(allowed() == Pieces{"f", "fl", "fle", "flee"});
  for (const Token token : {stop, token_of("a"), -1, 1 << 30}) {
    CHECK_FALSE(unwrap(matcher.allows(token)));
    require_error(matcher.advance(token), ErrorCode::invalid_argument, "does not allow");
  }
  CHECK_FALSE(matcher.is_complete());
  unwrap(matcher.advance(token_of("flee")));
  CHECK(matcher.is_complete());
  CHECK(allowed() == Pieces{"t", "<|end|>"});
  unwrap(matcher.advance(stop));
  CHECK(matcher.is_complete());
  CHECK(allowed().empty());
  CHECK_FALSE(unwrap(matcher.allows(token_of("t"))));

  require_error(matcher.roll_back(3), ErrorCode::invalid_argument, "3 tokens of 2");
  unwrap(matcher.roll_back(2));
  CHECK(allowed() == Pieces{"f", "fl", "fle", "flee"});
  require_error(matcher.fill_mask({}), ErrorCode::invalid_argument, "words");
  require_error(Matcher::create(awkward_tokenizer(), {}, {.stop_tokens = {-1}}),
                ErrorCode::invalid_argument, "stop token");
}

TEST_CASE("control tokens and stop tokens are never text") {
  const auto matcher = matcher_after(Constraint::json(), "\"", {token_of("name")});
  const std::vector<std::uint64_t> mask = mask_of(*matcher);
  for (const char* text : {"<|end|>", "<|pad|>", "name"}) {
    CHECK_FALSE(has_token(mask, token_of(text)));
    CHECK_FALSE(matcher->allows(token_of(text)));
  }
  CHECK(matches(*matcher, "<|end|>\""));
}

TEST_CASE("a text is finished when no more may follow") {
  CHECK(matcher_after(Constraint::json(), "{}")->is_finished());
  CHECK_FALSE(matcher_after(Constraint::json(), "{")->is_finished());
  CHECK_FALSE(matcher_after(Constraint::json(), "12")->is_finished());
}

TEST_CASE("a token that closes a string is judged by all of its bytes") {
  const auto in_key = matcher_after(Constraint::json(), R"({"a.":1,"a)");
  CHECK_FALSE(has_token(mask_of(*in_key), token_of(".\":")));
  CHECK(has_token(mask_of(*in_key), token_of("_\":")));
  const auto first_key = matcher_after(Constraint::json(), "{\"");
  CHECK_FALSE(has_token(mask_of(*first_key), token_of("a\":1,\"a\"")));
  CHECK(has_token(mask_of(*first_key), token_of("a\":1,\"a")));
}

TEST_CASE("forced text is split as the tokenizer would split it") {
  const Constraint choice = Constraint::choice({"orderId the end", "flee"});
  CHECK(matcher_after(choice, "")->forced_tokens(100).empty());
  CHECK(likely_text(*matcher_after(choice, "o")) == "rderId the end");
  CHECK(pieces_of(matcher_after(Constraint::regex("orderId the."), "")->forced_tokens(8)) ==
        Pieces{"orderId", " the"});
  // "order" is forced, but the token "orderId" may take its place.
  const auto open = matcher_after(Constraint::regex("nameorder(Id)?"), "");
  CHECK(likely_text(*open) == "nameorder");
  CHECK(pieces_of(open->forced_tokens(8)) == Pieces{"name"});
  CHECK(likely_text(*matcher_after(order_schema(), "{\"o")) == "rderId\": ");
}

TEST_CASE("likely text follows the schema's order and the text's layout") {
  const auto likely = [](std::string_view text) {
    return likely_text(*matcher_after(order_schema(), text));
  };
  CHECK(likely("") == R"({"orderId": )");
  CHECK(likely(R"({"orderId": 1,)") == R"( "name": ")");
  CHECK(likely(R"({"orderId":1,)") == R"("name":")");
  CHECK(likely(R"({"name": "a)").empty());
  CHECK(likely("{\n\t\"name\": \"a\"") == ",\n\t\"orderId\": ");
  CHECK(likely("{\n  \"orderId\": 1,\n  \"name\": \"a\"") == "\n}");
  CHECK(pieces_of(matcher_after(order_schema(), R"({"orderId": 1, ")")->likely_tokens(8)) ==
        Pieces{"name", "\": \""});
}

TEST_CASE("the cache shares what it compiled, and forgets what was used longest ago") {
  const Constraint a = Constraint::regex("a");
  const Constraint b = Constraint::regex("b");
  grammar::ConstraintCache cache(2 * grammar::compile_constraint(a).work);
  const auto first = cache.get(a);
  const auto second = cache.get(b);
  CHECK(cache.get(Constraint::regex("a")) == first);
  cache.get(Constraint::regex("c"));
  CHECK(cache.get(a) == first);
  CHECK(cache.get(b) != second);
}

TEST_CASE("threads share one tokenizer's index and compiled constraints") {
  const Tokenizer tokenizer = make_awkward_tokenizer();
  std::vector<std::string> texts(4);
  std::vector<std::thread> threads;
  threads.reserve(texts.size());
  for (std::string& text : texts) {
    threads.emplace_back([&tokenizer, &text] {
      Random random(1);
      for (const Constraint& constraint :
           {order_schema(), Constraint::grammar("root ::= [a-c]+")}) {
        text += Walk(tokenizer, *TokenMatcher::create(tokenizer, constraint), random)
                    .run(400)
                    .value_or("");
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(texts[0].find("orderId") != std::string::npos);
  CHECK(std::set(texts.begin(), texts.end()).size() == 1);
}

TEST_CASE("a mask that takes too much work fails, and leaves the matcher usable") {
  std::string source = "root ::= ";
  for (int i = 0; i < 10'000; ++i) source += "[a-c]?";
  Matcher matcher = unwrap(Matcher::create(awkward_tokenizer(), Constraint::grammar(source)));
  std::vector<std::uint64_t> mask(awkward_tokenizer().size() / 64 + 1);
  require_error(matcher.fill_mask(mask), ErrorCode::limit_exceeded, "too much work to follow");
  CHECK(matcher.is_complete());
  CHECK_FALSE(unwrap(matcher.allows(token_of("d"))));
}
