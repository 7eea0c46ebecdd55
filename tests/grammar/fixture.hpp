// A small tokenizer whose tokens are awkward for constraints, and random walks through a matcher.
#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "grammar/token_matcher.hpp"
#include "support/random.hpp"
#include "text/fixtures.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood::test {

/// Every byte, then every start of these words, then the control tokens "<|end|>" and "<|pad|>".
inline Tokenizer make_awkward_tokenizer() {
  const std::vector<std::string> words{"order",
                                       "orderId",
                                       "Id",
                                       "name",
                                       "age",
                                       "attack",
                                       "flee",
                                       " the",
                                       " The",
                                       "ab",
                                       "aab",
                                       "ba",
                                       "abcabcabcabcabcabcabcabcabcabcabc",
                                       "_id",
                                       "-a",
                                       ".com",
                                       "x-",
                                       "true",
                                       " true",
                                       "false",
                                       "null",
                                       "10",
                                       "100",
                                       "123",
                                       "00",
                                       "05",
                                       "25",
                                       "99",
                                       "1.5",
                                       "1e",
                                       "e-",
                                       "0,",
                                       "1}",
                                       " -",
                                       "    ",
                                       "\n  ",
                                       "\r\n",
                                       "{\"",
                                       "{\"a\":",
                                       "\": \"",
                                       "\":\"\",\"",
                                       "\":{\"",
                                       "\":[",
                                       "\", \"",
                                       "\",\n",
                                       "\"},{\"",
                                       "\"}\n</",
                                       "\"]",
                                       "\"a\"",
                                       "a\":",
                                       "b\",",
                                       "a\":1,\"a\"",
                                       "a\",\"a\"",
                                       "ab\"}",
                                       ".\",",
                                       ".\":",
                                       "_\":",
                                       " \"",
                                       "é\"",
                                       "\\n\"",
                                       "abcdefgh\"",
                                       "[]",
                                       "{}",
                                       "],",
                                       "}}",
                                       "\\\"",
                                       "\\\\",
                                       "\\u00",
                                       "\\ud83d",
                                       "\\ude00",
                                       "a\\",
                                       ";\n",
                                       "é",
                                       "中文",
                                       "😀",
                                       "\xA9z",
                                       "<|end|"};
  Json::Object vocabulary;
  Json::Array merges;
  std::map<std::string, std::string> spellings;
  const auto add = [&](const std::string& bytes) {
    const auto [entry, added] = spellings.try_emplace(bytes);
    if (!added) return false;
    append_byte_spelling(entry->second, bytes);
    vocabulary.emplace_back(entry->second, static_cast<std::int64_t>(vocabulary.size()));
    return true;
  };
  for (int byte = 0; byte < 256; ++byte) add(std::string(1, static_cast<char>(byte)));
  for (const std::string& word : words) {
    for (std::size_t size = 2; size <= word.size(); ++size) {
      if (!add(word.substr(0, size))) continue;
      merges.emplace_back(format_text("{} {}", spellings[word.substr(0, size - 1)],
                                      spellings[word.substr(size - 1, 1)]));
    }
  }
  const std::size_t count = vocabulary.size();
  return open_tables(compile_json(format_text(
      R"({{"added_tokens": [{{"id": {}, "content": "<|end|>", "special": true}},
                            {{"id": {}, "content": "<|pad|>", "special": true}}],
           "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}},
           "decoder": {{"type": "ByteLevel"}},
           "model": {{"type": "BPE", "vocab": {}, "merges": {}}}}})",
      count, count + 1, Json(std::move(vocabulary)).dump(), Json(std::move(merges)).dump())));
}

inline const Tokenizer& awkward_tokenizer() {
  static const Tokenizer tokenizer = make_awkward_tokenizer();
  return tokenizer;
}

inline std::vector<std::uint64_t> mask_of(grammar::TokenMatcher& matcher) {
  std::vector<std::uint64_t> mask(matcher.mask_words());
  matcher.fill_mask(mask);
  return mask;
}

inline bool has_token(const std::vector<std::uint64_t>& mask, Token token) {
  return (mask[token / 64] >> token % 64 & 1) != 0;
}

/// Whether the matcher takes all of `text`, and is then complete. It is left as it was.
inline bool matches(grammar::TokenMatcher& matcher, std::string_view text) {
  const std::size_t position = matcher.position();
  const bool accepted = matcher.advance_bytes(text) && matcher.is_complete();
  matcher.roll_back_to(position);
  return accepted;
}

/// Takes random allowed tokens, and throws `std::logic_error` if the matcher breaks a promise.
class Walk {
 public:
  Walk(const Tokenizer& tokenizer, grammar::TokenMatcher& matcher, Random& random)
      : vocabulary_(grammar::TokenizerIndex::of(tokenizer).vocabulary),
        matcher_(matcher),
        random_(random) {}

  /// The text, if it was complete within `steps`. The matcher is rolled back afterwards.
  std::optional<std::string> run(std::size_t steps) {
    std::vector<std::vector<std::uint64_t>> masks;
    bool finished = false;
    while (!finished && masks.size() < steps) {
      masks.push_back(mask_of(matcher_));
      const std::vector<Token> allowed = checked_tokens(masks.back());
      expect(!allowed.empty() || matcher_.is_complete(), "a dead end");
      finished = matcher_.is_complete() && (allowed.empty() || random_.below(4) == 0);
      if (finished) break;
      if (random_.below(4) == 0) check_drafts();
      const Token token = choose(allowed, masks.size() > steps / 8);
      expect(matcher_.advance(token), "an allowed token was refused");
      text_ += vocabulary_.bytes(token);
    }
    expect(!finished || is_well_formed(text_), "the text is not UTF-8");
    for (const std::size_t position : {random_.below(masks.size()), std::size_t{0}}) {
      matcher_.roll_back_to(position);
      expect(mask_of(matcher_) == masks[position], "a rollback changed the mask");
    }
    return finished ? std::optional(text_) : std::nullopt;
  }

 private:
  void expect(bool holds, std::string_view what) const {
    if (!holds) throw std::logic_error(std::string(what) + " after: " + text_);
  }

  std::vector<Token> checked_tokens(const std::vector<std::uint64_t>& mask) {
    std::vector<Token> allowed;
    for (Token token = 0; std::cmp_less(token, 64 * mask.size()); ++token) {
      const bool in_mask = has_token(mask, token);
      if (in_mask != matcher_.allows(token)) {
        expect(false, "the mask is wrong about " + quote(vocabulary_.bytes(token)));
      }
      if (in_mask) allowed.push_back(token);
    }
    return allowed;
  }

  void check_drafts() {
    const std::size_t position = matcher_.position();
    for (const bool forced : {true, false}) {
      for (const Token token : forced ? matcher_.forced_tokens(8) : matcher_.likely_tokens(8)) {
        expect(matcher_.advance(token), "a draft token was refused");
      }
      matcher_.roll_back_to(position);
    }
  }

  /// Plain chance would seldom end a string, repeat a key or spell a required one.
  Token choose(const std::vector<Token>& allowed, bool hurry) {
    if (hurry && random_.below(32) != 0) {
      const std::vector<Token> likely = matcher_.likely_tokens(1);
      if (!likely.empty()) return likely[0];
    }
    if (random_.below(hurry ? 8 : 3) != 0) {
      const std::string_view liked = hurry && random_.below(4) != 0 ? "\"]}" : "\"]}[{,:abc015-.@";
      std::vector<Token> candidates;
      for (const char& c : liked) {
        const grammar::TokenTrie& trie = vocabulary_.all();
        for (const Token token : trie.tokens(trie.find({&c, 1}))) {
          if (matcher_.allows(token)) candidates.push_back(token);
        }
      }
      if (!candidates.empty()) return candidates[random_.below(candidates.size())];
    }
    return allowed[random_.below(allowed.size())];
  }

  const grammar::Vocabulary& vocabulary_;
  grammar::TokenMatcher& matcher_;
  Random& random_;
  std::string text_;
};

}  // namespace drywood::test
