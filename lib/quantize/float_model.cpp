#include "quantize/float_model.hpp"

#include <algorithm>
#include <cmath>

#include "base/access.hpp"
#include "base/cpu.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

/// The bound is far above any real weight, and keeps sums of products finite.
void require_usable(const ModelImpl& model, const TensorId& id, std::span<const float> values) {
  int unusable = 0;
  for (const float value : values) unusable |= std::abs(value) < 1e30F ? 0 : 1;
  if (unusable == 0) return;
  fail(ErrorCode::corrupt, "{}: tensor {} holds a weight that is not finite, or above 1e30",
       model.name, quote(id.name()));
}

}  // namespace

MatrixIndex::MatrixIndex(const ModelImpl& model) {
  for (const NamedMatrix& named : model.matrices) places_.emplace(named.id.name(), places_.size());
}

std::size_t MatrixIndex::operator()(const TensorId& id) const {
  const auto found = places_.find(id.name());
  if (found == places_.end()) fail(ErrorCode::internal, "there is no matrix {}", id.name());
  return found->second;
}

FloatModel::FloatModel(const std::filesystem::path& source) {
  const FloatMode mode;
  if (is_gguf(source)) {
    auto indexed = std::make_shared<ModelImpl>();
    indexed->name = display(source);
    gguf_ = index_gguf(*indexed, open_gguf(source, true));
    model_ = std::move(indexed);
  } else if (std::error_code ignored; std::filesystem::is_directory(source, ignored)) {
    auto indexed = std::make_shared<ModelImpl>();
    indexed->name = display(source);
    FolderIndex index = index_folder(*indexed, source);
    decoders_ = std::move(index.decoders);
    if (std::ranges::any_of(index.blocks,
                            [](const GgufMatrix& m) { return m.type->quantized(); })) {
      gguf_ = std::move(index.blocks);
    }
    model_ = std::move(indexed);
  } else {
    const Model opened = unwrap(Model::open(source));
    model_ = Access::impl(opened);
  }
  if (model_->info.quantized) {
    fail(ErrorCode::invalid_argument,
         "{}: this model is already quantized. Give the folder or GGUF file that it came from",
         model_->name);
  }
  for (const NamedVector& vector : model_->vectors)
    require_usable(*model_, vector.id, vector.values);
  index_ = MatrixIndex(*model_);
}

void FloatModel::merge_adapter(const std::filesystem::path& folder) {
  const FloatMode mode;
  const PeftFolder stored(*model_, folder);
  adapter_ = stored.fingerprint();
  for (const LoraTarget& target : stored.targets()) {
    LoraFactors factors = stored.read(target);
    const auto vector = std::ranges::find(model_->vectors, target.id, &NamedVector::id);
    if (vector == model_->vectors.end()) {
      updates_.emplace(index_of(target.id), std::move(factors));
      continue;
    }
    // A float model's vectors are copies in `ModelImpl::converted`, and nobody else has this model.
    auto* values = const_cast<float*>(vector->values.data());
    for (std::size_t r = 0; r < target.rows; ++r)
      factors.add_to_row(r, values + r * target.columns);
  }
}

void FloatModel::read_row(std::size_t index, std::size_t row, float* out) const {
  const NamedMatrix& named = model_->matrices[index];
  if (!decoders_.empty()) {
    decoders_[index](row, out);
  } else if (gguf_.empty()) {
    codec::decode_row(named.matrix, row, out);
  } else {
    gguf_[index].decode_row(row, out);
  }
  if (const auto update = updates_.find(index); update != updates_.end()) {
    update->second.add_to_row(row, out);
  }
  require_usable(*model_, named.id, {out, named.matrix.columns});
}

void FloatModel::release(std::size_t index) const {
  const SharedBytes& stored = model_->matrices[index].stored;
  stored.release(stored.bytes);
  if (!gguf_.empty()) gguf_[index].exponents.release(gguf_[index].exponents.bytes);
}

FloatMatrix FloatModel::read(const TensorId& id) const {
  const std::size_t index = index_of(id);
  const Matrix& shape = model_->matrices[index].matrix;
  FloatMatrix values(shape.rows, shape.columns);
  for (std::size_t r = 0; r < shape.rows; ++r) read_row(index, r, values[r]);
  release(index);
  return values;
}

FloatLayer FloatModel::read_layer(std::size_t layer, tune::PackedProducts& products,
                                  bool backward) const {
  FloatLayer result{model_->weights.layers[layer], {}};
  const auto load = [&](const MatrixRole& role) {
    Matrix& matrix = result.weights.*role.member;
    if (matrix.rows == 0) return;
    matrix = (result.matrices[role.name] = read({layer, role.name})).matrix(matrix.bias);
  };
  for (const MatrixRole& role : input_roles) load(role);
  for (const Sublayer sublayer : sublayers) load(output_role(sublayer));
  load(input_projection_role);
  for (std::size_t e = 0; e < result.weights.experts.size(); ++e) {
    for_expert_roles([&](std::string_view role, Matrix ExpertWeights::*member) {
      const FloatMatrix values = read({layer, role, false, e});
      Matrix& matrix = result.weights.experts[e].*member;
      matrix = {.rows = matrix.rows, .columns = matrix.columns, .bias = matrix.bias};
      products.add_copy(matrix, values[0], false);
      if (backward) products.add_copy(matrix, values[0], true);
    });
  }
  return result;
}

}  // namespace drywood
