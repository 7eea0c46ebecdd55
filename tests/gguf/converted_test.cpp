// The files that llama.cpp's converter makes of the newer families. See make_converted.py.
#include <set>

#include "adapter/fixture.hpp"
#include "format/gguf_types.hpp"
#include "format/safetensors.hpp"
#include "gguf/imports.hpp"
#include "gguf/tiny_gguf.hpp"
#include "support/forward.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

/// All weights of a folder, in the order of their names.
std::vector<float> folder_weights(const std::filesystem::path& folder) {
  std::vector<float> weights;
  for (const auto& [name, tensor] : open_weight_files(folder, false)) {
    const GgufType& type = *find_gguf_type(tensor.dtype == "F32"   ? gguf_f32
                                           : tensor.dtype == "F16" ? gguf_f16
                                                                   : gguf_bf16);
    const std::size_t count = tensor.data.bytes.size() / type.block_bytes;
    weights.resize(weights.size() + count);
    type.decode(tensor.data.bytes.data(), std::span(weights).last(count));
  }
  return weights;
}

std::vector<float> described_values(const std::string& change, const JsonField& piece,
                                    const std::vector<float>& weights) {
  const std::vector<JsonField> numbers = piece.items();
  std::vector<float> values;
  if (change == "runs") {
    values.assign(numbers[1].integer(1, max_hidden), static_cast<float>(numbers[0].number()));
    return values;
  }
  const auto whole = [&](std::size_t i) { return numbers[i].signed_integer(INT32_MIN, INT32_MAX); };
  std::vector<std::int64_t> places{whole(0)};
  for (std::size_t i = 1; i < numbers.size(); i += 2) {
    const std::size_t inner = places.size();
    const std::int64_t stride = whole(i + 1);
    places.resize(inner * static_cast<std::size_t>(whole(i)));
    for (std::size_t j = inner; j < places.size(); ++j) places[j] = places[j - inner] + stride;
  }
  for (const std::int64_t place : places)
    values.push_back(weights.at(static_cast<std::size_t>(place)));
  for (float& value : values) {
    if (!change.empty()) value = change == "+1" ? value + 1 : -std::exp(value);
  }
  return values;
}

void set_described_key(GgufWriter& file, const std::string& key, const JsonField& value) {
  if (value.is<Json::Array>()) {
    std::vector<std::size_t> list;
    for (const JsonField& item : value.items()) {
      list.push_back(item.is<bool>() ? std::size_t{item.boolean()} : item.integer(0, max_ffn));
    }
    file.set(key, list);
  } else if (value.is<std::string>()) {
    file.set(key, value.string());
  } else if (value.is<bool>()) {
    file.set(key, value.boolean());
  } else {
    file.set(key, static_cast<float>(value.number()));
  }
}

/// A tiny folder, and the GGUF file that the converter makes of it.
struct Converted {
  explicit Converted(const JsonField& description) {
    TinyConfig config = tiny_variant(description["variant"].string());
    config.extra += description["config"].string();
    write_tiny_model(folder.path(), config);
    for (const auto& [key, value] : description["keys"].members()) {
      set_described_key(file, std::string(key), value);
    }
    const std::vector<float> weights = folder_weights(folder.path());
    for (const auto& [name, field] : description["tensors"].members()) {
      const std::vector<JsonField> parts = field.items();
      GgufWriter::Tensor& tensor = file.tensors[std::string(name)];
      for (const JsonField& size : parts[0].items())
        tensor.shape.push_back(size.integer(1, max_ffn));
      for (const JsonField& piece : parts[2].items()) {
        const std::vector<float> values = described_values(parts[1].string(), piece, weights);
        tensor.data += as_text(std::as_bytes(std::span(values)));
      }
    }
    add_byte_vocabulary(file);
  }

  TempDir folder;
  GgufWriter file;
};

GgufWriter converted_file(std::string_view variant) {
  const Json json = read_json_file("gguf/converted.json");
  for (const JsonField& description : JsonField(json, "converted.json").items()) {
    if (description["variant"].string() == variant) return Converted(description).file;
  }
  fail(ErrorCode::not_found, "converted.json lacks {}", variant);
}

}  // namespace

TEST_CASE("What the converter makes of a newer family gives its folder's logits") {
  // These reach past every window, and past Ministral's original context.
  const std::vector<Token> tokens = Random(1).tokens(70, 259);
  const Json json = read_json_file("gguf/converted.json");
  REQUIRE(JsonField(json, "converted.json").array().size() == 14);
  for (const JsonField& description : JsonField(json, "converted.json").items()) {
    INFO(description["variant"].string());
    const Converted converted(description);
    const GgufOnDisk gguf(converted.file);
    const std::vector<float> wanted =
        all_logits(unwrap(Model::open(converted.folder.path())), tokens);
    CHECK(relative_miss(all_logits(unwrap(Model::open(gguf.path)), tokens), wanted) < 1e-5);
    unwrap(gguf.import({.bits = 8, .threads = 1}));
    // Rounding changes the experts of some tokens. A wrong layout would give a miss near 1.
    CHECK(relative_miss(all_logits(unwrap(Model::open(gguf.output)), tokens), wanted) < 0.3);
  }
}

TEST_CASE("An adapter means the same over a converted file, whose heads may be in another order") {
  const Json json = read_json_file("gguf/converted.json");
  bool reordered = false;
  for (const JsonField& description : JsonField(json, "converted.json").items()) {
    const std::string& variant = description["variant"].string();
    if (!adapter_goldens()[variant]) continue;
    INFO(variant);
    const Converted converted(description);
    const GgufOnDisk gguf(converted.file);
    const TempDir adapter;
    TinyAdapter(variant).write(adapter.path());
    const auto adapted = [&](const Model& model) {
      return golden_logits(model, unwrap(Adapter::open(model, adapter.path())));
    };
    const Model model = unwrap(Model::open(gguf.path));
    const std::vector<float> wanted = adapted(unwrap(Model::open(converted.folder.path())));
    CHECK(relative_miss(adapted(model), wanted) < 1e-5);
    unwrap(
        gguf.import({.bits = 8, .effort = Effort::fast, .threads = 1, .adapter = adapter.path()}));
    CHECK(apart(golden_logits(unwrap(Model::open(gguf.output))), wanted) <
          apart(golden_logits(model), wanted) / 2);
    const RecurrentSpec& first = Access::impl(model)->config.layers[0].recurrent;
    reordered |= first.tiled_heads && first.key_heads > 1 && first.value_heads > first.key_heads;
  }
  CHECK(reordered);
}

TEST_CASE("Layers that only draft, and unused keys and values, are passed over") {
  const auto opens_with = [](const char* variant, const char* name) {
    GgufWriter file = converted_file(variant);
    file.tensors[name] = file.tensors["output_norm.weight"];
    return Model::open(GgufOnDisk(file).path, {.map = false});
  };
  CHECK(unwrap(opens_with("qwen3.5", "blk.3.nextn.enorm.weight")).info().layers == 3);
  require_error(opens_with("qwen3.5", "blk.4.attn_norm.weight"), ErrorCode::unsupported,
                "no place");
  CHECK(opens_with("gemma4", "blk.2.attn_k_norm.weight"));
  require_error(opens_with("gemma4", "blk.2.attn_sinks.weight"), ErrorCode::unsupported,
                "no place");
}

TEST_CASE("Quantized stacks and fused tensors keep their codes, and experts share spans") {
  GgufWriter file = converted_file(GENERATE("gpt-oss", "granite-mamba-groups"));
  Random random(1);
  for (auto& [name, tensor] : file.tensors) {
    if (tensor.shape.size() > 1 && tensor.shape.back() % 32 == 0 && name.ends_with(".weight") &&
        name.find("norm") == std::string::npos) {
      fill_with_blocks(tensor, gguf_mxfp4, random);
    }
  }
  // One row of one expert cannot be exact. It gets superblocks, which have longer spans.
  if (file.tensors.contains("blk.0.ffn_up_exps.weight")) {
    file.tensors["blk.0.ffn_up_exps.weight"].data[17] = 100;
    file.tensors["blk.0.ffn_down_exps.weight"].data[17] = 100;
  }
  const GgufOnDisk gguf(file);
  const QuantizeReport report = unwrap(gguf.import());
  const Model model = unwrap(Model::open(gguf.output));
  const std::vector<ExpertWeights>& experts = Access::impl(model)->weights.layers[0].experts;
  // The rows of Granite's dense down projections are no whole blocks, and stayed floats.
  const auto in_blocks = [](const TensorId& id) { return id.part || id.role != "down"; };
  const double miss = relative_miss(all_weights(model, in_blocks),
                                    all_weights(unwrap(Model::open(gguf.path)), in_blocks));
  CHECK((experts.empty() ? miss == 0 : miss > 0 && miss < 1e-4));
  for (const Conversion& part : report.conversions) {
    if (part.source_type == "MXFP4")
      CHECK((part.codes_kept && (part.added_error > 0) == (miss > 0)));
  }
  for (const ExpertWeights& expert : experts) {
    CHECK(expert.up.superblocks == (&expert == experts.data()));
    CHECK(std::set{expert.gate.span, expert.up.span, expert.down.span} ==
          std::set{experts[0].up.span});
  }
}

TEST_CASE("A reply of gpt-oss goes on past the end of its reasoning") {
  GgufWriter file = converted_file("gpt-oss");
  file.values.erase("tokenizer.ggml.token_type");
  file.set("tokenizer.ggml.tokens", std::vector<std::string>{"<|end|>", "<|call|>", "<|return|>"});
  CHECK(unwrap(Model::open(GgufOnDisk(file).path, {.map = false})).info().stop_tokens ==
        std::vector<Token>{1, 2});
}

}  // namespace drywood::test
