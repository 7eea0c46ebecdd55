// Opening models, and their float logits against transformers.
#include <cmath>

#include "base/file.hpp"
#include "drywood/quantizer.hpp"
#include "format/json.hpp"
#include "support/bits.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

/// The largest difference from the golden logits of `name`.
double distance_from_transformers(const std::filesystem::path& folder, const std::string& name) {
  const Json file = read_json_file("model/golden.json");
  const JsonField golden = JsonField(file, "golden.json")[name];
  std::vector<Token> tokens(golden["length"].integer(1, 1000));
  const Model model = unwrap(Model::open(folder, {.context = tokens.size()}));
  const std::size_t vocabulary = model.info().vocabulary;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = static_cast<Token>((i * i * 37 + i * 1009 + 11) % vocabulary);
  }
  const std::vector<float> logits = all_logits(model, tokens);
  double worst = 0;
  for (const JsonField& entry : golden["logits"].items()) {
    const auto parts = entry.items();
    const float found =
        logits.at(parts[0].integer(0, 1000) * vocabulary + parts[1].integer(0, vocabulary));
    REQUIRE(std::isfinite(found));
    worst = std::max(worst, std::abs(found - parts[2].number()));
  }
  return worst;
}

void replace_in_file(const std::filesystem::path& path, std::string_view from,
                     std::string_view to) {
  std::string text = read_file(path);
  write_file(path, text.replace(text.find(from), from.size(), to));
}

}  // namespace

TEST_CASE("float logits of tiny models match transformers") {
  const std::string variant = GENERATE(from_range(tiny_variant_names()));
  CAPTURE(variant);
  const TempDir folder;
  write_tiny_model(folder.path(), tiny_variant(variant));
  CHECK(distance_from_transformers(folder.path(), variant) < 1e-4);
}

TEST_CASE("float logits of SmolLM2 match transformers", "[large]") {
  if (const auto folder = test_model()) {
    CHECK(distance_from_transformers(*folder, "SmolLM2-135M-Instruct") < 5e-4);
  }
}

TEST_CASE("a .dw file keeps all but the weights' precision, however it is opened") {
  const TempDir dir;
  write_tiny_model(dir / "hf");
  write_file(dir / "hf/generation_config.json",
             "\xEF\xBB\xBF{\"do_sample\": true,\r\n\"temperature\": 0.7, \"top_p\": 0.9, "
             "\"eos_token_id\": [0, 9999]}\r\n");
  unwrap(Quantizer({.effort = Effort::fast}).run(dir / "hf", dir / "m.dw"));
  const Model mapped = unwrap(Model::open(dir / "m.dw"));
  const ModelInfo& info = mapped.info();
  CHECK(info.parameters == unwrap(Model::open(dir / "hf")).info().parameters);
  CHECK(info.stop_tokens == std::vector<Token>{0, 2});
  CHECK((info.sampling.temperature == 0.7F && info.sampling.top_p == 0.9F &&
         info.sampling.top_k == 50U));
  CHECK(unwrap(mapped.tokenizer().encode("A")) == std::vector<Token>{68});
  const Message hello{"user", "Hi"};
  CHECK(unwrap(unwrap(mapped.chat_template()).render({&hello, 1})) ==
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
  unwrap(mapped.verify());

  const std::vector<Token> tokens{5, 200, 17};
  const std::vector<float> expected = all_logits(mapped, tokens);
  CHECK(same_bits(all_logits(unwrap(Model::open(dir / "m.dw", {.map = false})), tokens), expected));
  for (const std::size_t shift : {0, 1}) {
    SharedBytes bytes = copy_bytes(text_bytes(std::string(shift, ' ') + read_file(dir / "m.dw")));
    const std::weak_ptr<const void> watched = bytes.owner;
    const Model model =
        unwrap(Model::from_bytes(bytes.bytes.subspan(shift), std::move(bytes.owner)));
    CHECK(watched.expired() == (shift != 0));  // Aligned bytes are used in place.
    CHECK(same_bits(all_logits(model, tokens), expected));
  }
}

TEST_CASE("a damaged .dw file is refused, or fails verification") {
  const TempDir dir;
  write_tiny_model(dir / "hf");
  unwrap(Quantizer({.effort = Effort::fast}).run(dir / "hf", dir / "m.dw"));
  std::string bytes = read_file(dir / "m.dw");
  for (const std::size_t size : {std::size_t{7}, std::size_t{100}, bytes.size() - 1}) {
    write_file(dir / "cut.dw", bytes.substr(0, size));
    require_error(Model::open(dir / "cut.dw"), ErrorCode::corrupt, "cut.dw: the file is truncated");
  }
  bytes[bytes.size() - 3000] ^= 1;
  require_error(unwrap(Model::from_bytes(text_bytes(bytes))).verify(), ErrorCode::corrupt,
                "\"head\" fails its checksum");
  require_error(Model::open(dir / "hf/model.safetensors"), ErrorCode::invalid_argument,
                "Give the folder");
  require_error(Model::open(dir / "absent.dw"), ErrorCode::not_found, "absent.dw");
  CHECK(unwrap(Model::open(dir / "m.dw")).verify());
}

TEST_CASE("a folder that cannot be used says why, and quantizing it leaves nothing") {
  const TempDir dir;
  const TempDir out;
  const auto refused = [&](ErrorCode code, std::string_view words) {
    require_error(Model::open(dir.path()), code, words);
    require_error(Quantizer({.effort = Effort::fast}).run(dir.path(), out / "m.dw"), code, words);
    CHECK(std::filesystem::is_empty(out.path()));
    write_tiny_model(dir.path());
    CHECK(Model::open(dir.path()));
  };
  const auto edit = [&](std::string_view from, std::string_view to) {
    replace_in_file(dir / "config.json", from, to);
  };
  refused(ErrorCode::not_found, "no config.json");
  edit("llama", "mamba");
  refused(ErrorCode::unsupported, "architecture \"mamba\" is not supported. Supported: llama");
  edit("{", R"({"rope_scaling":{"type":"dynamic"},)");
  refused(ErrorCode::unsupported, "\"dynamic\"");
  edit("{", R"({"hidden_act":"relu",)");
  refused(ErrorCode::unsupported, "\"relu\"");
  edit("{", R"({"quantization_config":{"quant_method":"awq"},)");
  refused(ErrorCode::unsupported, "\"awq\"");
  edit("{", R"({"rms_norm_eps":NaN,)");
  refused(ErrorCode::corrupt, "rms_norm_eps");
  edit("heads\":2", "heads\":3");
  refused(ErrorCode::corrupt, "not a multiple");
  edit("heads\":4", "heads\":0");
  refused(ErrorCode::corrupt, "num_attention_heads");
  edit("size\":104", "size\":105");
  refused(ErrorCode::corrupt, "[105, 72], found [104, 72]");
  edit("layers\":2", "layers\":3");
  refused(ErrorCode::corrupt, "model.layers.2.input_layernorm.weight");
  std::filesystem::resize_file(dir / "model.safetensors", 50000);
  refused(ErrorCode::corrupt, "model.safetensors: the file is truncated");
  for (const char* name : {"model.safetensors", "tokenizer.json"}) {
    write_file(dir / name, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n");
    refused(ErrorCode::corrupt, std::string(name) + ": this is a Git LFS pointer");
  }
  std::filesystem::rename(dir / "model.safetensors", dir / "pytorch_model.bin");
  refused(ErrorCode::unsupported, "pickle");
}
