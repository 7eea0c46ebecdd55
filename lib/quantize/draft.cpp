#include "quantize/draft.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "codec/weights.hpp"
#include "model/dw_model.hpp"
#include "quantize/feedback_rounding.hpp"
#include "quantize/rounding.hpp"

namespace drywood {
namespace {

/// Conditioning flattens outliers, so this many inputs can share a scale, which is faster.
constexpr std::size_t conditioned_span = 128;

bool shares_input_with_previous(const TensorId& id, const Description& d) {
  return id.role == "key" || id.role == "value" || (id.role == "up" && !d.ungated_ffn);
}

}  // namespace

Description with_layers(Description description, std::span<const std::size_t> kept) {
  description.layers = kept.size();
  for (std::vector<std::size_t>* list : {&description.layer_ropes, &description.windows}) {
    for (std::size_t i = 0; i < kept.size(); ++i) (*list)[i] = (*list)[kept[i]];
    list->resize(kept.size());
  }
  return description;
}

Draft::Draft(const ModelImpl& source, std::span<const std::size_t> kept, std::size_t ffn) {
  Description& d = model_.description = with_layers(source.description, kept);
  d.ffn = ffn;
  d.kv_type = KvType::int8;  // The longer name, for `file_bytes`.
  model_.tokenizer_tables = source.tokenizer_tables;
  model_.chat = source.chat;
  model_.generation = source.generation;
  const auto renumber = [&](TensorId& id) {
    if (!id.layer) return true;
    id.layer = static_cast<std::size_t>(std::ranges::find(kept, *id.layer) - kept.begin());
    return *id.layer < kept.size();
  };
  const auto feeds_ffn = [](const TensorId& id) { return id.role == "gate" || id.role == "up"; };
  for (NamedVector vector : source.vectors) {
    if (feeds_ffn(vector.id)) vector.values = vector.values.first(ffn);
    if (renumber(vector.id)) model_.vectors.push_back(vector);
  }
  for (std::size_t i = 0; i < source.matrices.size(); ++i) {
    TensorId id = source.matrices[i].id;
    if (!renumber(id)) continue;
    const Matrix& whole = source.matrices[i].matrix;
    Matrix target{.format = WeightFormat::int4,
                  .rows = feeds_ffn(id) ? ffn : whole.rows,
                  .columns = id.role == "down" ? ffn : whole.columns,
                  .levels = default_levels};
    if (id.layer || id.role == (d.tied_head ? "embedding" : "head")) {
      target.levels = calibrated_levels;
      target.span = conditioned_span;
      // The room that the factors will take counts towards `file_bytes`.
      target.column_factors = shares_input_with_previous(id, d)
                                  ? targets_.back().column_factors
                                  : keep_floats(std::vector<float>(target.columns));
    }
    model_.matrices.push_back({id, target, {}});
    source_indices_.push_back(i);
    targets_.push_back(target);
  }
}

std::uint64_t Draft::file_bytes() const { return dw_bytes(model_, targets_); }

void Draft::begin(const std::filesystem::path& output) {
  offsets_ = {0};
  for (const Matrix& target : targets_) {
    offsets_.push_back(offsets_.back() +
                       codec::TileLayout(target.format, target.rows, target.columns).bytes);
  }
  spill_ = std::make_unique<ScratchFile>(output, offsets_.back());
}

const float* Draft::keep_floats(std::vector<float> values) {
  return floats_.emplace_back(std::move(values)).data();
}

const float* Draft::replace_vector(const TensorId& id, std::vector<float> values) {
  const std::size_t size = values.size();
  const float* kept = keep_floats(std::move(values));
  for (NamedVector& vector : model_.vectors) {
    if (vector.id == id) vector.values = {kept, size};
  }
  return kept;
}

void Draft::keep_tiles(std::size_t index, std::span<const std::byte> tiles) {
  spill_->write(offsets_[index], tiles);
}

void Draft::write(const std::filesystem::path& path, KvType kv_type) {
  model_.description.kv_type = kv_type;
  const std::unique_ptr<DwWriter> writer = begin_dw(path, model_, targets_);
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    const Buffer tiles(offsets_[i + 1] - offsets_[i]);
    spill_->read(offsets_[i], tiles.bytes());
    writer->append(tiles.bytes());
  }
  writer->commit();
}

}  // namespace drywood
