// Writes a model in the layout of the default effort, but with random codes. It runs as fast as a
// calibrated file of that shape, and takes seconds to make where calibrating takes many minutes.
#include <iostream>
#include <numeric>
#include <random>

#include "codec/weights.hpp"
#include "model/dw_model.hpp"
#include "quantize/float_model.hpp"
#include "quantize/model_builder.hpp"
#include "quantize/widths.hpp"

namespace {

using namespace drywood;

void write_unfitted(const char* folder, const char* output) {
  const FloatModel source(folder);
  std::vector<std::size_t> layers(source.config().layers.size());
  std::iota(layers.begin(), layers.end(), 0);
  ModelBuilder builder(source.model(), layers, 0);
  ModelImpl& model = builder.model();
  std::vector<double> losses;  // Every weight counts the same.
  losses.reserve(model.matrices.size());
  for (const NamedMatrix& named : model.matrices) {
    losses.push_back(static_cast<double>(named.matrix.rows * named.matrix.columns));
  }
  allocate_widths(model, {}, losses);
  for (const NamedMatrix& named : model.matrices) {
    if (named.matrix.column_factors == nullptr) continue;
    std::fill_n(const_cast<float*>(named.matrix.column_factors), named.matrix.columns, 0.2F);
  }
  std::mt19937_64 random;
  write_dw(output, model, [&](std::size_t index, std::span<std::byte> tiles) {
    const Matrix& matrix = model.matrices[index].matrix;
    const codec::TileLayout layout(matrix);
    std::generate_n(reinterpret_cast<std::uint64_t*>(tiles.data()), layout.row_scales_at / 8,
                    std::ref(random));
    std::fill_n(reinterpret_cast<float*>(&tiles[layout.row_scales_at]), matrix.rows,
                matrix.scaling == GroupScales::nibbles ? 4e-4F : 3e-5F);
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: make_unfitted FOLDER OUT.dw\n";
    return 2;
  }
  const Status status = guard([&] { write_unfitted(argv[1], argv[2]); });
  if (!status) std::cerr << status.error().message << '\n';
  return status ? 0 : 1;
}
