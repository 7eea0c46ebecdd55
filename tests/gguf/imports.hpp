// Importing a GGUF file in a test, and comparing the result.
#pragma once

#include <cmath>
#include <vector>

#include "base/access.hpp"
#include "codec/weights.hpp"
#include "drywood/quantizer.hpp"
#include "gguf/writer.hpp"
#include "model/model_impl.hpp"
#include "support/files.hpp"
#include "support/test.hpp"

namespace drywood::test {

inline double relative_miss(const std::vector<float>& found, const std::vector<float>& wanted) {
  REQUIRE(found.size() == wanted.size());
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const double miss = double{found[i]} - wanted[i];
    error += miss * miss;
    size += double{wanted[i]} * wanted[i];
  }
  return std::sqrt(error / size);
}

/// Those of every matrix, or of those that `chosen` picks.
inline std::vector<float> all_weights(const Model& model,
                                      bool (*chosen)(const TensorId&) = nullptr) {
  std::vector<float> weights;
  for (const NamedMatrix& named : Access::impl(model)->matrices) {
    if (chosen != nullptr && !chosen(named.id)) continue;
    for (std::size_t row = 0; row < named.matrix.rows; ++row) {
      weights.resize(weights.size() + named.matrix.columns);
      codec::decode_row(named.matrix, row, &weights[weights.size() - named.matrix.columns]);
    }
  }
  return weights;
}

/// A GGUF file on disk, and what importing makes of it.
struct GgufOnDisk {
  explicit GgufOnDisk(const GgufWriter& file) { write_file(path, file.bytes()); }

  Result<QuantizeReport> import(QuantizeOptions options = {.threads = 1}) const {
    if (options.effort == Effort::balanced) options.effort = Effort::fast;
    return Quantizer(std::move(options)).run(path, output);
  }

  TempDir folder;
  std::filesystem::path path = folder / "m.gguf";
  std::filesystem::path output = folder / "m.dw";
};

}  // namespace drywood::test
