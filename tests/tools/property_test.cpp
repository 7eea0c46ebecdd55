// Random walks through the masks of every syntax.
#include "support/test.hpp"
#include "tools/fixture.hpp"

namespace drywood::test {
namespace {

/// Tokens that span the joints of calls and of their arguments.
const std::set<std::string> joint_words{"\n\n",     "\n<",
                                        "</",       ">\n",
                                        ">{",       "\n</parameter>\n",
                                        "\n</para", "parameter=",
                                        "function", "{\"",
                                        "\":",      "\": \"",
                                        "\", \"",   "\"}",
                                        "\"}}\n",   "}]",
                                        "name",     "arguments",
                                        "(a",       "='",
                                        "')",       "'s",
                                        "\\'",      ")]",
                                        ", ",       "None",
                                        "True",     "null",
                                        "12",       "ab",
                                        "a:",       "<|",
                                        "|>",       "a<|",
                                        "é",        "\xC3",
                                        "yes",      " to",
                                        "think>",   "tool_call>\n{",
                                        "tools["};

struct TurnWalk {
  turn::TurnRules rules;
  Constraint constraint;
  bool parallel;
};

TurnWalk draw_walk(const CallSyntax& syntax, Random& random) {
  TurnWalk walk{{.calls = &syntax}, {}, random.below(4) != 0};
  if (random.below(2) == 0) {
    walk.rules.reasoning = &reasoning_syntaxes()[random.below(reasoning_syntaxes().size())];
    walk.rules.start = static_cast<TurnStart>(random.below(4));
  }
  const std::size_t kind = random.below(8);
  walk.rules.choice = kind < 5   ? ToolChoice::required
                      : kind < 7 ? ToolChoice::automatic
                                 : ToolChoice::none;
  if (kind >= 5 && random.below(3) != 0) {
    walk.constraint = random.below(2) == 0
                          ? Constraint::regex("\n?(yes|<t|\\{\"name\")")
                          : Constraint::json_schema(R"({"maxLength": 2, "type": "string"})");
  }
  return walk;
}

/// Every allowed token. The mask must agree with the test of each one.
std::vector<Token> allowed_tokens(grammar::TokenMatcher& matcher, std::size_t vocabulary) {
  const std::vector<std::uint64_t> mask = mask_of(matcher);
  std::vector<Token> allowed;
  for (Token token = 0; std::cmp_less(token, vocabulary); ++token) {
    if (has_token(mask, token) != matcher.allows(token))
      FAIL("the mask is wrong for token " << token);
    if (has_token(mask, token)) allowed.push_back(token);
  }
  return allowed;
}

// Single bytes would seldom end a string or spell a marker, so longer tokens and marks are
// favoured.
Token draw_token(const std::vector<Token>& allowed, Random& random) {
  std::vector<Token> favoured;
  for (const Token token : allowed) {
    if (token >= 256 ||
        std::string_view("\"'}])=:>\n,").find(static_cast<char>(token)) != std::string::npos)
      favoured.push_back(token);
  }
  const std::vector<Token>& from = favoured.empty() || random.below(4) == 0 ? allowed : favoured;
  return from[random.below(from.size())];
}

TEST_CASE("whatever the masks allow leads on, and ends as valid calls or a valid text") {
  const std::vector<Tool> tools = varied_tools();
  Random random(7);
  for (const Tags tags : {Tags::text, Tags::added, Tags::control}) {
    const Tokenizer tokenizer = make_turn_tokenizer(joint_words, tags);
    for (const CallSyntax& syntax : call_syntaxes()) {
      std::size_t calls = 0;
      for (int round = 0; round < 14; ++round) {
        const TurnWalk walk = draw_walk(syntax, random);
        CheckedTurn turn(tokenizer, walk.rules, tools, walk.constraint, walk.parallel);
        grammar::TokenMatcher& matcher = turn.matcher();
        std::string text;
        bool stopped = false;
        for (int step = 0; step < 150 && !stopped; ++step) {
          CAPTURE(syntax.name, tags, round, text);
          const std::vector<Token> allowed = allowed_tokens(matcher, tokenizer.size());
          if (allowed.empty()) FAIL("nothing is allowed");
          if (matcher.is_finished()) REQUIRE(allowed == std::vector{turn.stop()});

          // A draft is allowed, and taking it back leaves no trace.
          const std::size_t position = matcher.position();
          for (const Token token : matcher.likely_tokens(4)) {
            if (!matcher.advance(token)) FAIL("a draft is not allowed");
          }
          matcher.roll_back_to(position);

          const Token token = draw_token(allowed, random);
          if (!turn.push(token)) FAIL("an allowed token is refused");
          text += unwrap(tokenizer.token_bytes(token));
          stopped = token == turn.stop();
        }
        CAPTURE(syntax.name, tags, round, text);
        const Completion& found = turn.finish();
        calls += found.tool_calls.size();
        if (walk.rules.choice == ToolChoice::none) REQUIRE(found.tool_calls.empty());
        if (!walk.parallel) REQUIRE(found.tool_calls.size() <= 1);
        if (!stopped || !found.tool_calls.empty()) continue;
        REQUIRE(walk.rules.choice != ToolChoice::required);
        if (walk.constraint) REQUIRE(grammar::satisfies(walk.constraint, found.text));
      }
      CAPTURE(syntax.name, tags);
      CHECK(calls > 0);
    }
  }
}

}  // namespace
}  // namespace drywood::test
