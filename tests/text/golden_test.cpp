// Ids and decoded text against the `tokenizers` library. make_goldens.py writes the checksums.
#include "support/test.hpp"
#include "support/xz.hpp"
#include "text/fixtures.hpp"
#include "text/framed.hpp"

namespace drywood::test {
namespace {

/// Everything that is compared for one text.
std::string observe(const Tokenizer& tokenizer, const std::string& text) {
  std::vector<Token> arbitrary;
  for (const char byte : text) {
    arbitrary.push_back(static_cast<unsigned char>(byte) +
                        static_cast<Token>(arbitrary.size() % 3 * 150));
  }
  const auto plain = unwrap(tokenizer.encode(text));
  const auto parsed = unwrap(tokenizer.encode(text, {.add_special = true, .parse_special = true}));
  std::string record;
  for (const std::vector<Token>& ids : {plain, parsed, arbitrary}) {
    for (const Token id : ids) record += format_text("{} ", id);
    record += unwrap(tokenizer.decode(ids, {.keep_special = true})) + "|";
    record += unwrap(tokenizer.decode(ids)) + "|";
  }
  return record;
}

void check_against_library(const Tokenizer& tokenizer, const std::string& checksums,
                           const std::string& file = "inputs.json") {
  const Json inputs = read_json_file("text/golden/" + file);
  const std::vector<JsonField> texts = JsonField(inputs, file)["texts"].items();
  REQUIRE(checksums.size() + 1 == texts.size() * 9);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const std::string record = observe(tokenizer, texts[i].string());
    std::uint32_t hash = 0x811C9DC5;
    for (const char byte : record) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x01000193;
    INFO("text " << i << " gave " << record);
    REQUIRE(format_text("{:08x}", hash) == checksums.substr(i * 9, 8));
  }
}

}  // namespace

TEST_CASE("Small tokenizers act as in the tokenizers library") {
  const Json golden = read_json_file("text/golden/small.json");
  for (const auto& entry : JsonField(golden, "small.json").object()) {
    DYNAMIC_SECTION(entry.first) {
      const Tokenizer tokenizer = small_tokenizer(entry.first);
      const JsonField record(entry.second, entry.first);
      check_against_library(tokenizer, record["checksums"].string());
      if (record["encoder"]) {
        check_against_library(tokenizer, record["encoder"].string(), "encoders.json");
        CHECK(framed_json(tokenizer, {"the wood"}) == record["framed"].array()[0].dump());
        CHECK(framed_json(tokenizer, {"the wood", "a b c"}) == record["framed"].array()[1].dump());
      }
    }
  }
}

TEST_CASE("SmolLM2's tokenizer acts as in the tokenizers library") {
  const auto folder = test_model();
  if (!folder) return;
  const std::vector<std::byte> tables = compile_tokenizer(*folder).tables;
  CHECK(tables.size() < 1'200'000);
  const Tokenizer tokenizer = open_tables(tables);
  CHECK(tokenizer.size() == 49152);
  CHECK(tokenizer.find("<|im_end|>") == 2);
  const Json golden = read_json_file("text/golden/published.json");
  check_against_library(tokenizer, JsonField(golden, "published.json")["smollm2"].string());
}

TEST_CASE("Published tokenizers act as in the tokenizers library", "[large]") {
  const auto data = test_data();
  if (!data) return;
  const Json golden = read_json_file("text/golden/published.json");
  const JsonField families = JsonField(golden, "published.json")["families"];
  for (const auto& family : families.object()) {
    INFO(family.first);
    const TempDir folder;
    unpack_xz(*data / "families" / family.first / "tokenizer.json.xz", folder / "tokenizer.json");
    check_against_library(unwrap(Tokenizer::open(folder.path())), families[family.first].string());
  }
}

}  // namespace drywood::test
