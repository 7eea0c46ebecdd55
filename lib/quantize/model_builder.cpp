#include "quantize/model_builder.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "codec/tile_writer.hpp"
#include "model/dw_model.hpp"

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
    : source_(source),
      kept_(std::move(kept)),
      pruned_(prune_ffn != 0 || kept_.size() < source.config.layers.size()),
      model_(source) {
  ModelConfig& config = model_.config;
  config.layers = pick(config.layers.data(), kept_);
  for (LayerSpec& layer : config.layers)
    layer.ffn.width = channels_to_keep(prune_ffn, layer.ffn.width);
  config.kv_type =
      KvType::int8;  // The longer name, so that the file's size is never underestimated.
  model_.matrices.clear();
  model_.vectors.clear();
  model_.weights = load_weights(config, *this);
}

TensorId ModelBuilder::source_id(TensorId id) const {
  if (id.layer) id.layer = kept_[*id.layer];
  return id;
}

/// Every matrix that multiplies is conditioned. Its factors are zeros until it is fitted, but they
/// already count towards the size of the file.
Matrix ModelBuilder::matrix(const TensorId& id, std::size_t rows, std::size_t columns) {
  Matrix target{.format = WeightFormat::int4, .rows = rows, .columns = columns};
  if (id.layer || id.role == (model_.config.tied_head ? "embedding" : "head")) {
    target.span = conditioned_span;
    const std::optional<Sublayer> fed = sublayer_fed_by(id.role);
    const bool shares_input = fed && fed == sublayer_fed_by(model_.matrices.back().id.role);
    target.column_factors = shares_input ? model_.matrices.back().matrix.column_factors
                                         : floats_.emplace_back(columns).data();
  }
  model_.matrices.push_back({id, target, {}});
  return target;
}

/// The bias of a pruned matrix is only cut short here. Fitting the matrix replaces it.
std::span<const float> ModelBuilder::vector(const TensorId& id, std::size_t rows,
                                            std::size_t columns) {
  const auto whole = std::ranges::find(source_.vectors, source_id(id), &NamedVector::id);
  model_.vectors.push_back({id, whole->values.first(rows * columns)});
  return model_.vectors.back().values;
}

std::uint64_t ModelBuilder::write(const WorkFile& work, const std::filesystem::path& path) {
  for (const auto& [id, matrix, stored] : model_.matrices) {
    if (matrix.column_factors == nullptr) continue;
    std::vector<float>& factors = *std::ranges::find(
        floats_, matrix.column_factors, [](const auto& values) { return values.data(); });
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
