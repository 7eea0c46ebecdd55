#include "tune/student.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/cpu.hpp"
#include "codec/constants.hpp"

namespace drywood::tune {
namespace {

/// Hands out a model's lists of tensors again, in the order in which they were loaded.
class ListedWeights final : public WeightSource {
 public:
  explicit ListedWeights(const ModelImpl& model) : model_(model) {}

  Matrix matrix(const TensorId& /*id*/, std::size_t /*rows*/, std::size_t /*columns*/) override {
    return model_.matrices.at(matrices_++).matrix;
  }
  std::span<const float> vector(const TensorId& /*id*/, std::size_t /*size*/) override {
    return model_.vectors.at(vectors_++).values;
  }

 private:
  const ModelImpl& model_;
  std::size_t matrices_ = 0;
  std::size_t vectors_ = 0;
};

/// Calls `visit(pointer, size)` for each array that trains, and lets it change the pointer.
template <class Visit>
void visit_trained(ModelImpl& model, const Visit& visit) {
  for (NamedMatrix& named : model.matrices) {
    Matrix& matrix = named.matrix;
    visit(matrix.row_scales, matrix.rows);
    if (matrix.column_factors != nullptr) visit(matrix.column_factors, matrix.columns);
  }
  for (NamedVector& named : model.vectors) {
    if (named.id.bias) continue;
    const float* gain = named.values.data();
    visit(gain, named.values.size());
    named.values = {gain, named.values.size()};
  }
}

}  // namespace

Student::Student(const Model& original) : model_(redirect(original)) {}

Model Student::redirect(const Model& original) {
  auto model = std::make_shared<ModelImpl>(*Access::impl(original));
  if (!model->info.quantized) {
    fail(ErrorCode::invalid_argument, "{}: only a quantized model can be tuned", model->name);
  }
  // Matrices that read one input share their factors, so an array is copied only the first time.
  std::map<const float*, std::size_t> places;
  visit_trained(*model, [&](const float*& values, std::size_t size) {
    if (!places.emplace(values, originals_.size()).second) return;
    originals_.insert(originals_.end(), values, values + size);
    // The kernels read whole tiles of row scales, so each array is padded.
    originals_.resize(round_up(originals_.size(), codec::group_size));
  });
  values_ = Buffer(originals_.size() * sizeof(float));
  std::ranges::copy(originals_, values_.as<float>());
  visit_trained(*model, [&](const float*& values, std::size_t /*size*/) {
    values = values_.as<float>() + places.at(values);
  });
  ListedWeights source(*model);
  model->weights = load_weights(model->config, source);
  return Access::make<Model>(std::move(model));
}

const ModelImpl& Student::impl() const noexcept { return *Access::impl(model_); }

void Student::set(std::span<const float> parameters) noexcept {
  const FloatMode mode;
  for (std::size_t i = 0; i < originals_.size(); ++i) {
    values_.as<float>()[i] = originals_[i] * std::exp(parameters[i]);
  }
}

}  // namespace drywood::tune
