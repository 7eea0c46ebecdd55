// WordPiece, Unigram and the frames of encoders, beyond the golden ids of golden_test.cpp.
#include <algorithm>

#include "support/test.hpp"
#include "text/fixtures.hpp"
#include "tokenizer/framing.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood::test {
namespace {

using TokenList = std::vector<Token>;

std::string unigram_json(std::string_view model, std::string_view stages = "") {
  return format_text(R"({{"model":{{"vocab":[["<unk>",0],["<s>",0],["<",-5],["s",-5],[">",-5]]{}}},
      "added_tokens":[{{"content":"<s>","special":true}}]{}}})",
                     model, stages);
}

Result<std::vector<std::byte>> try_compiling(const std::string& json) {
  return guard([&] { return compile_json(json); });
}

}  // namespace

TEST_CASE("A pair is cut as by the tokenizers library") {
  const Json golden = read_json_file("text/golden/encoders.json");
  for (const JsonField& row : JsonField(golden, "encoders.json")["cuts"].items()) {
    INFO(row.json().dump());
    const auto at = [&](std::size_t i) { return row.items()[i].integer(0, 5); };
    CHECK(cut_longest_first(at(0), at(1), at(2)) == std::pair(at(3), at(4)));
  }
}

TEST_CASE("Frames are appended, and have the size that they report") {
  const Tokenizer tokenizer = small_tokenizer("uncased");
  CHECK(frame_size(tokenizer, false) == 2);
  CHECK(frame_size(tokenizer, true) == 3);
  FramedTokens out;
  append_framed(tokenizer, TokenList{7}, TokenList{8, 9}, out);
  append_framed(tokenizer, {}, out);
  CHECK(out.ids == TokenList{1, 7, 2, 8, 9, 2, 1, 2});
  CHECK(out.types == std::vector<std::uint8_t>{0, 0, 0, 1, 1, 1, 0, 0});
}

TEST_CASE("Of BPE tokenizers, only a classifier's stores its template for pairs") {
  const TempDir folder;
  write_file(folder / "tokenizer.json", small_json("bytes"));
  const auto pair_size = [&] {
    return guard([&] { return frame_size(unwrap(Tokenizer::open(folder.path())), true); });
  };
  require_error(pair_size(), ErrorCode::unsupported, "pair of texts");
  write_file(folder / "config.json", R"({"architectures":["BertForSequenceClassification"]})");
  CHECK(unwrap(pair_size()) == 0);
}

TEST_CASE("Tables that release 0.1 would misread have version 2") {
  const auto version = [](const std::string& json) {
    return static_cast<int>(compile_json(json)[4]);
  };
  const std::string bpe = R"({"model":{"type":"BPE","vocab":{"a":0}})";
  CHECK(version(bpe + "}") == 1);
  for (const char* stage : {R"("normalizer":{"type":"NFD"})", R"("decoder":{"type":"WordPiece"})",
                            R"("pre_tokenizer":{"type":"Whitespace"})"}) {
    CHECK(version(bpe + "," + stage + "}") == 2);
  }
  CHECK(version(unigram_json("")) == 2);
}

TEST_CASE("A special token that the model lists stays text") {
  const Tokenizer tokenizer =
      open_tables(compile_json(unigram_json(R"(,"unk_id":0)", R"(,"normalizer":{"type":"NFKC"})")));
  CHECK(unwrap(tokenizer.encode("<s>")) == TokenList{2, 3, 4});
  CHECK(unwrap(tokenizer.encode("\uFF1Cs>")) == TokenList{2, 3, 4});
  CHECK(unwrap(tokenizer.encode("\uFF1Cs>", {.parse_special = true})) == TokenList{1});
  CHECK(unwrap(tokenizer.encode("\xFF\xFEs\xE4")) == TokenList{0, 3, 0});
}

TEST_CASE("A folder may have vocab.txt alone") {
  const TempDir folder;
  write_file(folder / "vocab.txt",
             "\xEF\xBB\xBF[UNK]\r\n[CLS]\r\n[SEP]\r\nwood\r\n\r\n##s\r\nwood\r\n[\r\nWood");
  const auto encode = [&](std::string_view text, bool special = false) {
    return unwrap(unwrap(Tokenizer::open(folder.path())).encode(text, {special, special}));
  };
  CHECK(encode("W\xFF\u00D6ods [SEP]") == TokenList{6, 5, 7, 0, 0});
  CHECK(encode("Wood[SEP]", true) == TokenList{1, 6, 2, 2});
  write_file(folder / "tokenizer_config.json", R"({"do_lower_case":false})");
  CHECK(encode("Woods") == TokenList{8, 5});
  write_file(folder / "sentence_bert_config.json", R"({"do_lower_case":true})");
  CHECK(encode("Woods") == TokenList{6, 5});

  write_file(folder / "tokenizer_config.json", R"({"tokenizer_class":"BertJapaneseTokenizer"})");
  require_error(Tokenizer::open(folder.path()), ErrorCode::unsupported, "vocab.txt");
  write_file(folder / "tokenizer_config.json", "{}");
  write_file(folder / "vocab.txt", "");
  require_error(Tokenizer::open(folder.path()), ErrorCode::corrupt, "[UNK]");
}

TEST_CASE("One huge word is tokenized whole") {
  const std::string word(200'000, 'w');
  for (const char* name : {"no subword prefix", "charsmap"}) {
    const Tokenizer tokenizer = small_tokenizer(name);
    std::string spelled;
    const TokenList ids = unwrap(tokenizer.encode(word));
    for (const Token id : ids) spelled += detail::TokenizerImpl::of(tokenizer).view.spelling(id);
    CHECK(std::ranges::count(spelled, 'w') == std::ssize(word));
  }
  CHECK(unwrap(small_tokenizer("uncased").encode(word)) == TokenList{0});
}

TEST_CASE("Wrong files of encoders are refused with their cause") {
  const auto corrupt = [](const std::string& json, std::string_view words) {
    require_error(try_compiling(json), ErrorCode::corrupt, words);
  };
  const auto with_charsmap = [](std::string_view text) {
    return unigram_json(
        "",
        format_text(R"(,"normalizer":{{"type":"Precompiled","precompiled_charsmap":"{}"}})", text));
  };
  corrupt(unigram_json(R"(,"unk_id":5)"), "unk_id");
  corrupt(unigram_json(R"(,"vocab":[["a",0],["b"]])"), "score for the id 1");
  corrupt(unigram_json(R"(,"vocab":[["a",NaN]])"), "score for the id 0");
  corrupt(unigram_json(R"(,"vocab":[])"), "at least one token");
  corrupt(unigram_json("", R"(,"post_processor":{"type":"BertProcessing","cls":["a"]})"), "its id");
  corrupt(with_charsmap("AA?A"), "base64");
  corrupt(with_charsmap("/wAAAAAA"), "cut short");
  require_error(
      try_compiling(unigram_json(format_text(R"(,"vocab":[["{}",0]])", std::string(1025, 'a')))),
      ErrorCode::limit_exceeded, "1024");
  require_error(open_tables(compile_json(unigram_json(""))).encode("s?"), ErrorCode::corrupt,
                "unk_token");
}

}  // namespace drywood::test
