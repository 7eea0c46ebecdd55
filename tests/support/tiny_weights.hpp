// Seeded random tensors, written as a Hugging Face checkpoint.
#pragma once

#include <bit>
#include <vector>

#include "base/error.hpp"
#include "base/exact_math.hpp"
#include "format/json.hpp"
#include "support/files.hpp"
#include "support/random.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {

class TinyWeights {
 public:
  explicit TinyWeights(const TinyConfig& config)
      : config_(config), random_(config.seed), shards_(config.shards) {}

  /// Values are `offset` plus up to 127 steps of `step` either way. `columns` is 0 for a vector.
  void add(const std::string& name, std::size_t rows, std::size_t columns, float step,
           float offset = 0) {
    add(name, columns == 0 ? std::vector{rows} : std::vector{rows, columns}, step, offset);
  }

  void add(const std::string& name, const std::vector<std::size_t>& shape, float step,
           float offset = 0) {
    std::size_t size = 1;
    std::string sizes;
    for (const std::size_t length : shape) {
      size *= length;
      sizes += format_text("{}{}", sizes.empty() ? "" : ",", length);
    }
    const std::size_t index = count_++ % shards_.size();
    Shard& shard = shards_[index];
    const std::size_t begin = shard.data.size();
    const std::size_t range = offset == 0 ? 127 : 32;
    for (std::size_t i = 0; i < size; ++i) {
      const std::size_t draws = config_.bell && shape.size() > 1 ? 4 : 1;
      std::size_t sum = 0;
      for (std::size_t draw = 0; draw < draws; ++draw) sum += random_.below(2 * range + 1);
      const std::size_t mean = sum / draws;
      const float value = offset + (static_cast<float>(mean) - static_cast<float>(range)) * step;
      const auto wide = std::bit_cast<std::uint32_t>(value);
      const std::uint32_t bits = config_.dtype == "F32"   ? wide
                                 : config_.dtype == "F16" ? exact::to_half(value)
                                                          : wide >> 16;
      shard.data.append(reinterpret_cast<const char*>(&bits), config_.dtype == "F32" ? 4 : 2);
    }
    shard.header += format_text(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                name, config_.dtype, sizes, begin, shard.data.size());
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

/// Adds the tensors of a family with experts, recurrent layers or shared keys and values. Their
/// shapes come from `text`, the config of the text model. Returns false for any other family.
bool add_newer_weights(TinyWeights& weights, const TinyConfig& tiny, const JsonField& text);

}  // namespace drywood::test
