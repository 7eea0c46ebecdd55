// Properties of encoding and decoding, and files that must be refused.
#include <algorithm>
#include <thread>

#include "base/hash.hpp"
#include "support/test.hpp"
#include "text/fixtures.hpp"
#include "tokenizer/framing.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood::test {
namespace {

using Ids = std::vector<Token>;

const std::vector<std::string> clean_fragments = {"the", "wood", " ",   "  ",   "\n", "é", "火",
                                                  "42",  "'s",   "<s>", "</s>", "<s", ">"};

/// A file with the tokens a, b and ab. Later keys replace earlier ones.
std::string minimal_json(std::string_view stages, std::string_view model = "") {
  return format_text(
      R"({{"model":{{"type":"BPE","vocab":{{"a":0,"b":1,"ab":2}},"merges":["a b"]{}{}}}{}{}}})",
      model.empty() ? "" : ",", model, stages.empty() ? "" : ",", stages);
}

std::string split_stage(const std::string& regex) {
  return format_text(
      R"("pre_tokenizer":{{"type":"Split","behavior":"Isolated","pattern":{{"Regex":{}}}}})",
      Json(regex).dump());
}

void require_refusal(const std::string& json, ErrorCode code, std::string_view words) {
  const auto outcome = guard([&] { return compile_json(json); });
  require_error(outcome, code, words);
  require_error(outcome, code, "tokenizer.json");
}

}  // namespace

TEST_CASE("A minimal file loads, also with a byte-order mark") {
  const Tokenizer tokenizer = open_tables(
      compile_json("\xEF\xBB\xBF" + minimal_json("\r\n"
                                                 R"("pre_tokenizer":{"type":"ByteLevel"},
      "decoder":{"type":"ByteLevel"},"added_tokens":[{"content":"<e>","special":true}])")));
  CHECK(tokenizer.size() == 4);
  CHECK(tokenizer.find("<e>") == 3);
  CHECK_FALSE(tokenizer.find("ba"));
  CHECK_FALSE(tokenizer.find(""));
  CHECK(unwrap(tokenizer.encode("abb<e>", {.parse_special = true})) == Ids{2, 1, 3});
  CHECK(unwrap(tokenizer.decode(Ids{-1, 2, 3, 4, INT32_MAX, INT32_MIN, 0})) == "aba");
}

TEST_CASE("Any bytes come back, with U+FFFD for those that are not UTF-8") {
  std::vector<std::string> fragments = clean_fragments;
  fragments.insert(fragments.end(), {"🔥", "\xF0\x9F", "\x94", "\xFF", "\xED\xA0\x80", {'\0'}});
  const Tokenizer tokenizer = small_tokenizer("bytes");
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const std::string text = random_text(random, fragments, 20);
    const Ids ids = unwrap(tokenizer.encode(text, {.parse_special = round % 2 == 0}));
    std::string expected;
    append_repaired(expected, text);
    REQUIRE(unwrap(tokenizer.decode(ids, {.keep_special = true})) == expected);
  }
  CHECK(unwrap(tokenizer.decode(unwrap(tokenizer.encode("a\xF0\x9F b\xFF\xFF")))) == "a� b��");
  // A split that removes its gaps must not take them for gaps.
  const Tokenizer removing = small_tokenizer("Removed inverted");
  CHECK(unwrap(removing.decode(unwrap(removing.encode("wo\xFFw")))) == "o�");
}

TEST_CASE("SentencePiece-style text comes back, and a continuation keeps its space") {
  const Tokenizer tokenizer = small_tokenizer("pieces");
  std::mt19937 random(2);
  for (int round = 0; round < 300; ++round) {
    const std::string text = "w" + random_text(random, {"the", " ", "\n", "é", "語", "Q"}, 20);
    const Ids ids = unwrap(tokenizer.encode(text));
    REQUIRE(unwrap(tokenizer.decode(ids)) == text);
    REQUIRE(unwrap(tokenizer.decode(ids, {.continuation = true})) == " " + text);
  }
  CHECK(unwrap(tokenizer.encode("\xFF")).back() == tokenizer.find("<0xFF>"));
}

TEST_CASE("Streamed pieces are valid UTF-8 and add up to the whole") {
  std::mt19937 random(3);
  for (const char* name : {"bytes", "pieces", "always", "bare", "uncased"}) {
    const Tokenizer tokenizer = small_tokenizer(name);
    for (const DecodeOptions options : {DecodeOptions{}, DecodeOptions{true, true}}) {
      TextDecoder decoder = unwrap(TextDecoder::create(tokenizer, options));
      for (int round = 0; round < 100; ++round) {
        Ids ids(random() % 12);
        std::string text;
        for (Token& id : ids) {
          id = static_cast<Token>(random() % (tokenizer.size() + 2));
          const std::string_view piece = unwrap(decoder.push(id));
          REQUIRE(is_well_formed(piece));
          text += piece;
        }
        text += unwrap(decoder.finish());
        REQUIRE(is_well_formed(text));
        REQUIRE(text == unwrap(tokenizer.decode(ids, options)));
      }
    }
  }
}

TEST_CASE("A character is released by the token that completes it") {
  const Tokenizer tokenizer = small_tokenizer("bytes");
  TextDecoder decoder = unwrap(TextDecoder::create(tokenizer));
  CHECK(unwrap(decoder.push(tokenizer.find("Ã").value())).empty());
  CHECK(unwrap(decoder.push(tokenizer.find("©").value())) == "é");
}

std::vector<Token> encode_with_plain(const Tokenizer& tokenizer, std::string_view text,
                                     const std::vector<TextRange>& plain) {
  std::string marks(text.size(), '\0');
  for (const TextRange& range : plain) {
    std::fill(marks.data() + range.begin, marks.data() + range.end, MarkedText::plain);
  }
  return encode_protected(tokenizer, {text, marks}, [](std::string_view) { return true; });
}

TEST_CASE("Plain ranges cannot forge special tokens") {
  for (const char* name :
       {"bytes", "pieces", "normalized added", "whole words", "uncased", "charsmap"}) {
    INFO(name);
    const Tokenizer tokenizer = small_tokenizer(name);
    const Token open = tokenizer.find("<s>").value();
    const std::string text = "e\u0301 a <s> b <s> c";
    const auto opens = [&](const std::vector<TextRange>& plain) {
      const Ids ids = encode_with_plain(tokenizer, text, plain);
      return std::count(ids.begin(), ids.end(), open);
    };
    CHECK(opens({}) == 2);
    CHECK(opens({{0, 5}, {7, 7}, {9, 11}, {15, 17}}) == 2);
    CHECK(opens({{0, 7}}) == 1);
    CHECK(opens({{14, 17}}) == 1);
    CHECK(opens({{8, 9}, {13, 14}}) == 0);

    std::mt19937 random(4);
    for (int round = 0; round < 100; ++round) {
      const std::string any = random_text(random, clean_fragments, 12);
      const std::vector<TextRange> all = {{0, any.size()}};
      REQUIRE(encode_with_plain(tokenizer, any, all) == unwrap(tokenizer.encode(any)));
      REQUIRE(encode_with_plain(tokenizer, any, {}) ==
              unwrap(tokenizer.encode(any, {.parse_special = true})));
    }
  }
}

TEST_CASE("Long runs pass the pattern engine's limits") {
  for (const char* name : {"whole words", "no strip"}) {
    const Tokenizer tokenizer = small_tokenizer(name);
    for (const char* unit : {" ", "7", "o", "\u0301"}) {
      std::string text = "q";
      while (text.size() < 150'000) text += unit;
      REQUIRE((unwrap(tokenizer.decode(unwrap(tokenizer.encode(text)))) == text));
    }
  }
  // This one outgrows the stack of PCRE2's generated code.
  const Tokenizer deep = open_tables(compile_json(minimal_json(split_stage("(?:a|b)+"))));
  CHECK(unwrap(deep.encode(std::string(20'000, 'a') + "b")).back() == 2);
}

TEST_CASE("A pattern that backtracks without end fails the call and no more") {
  const Tokenizer tokenizer = open_tables(compile_json(minimal_json(split_stage("(?:a|aa)+$"))));
  require_error(tokenizer.encode(std::string(80, 'a') + "b"), ErrorCode::limit_exceeded, "pattern");
  CHECK(unwrap(tokenizer.encode("ab")) == Ids{2});
}

TEST_CASE("Threads share a tokenizer") {
  const Tokenizer tokenizer = small_tokenizer("whole words");
  std::mt19937 random(5);
  const std::string text = "the" + random_text(random, clean_fragments, 3000);
  std::vector<Ids> results(3);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (Ids& ids : results) threads.emplace_back([&] { ids = unwrap(tokenizer.encode(text)); });
  for (std::thread& thread : threads) thread.join();
  for (const Ids& ids : results) CHECK(ids == unwrap(tokenizer.encode(text)));
}

TEST_CASE("The stored form does not change") {
  // Model files hold these bytes. If this fails, files that exist may no longer open.
  const auto hash = [](const char* name) {
    return to_hex(hash128(compile_json(small_json(name))));
  };
  CHECK(hash("whole words") == "384ce2ec51e57a7e6be536f0ce2976bd");
  CHECK(hash("uncased") == "faec3cffac7e7ce1e48632e8432de7ae");
  CHECK(hash("charsmap") == "d5d81f131d1fd96315173cfd58f0fb75");
  CHECK(hash("normalized added") == "0952079fb6b7f9bb583ab204115ed229");
}

TEST_CASE("Damaged tables are refused or stay in bounds") {
  std::mt19937 random(6);
  for (const char* name : {"whole words", "normalized added", "uncased", "charsmap"}) {
    const std::vector<std::byte> good = compile_json(small_json(name));
    int opened = 0;
    for (int round = 0; round < 600; ++round) {
      std::vector<std::byte> bad = good;
      // The directory and settings are at the start, the added tokens and steps at the end.
      const std::size_t span = round % 3 == 0 ? bad.size() : good[4] == std::byte{1} ? 320 : 420;
      for (int hits = round % 3 == 0 ? 200 : 2; hits > 0; --hits) {
        const std::size_t at = random() % span;
        bad[round % 3 == 1 ? at : bad.size() - 1 - at] = static_cast<std::byte>(random());
      }
      const auto tokenizer = guard([&] { return open_tables(bad); });
      if (!tokenizer) continue;
      ++opened;
      const auto ids = tokenizer->encode(random_text(random, clean_fragments, 30), {true, true});
      if (!ids) continue;
      FramedTokens pair;
      if (guard([&] { append_framed(*tokenizer, *ids, {}, pair); })) {
        REQUIRE(pair.ids.size() == ids->size() + frame_size(*tokenizer, true));
      }
      REQUIRE(std::all_of(ids->begin(), ids->end(), [&](Token id) {
        return id >= 0 && std::cmp_less(id, tokenizer->size());
      }));
      REQUIRE(is_well_formed(unwrap(tokenizer->decode(*ids))));
    }
    CHECK(opened > 100);
    for (std::ptrdiff_t size = 0; size + 8 < std::ssize(good); size += 1 + size / 2) {
      require_error(guard([&] {
                      return open_tables({good.begin(), good.begin() + size});
                    }),
                    ErrorCode::corrupt, "damaged");
    }
    std::vector<std::byte> newer = good;
    newer[4] = std::byte{3};
    require_error(guard([&] { return open_tables(newer); }), ErrorCode::unsupported, "found 3");
  }
}

TEST_CASE("Unsupported features are refused by name") {
  const auto refused = [](const std::string& json, std::string_view words) {
    require_refusal(json, ErrorCode::unsupported, words);
  };
  refused(minimal_json(R"("version":"2.0")"), "2.0");
  refused(minimal_json(R"("normalizer":{"type":"Nmt"})"), "Nmt");
  refused(minimal_json(R"("decoder":{"type":"Replace","pattern":{"Regex":"a+"}})"), "a+");
  refused(minimal_json(R"("pre_tokenizer":{"type":"UnicodeScripts"})"), "UnicodeScripts");
  refused(minimal_json(R"("post_processor":{"type":"Padding"})"), "Padding");
  refused(minimal_json(R"("decoder":{"type":"CTC"})"), "CTC");
  refused(minimal_json(R"("decoder":{"type":"Strip","content":" ","start":1})"), "Strip");
  refused(minimal_json("", R"("type":"WordLevel")"), "WordLevel");
  refused(minimal_json("", R"("dropout":0.1)"), "dropout");
  refused(minimal_json("", R"("end_of_word_suffix":"</w>")"), "</w>");
  for (const char* regex :
       {"\\h", "\\C", "[a&&b]", "[[a]]", "(?m:.)", "a{1,2}+", "(*ACCEPT)", "(", "a\\", "\\p{L"}) {
    refused(minimal_json(split_stage(regex)), "split pattern");
  }
}

TEST_CASE("Wrong files are refused with their cause") {
  const auto corrupt = [](const std::string& json, std::string_view words) {
    require_refusal(json, ErrorCode::corrupt, words);
  };
  corrupt("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 99\n", "LFS");
  corrupt("<!DOCTYPE html><html></html>", "web page");
  corrupt("{}", "model");
  corrupt(minimal_json("", R"("merges":["b a"])"), "ba");
  corrupt(minimal_json("", R"("merges":["a b b"])"), "two tokens");
  corrupt(minimal_json("", R"("merges":[["a",1]])"), "two tokens");
  corrupt(minimal_json("", R"("vocab":{"a":0,"b":0})"), "both have the id 0");
  corrupt(minimal_json("", R"("vocab":{"a":4194304})"), "id below");
  corrupt(minimal_json(R"("post_processor":{"type":"TemplateProcessing",
      "single":[{"SpecialToken":{"id":"x"}}],"special_tokens":{"x":{"ids":[3]}}})"),
          "0 to 2");
  const std::string huge = Json(std::string(70'000, 'a')).dump();
  require_refusal(minimal_json(format_text(R"("added_tokens":[{{"content":{}}}])", huge)),
                  ErrorCode::limit_exceeded, "65536");
  require_refusal(
      minimal_json(format_text(R"("normalizer":{{"type":"Prepend","prepend":{}}})", huge)),
      ErrorCode::limit_exceeded, "times longer");

  const Tokenizer lacking = open_tables(compile_json(minimal_json("", R"("unk_token":"?")")));
  CHECK(unwrap(lacking.encode("ab")) == Ids{2});
  require_error(lacking.encode("c"), ErrorCode::corrupt, "unk_token");

  const TempDir folder;
  require_error(Tokenizer::open(folder / "absent"), ErrorCode::not_found, "give the folder");
  write_file(folder / "tokenizer.model", "x");
  require_error(Tokenizer::open(folder.path()), ErrorCode::not_found, "tokenizer.model");
}

}  // namespace drywood::test
