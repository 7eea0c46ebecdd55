#include "quantize/model_builder.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "codec/tile_writer.hpp"
#include "model/dw_model.hpp"
#include "quantize/pruning.hpp"

namespace drywood {
namespace {

/// Conditioning flattens outliers, so this many inputs can share a scale, which is faster.
constexpr std::size_t conditioned_span = 128;

std::size_t channels_to_keep(double prune_ffn, std::size_t width) {
  if (prune_ffn == 0) return width;
  const double groups =
      std::round((1 - prune_ffn) * static_cast<double>(width) / codec::group_size);
  if (!(prune_ffn > 0 && groups >= 1)) {
    fail(ErrorCode::invalid_argument,
         "prune_ffn: expected a share that leaves at least {} of the {} channels, found {}",
         codec::group_size, width, prune_ffn);
  }
  const std::size_t kept = static_cast<std::size_t>(groups) * codec::group_size;
  if (kept >= width) {
    fail(ErrorCode::invalid_argument,
         "prune_ffn: {} removes none of the {} channels, which go in groups of {}", prune_ffn,
         width, codec::group_size);
  }
  return kept;
}

}  // namespace

ModelBuilder::ModelBuilder(const ModelImpl& source, std::vector<std::size_t> kept, double prune_ffn)
    : kept_(std::move(kept)),
      pruned_(prune_ffn != 0 || kept_.size() < source.config.layers.size()),
      model_(source) {
  ModelConfig& config = model_.config;
  config.layers = pick_layers(config.layers, kept_);
  if (prune_ffn != 0 && expert_share(source.config) != 0) {
    fail(ErrorCode::invalid_argument,
         "prune_ffn: experts cannot be pruned. For a smaller file, lower bits or size");
  }
  for (LayerSpec& layer : config.layers)
    layer.ffn.width = channels_to_keep(prune_ffn, layer.ffn.width);
  config.kv_type =
      KvType::int8;  // The longer name, so that the file's size is never underestimated.
  model_.matrices.clear();
  model_.vectors.clear();
  for (const auto& [id, values] : source.vectors) source_vectors_.emplace(id.name(), values);
  model_.weights = load_weights(config, *this);
  index_ = MatrixIndex(model_);
}

TensorId ModelBuilder::source_id(TensorId id) const {
  if (id.layer) id.layer = kept_[*id.layer];
  return id;
}

/// Matrices that read one input share their factors, so that it is conditioned and rounded once.
const float* ModelBuilder::factors_for(const TensorId& id, std::size_t columns) {
  const std::optional<Sublayer> fed = sublayer_fed_by(id.role);
  if (fed && id.part.value_or(0) != 0) return experts_factors_;
  if (fed && fed == sublayer_fed_by(model_.matrices.back().id.role)) {
    return model_.matrices.back().matrix.column_factors;
  }
  std::vector<float> zeros(columns);
  const float* factors = zeros.data();
  factors_.emplace(factors, std::move(zeros));
  if (fed && id.part) experts_factors_ = factors;
  return factors;
}

/// Every matrix that multiplies is conditioned. Its factors are zeros until it is fitted, but they
/// already count towards the size of the file.
Matrix ModelBuilder::matrix(const TensorId& id, std::size_t rows, std::size_t columns) {
  Matrix target{.format = WeightFormat::int4, .rows = rows, .columns = columns};
  if (id.layer || id.role == (model_.config.tied_head ? "embedding" : "head")) {
    target.span = conditioned_span;
    target.column_factors = factors_for(id, columns);
  }
  model_.matrices.push_back({id, target, {}});
  return target;
}

/// The bias of a pruned matrix is only cut short here. Fitting the matrix replaces it.
std::span<const float> ModelBuilder::vector(const TensorId& id, std::size_t rows,
                                            std::size_t columns) {
  model_.vectors.push_back({id, source_vectors_.at(source_id(id).name()).first(rows * columns)});
  return model_.vectors.back().values;
}

std::uint64_t ModelBuilder::write(const WorkFile& work, const std::filesystem::path& path) {
  for (const auto& [id, matrix, stored] : model_.matrices) {
    if (matrix.column_factors == nullptr) continue;
    std::vector<float>& factors = factors_.at(matrix.column_factors);
    work.read(factors_name(id), std::as_writable_bytes(std::span(factors)));
  }
  for (auto& [id, values] : model_.vectors) {
    if (work.has(vector_name(id))) values = floats_.emplace_back(work.get<float>(vector_name(id)));
  }
  return write_dw(path, model_, [&](std::size_t index, std::span<std::byte> tiles) {
    work.read(tiles_name(model_.matrices[index].id), tiles);
  });
}

}  // namespace drywood
