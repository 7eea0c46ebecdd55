// A recursive descent parser for GBNF. A rule ends where the next `name ::=` begins, so line breaks
// are free, which accepts all that llama.cpp does.
//
// `x*` becomes the left-recursive `r ::= | r x`, which an Earley parser follows in constant space.
// `x{0,n}` becomes a chain of n rules, each `r ::= | x next`.
#include "grammar/gbnf.hpp"

#include <map>
#include <utility>

#include "grammar/scanner.hpp"

namespace drywood::grammar {
namespace {

class GbnfParser {
 public:
  GbnfParser(std::string_view source, Budget& budget) : in_(source, "grammar"), budget_(budget) {}

  Grammar parse() {
    for (skip_space(); !in_.done();) {
      Name& name = take_name();
      if (std::exchange(name.defined, true)) in_.reject("this rule is defined twice");
      skip_space();
      in_.expect("::=");
      alternatives(name.rule, 0);
    }
    for (const auto& [text, name] : names_) {
      if (name.defined) continue;
      in_.seek(name.position);
      in_.reject(format_text("the rule {} is not defined", quote(text)));
    }
    const auto root = names_.find("root");
    if (root == names_.end()) fail(ErrorCode::invalid_argument, "grammar: there is no root rule");
    return finish(root->second.rule);
  }

 private:
  using Symbol = Grammar::Symbol;
  using Symbols = std::vector<Symbol>;
  struct Production {
    std::uint32_t rule;
    Symbols symbols;
  };
  struct Name {
    std::uint32_t rule;
    std::size_t position;
    bool defined = false;
  };

  static bool is_name_char(char c) { return is_letter(c) || is_digit(c) || c == '-' || c == '_'; }
  static Symbol reference(std::uint32_t rule) { return {Symbol::Kind::rule, rule}; }

  void skip_space() {
    in_.take_while(is_json_space);
    while (in_.skip("#")) {
      in_.take_while([](char c) { return c != '\n' && c != '\r'; });
      in_.take_while(is_json_space);
    }
  }

  Name& take_name() {
    budget_.spend(48);
    const std::size_t position = in_.position();
    const std::string_view text = in_.take_while(is_name_char);
    if (text.empty()) in_.reject("expected a rule's name, a string, a class or a group");
    const auto [entry, added] = names_.try_emplace(text, Name{rule_count_, position});
    if (added) ++rule_count_;
    return entry->second;
  }

  bool at_next_rule() {
    const std::size_t position = in_.position();
    const bool named = !in_.take_while(is_name_char).empty();
    skip_space();
    const bool found = named && in_.skip("::=");
    in_.seek(position);
    return found;
  }

  void produce(std::uint32_t rule, Symbols symbols) {
    budget_.spend(48 + 8 * symbols.size());
    productions_.push_back({rule, std::move(symbols)});
  }

  void alternatives(std::uint32_t rule, std::size_t depth) {
    in_.check_depth(depth);
    do {
      Symbols sequence;
      skip_space();
      while (!in_.done() && in_.peek() != '|' && in_.peek() != ')' && !at_next_rule()) {
        Symbols part = element(depth);
        for (skip_space(); const auto repetition = in_.take_repetition(true); skip_space()) {
          part = repeat(std::move(part), *repetition);
        }
        sequence.insert(sequence.end(), part.begin(), part.end());
      }
      produce(rule, std::move(sequence));
    } while (in_.skip("|"));
  }

  Symbols element(std::size_t depth) {
    if (in_.skip("(")) {
      const std::uint32_t group = rule_count_++;
      alternatives(group, depth + 1);
      in_.expect(")");
      return {reference(group)};
    }
    if (in_.skip("\"")) {
      Symbols text;
      while (!in_.skip("\"")) {
        const char32_t c = character();
        text.push_back(terminal(CharSet({{c, c}})));
      }
      return text;
    }
    if (in_.skip("[")) return {terminal(bracket())};
    if (in_.skip(".")) return {terminal(CharSet({all_chars}))};
    if (in_.peek() == '<' || in_.rest().starts_with("!<")) {
      in_.reject("a grammar matches text, so it cannot name a token", ErrorCode::unsupported);
    }
    return {reference(take_name().rule)};
  }

  CharSet bracket() {
    const bool negated = in_.skip("^");
    std::vector<CharRange> ranges;
    while (!in_.skip("]")) {
      budget_.spend(16);
      const char32_t first = character();
      ranges.push_back(
          {first, !in_.rest().starts_with("-]") && in_.skip("-") ? character() : first});
      if (ranges.back().empty()) in_.reject("the range runs backwards");
    }
    const CharSet set(std::move(ranges));
    return negated ? set.complement() : set;
  }

  char32_t character() {
    if (!in_.skip("\\")) return in_.take();
    const char32_t c = in_.take();
    switch (c) {
      case 'x': return in_.take_hex(2);
      case 'u': return in_.take_hex(4);
      case 'U': return in_.take_hex(8);
      case 't': return '\t';
      case 'r': return '\r';
      case 'n': return '\n';
      default: break;
    }
    if (is_letter(static_cast<int>(c)) || is_digit(static_cast<int>(c))) {
      in_.reject("this escape is unknown");
    }
    return c;
  }

  Symbol terminal(CharSet chars) {
    budget_.spend(32);
    char_sets_.push_back(std::move(chars));
    return {Symbol::Kind::chars, static_cast<std::uint32_t>(char_sets_.size() - 1)};
  }

  Symbols repeat(Symbols part, Repetition repetition) {
    if (part.size() != 1) {
      produce(rule_count_, std::move(part));
      part = {reference(rule_count_++)};
    }
    budget_.spend(4 * std::size_t{repetition.min});
    Symbols result(repetition.min, part[0]);
    if (repetition.max == repetition.min) return result;
    const bool endless = repetition.max == unbounded;
    for (std::uint32_t i = 0; i < (endless ? 1 : repetition.max - repetition.min); ++i) {
      const std::uint32_t rule = rule_count_++;
      produce(rule, {});
      produce(rule, endless  ? Symbols{reference(rule), part[0]}
                    : i == 0 ? part
                             : Symbols{part[0], reference(rule - 1)});
    }
    result.push_back(reference(rule_count_ - 1));
    return result;
  }

  /// For each production, whether it derives some text or, without `with_chars`, the empty text.
  std::vector<bool> deriving(bool with_chars) const {
    std::vector<std::vector<std::size_t>> users(rule_count_);
    std::vector<std::size_t> unproven(productions_.size());
    std::vector<std::size_t> queue;
    for (std::size_t i = 0; i < productions_.size(); ++i) {
      for (const Symbol symbol : productions_[i].symbols) {
        const bool is_rule = symbol.kind == Symbol::Kind::rule;
        if (is_rule) users[symbol.index].push_back(i);
        if (is_rule || !with_chars || char_sets_[symbol.index].ranges().empty()) ++unproven[i];
      }
      if (unproven[i] == 0) queue.push_back(i);
    }
    std::vector<bool> derives(productions_.size());
    for (std::size_t i = 0; i < queue.size(); ++i) {
      derives[queue[i]] = true;
      for (const std::size_t user : std::exchange(users[productions_[queue[i]].rule], {})) {
        if (--unproven[user] == 0) queue.push_back(user);
      }
    }
    return derives;
  }

  Grammar finish(std::uint32_t root) {
    const std::vector<bool> productive = deriving(true);
    const std::vector<bool> nullable = deriving(false);
    constexpr Symbol end{Symbol::Kind::end, 0};
    Grammar result{{reference(root), end}, {}, std::move(char_sets_)};
    result.rules.resize(rule_count_);
    for (std::size_t i = 0; i < productions_.size(); ++i) {
      if (!productive[i]) continue;
      const Production& production = productions_[i];
      Grammar::Rule& rule = result.rules[production.rule];
      rule.nullable = rule.nullable || nullable[i];
      rule.productions.push_back(static_cast<std::uint32_t>(result.symbols.size()));
      result.symbols.insert(result.symbols.end(), production.symbols.begin(),
                            production.symbols.end());
      result.symbols.push_back(end);
    }
    if (result.rules[root].productions.empty()) {
      fail(ErrorCode::invalid_argument, "grammar: no text satisfies the root rule");
    }
    return result;
  }

  Scanner in_;
  Budget& budget_;
  std::map<std::string_view, Name> names_;
  std::uint32_t rule_count_ = 0;
  std::vector<Production> productions_;
  std::vector<CharSet> char_sets_;
};

}  // namespace

Grammar parse_gbnf(std::string_view source, Budget& budget) {
  return GbnfParser(source, budget).parse();
}

}  // namespace drywood::grammar
