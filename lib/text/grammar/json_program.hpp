// A compiled JSON Schema: the tables that `JsonParser` follows. Every rule and every step in them
// can be completed by some value, so the parser never needs to look ahead.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/formula.hpp"

namespace drywood::grammar {

/// Strings, or the keys of an object.
struct TextRule {
  DfaPtr dfa;
  /// The text must differ from the earlier keys of its object, or items of its array.
  bool unique = false;
  LengthTable lengths{};  ///< Not for unique texts, whose lengths are part of `dfa`.
  std::vector<std::uint32_t> word_counts{};
  std::vector<bool> universal{};
  std::vector<ByteFilter> next_bytes{};  ///< Inside a JSON string.
};

/// A value that may come next in an array or an object.
struct ValueStep {
  std::uint32_t type;
  /// For an array, the state that follows. For an object, a bit for each witness that this is.
  std::uint32_t outcome;
};

/// A nondeterministic automaton over items. A state stands for an index and for counts of items.
struct ArrayRule {
  std::vector<std::vector<ValueStep>> steps{};
  std::vector<bool> accepting{};
  LengthTable lengths{};
};

struct ObjectRule {
  /// Keys that are treated alike.
  struct KeyClass {
    bool required = false;
    std::vector<ValueStep> steps{};
  };
  struct Property {
    std::u32string key;
    bool required;
  };

  std::uint32_t keys = 0;  ///< A `TextRule`, whose labels are indices of `classes` plus one.
  std::vector<KeyClass> classes{};
  std::vector<Property> properties{};  ///< The declared ones that are allowed, in order.
  std::uint32_t required_count = 0;
  std::uint32_t all_witnesses = 0;  ///< Each has endless keys to choose from.
  std::uint32_t min_size = 0;
  std::uint32_t max_size = unbounded;
};

struct JsonProgram {
  /// For each kind of value, the rules of which one must hold. Null, true and false have no rules,
  /// so any entry allows them.
  using Type = std::array<std::vector<std::uint32_t>, json_kind_count>;

  std::vector<Type> types;  ///< The first is that of the whole text.
  std::vector<NumberRule> numbers;
  std::vector<TextRule> texts;
  std::vector<ArrayRule> arrays;
  std::vector<ObjectRule> objects;
};

/// `source` is valid UTF-8.
JsonProgram compile_schema(std::string_view source, Budget& budget);

}  // namespace drywood::grammar
