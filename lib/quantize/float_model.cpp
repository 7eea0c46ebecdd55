#include "quantize/float_model.hpp"

#include <algorithm>
#include <cmath>

#include "base/access.hpp"
#include "base/cpu.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

/// The bound is far above any real weight, and keeps sums of products finite.
bool all_usable(std::span<const float> values) {
  int unusable = 0;
  for (const float value : values) unusable |= std::abs(value) < 1e30F ? 0 : 1;
  return unusable == 0;
}

}  // namespace

std::shared_ptr<const ModelImpl> open_float_folder(const std::filesystem::path& source) {
  const Model opened = unwrap(Model::open(source));
  if (opened.info().quantized) {
    fail(ErrorCode::invalid_argument,
         "{}: this model is already quantized. Give the folder or GGUF file that it came from",
         display(source));
  }
  return Access::impl(opened);
}

std::size_t matrix_index(const ModelImpl& model, const TensorId& id) {
  const auto found = std::ranges::find(model.matrices, id, &NamedMatrix::id);
  if (found == model.matrices.end()) fail(ErrorCode::internal, "there is no matrix {}", id.name());
  return static_cast<std::size_t>(found - model.matrices.begin());
}

void fail_not_finite(const ModelImpl& model, const TensorId& id) {
  fail(ErrorCode::corrupt, "{}: tensor {} holds a weight that is not finite, or above 1e30",
       model.name, quote(id.name()));
}

FloatModel::FloatModel(const std::filesystem::path& source) {
  const FloatMode mode;
  if (is_gguf(source)) {
    auto indexed = std::make_shared<ModelImpl>();
    indexed->name = display(source);
    gguf_ = index_gguf(*indexed, open_gguf(source, true));
    model_ = std::move(indexed);
  } else {
    model_ = open_float_folder(source);
  }
  for (const NamedVector& vector : model_->vectors) {
    if (!all_usable(vector.values)) fail_not_finite(*model_, vector.id);
  }
}

void FloatModel::read_row(std::size_t index, std::size_t row, float* out) const {
  const NamedMatrix& named = model_->matrices[index];
  if (gguf_.empty()) {
    codec::decode_row(named.matrix, row, out);
  } else {
    gguf_[index].decode_row(row, out);
  }
  if (!all_usable({out, named.matrix.columns})) fail_not_finite(*model_, named.id);
}

void FloatModel::release(std::size_t index) const {
  const SharedBytes& stored = model_->matrices[index].stored;
  stored.release(stored.bytes);
}

Grid FloatModel::read(const TensorId& id) const {
  return read(id, 0, model_->matrices[matrix_index(*model_, id)].matrix.rows);
}

Grid FloatModel::read(const TensorId& id, std::size_t first, std::size_t rows) const {
  const std::size_t index = matrix_index(*model_, id);
  Grid grid(rows, model_->matrices[index].matrix.columns);
  for (std::size_t r = 0; r < rows; ++r) read_row(index, first + r, grid[r]);
  release(index);
  return grid;
}

FloatLayer FloatModel::read_layer(std::size_t index) const {
  FloatLayer layer;
  LayerWeights& weights = layer.weights = model_->weights.layers[index];
  const auto load = [&](std::string_view role, Grid& grid, Matrix& matrix) {
    if (matrix.rows == 0) return;
    grid = read({index, role});
    matrix = grid.matrix(matrix.bias);
  };
  load("query", layer.query, weights.query);
  load("key", layer.key, weights.key);
  load("value", layer.value, weights.value);
  load("output", layer.output, weights.output);
  load("gate", layer.gate, weights.gate);
  load("up", layer.up, weights.up);
  load("down", layer.down, weights.down);
  return layer;
}

TensorId FloatModel::head() const { return {{}, description().tied_head ? "embedding" : "head"}; }

Grid FloatModel::embed(std::span<const std::vector<Token>> sequences) const {
  const Description& d = description();
  const std::size_t length = sequences.front().size();
  const Grid positions = d.learned_positions ? read({{}, "positions"}, 0, length) : Grid();
  const std::size_t table = matrix_index(*model_, {{}, "embedding"});
  Grid state(sequences.size() * length, d.hidden);
  for (std::size_t r = 0; r < state.rows; ++r) {
    read_row(table, static_cast<std::size_t>(sequences[r / length][r % length]), state[r]);
    for (std::size_t c = 0; c < d.hidden; ++c) {
      state[r][c] *= d.embedding_scale;
      if (d.learned_positions) state[r][c] += positions[r % length][c];
    }
  }
  release(table);
  return state;
}

}  // namespace drywood
