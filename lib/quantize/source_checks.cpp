// What can be said of a source before its weights are fetched or read.
#include <algorithm>

#include "base/checked.hpp"
#include "base/cpu.hpp"
#include "drywood/quantizer.hpp"
#include "model/family.hpp"
#include "model/gguf_architectures.hpp"
#include "model/gguf_config.hpp"
#include "model/kv_layout.hpp"
#include "model/model_impl.hpp"

namespace drywood {
namespace {

/// The bits that a weight takes, with its share of the scales.
struct UsualBits {
  double parts = 4.25;  ///< Experts and per-layer embeddings.
  double layers = 4.25;
  double tables = 6.25;
};

/// Hands out no data, and adds up what is asked for.
class ByteCounter final : public WeightSource {
 public:
  ByteCounter(const ModelConfig& config, const UsualBits& bits) : config_(config), bits_(bits) {}

  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override {
    add(id, rows * columns, id.part ? bits_.parts : id.layer ? bits_.layers : bits_.tables);
    return {};
  }
  std::span<const float> vector(const TensorId& id, std::size_t rows,
                                std::size_t columns) override {
    add(id, rows * columns, 32);
    return {};
  }

  SizeEstimate sum;

 private:
  void add(const TensorId& id, std::size_t weights, double bits) {
    const auto bytes = static_cast<std::uint64_t>(static_cast<double>(weights) * bits / 8);
    sum.weight_bytes += bytes;
    if (is_active(id, config_)) sum.active_bytes += bytes;
  }

  const ModelConfig& config_;
  UsualBits bits_;
};

SizeEstimate estimate_size(const ModelConfig& config, const UsualBits& bits) {
  ByteCounter counter(config, bits);
  load_weights(config, counter);
  SizeEstimate size = counter.sum;
  size.context = std::min<std::size_t>(config.context, 4096);
  const KvLayout layout(config.kv_type, config.layers, size.context);
  std::uint64_t pages = layout.states.sequence_pages();
  for (std::size_t group = 0; group < layout.groups.size(); ++group) {
    pages += layout.groups.live_blocks(group, ceil_div(size.context, kv::page_tokens), 0);
  }
  size.kv_bytes = pages * layout.page_bytes;
  return size;
}

}  // namespace

Result<SizeEstimate> Quantizer::check_config(const std::filesystem::path& config_json) {
  return guard([&] {
    const FloatMode mode;
    const Json json = read_json_file(config_json);
    const JsonField config(json, display(config_json));
    const ModelConfig model = read_model_config(config);
    // What a publisher left in floats beside MXFP4 gets 8 bits.
    const bool spared = config["quantization_config"]["quant_method"].string_or("") == "mxfp4";
    UsualBits bits;
    const bool wide = spared || !model.generates();
    if (wide) bits.layers = 8.25;
    if (wide || model.sensitive_embeddings) bits.tables = 8.25;
    return estimate_size(model, bits);
  });
}

Result<SizeEstimate> Quantizer::check_gguf_start(std::span<const std::byte> start,
                                                 std::uint64_t file_bytes) {
  return guard([&] {
    const FloatMode mode;
    const Gguf file = parse_gguf_start({start, nullptr}, "the GGUF file");
    if (file["general.architecture"]) find_gguf_architecture(file);
    // A quantized file keeps about its size. The types 0, 1 and 32 are F32, F16 and BF16.
    const double type = file["general.file_type"].number_or(-1);
    const std::uint64_t bytes =
        type == 0 || type == 1 || type == 32 ? file_bytes / (type == 0 ? 64 : 32) * 9 : file_bytes;
    const Result<SizeEstimate> layers = guard([&] {
      const auto ones = [](const std::string&, std::size_t size) {
        return std::vector(size, 1.0F);
      };
      return estimate_size(read_gguf_config(file, ones), {});
    });
    if (!layers) return SizeEstimate{.weight_bytes = bytes, .active_bytes = bytes};
    // The vocabulary's size comes later in the file, so this knows only the layers' share.
    SizeEstimate size = *layers;
    const double share =
        static_cast<double>(size.active_bytes) / static_cast<double>(size.weight_bytes);
    size.active_bytes = static_cast<std::uint64_t>(share * static_cast<double>(bytes));
    size.weight_bytes = bytes;
    return size;
  });
}

Status Quantizer::check_source(const std::filesystem::path& source, const ModelOptions& options) {
  return guard([&] { check_float_source(source, options); });
}

}  // namespace drywood
