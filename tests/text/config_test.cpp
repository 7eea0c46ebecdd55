// The files beside tokenizer.json, against transformers. make_config_goldens.py writes the ids.
#include "drywood/chat_template.hpp"
#include "support/test.hpp"
#include "support/xz.hpp"
#include "text/fixtures.hpp"
#include "text/framed.hpp"

namespace drywood::test {
namespace {

JsonField config_goldens() {
  static const Json golden = read_json_file("text/golden/configs.json");
  return {golden, "configs.json"};
}

std::vector<Token> ids_in(const JsonField& list) {
  std::vector<Token> ids;
  for (const JsonField& id : list.items()) ids.push_back(static_cast<Token>(id.number()));
  return ids;
}

void check_against_transformers(const Tokenizer& tokenizer, const JsonField& record) {
  const std::vector<std::string> texts = config_goldens()["texts"].strings_or_none();
  REQUIRE(record["ids"].array().size() == texts.size());
  for (std::size_t i = 0; i < texts.size(); ++i) {
    INFO(texts[i]);
    const std::vector<Token> wanted = ids_in(record["ids"].items()[i]);
    CHECK(unwrap(tokenizer.encode(texts[i], {true, true})) == wanted);
    CHECK(unwrap(tokenizer.decode(wanted)) == record["texts"].items()[i].string());
  }
  if (!record["pair"]) return;
  CHECK(framed_json(tokenizer, config_goldens()["pair"].strings_or_none()) ==
        record["pair"].json().dump());
}

CompiledTokenizer compile_with_config(std::string_view base, std::string_view config) {
  const TempDir folder;
  write_file(folder / "tokenizer.json", small_json(base));
  write_file(folder / "tokenizer_config.json", config);
  return compile_tokenizer(folder.path());
}

}  // namespace

TEST_CASE("A tokenizer's config acts as in transformers") {
  const JsonField cases = config_goldens()["small"];
  for (const auto& entry : cases.object()) {
    INFO(entry.first);
    const JsonField record = cases[entry.first];
    const TempDir folder;
    write_file(folder / "tokenizer.json", small_json(record["base"].string()));
    for (const auto& [name, content] : record["files"].object()) {
      write_file(folder / name, content.dump());
    }
    check_against_transformers(unwrap(Tokenizer::open(folder.path())), record);
  }
}

TEST_CASE("Published folders give the ids of encode and apply_chat_template", "[large]") {
  const auto data = test_data();
  if (!data) return;
  std::vector<Message> messages;
  for (const JsonField& turn : config_goldens()["messages"].items()) {
    messages.push_back({turn["role"].string(), turn["content"].string()});
  }
  const JsonField families = config_goldens()["families"];
  for (const auto& family : families.object()) {
    INFO(family.first);
    const JsonField record = families[family.first];
    const TempDir folder;
    for (const auto& file :
         std::filesystem::directory_iterator(*data / "families" / family.first)) {
      write_file(folder.path() / file.path().filename(), read_file(file.path()));
    }
    unpack_xz(folder / "tokenizer.json.xz", folder / "tokenizer.json");
    const CompiledTokenizer compiled = compile_tokenizer(folder.path());
    CAPTURE(compiled.ignored_settings);
    CHECK(compiled.ignored_settings.empty());
    const Tokenizer tokenizer = open_tables(compiled.tables);
    check_against_transformers(tokenizer, record);
    if (!record["chat"]) continue;
    if (!record["own_template"].boolean()) {
      write_file(folder / "chat_template.jinja", config_goldens()["template"].string());
    }
    const ChatTemplate chat = unwrap(ChatTemplate::open(folder.path()));
    CHECK(unwrap(chat.encode(tokenizer, messages)) == ids_in(record["chat"]));
  }
}

TEST_CASE("Keys of a tokenizer's config that are not followed are named, unless they are neutral") {
  const CompiledTokenizer neutral = compile_with_config(
      "bytes", R"({"add_bos_token": false, "add_eos_token": false, "split_special_tokens": false,
                   "clean_up_tokenization_spaces": true, "eos_token": "</s>", "auto_map": null})");
  CHECK(neutral.ignored_settings.empty());
  CHECK((neutral.tables == compile_json(small_json("bytes"))));

  for (const char* key : {"add_bos_token", "add_eos_token", "split_special_tokens",
                          "fix_mistral_regex", "auto_map", "fast_tokenizer_files"}) {
    const auto ignored =
        compile_with_config("bytes", format_text(R"({{"{}": true}})", key)).ignored_settings;
    REQUIRE(ignored.size() == 1);
    CHECK(ignored[0].starts_with(key));
  }
  CHECK(compile_with_config("bytes", R"({"added_tokens_decoder": {"600": {"content": "<a>"}}})")
            .ignored_settings ==
        std::vector<std::string>{"the id 600 of \"<a>\" in tokenizer_config.json is ignored: as in "
                                 "transformers, it is 524"});
}

TEST_CASE("A config may rename a spare added token, and must give ids as its keys") {
  const Tokenizer renamed =
      open_tables(compile_with_config("bytes", R"({"tokenizer_class": "GPT2Tokenizer",
                                       "added_tokens_decoder": {"523": {"content": "<a>"}}})")
                      .tables);
  CHECK(unwrap(renamed.encode("<a>")) == std::vector<Token>{523});
  require_error(guard([] { compile_with_config("bytes", R"({"added_tokens_decoder":{"x":{}}})"); }),
                ErrorCode::corrupt, "expected a token id");
}

TEST_CASE("A token's bytes are its own, also where they are part of a character") {
  for (const char* name : {"bytes", "pieces"}) {
    INFO(name);
    const Tokenizer tokenizer = small_tokenizer(name);
    const std::string text = "the \xE6\x9C\xA8 wood\n";
    std::string joined;
    for (const Token id : unwrap(tokenizer.encode(text))) {
      const std::string bytes = unwrap(tokenizer.token_bytes(id));
      CHECK_FALSE(bytes.empty());
      joined += bytes;
    }
    CHECK(joined == (std::string_view(name) == "pieces" ? ' ' + text : text));
    CHECK(unwrap(tokenizer.token_bytes(tokenizer.find("</s>").value())) == "</s>");
    CHECK(unwrap(tokenizer.token_bytes(-1)).empty());
    CHECK(unwrap(tokenizer.token_bytes(static_cast<Token>(tokenizer.size()))).empty());
  }
  const Tokenizer pieces = small_tokenizer("pieces");
  CHECK(unwrap(pieces.token_bytes(pieces.find("<0xE6>").value())) == "\xE6");
  const Tokenizer bytes = small_tokenizer("bytes");
  CHECK(unwrap(bytes.token_bytes(bytes.find("Ã").value())) == "\xC3");
}

}  // namespace drywood::test
