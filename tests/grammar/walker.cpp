// The C++ half of the property tests. Usage: grammar_walker WALKS STEPS [TOKENIZER]
//
// Each line of stdin is {"kind": "schema", "regex" or "grammar", "source": ..., "texts": [...]}.
// Each line of stdout is {"error": ...}, or {"accepted": [...], "walks": [...]} with the verdict on
// each text, and the texts of random walks, null for one that did not end.
#include <iostream>

#include "grammar/fixture.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

Json examine(const Tokenizer& tokenizer, const JsonField& input, int walks, std::size_t steps,
             Random& random) {
  const std::string& kind = input["kind"].string();
  const auto make = kind == "schema"  ? Constraint::json_schema
                    : kind == "regex" ? Constraint::regex
                                      : Constraint::grammar;
  const auto matcher = guard(
      [&] { return grammar::TokenMatcher::create(tokenizer, make(input["source"].string())); });
  if (!matcher) return Json::Object{{"error", matcher.error().message}};

  Json::Array accepted;
  for (const JsonField& text : input["texts"].items()) {
    accepted.emplace_back(matches(**matcher, text.string()));
  }
  Json::Array texts;
  for (int i = 0; i < walks; ++i) {
    const std::optional<std::string> text = Walk(tokenizer, **matcher, random).run(steps);
    texts.push_back(text ? Json(*text) : Json());
  }
  return Json::Object{{"accepted", std::move(accepted)}, {"walks", std::move(texts)}};
}

}  // namespace

int main(int argc, char** argv) {
  std::string line;
  try {
    if (argc < 3) throw std::logic_error("usage: grammar_walker WALKS STEPS [TOKENIZER]");
    const Tokenizer tokenizer = argc > 3 ? unwrap(Tokenizer::open(argv[3])) : awkward_tokenizer();
    Random random(1);
    while (std::getline(std::cin, line)) {
      const Json input = parse_json(line, "stdin");
      std::cout << examine(tokenizer, {input, "stdin"}, std::stoi(argv[1]), std::stoul(argv[2]),
                           random)
                       .dump()
                << '\n';
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\nin " << line << '\n';
    return 1;
  }
}
