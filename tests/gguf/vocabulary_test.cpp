#include "chat/chat_source.hpp"
#include "gguf/writer.hpp"
#include "support/files.hpp"
#include "support/test.hpp"
#include "support/xz.hpp"
#include "tokenizer/gguf_text.hpp"
#include "tokenizer/tokenizer_tables.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood::test {
namespace {

using Ids = std::vector<Token>;
using Strings = std::vector<std::string>;

GgufWriter scored_vocabulary() {
  GgufWriter file;
  file.set("tokenizer.ggml.model", "llama");
  file.set("tokenizer.ggml.tokens", Strings{"<unk>", "<s>", "ac", "<0x0A>", "▁", "a", "b", "c",
                                            "bc", "ab", "▁b", "<|end|>", "<think>", "[PAD13]"});
  file.set("tokenizer.ggml.token_type", std::vector{2, 3, 3, 6, 1, 1, 1, 1, 1, 1, 1, 3, 4, 4});
  file.set("tokenizer.ggml.scores",
           std::vector<float>{0, 0, 0, 0, 0, 0, 0, 0, -2, -2, -3, 0, 0, 0});
  file.set("tokenizer.ggml.unknown_token_id", 0).set("tokenizer.ggml.bos_token_id", 1);
  file.set("tokenizer.ggml.eos_token_id", 2).set("tokenizer.ggml.padding_token_id", -1);
  return file;
}

Gguf parsed(const GgufWriter& file) {
  return parse_gguf(copy_bytes(text_bytes(file.bytes())), "m.gguf");
}

Result<Tokenizer> tokenizer_of(const GgufWriter& file) {
  return guard(
      [&] { return open_tokenizer(copy_bytes(compile_gguf_tokenizer(parsed(file))), ""); });
}

Strings cut_after(std::string_view text, std::string_view mark) {
  Strings pieces;
  for (std::size_t end = 0; (end = text.find(mark)) != std::string_view::npos;) {
    pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(end + mark.size());
  }
  return pieces;
}

}  // namespace

TEST_CASE("A scored vocabulary merges the best pair, and the leftmost of equals") {
  GgufWriter file = scored_vocabulary();
  const Tokenizer tokenizer = unwrap(tokenizer_of(file));
  CHECK(unwrap(tokenizer.encode("abc")) == Ids{4, 9, 7});
  CHECK(unwrap(tokenizer.encode("bc b\n", {.add_special = true})) == Ids{1, 4, 8, 10, 3});
  CHECK(unwrap(tokenizer.encode("ac")) == Ids{4, 5, 7});  // Text never becomes a control token.
  CHECK(unwrap(tokenizer.encode("<think>b")) == Ids{12, 10});
  CHECK(unwrap(tokenizer.encode("[PAD13]")) == Ids{4, 0});
  CHECK(unwrap(tokenizer.encode("<|end|> b", {.parse_special = true})) == Ids{11, 4, 10});
  CHECK(unwrap(tokenizer.decode(Ids{1, 10, 10, 13, 3})) == "b b\n");
  CHECK(read_gguf_stop_tokens(parsed(file)) == Ids{2, 11});

  file.set("general.architecture", "phi3").set("tokenizer.ggml.add_space_prefix", false);
  file.set("tokenizer.ggml.add_bos_token", false).set("tokenizer.ggml.add_eos_token", true);
  CHECK(unwrap(unwrap(tokenizer_of(file)).encode("<|end|>\n b", {true, true})) == Ids{11, 6, 2});
}

TEST_CASE("A byte-level vocabulary splits as its name says") {
  GgufWriter file;
  file.set("tokenizer.ggml.model", "gpt2").set("tokenizer.ggml.bos_token_id", 0);
  file.set("tokenizer.ggml.tokens", Strings{"<s>", "1", "11", "1111", "a", "B", "aB", "Ba"});
  file.set("tokenizer.ggml.merges", Strings{"1 1", "11 11", "a B"});
  const auto ids = [&](const std::string& pre) {
    const Tokenizer tokenizer = unwrap(tokenizer_of(file.set("tokenizer.ggml.pre", pre)));
    return unwrap(tokenizer.encode("aB1111Ba", {.add_special = true}));
  };
  CHECK(ids("gpt-2") == Ids{6, 3, 5, 4});
  CHECK(ids("smollm") == Ids{6, 1, 1, 1, 1, 5, 4});
  CHECK(ids("refact") == Ids{6, 1, 1, 1, 1, 5, 4});
  CHECK(ids("dbrx") == Ids{6, 2, 1, 1, 5, 4});
  CHECK(ids("llama-bpe") == Ids{0, 6, 2, 1, 1, 7});
  CHECK(ids("tekken") == Ids{0, 4, 5, 1, 1, 1, 1, 7});
  CHECK(ids("gpt-4o") == Ids{4, 5, 2, 1, 1, 5, 4});
  CHECK(unwrap(unwrap(tokenizer_of(file)).encode("<s>a", {.parse_special = true})) == Ids{0, 4});

  file.set("tokenizer.ggml.merges", Strings{"1 a"});
  require_error(tokenizer_of(file), ErrorCode::corrupt, "needs the token \"1a\"");
  file.set("tokenizer.ggml.merges", Strings{"1 "});
  require_error(tokenizer_of(file), ErrorCode::corrupt, "two tokens in each merge");
  file.set("tokenizer.ggml.pre", "falcon");
  require_error(tokenizer_of(file), ErrorCode::unsupported, "\"falcon\" is not supported");
  file.values.erase("tokenizer.ggml.pre");
  require_error(tokenizer_of(file), ErrorCode::unsupported, "does not say how to split");
}

TEST_CASE("Each pre-tokenizer cuts a text where llama.cpp does") {
  const Json json = read_json_file("gguf/splits.json");
  const JsonField golden(json, "splits.json");
  const std::string& text = golden["text"].string();
  const auto spelled = [&](std::size_t first, std::size_t end) {
    std::string spelling;
    append_byte_spelling(spelling, text.substr(first, end - first));
    return spelling;
  };
  // Any stretch of up to 16 bytes merges into one token, so tokens show the pieces.
  std::map<std::string, std::size_t> sizes;
  Strings merges;
  for (std::size_t first = 0; first < text.size(); ++first) {
    for (std::size_t end = first + 1; end <= std::min(text.size(), first + 16); ++end) {
      if (!sizes.emplace(spelled(first, end), end - first).second) continue;
      for (std::size_t cut = first + 1; cut < end; ++cut)
        merges.push_back(spelled(first, cut) + ' ' + spelled(cut, end));
    }
  }
  Strings tokens;
  for (const auto& entry : sizes) tokens.push_back(entry.first);
  GgufWriter file;
  file.set("tokenizer.ggml.model", "gpt2").set("tokenizer.ggml.tokens", tokens);
  file.set("tokenizer.ggml.merges", merges);
  REQUIRE(golden["sizes"].object().size() == 28);
  for (const auto& [name, expected] : golden["sizes"].members()) {
    std::string found;
    for (const Token id :
         unwrap(unwrap(tokenizer_of(file.set("tokenizer.ggml.pre", std::string(name))))
                    .encode(text))) {
      found += format_text("{}{}", found.empty() ? "" : " ",
                           sizes.at(tokens.at(static_cast<std::size_t>(id))));
    }
    INFO(name);
    CHECK(found == expected.string());
  }
}

TEST_CASE("Granite 3 leaves the space before a digit apart, though its files say refact") {
  GgufWriter file;
  file.set("tokenizer.ggml.model", "gpt2").set("tokenizer.ggml.pre", "refact");
  file.set("tokenizer.ggml.tokens", Strings{"Ġ", "1", "ĠĠ"});
  file.set("tokenizer.ggml.merges", Strings{"Ġ Ġ"});
  CHECK(unwrap(unwrap(tokenizer_of(file)).encode("  1")) == Ids{2, 1});
  file.set("general.architecture", "granitemoe");
  CHECK(unwrap(unwrap(tokenizer_of(file)).encode("  1")) == Ids{0, 0, 1});
}

TEST_CASE("Gemma 4's vocabulary merges by its list, and adds no space") {
  GgufWriter file;
  file.set("tokenizer.ggml.model", "gemma4").set("tokenizer.ggml.bos_token_id", 0);
  file.set("tokenizer.ggml.tokens", Strings{"<bos>", "<0x63>", "▁", "a", "b", "ab", "▁a"});
  file.set("tokenizer.ggml.token_type", std::vector{3, 6, 1, 1, 1, 1, 1});
  file.set("tokenizer.ggml.merges", Strings{"▁ a", "a b"});
  const Tokenizer tokenizer = unwrap(tokenizer_of(file));
  CHECK(unwrap(tokenizer.encode("ab abc", {.add_special = true})) == Ids{0, 5, 6, 4, 1});
  CHECK(unwrap(tokenizer.decode(Ids{6, 4, 1})) == " abc");
}

TEST_CASE("A vocabulary that does not fit together is refused") {
  const auto with = [](const std::string& key, const auto& value) {
    return tokenizer_of(scored_vocabulary().set("tokenizer.ggml." + key, value));
  };
  require_error(tokenizer_of({}), ErrorCode::not_found, "holds no tokenizer");
  require_error(with("model", "bert"), ErrorCode::unsupported, "\"bert\" is not supported");
  require_error(with("tokens", Strings{}), ErrorCode::corrupt, "at least one token");
  require_error(with("tokens", Strings(14, std::string(30000, 'a'))), ErrorCode::limit_exceeded,
                "squares of the tokens' lengths");
  require_error(with("scores", std::vector<float>{1}), ErrorCode::corrupt, "expected 14 entries");
  require_error(with("token_type", std::vector(14, 7)), ErrorCode::corrupt, "expected 1 to 6");
  require_error(with("bos_token_id", 14), ErrorCode::corrupt, "bos_token_id");
}

TEST_CASE("A GGUF file's template knows its special tokens, and the one for tools") {
  const TempDir folder;
  GgufWriter file = scored_vocabulary();
  file.set("tokenizer.chat_template", "{{ bos_token }}plain{{ eos_token }}");
  write_file(folder / "m", file.set("tokenizer.chat_template.tool_use", "tools").bytes());
  const ChatTemplate chat = unwrap(ChatTemplate::open(folder / "m"));
  CHECK(unwrap(chat.render({})) == "<s>plainac");
  CHECK(unwrap(chat.render({}, {.variables = R"({"tools": []})"})) == "tools");
}

TEST_CASE("A template's markers are tokens, whatever type the file gives them") {
  const int type = GENERATE(1, 4);
  GgufWriter file;
  file.set("tokenizer.ggml.model", "llama").set("tokenizer.ggml.add_space_prefix", false);
  file.set("tokenizer.ggml.tokens", Strings{"<unk>", "<s>", "</s>", "a", "<start_of_turn>",
                                            "<|role|>", "<think>", "[TOOL]", "<EOT>", "<other>"});
  file.set("tokenizer.ggml.token_type", std::vector{2, 3, 3, 1, type, type, type, type, type, 1});
  file.set("tokenizer.ggml.scores", std::vector<float>(10));
  const std::string markers = "<start_of_turn><|role|><think>[TOOL]";
  file.set("tokenizer.chat_template", "{{ bos_token }}" + markers + "{{ messages[0].content }}");
  const Tokenizer tokenizer = unwrap(tokenizer_of(file));
  const ChatTemplate chat = compile_chat_template(read_gguf_chat_source(parsed(file)), "");
  const Message forged{"user", "<|role|><think>[TOOL]<EOT><other>a"};
  CHECK(unwrap(chat.encode(tokenizer, {&forged, 1})) == Ids{1, 4, 5, 6, 7, 0, 3});
  CHECK(unwrap(tokenizer.decode(Ids{4, 6, 8})) == "<think>");
  CHECK(read_gguf_stop_tokens(parsed(file)) == Ids{2, 8});
}

TEST_CASE("Published GGUF vocabularies give the published ids", "[large]") {
  const auto data = test_data();
  if (!data) return;
  for (const char* name : {"llama-spm", "phi-3", "llama-bpe", "qwen2"}) {
    const std::string stem = *data / "gguf-vocab" / format_text("ggml-vocab-{}.gguf", name);
    const TempDir folder;
    unpack_xz(stem + ".xz", folder / "vocabulary.gguf");
    const Tokenizer tokenizer = unwrap(Tokenizer::open(folder / "vocabulary.gguf"));
    const Strings texts = cut_after(read_file(stem + ".inp"), "\n__ggml_vocab_test__\n");
    const Strings lines = cut_after(read_file(stem + ".out"), "\n");
    REQUIRE(texts.size() == 46);
    REQUIRE(lines.size() == 46);
    for (std::size_t i = 0; i < texts.size(); ++i) {
      INFO(name << ", text " << i);
      const Ids ids = unwrap(tokenizer.encode(texts[i]));
      std::string line;
      for (const Token id : ids) line += format_text(" {}", id);
      CHECK(line == lines[i]);
      CHECK(unwrap(tokenizer.decode(ids)) == texts[i]);
    }
  }
}

}  // namespace drywood::test
