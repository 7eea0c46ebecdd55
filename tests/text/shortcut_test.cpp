// The shortcuts of encoding, each against the general way that it stands in for.
#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "support/test.hpp"
#include "text/fixtures.hpp"
#include "tokenizer/pipeline.hpp"
#include "tokenizer/unicode.hpp"
#include "tokenizer/word_cache.hpp"

namespace drywood::test {
namespace {

using Words = std::vector<std::string>;

/// With `by_engine`, each pattern is put in a group, which no scanner knows.
TextPipeline pipeline_of(const Words& patterns, bool by_engine) {
  std::vector<TextStep> steps;
  for (const std::string& pattern : patterns) {
    steps.push_back({TextStep::Kind::split_regex, by_engine ? "(?:" + pattern + ")" : pattern});
  }
  return {{}, steps, "test"};
}

Words words_of(const TextPipeline& pipeline, std::string_view text) {
  Words words;
  WordSplitter(pipeline, [&](std::string_view part, WordEnds ends) {
    for (std::size_t begin = 0; const std::size_t end : ends) {
      words.emplace_back(part.substr(begin, end - begin));
      begin = end;
    }
  }).split(text, true);
  return words;
}

std::string utf8_of(char32_t code) {
  std::string text;
  append_utf8(text, code);
  return text;
}

}  // namespace

TEST_CASE("Scanners split as PCRE2 does") {
  const Words fragments = {" ",
                           " ",
                           " ",
                           "\t",
                           "\n",
                           "\r",
                           "\v",
                           "\u00A0",
                           "\u0085",
                           "\u2028",
                           "\u3000",
                           "\u180E",
                           "a",
                           "z",
                           "A",
                           "Z",
                           "@",
                           "[",
                           "`",
                           "{",
                           "wood",
                           "Timber",
                           "OAK",
                           "carpentry",
                           "é",
                           "É",
                           "ǅ",
                           "ʰ",
                           "火",
                           "한",
                           "の",
                           "\u0301",
                           "\u093E",
                           "\u20DD",
                           "0",
                           "9",
                           "42",
                           "٣",
                           "Ⅷ",
                           "½",
                           "'",
                           "'",
                           "'s",
                           "'S",
                           "'ſ",
                           "'t",
                           "'re",
                           "'vE",
                           "'m",
                           "'ll",
                           "'l",
                           "'D",
                           ".",
                           "/",
                           "。",
                           "🌲",
                           "\x1C",
                           "\x7F",
                           "\xFF",
                           "\xE7\x81",
                           std::string(1, '\0')};
  const std::string digit(digit_pattern);
  const std::vector<Words> cases = {{byte_level_pattern},          {digit, byte_level_pattern},
                                    {std::string(llama3_pattern)}, {std::string(qwen2_pattern)},
                                    {std::string(qwen35_pattern)}, {std::string(tekken_pattern)},
                                    {std::string(gpt4o_pattern)},  {byte_level_pattern, digit}};
  // PCRE2 and utf8proc may know different versions of Unicode.
  const SplitPattern unassigned(R"(\p{Cn})", "test");
  SplitPattern::Scratch scratch;
  std::mt19937 random(7);
  for (const Words& patterns : cases) {
    INFO(patterns.back());
    REQUIRE(
        std::ranges::any_of(patterns, [](auto& one) { return WordScanner::of(one).has_value(); }));
    const TextPipeline scanner = pipeline_of(patterns, false);
    const TextPipeline engine = pipeline_of(patterns, true);
    for (int round = 0; round < 3000; ++round) {
      // Few kinds of fragment at a time give long runs, and every short sequence of them.
      Words few(2 + random() % 6);
      for (std::string& fragment : few) fragment = fragments[random() % fragments.size()];
      const auto code = static_cast<char32_t>(random() % (round % 2 == 0 ? 0x3400 : 0x20000));
      if (utf8proc_category(static_cast<utf8proc_int32_t>(code)) != UTF8PROC_CATEGORY_CN &&
          is_well_formed(utf8_of(code)) && !unassigned.find(utf8_of(code), 0, scratch)) {
        few.push_back(utf8_of(code));
      }
      const std::string text = random_text(random, few, round % 100 == 0 ? 2000 : 30);
      INFO(text);
      REQUIRE(words_of(scanner, text) == words_of(engine, text));
    }
  }
}

TEST_CASE("The characters that skip NFC are those that it leaves alone") {
  // A character can join the one before it only if it comes later in some decomposition.
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  std::vector<utf8proc_int32_t> wrong;
  for (utf8proc_int32_t code = 0; code < 0x30000; ++code) {
    std::array<utf8proc_int32_t, 8> parts{};
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr);
    const auto stable = [](utf8proc_int32_t one) {
      return is_stable_in_nfc(static_cast<char32_t>(one));
    };
    if (std::any_of(parts.begin() + 1, parts.begin() + count, stable)) wrong.push_back(code);
    if (!stable(code)) continue;
    const bool starter = utf8proc_get_property(parts[0])->combining_class == 0;
    if (!starter || utf8proc_normalize_utf32(parts.data(), count, options) != 1 ||
        parts[0] != code) {
      wrong.push_back(code);
    }
  }
  CAPTURE(wrong);
  CHECK(wrong.empty());
}

TEST_CASE("What a tokenizer has seen changes no result") {
  const Words fragments = {"the", "wood", " ",   " ",    "\n", "é",
                           "火",  "42",   "<s>", "</s>", "<s", ">"};
  for (const char* name :
       {"bytes", "pieces", "whole words", "normalized added", "uncased", "charsmap"}) {
    INFO(name);
    const std::vector<std::byte> tables = compile_json(small_json(name));
    const Tokenizer used = open_tables(tables);
    std::mt19937 random(8);
    for (int round = 0; round < 600; ++round) {
      const std::string text = random_text(random, fragments, 30);
      const std::string marks(text.size(), MarkedText::untrusted);
      const auto encode = [&](const Tokenizer& tokenizer) {
        if (round % 3 != 0)
          return unwrap(tokenizer.encode(text, {.parse_special = round % 3 == 1}));
        return encode_protected(tokenizer, {text, marks}, [](std::string_view) { return true; });
      };
      REQUIRE(encode(used) == encode(open_tables(tables)));
    }
  }
}

TEST_CASE("A word cache gives the tokens of that word or nothing") {
  WordCache cache;
  cache.reset(64);
  std::mt19937 random(9);
  int hits = 0;
  // Enough long words to outgrow the room for them several times.
  for (int round = 0; round < 30'000; ++round) {
    const std::size_t size = 1 + random() % 24 * (round % 2 == 0 ? 1 : 13);
    const char last = static_cast<char>(random() % 2);
    const std::string word = std::string(size - 1, '\0') + last;
    const std::vector<Token> tokens(1 + size / 4, static_cast<Token>(2 * size) + last);
    const bool met_added = size % 5 == 0;
    const bool guarded = random() % 2 == 0;
    std::vector<Token> found;
    if (cache.append(word + std::string(random() % 20, 'x'), std::array{size}, 0, guarded, found) ==
        0) {
      cache.insert(word, tokens, met_added);
    } else if (++hits; found != tokens || (guarded && met_added)) {
      FAIL("a wrong answer for " << size << " bytes");
    }
  }
  CHECK(hits > 3000);
}

}  // namespace drywood::test
