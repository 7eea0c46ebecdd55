// Folders that were published in MXFP4 or FP8. See make_quantized_goldens.py.
#include <numeric>

#include "base/checked.hpp"
#include "format/safetensors.hpp"
#include "gguf/imports.hpp"
#include "support/forward.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

struct RawTensor {
  std::string dtype;
  std::vector<std::size_t> shape;
  std::string data{};
};
using RawTensors = std::map<std::string, RawTensor>;

/// Its elements are `encode` of scattered numbers below `count`.
RawTensor patterned(const char* dtype, const std::vector<std::size_t>& shape, std::size_t count,
                    const std::function<std::string(std::size_t)>& encode) {
  RawTensor tensor{dtype, shape};
  const std::size_t size =
      std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
  for (std::uint64_t i = 0; i < size; ++i) {
    tensor.data += encode((i * i * 37 + i * 1009 + 11) % 65521 % count);
  }
  return tensor;
}

std::string one_byte(std::size_t value) { return packed(static_cast<std::uint8_t>(value)); }

void add_mxfp4(RawTensors& out, const std::string& name, const std::vector<std::size_t>& stack) {
  const std::size_t groups = stack[1] / 32;
  out[name + "_blocks"] = patterned("U8", {stack[0], stack[2], groups, 16}, 256, one_byte);
  out[name + "_scales"] = patterned("U8", {stack[0], stack[2], groups}, 8,
                                    [](std::size_t x) { return one_byte(117 + x); });
}

void add_fp8(RawTensors& out, const std::string& name, const std::vector<std::size_t>& shape,
             bool blocks) {
  out[name] = patterned("F8_E4M3", shape, 254, [](std::size_t x) { return one_byte(x + x / 127); });
  std::vector<std::size_t> grid;
  if (blocks) grid = {ceil_div(shape[0], 48), ceil_div(shape[1], 32)};
  out[name + "_scale_inv"] = patterned(
      "F32", grid, 8, [](std::size_t x) { return packed(static_cast<float>(x + 1) / 8192); });
  out[name.substr(0, name.rfind('.')) + ".activation_scale"] = {"F32", {}, packed(1.0F)};
}

struct QuantizedFolder {
  explicit QuantizedFolder(const std::string& kind, TinyConfig config) {
    config.extra += format_text(R"("quantization_config":{{"quant_method":"{}"{}}},)",
                                kind == "mxfp4" ? kind : "fp8",
                                kind == "fp8-blocks" ? R"(,"weight_block_size":[48,32])" : "");
    write_tiny_model(folder.path(), config);
    for (const auto& [name, tensor] : open_weight_files(folder.path(), false)) {
      if (kind == "mxfp4" && name.ends_with("_proj")) {
        add_mxfp4(tensors, name, tensor.shape);
      } else if (kind != "mxfp4" && name.ends_with("_proj.weight")) {
        add_fp8(tensors, name, tensor.shape, kind == "fp8-blocks");
      } else {
        tensors[name] = {tensor.dtype, tensor.shape, std::string(as_text(tensor.data.bytes))};
      }
    }
  }

  /// Writes `tensors`, and returns the folder.
  const std::filesystem::path& saved() const {
    Json header;
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      const std::vector offsets{data.size(), data.size() + tensor.data.size()};
      header.add(name,
                 Json::Object{
                     {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", offsets}});
      data += tensor.data;
    }
    write_file(folder / "model.safetensors", packed(header.dump()) + data);
    return folder.path();
  }

  TempDir folder;
  RawTensors tensors;
};

std::vector<float> expert_weights(const Model& model) {
  return all_weights(model, [](const TensorId& id) { return id.part.has_value(); });
}

}  // namespace

TEST_CASE("Folders in MXFP4 and FP8 give the logits of transformers") {
  const std::string kind = GENERATE("mxfp4", "fp8", "fp8-blocks");
  INFO(kind);
  const QuantizedFolder source(kind, tiny_variant(kind == "mxfp4" ? "gpt-oss" : "ministral3"));
  const Json golden = read_json_file("gguf/quantized.json");
  std::vector<float> wanted;
  for (const JsonField& logit : JsonField(golden, "quantized.json")[kind].items()) {
    wanted.push_back(static_cast<float>(logit.number()));
  }
  const auto miss = [&](const std::filesystem::path& path) {
    std::vector<Token> tokens(12);
    std::iota(tokens.begin(), tokens.end(), 20);
    const std::vector<float> logits = all_logits(unwrap(Model::open(path)), tokens);
    return relative_miss({logits.end() - 259, logits.end() - 259 + 24}, wanted);
  };
  CHECK(miss(source.saved()) < 1e-4);
  unwrap(Quantizer({.bits = 8, .effort = Effort::fast, .threads = 1})
             .run(source.folder.path(), source.folder / "m.dw"));
  CHECK(miss(source.folder / "m.dw") < 0.1);
}

TEST_CASE("By default, a folder's MXFP4 experts are imported exactly") {
  TinyConfig config = tiny_variant("gpt-oss");
  config.layers = 1;
  config.ffn = 512;
  QuantizedFolder source("mxfp4", config);
  const std::string down = "model.layers.0.mlp.experts.down_proj";
  std::string& exponents = source.tensors.at(down + "_scales").data;
  // The scale of a group of zeros does not count. Expert 1 has a row that needs superblocks.
  exponents[0] = 0;
  source.tensors.at(down + "_blocks").data.replace(0, 16, 16, '\x80');
  exponents.replace(std::size_t{64 + 5} * 16, 8, 8, 90);

  const QuantizeReport report = unwrap(Quantizer().run(source.saved(), source.folder / "m.dw"));
  CHECK_FALSE(report.calibration);
  for (const Conversion& part : report.conversions) {
    CHECK(
        (part.source_type == "MXFP4" ? part.codes_kept && part.added_error == 0 : part.bits == 8));
  }
  const Model model = unwrap(Model::open(source.folder / "m.dw"));
  CHECK((expert_weights(model) == expert_weights(unwrap(Model::open(source.folder.path())))));
  const std::vector<ExpertWeights>& experts = Access::impl(model)->weights.layers[0].experts;
  CHECK((!experts[0].down.superblocks && experts[1].down.superblocks));
}

TEST_CASE("Quantized tensors whose scales are missing or misshapen are refused") {
  QuantizedFolder mxfp4("mxfp4", tiny_variant("gpt-oss"));
  const std::string scales = "model.layers.1.mlp.experts.down_proj_scales";
  mxfp4.tensors.at(scales).shape = {8, 32, 2};
  require_error(Model::open(mxfp4.saved()), ErrorCode::corrupt, "[4, 64, 2], found [8, 32, 2]");
  mxfp4.tensors.erase(scales);
  require_error(Model::open(mxfp4.saved()), ErrorCode::unsupported, "down_proj_scales");

  QuantizedFolder fp8("fp8-blocks", tiny_variant("ministral3"));
  RawTensor& grid = fp8.tensors.at("language_model.model.layers.0.mlp.down_proj.weight_scale_inv");
  std::swap(grid.shape[0], grid.shape[1]);
  require_error(Model::open(fp8.saved()), ErrorCode::corrupt, "[2, 4], found [4, 2]");
}

}  // namespace drywood::test
