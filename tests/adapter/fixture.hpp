// Tiny models, and the adapters for them that golden.json describes.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "drywood/adapter.hpp"
#include "drywood/quantizer.hpp"
#include "drywood/runner.hpp"
#include "format/json.hpp"
#include "support/files.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {

inline JsonField adapter_goldens() {
  static const Json golden = read_json_file("adapter/golden.json");
  return {golden, "golden.json"};
}

/// A PEFT folder that a test may change before it is written.
struct TinyAdapter {
  struct Tensor {
    std::string name;
    std::size_t rows;
    std::size_t columns;
  };

  /// With the seed 0, the weights are those of make_goldens.py.
  explicit TinyAdapter(std::string_view variant, std::size_t own_seed = 0)
      : config(adapter_goldens()[variant]["config"].json()), seed(own_seed) {
    for (const JsonField& tensor : adapter_goldens()[variant]["tensors"].items()) {
      const std::vector<JsonField> parts = tensor.items();
      tensors.push_back({parts[0].string(), parts[1].integer(1, 9999), parts[2].integer(1, 9999)});
    }
  }

  void write(const std::filesystem::path& folder) const {
    std::string header;
    std::string data;
    std::size_t own = seed;
    for (const auto& [name, rows, columns] : tensors) {
      const std::size_t begin = data.size();
      for (std::size_t i = 0; i < rows * columns; ++i) {
        const auto step = static_cast<float>((i * i * 31 + i * (17 + 6 * own) + own * 101) % 251);
        const float value = (step - 125) * unit;
        data.append(reinterpret_cast<const char*>(&value), sizeof value);
      }
      header +=
          format_text(R"({}"{}{}":{{"dtype":"F32","shape":[{},{}],"data_offsets":[{},{}]}})",
                      header.empty() ? "" : ",", prefix, name, rows, columns, begin, data.size());
      ++own;
    }
    header = '{' + header + '}';
    const std::uint64_t size = header.size();
    std::filesystem::create_directories(folder);
    write_file(folder / "adapter_config.json", config.dump());
    write_file(folder / "adapter_model.safetensors",
               std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data);
  }

  Result<Adapter> open(const Model& model) const {
    const TempDir folder;
    write(folder.path());
    return Adapter::open(model, folder.path());
  }

  Json config;
  std::size_t seed;
  std::vector<Tensor> tensors;
  std::string prefix = "base_model.model.";
  float unit = 1.0F / 1024;
};

/// The tokens of make_goldens.py.
inline std::vector<Token> golden_tokens(const Model& model, std::size_t count = 40) {
  std::vector<Token> tokens(count);
  for (std::size_t i = 0; i < count; ++i) {
    tokens[i] = static_cast<Token>((i * i * 37 + i * 1009 + 11) % model.info().vocabulary);
  }
  return tokens;
}

/// The last `rows` rows of logits, from an empty cache.
inline std::vector<float> logits_under(const Model& model, const Adapter& adapter,
                                       std::span<const Token> tokens, std::size_t rows,
                                       const RunnerOptions& options = {}) {
  Runner runner = unwrap(Runner::create(model, options));
  Sequence sequence = unwrap(unwrap(KvCache::create(model)).sequence(adapter));
  std::vector<float> logits(rows * model.info().vocabulary);
  const ForwardItem item{&sequence, tokens, rows};
  unwrap(runner.forward({&item, 1}, logits));
  return logits;
}

inline std::vector<float> golden_logits(const Model& model, const Adapter& adapter = {}) {
  const std::vector<Token> tokens = golden_tokens(model);
  return logits_under(model, adapter, tokens, tokens.size());
}

/// The Euclidean distance.
inline double apart(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(sum);
}

}  // namespace drywood::test
