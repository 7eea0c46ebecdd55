#include "grammar/json_masker.hpp"

#include <algorithm>
#include <array>

namespace drywood::grammar {

void JsonMasker::fill(const Cursor& cursor, Mask mask) {
  if (cursor.phase == JsonParser::Phase::text && cursor.reader.between_characters()) {
    fill_text(cursor, mask);
  } else if (cursor.phase == JsonParser::Phase::number) {
    fill_number(cursor, mask);
  } else if (cursor.phase <= JsonParser::Phase::after_value) {
    fill_between(cursor, mask);
  } else {
    walk(vocabulary_.all(), cursor, mask);
  }
}

void JsonMasker::walk(const TokenTrie& trie, const Cursor& cursor, Mask mask) {
  walker_.walk(trie, 0, cursor, [mask](Token token) { allow(mask, token); });
}

// Whitespace changes nothing here but the length of its own run.
void JsonMasker::fill_between(const Cursor& cursor, Mask mask) {
  const auto room = static_cast<std::uint32_t>(max_whitespace - cursor.spaces);
  vocabulary_.allow_up_to(mask, vocabulary_.spaces(), room);
  walker_.walk(vocabulary_.after_spaces(), 0, cursor, [&](Token token) {
    const std::string_view bytes = vocabulary_.bytes(token);
    if (bytes.size() <= room || bytes.find_first_not_of(json_spaces) <= room) allow(mask, token);
  });
}

void JsonMasker::fill_number(const Cursor& cursor, Mask mask) {
  const Vocabulary::TokenSet& digits = vocabulary_.digits();
  const std::span<const Thread> threads = parser_.threads(cursor);
  const bool any_digits = std::any_of(threads.begin(), threads.end(), [&](const Thread& thread) {
    return parser_.program().numbers[thread.rule].takes_any_digits(
        cursor.number, parser_.kept_text(cursor), static_cast<int>(digits.longest));
  });
  if (!any_digits) return walk(vocabulary_.all(), cursor, mask);
  vocabulary_.allow_up_to(mask, digits, digits.longest);
  walk(vocabulary_.digits_and_more(), cursor, mask);
  walker_.walk(
      vocabulary_.all(), 0, cursor, [](std::uint8_t byte) { return !is_digit(byte); },
      [mask](Token token) { allow(mask, token); });
}

// No further character changes the thread's state.
bool JsonMasker::is_settled(const Thread& thread) const {
  const TextRule& rule = rule_of(thread);
  const std::span<const Edge> edges = rule.dfa->edges(thread.at);
  return rule.universal[thread.at] && edges.size() == 1 && edges[0].target == thread.at &&
         !thread.required_only;
}

void JsonMasker::fill_text(const Cursor& cursor, Mask mask) {
  std::uint32_t free_length = 0;  // Some thread takes any text up to this long.
  bool all_settled = true;
  bool all_listed = true;
  for (const Thread& thread : parser_.threads(cursor)) {
    const TextRule& rule = rule_of(thread);
    const bool settled = is_settled(thread);
    if (rule.lengths.max() == unbounded && rule.universal[thread.at] && !thread.required_only) {
      free_length = unbounded;
    } else if (settled) {
      free_length = std::max(free_length, rule.lengths.max() - cursor.length);
    }
    all_settled = all_settled && settled;
    all_listed = all_listed && (thread.required_only ||
                                rule.word_counts[thread.at] <= JsonParser::max_listed_words);
  }

  const Vocabulary::InString& tokens = vocabulary_.in_string();
  if (all_settled || free_length >= tokens.staying.longest) {
    vocabulary_.allow_up_to(mask, tokens.staying, free_length);
    walk(tokens.other_closing, cursor, mask);
    fill_closing(cursor, mask);
  } else if (all_listed) {
    walk(vocabulary_.all(), cursor, mask);
  } else {
    fill_by_slices(cursor, mask);
  }
}

void JsonMasker::fill_by_slices(const Cursor& cursor, Mask mask) {
  const auto find_reach = [&](const Vocabulary::Slice& slice) {
    Reach best;
    for (const Thread& thread : parser_.threads(cursor)) {
      const TextRule& rule = rule_of(thread);
      const auto outlook = [&](State state, std::uint32_t more) {
        if (!rule.unique) {
          return rule.lengths.fits(state, cursor.length + more) ? Outlook::alive : Outlook::dead;
        }
        const bool endless = rule.word_counts[state] == unbounded && !thread.required_only;
        return endless ? Outlook::alive : Outlook::depends;
      };
      const bool steady =
          rule.lengths.max() - cursor.length > slice.tokens.longest + rule.dfa->size() &&
          rule.lengths.min() <= cursor.length;
      DfaAutomaton automaton(*rule.dfa, budget_);
      const Reach found = slicer_.reach(automaton, thread.at, slice, steady, outlook);
      best = {std::max(best.length, found.length), best.exact && found.exact};
    }
    return best;
  };
  Slicer::fill(vocabulary_, mask, find_reach,
               [&](const TokenTrie& trie) { walk(trie, cursor, mask); });
}

// A token that closes the text is a few characters and then a tail. If its first byte settles every
// thread and leaves all earlier keys behind, the other characters make no difference. All tokens
// whose first byte does so in the same way are judged together, by their tails.
void JsonMasker::fill_closing(const Cursor& cursor, Mask mask) {
  const TokenTrie& closing = vocabulary_.in_string().closing;
  const auto ignores_head = [&](const Thread& thread) {
    const LengthTable& lengths = rule_of(thread).lengths;
    return is_settled(thread) && lengths.min() <= cursor.length + 1 &&
           lengths.max() - cursor.length >= Vocabulary::max_head;
  };
  std::array<bool, 256> by_tail{};
  std::optional<std::uint8_t> example;
  for (std::uint32_t node = closing.first_child(0); node < closing.children_end(0); ++node) {
    const std::uint8_t byte = closing.byte(node);
    Cursor next = cursor;
    if (!parser_.step(next, byte) || !next.reader.between_characters() ||
        next.same_start != KeySets::empty) {
      continue;
    }
    const std::span<const Thread> threads = parser_.threads(next);
    if (!example && std::all_of(threads.begin(), threads.end(), ignores_head)) {
      example = byte;
      settled_.assign(threads.begin(), threads.end());
    }
    by_tail[byte] =
        example && std::equal(threads.begin(), threads.end(), settled_.begin(), settled_.end());
  }

  walker_.walk(
      closing, 0, cursor, [&](std::uint8_t byte) { return !by_tail[byte]; },
      [mask](Token token) { allow(mask, token); });
  Cursor next = cursor;
  if (!example || !parser_.step(next, *example)) return;
  walker_.walk(vocabulary_.in_string().tails, 0, next, [&](Token token) {
    if (by_tail[static_cast<std::uint8_t>(vocabulary_.bytes(token)[0])]) allow(mask, token);
  });
}

}  // namespace drywood::grammar
