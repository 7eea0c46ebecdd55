// Regular expressions in the dialect of ECMA-262, which JSON Schema prescribes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "grammar/scanner.hpp"

namespace drywood::grammar {

struct Regex {
  enum class Op : std::uint8_t { chars, sequence, choice, repeat, begin, end, ahead, not_ahead };

  Op op = Op::sequence;
  Repetition repetition{};
  CharSet chars{};
  std::vector<Regex> parts{};
};

/// `source` is valid UTF-8. The result is a choice of sequences.
Regex parse_regex(std::string_view source, Budget& budget);

/// Whether the expression must match all of a text, or only some part of it.
enum class Anchoring : std::uint8_t { whole, anywhere };

Dfa compile_regex(std::string_view source, Anchoring anchoring, Budget& budget);

}  // namespace drywood::grammar
