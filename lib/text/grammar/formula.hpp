// A JSON Schema as a Boolean formula over simple tests, free of drafts, references and spellings.
//
// A schema is compiled in three steps. `read_schema` makes this formula. `Solver` turns it, one
// value at a time, into a list of alternative shapes. `compile_schema` drops the shapes that no
// value can have, and makes the tables that `JsonParser` follows.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "grammar/dfa.hpp"
#include "grammar/number_rule.hpp"
#include "grammar/schema_document.hpp"

namespace drywood::grammar {

enum class JsonKind : std::uint8_t { null, true_value, false_value, number, string, array, object };
constexpr std::size_t json_kind_count = 7;

constexpr std::uint32_t kind_bit(JsonKind kind) { return 1U << static_cast<unsigned>(kind); }

/// A node's index times two, plus one if it is negated.
using Literal = std::uint32_t;
constexpr Literal always = 0;
constexpr Literal never = 1;

constexpr Literal negate(Literal literal) { return literal ^ 1U; }
constexpr bool is_negated(Literal literal) { return (literal & 1U) != 0; }

/// A key, or a string of an enum.
using WordId = std::uint32_t;
using DfaPtr = std::shared_ptr<const Dfa>;

struct FormulaNode {
  /// The tests after `kinds` are about values of one `kind`, and true for all other values.
  enum class Op : std::uint8_t {
    all,       ///< Of the literals in `list`.
    any,       ///< Of the same.
    one,       ///< Exactly one of the same.
    kinds,     ///< The value's `kind_bit` is in `number`.
    size,      ///< Characters, items or members number at least `number`, or with `upper` at most.
    bound,     ///< The number is at least `bound`, or with `upper` at most.
    multiple,  ///< The number is a multiple of `divisor`.
    words,     ///< The string is among those in `list`, which is sorted.
    pattern,   ///< The string is in `language`.
    item,      ///< The item at index `number` satisfies `child`.
    items,     ///< The items from index `number` on satisfy `child`.
    contains,  ///< At least `number` items satisfy `child`, or with `upper` at most.
    unique,    ///< No two items are equal.
    required,  ///< The key `number` is present.
    property,  ///< The value of the key `number` satisfies `child`.
    members,   ///< So do those of the keys in `language`, or of all keys, but for those in `list`.
    names,     ///< The keys themselves satisfy `child`.
  };
  /// What `unevaluatedProperties` and `unevaluatedItems` leave alone when this node holds.
  enum class Evaluates : std::uint8_t { nothing, what_it_tests, everything };

  Op op = Op::all;
  JsonKind kind = JsonKind::null;
  Evaluates evaluates = Evaluates::nothing;
  bool upper = false;
  bool digits_only = false;  ///< See `NumberSet`.
  std::uint32_t number = 0;
  Literal child = always;
  std::vector<std::uint32_t> list{};
  DfaPtr language{};
  NumberSet::Bound bound{};
  Divisor divisor{};
  const Json* source = nullptr;  ///< For messages.
};

class Formula {
 public:
  Formula(const SchemaDocument& document, Budget& budget) : document_(document), budget_(budget) {
    add({.source = document.root().schema});
  }

  Literal add(FormulaNode node) {
    budget_.spend(48 + node.list.size());
    nodes_.push_back(std::move(node));
    return static_cast<Literal>(2 * (nodes_.size() - 1));
  }
  /// References stay valid as nodes are added.
  FormulaNode& operator[](Literal literal) { return nodes_[literal / 2]; }

  WordId intern(std::string_view word) {
    budget_.spend(24 + word.size() / 4);
    if (const auto found = word_ids_.find(word); found != word_ids_.end()) return found->second;
    const auto id = static_cast<WordId>(words_.size());
    word_ids_.emplace(words_.emplace_back(word), id);
    return id;
  }
  std::string_view word(WordId id) const { return words_[id]; }

  /// A word's label is one more than its index in `ids`.
  Dfa trie(const std::vector<WordId>& ids) const {
    std::vector<std::string_view> texts(ids.size());
    std::transform(ids.begin(), ids.end(), texts.begin(), [&](WordId id) { return word(id); });
    return words_dfa(texts, budget_);
  }

  [[noreturn]] void reject(Literal literal, ErrorCode code, std::string_view problem) const {
    document_.reject(*nodes_[literal / 2].source, code, problem);
  }
  Budget& budget() const noexcept { return budget_; }

 private:
  const SchemaDocument& document_;
  Budget& budget_;
  std::deque<FormulaNode> nodes_;
  std::deque<std::string> words_;
  std::unordered_map<std::string_view, WordId> word_ids_;
};

inline DfaPtr share(Dfa dfa) { return std::make_shared<const Dfa>(std::move(dfa)); }

/// The strings in none of the languages. Null, which stands for all strings, if there are none.
inline DfaPtr none_of(const std::vector<DfaPtr>& languages, Budget& budget) {
  DfaPtr rest;
  for (const DfaPtr& language : languages) {
    rest = share(rest ? subtract(*rest, *language, budget) : complement(*language, budget));
  }
  return rest;
}

/// Adds the document's schema to the formula.
Literal read_schema(const SchemaDocument& document, Formula& formula);

/// Gives its meaning to `keyword`, an empty `all` node that stands for `unevaluatedItems` or
/// `unevaluatedProperties` in `schema`, and whose `child` is that keyword's schema.
void lower_unevaluated(Formula& formula, Literal schema, Literal keyword);

struct Format {
  DfaPtr language{};  ///< Null if JSON Schema defines no such format.
  std::uint32_t max_length = unbounded;
};

Format find_format(std::string_view name, Budget& budget);

}  // namespace drywood::grammar
