#include "support/tiny_model.hpp"

#include <bit>
#include <vector>

#include "base/error.hpp"
#include "base/exact_math.hpp"
#include "base/utf8.hpp"
#include "drywood/quantizer.hpp"
#include "format/json.hpp"
#include "support/files.hpp"
#include "support/random.hpp"

namespace drywood::test {
namespace {

class TinyWeights {
 public:
  explicit TinyWeights(const TinyConfig& config)
      : config_(config), random_(config.seed), shards_(config.shards) {}

  /// Values are `offset` plus up to 127 steps of `step` either way. `columns` is 0 for a vector.
  void add(const std::string& name, std::size_t rows, std::size_t columns, float step,
           float offset = 0) {
    const std::size_t index = count_++ % shards_.size();
    Shard& shard = shards_[index];
    const std::size_t begin = shard.data.size();
    const std::size_t range = offset == 0 ? 127 : 32;
    for (std::size_t i = 0; i < rows * (columns == 0 ? 1 : columns); ++i) {
      const auto steps =
          static_cast<float>(random_.below(2 * range + 1)) - static_cast<float>(range);
      const float value = offset + steps * step;
      const auto wide = std::bit_cast<std::uint32_t>(value);
      const std::uint32_t bits = config_.dtype == "F32"   ? wide
                                 : config_.dtype == "F16" ? exact::to_half(value)
                                                          : wide >> 16;
      shard.data.append(reinterpret_cast<const char*>(&bits), config_.dtype == "F32" ? 4 : 2);
    }
    shard.header += format_text(
        R"(,"{}":{{"dtype":"{}","shape":[{}{}],"data_offsets":[{},{}]}})", name, config_.dtype,
        rows, columns == 0 ? "" : format_text(",{}", columns), begin, shard.data.size());
    weight_map_.emplace_back(name, file_name(index));
  }

  void write(const std::filesystem::path& folder) const {
    for (std::size_t i = 0; i < shards_.size(); ++i) {
      // Padded to an odd length, as real files can have their tensors at any address.
      std::string header = R"({"__metadata__":{"format":"pt"})" + shards_[i].header + "}";
      if (header.size() % 2 == 0) header += ' ';
      const std::uint64_t size = header.size();
      write_file(folder / file_name(i),
                 std::string(reinterpret_cast<const char*>(&size), 8) + header + shards_[i].data);
    }
    if (shards_.size() == 1) return;
    write_file(
        folder / "model.safetensors.index.json",
        Json(Json::Object{{"metadata", Json::Object{}}, {"weight_map", weight_map_}}).dump());
  }

 private:
  struct Shard {
    std::string header;
    std::string data;
  };

  std::string file_name(std::size_t shard) const {
    if (shards_.size() == 1) return "model.safetensors";
    return format_text("model-{:05}-of-{:05}.safetensors", shard + 1, shards_.size());
  }

  const TinyConfig& config_;
  Random random_;
  std::vector<Shard> shards_;
  Json::Object weight_map_;
  std::size_t count_ = 0;
};

void write_tiny_weights(const std::filesystem::path& folder, const TinyConfig& c) {
  TinyWeights weights(c);
  const auto norm = [&](const std::string& name) {
    weights.add(name + ".weight", c.hidden, 0, 1.0F / 64, 1);
  };
  const auto linear = [&](const std::string& name, std::size_t rows, std::size_t columns) {
    weights.add(name + ".weight", rows, columns, 1.0F / 512);
    if (c.bias) weights.add(name + ".bias", rows, 0, 1.0F / 256);
  };
  weights.add("model.embed_tokens.weight", c.vocabulary, c.hidden, 1.0F / 256);
  for (std::size_t i = 0; i < c.layers; ++i) {
    const std::string layer = format_text("model.layers.{}.", i);
    norm(layer + "input_layernorm");
    linear(layer + "self_attn.q_proj", c.heads * c.head_size, c.hidden);
    linear(layer + "self_attn.k_proj", c.kv_heads * c.head_size, c.hidden);
    linear(layer + "self_attn.v_proj", c.kv_heads * c.head_size, c.hidden);
    linear(layer + "self_attn.o_proj", c.hidden, c.heads * c.head_size);
    norm(layer + "post_attention_layernorm");
    linear(layer + "mlp.gate_proj", c.ffn, c.hidden);
    linear(layer + "mlp.up_proj", c.ffn, c.hidden);
    linear(layer + "mlp.down_proj", c.hidden, c.ffn);
  }
  norm("model.norm");
  if (!c.tied) weights.add("lm_head.weight", c.vocabulary, c.hidden, 1.0F / 256);
  weights.write(folder);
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
  write_file(folder / "tokenizer_config.json",
             R"({"eos_token":"<|im_end|>","chat_template":"{% for m in messages %})"
             R"(<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %})"
             R"({% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"})");
}

}  // namespace

TinyConfig tiny_variant(std::string_view name) {
  if (name == "plain") return {};
  if (name == "tied-bf16-llama3") {
    return {.heads = 6,
            .head_size = 48,
            .tied = true,
            .dtype = "BF16",
            .extra = R"("rope_theta":500000,"rms_norm_eps":0.01,"rope_scaling":{)"
                     R"("rope_type":"llama3","factor":8.0,"low_freq_factor":1.0,)"
                     R"("high_freq_factor":4.0,"original_max_position_embeddings":128},)"};
  }
  if (name == "biased-f16-sharded-linear") {
    return {
        .kv_heads = 4,
        .head_size = 16,
        .bias = true,
        .dtype = "F16",
        .shards = 3,
        .extra = R"("rope_parameters":{"rope_type":"linear","factor":2.0,"rope_theta":300.0},)"};
  }
  fail(ErrorCode::invalid_argument, "there is no tiny model called {}", quote(name));
}

void write_tiny_model(const std::filesystem::path& folder, const TinyConfig& c) {
  std::filesystem::create_directories(folder);
  write_file(folder / "config.json",
             format_text(R"({{"model_type":"llama","num_hidden_layers":{},"hidden_size":{},)"
                         R"("intermediate_size":{},"num_attention_heads":{},)"
                         R"("num_key_value_heads":{},"head_dim":{},"vocab_size":{},)"
                         R"("max_position_embeddings":{},"tie_word_embeddings":{},)"
                         R"("attention_bias":{},"mlp_bias":{},{}"eos_token_id":2}})",
                         c.layers, c.hidden, c.ffn, c.heads, c.kv_heads, c.head_size, c.vocabulary,
                         c.context, c.tied, c.bias, c.bias, c.extra));
  write_tiny_weights(folder, c);
  write_tiny_tokenizer(folder);
}

Model tiny_model(const TinyConfig& config, int bits) {
  const TempDir folder;
  write_tiny_model(folder.path(), config);
  unwrap(Quantizer({.bits = bits, .threads = 1}).run(folder.path(), folder / "tiny.dw"));
  return unwrap(Model::open(folder / "tiny.dw", {.map = false}));
}

}  // namespace drywood::test
