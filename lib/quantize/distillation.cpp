#include "quantize/distillation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/access.hpp"
#include "codec/weights.hpp"
#include "quantize/hessian.hpp"
#include "tune/row_math.hpp"

namespace drywood {
namespace {

/// Hands out a model's lists of tensors again, in the order in which they were loaded.
class ListedWeights final : public WeightSource {
 public:
  explicit ListedWeights(const ModelImpl& model) : model_(model) {}

  Matrix matrix(const TensorId& /*id*/, std::size_t /*rows*/, std::size_t /*columns*/) override {
    return model_.matrices.at(matrices_++).matrix;
  }
  std::span<const float> vector(const TensorId& /*id*/, std::size_t /*rows*/,
                                std::size_t /*columns*/) override {
    return model_.vectors.at(vectors_++).values;
  }

 private:
  const ModelImpl& model_;
  std::size_t matrices_ = 0;
  std::size_t vectors_ = 0;
};

/// Training attention as well repairs no more.
bool is_trained(const TensorId& id) {
  return sublayer_fed_by(id.role) == Sublayer::ffn || id.role == output_role(Sublayer::ffn).name;
}

}  // namespace

/// Multiplies vectors by the damped inverse of their second moments.
class Distiller::Whitener {
 public:
  /// Unless the values are `correlated`, only their own squares count.
  Whitener(std::size_t size, bool correlated)
      : factors_(size), sums_(correlated ? size : 0, size) {}

  /// `first` is a factor on the first position.
  void measure(const DenseView& values, float first, tune::PackedMatrix& scratch,
               Executor& executor) {
    std::vector<float> weights(values.rows, 1);
    weights[0] = first;
    for (std::size_t c = 0; c < values.columns; ++c) {
      factors_[c] += first * first * values.data[c] * values.data[c];
    }
    for (std::size_t t = 1; t < values.rows; ++t) {
      tune::add_squares(values.data + t * values.stride, values.columns, factors_.data());
    }
    count_ += static_cast<float>(values.rows);
    if (sums_.rows == 0) return;
    scratch.assign(transpose(values), tune::Precision::bits12, executor, weights.data());
    add_gram_blocks(scratch, sums_.rows, sums_[0], executor);
  }

  /// The mean of v · apply(v) over the vectors that were measured.
  float mean_square() const noexcept { return static_cast<float>(trace_); }

  void finish(float damping, Executor& executor) {
    std::vector<float> sorted = factors_;
    std::ranges::sort(sorted);
    const float floor = 0.3F * sorted[sorted.size() / 2] + 1e-30F;
    for (float& value : factors_) {
      trace_ += value / (value + floor);
      value = std::sqrt(count_ / (value + floor));
    }
    if (sums_.rows == 0) return;
    symmetrize(sums_);
    for (std::size_t r = 0; r < sums_.rows; ++r) {
      for (std::size_t c = 0; c < sums_.rows; ++c)
        sums_[r][c] *= factors_[r] / count_ * factors_[c];
    }
    FloatMatrix inverse = damped_inverse(sums_, damping, executor);
    trace_ = 0;
    for (std::size_t r = 0; r < sums_.rows; ++r) {
      trace_ += tune::dot(inverse[r], sums_[r], sums_.rows);
      for (std::size_t c = 0; c < sums_.rows; ++c) inverse[r][c] *= factors_[r];
    }
    inverse_.assign(inverse.view(), tune::Precision::bits12, executor);
    sums_ = {};
  }

  FloatMatrix apply(const DenseView& values, tune::PackedMatrix& scratch,
                    Executor& executor) const {
    FloatMatrix out(values.rows, values.columns);
    if (inverse_.rows() != 0) {
      scratch.assign(values, tune::Precision::bits12, executor, factors_.data());
      multiply(scratch, inverse_, out[0], false, executor);
      return out;
    }
    for (std::size_t t = 0; t < out.rows; ++t) {
      for (std::size_t c = 0; c < out.columns; ++c) {
        out[t][c] = values.data[t * values.stride + c] * factors_[c] * factors_[c];
      }
    }
    return out;
  }

 private:
  std::vector<float> factors_;  ///< Sums of squares, and after `finish` 1 / root mean square.
  FloatMatrix sums_;
  float count_ = 0;
  double trace_ = 0;
  tune::PackedMatrix inverse_;
};

struct Distiller::Trained {
  FloatMatrix& weights;
  Whitener inputs;
  Whitener gradients;
};

Distiller::Distiller(const Model& teacher, const Model& student, std::size_t length,
                     const std::shared_ptr<Executor>& executor)
    : executor_(*executor),
      student_(decode(student)),
      teacher_(unwrap(Runner::create(teacher, {unwrap(make_backend({.executor = executor}))}))),
      cache_(unwrap(KvCache::create(teacher, {.context = length, .type = student.info().kv_type}))),
      products_(tune::Precision::bits7, executor_),
      pass_(*student_, products_, unwrap(make_backend({.executor = executor})), executor_, length) {
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const auto& [id, matrix, stored] = student_->matrices[i];
    if (!is_trained(id)) continue;
    // The gradients by the FFN's channels are barely correlated.
    trained_[matrix.data] = std::make_unique<Trained>(
        Trained{weights_[i],
                {matrix.columns, true},
                {matrix.rows, sublayer_fed_by(id.role) != Sublayer::ffn}});
  }
}

Distiller::~Distiller() = default;

std::shared_ptr<ModelImpl> Distiller::decode(const Model& student) {
  auto model = std::make_shared<ModelImpl>(*Access::impl(student));
  for (auto& [id, matrix, stored] : model->matrices) {
    FloatMatrix& values = weights_.emplace_back(matrix.rows, matrix.columns);
    for (std::size_t r = 0; r < matrix.rows; ++r) codec::decode_row(matrix, r, values[r]);
    matrix = values.matrix(matrix.bias);
    stored = {};
  }
  ListedWeights listed(*model);
  model->weights = load_weights(model->config, listed);
  return model;
}

void Distiller::step(std::span<const Token> tokens, float rate) {
  const FloatMode mode;
  Sequence sequence = unwrap(cache_.sequence());
  const auto teach = [&](std::size_t first, std::size_t count, float* logits) {
    const ForwardItem item{&sequence, tokens.subspan(first, count), count};
    unwrap(teacher_.forward({&item, 1}, {logits, count * student_->config.vocabulary}));
  };
  const bool measures = steps_++ < measuring_steps;
  // A step overshoots on its own tokens, so a start that keeps coming back, such as a chat's system
  // prompt, would diverge.
  first_new_ = 1;
  for (const std::vector<Token>& earlier : recent_) {
    const auto same = std::ranges::mismatch(tokens, earlier).in1 - tokens.begin();
    first_new_ = std::max(first_new_, static_cast<std::size_t>(same));
  }
  if (!measures) recent_[steps_ % recent_.size()].assign(tokens.begin(), tokens.end());
  // With noise alone, Polyak's step size would remove the whole loss on a sequence. The gradients
  // are those of the mean over its tokens, so the whitened gradient's square is tokens * leverage.
  double leverage = 1e-30;
  for (const NamedMatrix& named : student_->matrices) {
    if (!trained_.contains(named.matrix.data)) continue;
    const Trained& trained = *trained_.at(named.matrix.data);
    leverage += double{trained.inputs.mean_square()} * trained.gradients.mean_square();
  }
  const auto count = static_cast<double>(tokens.size());
  // Twice that is faster. But in a small model, the matrices and tokens that all make
  // up for the same error would overshoot.
  const double multiple =
      std::min(2.0, 0.004 * leverage / (count * static_cast<double>(trained_.size())));
  step_size_ = static_cast<float>(rate * multiple * measured_loss_ / (leverage * count));
  const double loss = pass_.run(
      tokens, teach,
      [&](const Matrix& matrix, std::size_t rows, const float* in, const float* d_out) {
        const auto found = trained_.find(matrix.data);
        if (found == trained_.end()) return;
        Trained& trained = *found->second;
        if (!measures) return update(trained, rows, in, d_out);
        // All positions attend to the first, so its inputs weigh much, which keeps steps off them.
        trained.inputs.measure({in, rows, matrix.columns, matrix.columns}, 8, left_, executor_);
        trained.gradients.measure({d_out, rows, matrix.rows, matrix.rows}, 0, left_, executor_);
      });
  if (!measures) products_.drop_copies();
  if (measures) measured_loss_ += loss / measuring_steps;
  if (steps_ == measuring_steps) {
    for (auto& [data, trained] : trained_) {
      trained->inputs.finish(0.3F, executor_);
      trained->gradients.finish(0.5F, executor_);
    }
  }
}

void Distiller::update(Trained& matrix, std::size_t rows, const float* in, const float* d_out) {
  const std::size_t outputs = matrix.weights.rows;
  const std::size_t columns = matrix.weights.columns;
  const FloatMatrix x = matrix.inputs.apply({in, rows, columns, columns}, left_, executor_);
  const FloatMatrix d = matrix.gradients.apply({d_out, rows, outputs, outputs}, left_, executor_);
  // A token that lies far outside what was measured would get a step that overshoots.
  const float x_limit = 4 * matrix.inputs.mean_square();
  const float d_limit = 4 * matrix.gradients.mean_square();
  std::vector<float> x_weights(rows);
  std::vector<float> d_weights(rows);
  for (std::size_t t = first_new_; t < rows; ++t) {
    const float x_square = tune::dot(x[t], in + t * columns, columns);
    const float d_square = tune::dot(d[t], d_out + t * outputs, outputs);
    if (!std::isfinite(x_square * d_square)) return;
    x_weights[t] = x_square > x_limit ? x_limit / x_square : 1;
    d_weights[t] = d_square > d_limit ? std::sqrt(d_limit / d_square) : 1;
  }
  const auto sum_products = [&](const float* left, const float* right, std::vector<float>& sums) {
    sums.resize(outputs * columns);
    left_.assign(transpose({left, rows, outputs, outputs}), tune::Precision::bits8, executor_,
                 d_weights.data());
    right_.assign(transpose({right, rows, columns, columns}), tune::Precision::bits7, executor_,
                  x_weights.data());
    multiply(left_, right_, sums.data(), false, executor_);
  };
  sum_products(d[0], x[0], direction_);
  std::fill(x_weights.data() + first_new_, x_weights.data() + rows, 1.0F);
  d_weights = x_weights;
  sum_products(d_out, in, gradient_);
  // A trust region. If the tokens' gradients agree, the slope is far above that of noise, and a
  // full step would overshoot.
  const float slope = tune::dot(direction_.data(), gradient_.data(), direction_.size());
  const float usual =
      static_cast<float>(rows) * matrix.inputs.mean_square() * matrix.gradients.mean_square();
  if (!std::isfinite(slope)) return;
  tune::add_multiple(-step_size_ * (slope > usual ? usual / slope : 1), direction_.data(),
                     direction_.size(), matrix.weights[0]);
}

bool Distiller::is_finite() const {
  return std::ranges::all_of(weights_, [](const FloatMatrix& matrix) {
    return tune::largest_magnitude(matrix[0], matrix.values.size()) < 1e30F;
  });
}

FloatModel Distiller::finish() {
  trained_.clear();
  return FloatModel(student_);
}

void Distiller::save(WorkFile& work, std::size_t step) const {
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const TensorId& id = student_->matrices[i].id;
    if (is_trained(id) || !work.has(id.name())) work.put(id.name(), weights_[i].values, step);
  }
}

std::size_t Distiller::load(const WorkFile& work) {
  std::vector<std::size_t> steps;
  for (const NamedMatrix& named : student_->matrices) {
    if (!work.has(named.id.name())) return 0;
    if (is_trained(named.id)) steps.push_back(work.step(named.id.name()));
  }
  if (std::ranges::min(steps) == 0 || std::ranges::min(steps) != std::ranges::max(steps)) return 0;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const TensorId& id = student_->matrices[i].id;
    work.read(id.name(), std::as_writable_bytes(std::span(weights_[i].values)));
  }
  products_.drop_copies();
  return steps.front();
}

}  // namespace drywood
