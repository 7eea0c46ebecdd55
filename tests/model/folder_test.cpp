// Folders that hold more, less or something else than their config says.
#include "drywood/quantizer.hpp"
#include "format/file_diagnostics.hpp"
#include "format/safetensors.hpp"
#include "support/bits.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

/// Adds a copy of the tensor `original` to a folder's one weights file.
void copy_tensor(const std::filesystem::path& folder, const std::string& original,
                 const std::string& name) {
  const std::string bytes = read_file(folder / "model.safetensors");
  const Safetensors file = parse_safetensors({text_bytes(bytes), {}}, "weights");
  const StoredTensor& tensor = file.tensors.at(original);
  const std::string data = bytes.substr(8 + file.header.size());
  const std::string header =
      format_text(R"({{"{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}},{})", name,
                  tensor.dtype, shape_text(tensor.shape), data.size(),
                  data.size() + tensor.data.bytes.size(), file.header.substr(1));
  const std::uint64_t size = header.size();
  write_file(folder / "model.safetensors",
             format_text("{}{}{}{}", std::string_view(reinterpret_cast<const char*>(&size), 8),
                         header, data, as_text(tensor.data.bytes)));
}

}  // namespace

TEST_CASE("a tied config keeps a head that differs from the embeddings, and drops a copy") {
  const TempDir dir;
  write_tiny_model(dir / "untied");
  write_tiny_model(dir / "tied", {.tied = true});
  const Model untied = unwrap(Model::open(dir / "untied"));
  const std::uint64_t tied_parameters = unwrap(Model::open(dir / "tied")).info().parameters;

  copy_tensor(dir / "tied", "model.embed_tokens.weight", "lm_head.weight");
  CHECK(unwrap(Model::open(dir / "tied")).info().parameters == tied_parameters);

  write_file(dir / "tied/model.safetensors", read_file(dir / "untied/model.safetensors"));
  const std::vector<Token> tokens{5, 200, 17};
  CHECK(
      same_bits(all_logits(unwrap(Model::open(dir / "tied")), tokens), all_logits(untied, tokens)));
  unwrap(Quantizer({.effort = Effort::fast}).run(dir / "tied", dir / "m.dw"));
  CHECK(unwrap(Model::open(dir / "m.dw")).info().parameters == untied.info().parameters);
}

TEST_CASE("a tied matrix may be stored under the head's name alone") {
  const TempDir dir;
  write_tiny_model(dir.path(), {.tied = true});
  const std::vector<Token> tokens{5, 200, 17};
  const std::vector<float> wanted = all_logits(unwrap(Model::open(dir.path())), tokens);
  std::string bytes = read_file(dir / "model.safetensors");
  const std::string usual = R"("model.embed_tokens.weight")";
  bytes.replace(bytes.find(usual), usual.size(), R"("lm_head.weight"           )");
  write_file(dir / "model.safetensors", bytes);
  CHECK(same_bits(all_logits(unwrap(Model::open(dir.path())), tokens), wanted));
}

TEST_CASE("weights that the config has no place for are refused, but buffers and towers are not") {
  const TempDir dir;
  const auto open_with = [&](const std::string& name) {
    write_tiny_model(dir.path());
    copy_tensor(dir.path(), "model.norm.weight", name);
    return Model::open(dir.path());
  };
  for (const char* name : {"model.layers.2.input_layernorm.weight", "h.0.attn.c_attn.bias",
                           "model.layers.0.self_attn.q_norm.weight", "lm_head.bias"}) {
    require_error(open_with(name), ErrorCode::unsupported, quote(name) + " has no place");
  }
  for (const char* name :
       {"model.layers.0.self_attn.rotary_emb.inv_freq", "h.0.attn.bias",
        "transformer.h.0.attn.masked_bias", "vision_tower.vision_model.encoder.layers.0.fc1.bias",
        "multi_modal_projector.mm_soft_emb_norm.weight"}) {
    CAPTURE(name);
    CHECK(open_with(name));
  }
  require_error(open_with("model.layers.0.mlp.up_proj.qweight"), ErrorCode::unsupported,
                "already quantized (GPTQ or AWQ)");
}

TEST_CASE("a folder without usable weights says what it holds instead") {
  const TempDir cache;
  const std::filesystem::path folder = cache / "snapshots/bbb";
  write_tiny_model(folder);
  write_tiny_model(cache / "snapshots/aaa");
  require_error(Model::open(cache.path()), ErrorCode::not_found,
                (cache / "snapshots" / "aaa").string());
  std::filesystem::create_directory(cache / "refs");
  write_file(cache / "refs/main", "bbb");
  require_error(Model::open(cache.path()), ErrorCode::not_found,
                (cache / "snapshots" / "bbb").string());
  require_error(Tokenizer::open(cache.path()), ErrorCode::not_found,
                (cache / "snapshots" / "bbb").string());

  std::filesystem::remove(folder / "model.safetensors");
  const auto refused = [&](const char* file, ErrorCode code, const char* words) {
    std::filesystem::create_directories((folder / file).parent_path());
    write_file(folder / file, "x");
    require_error(Model::open(folder), code, words);
    std::filesystem::remove(folder / file);
  };
  for (const char* part : {"model.safetensors.incomplete", "../../blobs/12.incomplete",
                           ".cache/huggingface/download/12.incomplete"}) {
    refused(part, ErrorCode::not_found, "download did not finish");
  }
  refused("pytorch_model-00001-of-00002.bin", ErrorCode::unsupported, "00002.bin: pickle");
  refused("training_args.bin", ErrorCode::not_found, "neither model.safetensors");
  std::filesystem::remove(folder / "config.json");
  refused("consolidated.00.pth", ErrorCode::unsupported, "00.pth: pickle");
}

TEST_CASE("a server's error that was saved as a file is quoted") {
  const TempDir dir;
  const std::string name = GENERATE("model.safetensors", "config.json", "m.gguf");
  write_tiny_model(dir.path());
  const auto open_with = [&](std::string_view content) {
    write_file(dir / name, content);
    return Model::open(name == "m.gguf" ? dir / name : dir.path());
  };
  require_error(open_with("Entry not found"), ErrorCode::corrupt,
                name + ": this is a server's error message, not a model file: \"Entry not found\"");
  if (name == "config.json") return;
  require_error(open_with(R"({"error":"No token"})"), ErrorCode::corrupt, "server's error message");
  require_error(open_with("<Error>AccessDenied</Error>"), ErrorCode::corrupt, "27 bytes of text");
}

TEST_CASE("a template that cannot be read fails only chat, and a .dw file keeps the reason") {
  const TempDir dir;
  const auto [file, content, reason] = GENERATE(table<std::string, std::string, std::string>(
      {{"chat_template.jinja", "\xFF\xFE{", "chat_template.jinja: the text is UTF-16"},
       {"tokenizer_config.json", R"({"chat_template":7})", "expected a string, found 7"},
       {"tokenizer_config.json", R"({"chat_template":[{"name":1}]})", "chat_template[0].name"}}));
  for (const char* copy : {"a", "b"}) {
    write_tiny_model(dir / copy);
    write_file(dir / copy / file, content);
    unwrap(Quantizer({.effort = Effort::fast}).run(dir / copy, dir / copy / "m.dw"));
  }
  require_error(unwrap(Model::open(dir / "a")).chat_template(), ErrorCode::corrupt, reason);
  require_error(unwrap(Model::open(dir / "a/m.dw")).chat_template(), ErrorCode::corrupt, reason);
  CHECK((read_file(dir / "a/m.dw") == read_file(dir / "b/m.dw")));
}
