#include "support/tiny_model.hpp"

#include <vector>

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/utf8.hpp"
#include "drywood/quantizer.hpp"
#include "format/json.hpp"
#include "model/dw_model.hpp"
#include "support/files.hpp"
#include "support/tiny_weights.hpp"

namespace drywood::test {
namespace {

void add_gpt2_weights(TinyWeights& weights, const TinyConfig& c) {
  const std::string root = c.tied ? "" : "transformer.";  // Both spellings are in use.
  const auto norm = [&](const std::string& name) {
    weights.add(name + ".weight", c.hidden, 0, 1.0F / 64, 1);
    weights.add(name + ".bias", c.hidden, 0, 1.0F / 256);
  };
  const auto conv = [&](const std::string& name, std::size_t inputs, std::size_t outputs) {
    weights.add(name + ".weight", inputs, outputs, 1.0F / 512);
    weights.add(name + ".bias", outputs, 0, 1.0F / 256);
  };
  weights.add(root + "wte.weight", c.vocabulary, c.hidden, 1.0F / 256);
  weights.add(root + "wpe.weight", c.context, c.hidden, 1.0F / 256);
  for (std::size_t i = 0; i < c.layers; ++i) {
    const std::string layer = format_text("{}h.{}.", root, i);
    norm(layer + "ln_1");
    conv(layer + "attn.c_attn", c.hidden, 3 * c.hidden);
    conv(layer + "attn.c_proj", c.hidden, c.hidden);
    norm(layer + "ln_2");
    conv(layer + "mlp.c_fc", c.hidden, c.ffn);
    conv(layer + "mlp.c_proj", c.ffn, c.hidden);
  }
  norm(root + "ln_f");
  if (!c.tied) weights.add("lm_head.weight", c.vocabulary, c.hidden, 1.0F / 256);
}

void add_llama_like_weights(TinyWeights& weights, const TinyConfig& c) {
  const bool gemma = c.family == "gemma3_text";
  const std::string root = c.wrapper.empty() ? "" : "language_model.";
  const auto norm = [&](const std::string& name, std::size_t size) {
    weights.add(name + ".weight", size, 0, gemma ? 1.0F / 256 : 1.0F / 64, gemma ? 0 : 1);
  };
  const auto linear = [&](const std::string& name, std::size_t rows, std::size_t columns,
                          bool bias = false) {
    weights.add(name + ".weight", rows, columns, 1.0F / 512);
    if (bias || c.bias) weights.add(name + ".bias", rows, 0, 1.0F / 256);
  };
  const std::size_t queries = c.heads * c.head_size;
  const std::size_t keys = c.kv_heads * c.head_size;
  weights.add(root + "model.embed_tokens.weight", c.vocabulary, c.hidden, 1.0F / 256);
  for (std::size_t i = 0; i < c.layers; ++i) {
    const std::string layer = format_text("{}model.layers.{}.", root, i);
    norm(layer + "input_layernorm", c.hidden);
    if (c.family == "phi3") {
      linear(layer + "self_attn.qkv_proj", queries + 2 * keys, c.hidden);
    } else {
      linear(layer + "self_attn.q_proj", queries, c.hidden, c.family == "qwen2");
      linear(layer + "self_attn.k_proj", keys, c.hidden, c.family == "qwen2");
      linear(layer + "self_attn.v_proj", keys, c.hidden, c.family == "qwen2");
    }
    if (gemma || c.family == "qwen3") {
      norm(layer + "self_attn.q_norm", c.head_size);
      norm(layer + "self_attn.k_norm", c.head_size);
    }
    linear(layer + "self_attn.o_proj", c.hidden, queries);
    norm(layer + "post_attention_layernorm", c.hidden);
    if (gemma) {
      norm(layer + "pre_feedforward_layernorm", c.hidden);
      norm(layer + "post_feedforward_layernorm", c.hidden);
    }
    if (c.family == "phi3") {
      linear(layer + "mlp.gate_up_proj", 2 * c.ffn, c.hidden);
    } else {
      linear(layer + "mlp.gate_proj", c.ffn, c.hidden);
      linear(layer + "mlp.up_proj", c.ffn, c.hidden);
    }
    linear(layer + "mlp.down_proj", c.hidden, c.ffn);
  }
  norm(root + "model.norm", c.hidden);
  if (!c.tied) weights.add(root + "lm_head.weight", c.vocabulary, c.hidden, 1.0F / 256);
}

std::string tiny_config_text(const TinyConfig& c) {
  const std::string sizes =
      c.family == "gpt2"
          ? format_text(R"("n_layer":{},"n_embd":{},"n_inner":{},"n_head":{},"n_positions":{},)",
                        c.layers, c.hidden, c.ffn, c.heads, c.context)
          : format_text(R"("num_hidden_layers":{},"hidden_size":{},"intermediate_size":{},)"
                        R"("num_attention_heads":{},"num_key_value_heads":{},"head_dim":{},)"
                        R"("max_position_embeddings":{},"attention_bias":{},"mlp_bias":{},)",
                        c.layers, c.hidden, c.ffn, c.heads, c.kv_heads, c.head_size, c.context,
                        c.bias, c.bias);
  return format_text(
      R"({{"model_type":"{}",{}"vocab_size":{},"tie_word_embeddings":{},{}"eos_token_id":2}})",
      c.family, sizes, c.vocabulary, c.tied, c.extra);
}

/// The image tower is small, since transformers makes it though it has no weights here.
std::string wrapped(const TinyConfig& c, const std::string& text) {
  return format_text(R"({{"model_type":"{}","text_config":{},"tie_word_embeddings":{},)"
                     R"("vision_config":{{"num_hidden_layers":1,"depth":1,"hidden_size":192,)"
                     R"("intermediate_size":8}}}})",
                     c.wrapper, text, c.tied);
}

void write_tiny_tokenizer(const std::filesystem::path& folder) {
  Json::Object vocabulary;
  std::string added;
  for (const char* special : {"<|endoftext|>", "<|im_start|>", "<|im_end|>"}) {
    added += format_text(R"({}{{"id":{},"content":"{}","special":true,"normalized":false,)"
                         R"("single_word":false,"lstrip":false,"rstrip":false}})",
                         added.empty() ? "" : ",", vocabulary.size(), special);
    vocabulary.emplace_back(special, static_cast<std::int64_t>(vocabulary.size()));
  }
  for (char32_t byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    std::string spelling;
    append_utf8(spelling, printable ? byte : spare++);
    vocabulary.emplace_back(spelling, static_cast<std::int64_t>(vocabulary.size()));
  }
  const char* byte_level =
      R"({"type":"ByteLevel","add_prefix_space":false,"trim_offsets":true,"use_regex":true})";
  write_file(folder / "tokenizer.json",
             format_text(R"({{"version":"1.0","added_tokens":[{}],"pre_tokenizer":{},"decoder":{},)"
                         R"("model":{{"type":"BPE","vocab":{},"merges":[]}}}})",
                         added, byte_level, byte_level, Json(vocabulary).dump()));
  // Tokens that are not named here would get a family's defaults, which the vocabulary lacks.
  write_file(folder / "tokenizer_config.json",
             R"({"bos_token":null,"unk_token":null,"pad_token":null,"mask_token":null,)"
             R"("eos_token":"<|im_end|>","chat_template":"{% for m in messages %})"
             R"(<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %})"
             R"({% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"})");
}

}  // namespace

void write_tiny_model(const std::filesystem::path& folder, const TinyConfig& config) {
  std::filesystem::create_directories(folder);
  const std::string text = tiny_config_text(config);
  write_file(folder / "config.json", config.wrapper.empty() ? text : wrapped(config, text));
  TinyWeights weights(config);
  const Json json = parse_json(text, "config.json");
  if (!add_newer_weights(weights, config, JsonField(json, "config.json"))) {
    (config.family == "gpt2" ? add_gpt2_weights : add_llama_like_weights)(weights, config);
  }
  weights.write(folder);
  write_tiny_tokenizer(folder);
  if (!config.chat_template.empty())
    write_file(folder / "chat_template.jinja", config.chat_template);
}

Model tiny_model(const TinyConfig& config, int bits, std::optional<std::size_t> context) {
  const TempDir folder;
  write_tiny_model(folder.path(), config);
  unwrap(Quantizer({.bits = bits, .effort = Effort::fast, .threads = 1})
             .run(folder.path(), folder / "tiny.dw"));
  return unwrap(Model::open(folder / "tiny.dw", {.map = false, .context = context}));
}

// No family describes such a model, so it takes its middle layer from another.
Model tiny_mixed_model() {
  const Model outer = tiny_model({.layers = 3});
  const Model inner =
      tiny_model({.layers = 3, .ffn = 64, .heads = 3, .kv_heads = 1, .head_size = 48, .seed = 2});
  ModelImpl mixed = *Access::impl(outer);
  const ModelImpl& donor = *Access::impl(inner);
  mixed.config.layers[0].attention.window = 40;
  mixed.config.layers[1] = donor.config.layers[1];
  mixed.config.layers[1].attention.rope = 1;
  mixed.config.ropes[1] = donor.config.ropes[0];
  for (std::size_t i = 0; i < mixed.matrices.size(); ++i) {
    if (mixed.matrices[i].id.layer == 1U) mixed.matrices[i] = donor.matrices[i];
  }
  const TempDir folder;
  write_dw(folder / "mixed.dw", mixed);
  return unwrap(Model::open(folder / "mixed.dw", {.map = false}));
}

}  // namespace drywood::test
