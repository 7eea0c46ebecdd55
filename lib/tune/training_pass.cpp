#include "tune/training_pass.hpp"

#include <algorithm>
#include <numeric>

#include "base/checked.hpp"
#include "base/thread_pool.hpp"
#include "tune/row_math.hpp"

namespace drywood::tune {
namespace {

/// The positions whose logits are in memory at once.
constexpr std::size_t head_rows = 128;

}  // namespace

TrainingPass::TrainingPass(const ModelImpl& model, Products& products,
                           std::shared_ptr<Backend> backend, Executor& executor,
                           std::size_t max_rows)
    : model_(model),
      executor_(executor),
      max_rows_(max_rows),
      shared_(model.config, max_rows),
      tape_(products, std::move(backend), executor),
      pass_(model_, tape_, tape_, max_rows),
      logits_(checked_mul(head_rows * sizeof(float), model_.config.vocabulary)) {
  tape_.track(pass_.activations());
  tape_.track(logits_);
}

double TrainingPass::run(std::span<const Token> tokens, const TeacherLogits& teacher,
                         const GradientObserver& observer) {
  const std::size_t vocabulary = model_.config.vocabulary;
  const auto known = [&](Token id) { return static_cast<std::size_t>(id) < vocabulary; };
  if (tokens.empty() || tokens.size() > max_rows_ || !std::ranges::all_of(tokens, known)) {
    fail(ErrorCode::invalid_argument, "a training sequence needs 1 to {} tokens, each below {}",
         max_rows_, vocabulary);
  }
  const FloatMode mode;
  start(tokens.size(), nullptr);
  const std::span<float> state = pass_.state();
  const std::vector<LayerWeights>& layers = model_.weights.layers;
  layer_inputs_.resize(layers.size() * state.size());
  std::vector<float> shared_kv(shared_.size());
  std::vector<float> d_shared_kv(shared_.size());
  pass_.embed(tokens);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    std::ranges::copy(state, &layer_inputs_[i * state.size()]);
    run_layer(i, layers[i], shared_kv.data());
  }

  const auto count = static_cast<float>(tokens.size());
  std::vector<double> losses(tokens.size());
  loss_scratch_.resize(executor_.concurrency() * vocabulary);
  const auto distill = [&](std::size_t position, const float* logits, float* d_logits,
                           std::size_t worker) {
    losses[position] =
        divergence(logits, d_logits, vocabulary, 1 / count, &loss_scratch_[worker * vocabulary]);
  };
  differentiate_head(model_.weights.head, teacher, distill, observer);
  for (std::size_t i = layers.size(); i-- > 0;) {
    std::copy_n(&layer_inputs_[i * state.size()], state.size(), state.begin());
    differentiate_layer(i, layers[i], shared_kv.data(), d_shared_kv.data(), observer);
  }
  return std::accumulate(losses.begin(), losses.end(), 0.0) / count;
}

void TrainingPass::forward_layer(std::size_t index, const LayerWeights& weights,
                                 const SequenceState& sequence) {
  const FloatMode mode;
  start(max_rows_, nullptr);
  enter_layer(model_.config.layers[index], sequence, pass_);
  run_layer(index, weights, sequence.shared_kv);
  std::ranges::copy(pass_.state(), sequence.state);
}

void TrainingPass::backward_head(const Matrix& head, float* state, std::uint64_t seed,
                                 const GradientObserver& observer) {
  const FloatMode mode;
  start(max_rows_, state);
  const auto draw = [&](std::size_t position, const float* logits, float* d_logits,
                        std::size_t /*worker*/) {
    draw_fisher_gradient(logits, model_.config.vocabulary, seed * max_rows_ + position, d_logits);
  };
  differentiate_head(head, {}, draw, observer);
  std::ranges::copy(state_gradient(), state);
}

void TrainingPass::backward_layer(std::size_t index, const LayerWeights& weights,
                                  const SequenceState& in, const SequenceState& gradients,
                                  const GradientObserver& observer,
                                  const MixtureObserver& mixture_observer) {
  const FloatMode mode;
  start(max_rows_, nullptr);
  enter_layer(model_.config.layers[index], in, pass_);
  const std::span<float> gradient = state_gradient();
  std::copy_n(gradients.state, gradient.size(), gradient.begin());
  differentiate_layer(index, weights, in.shared_kv, gradients.shared_kv, observer,
                      mixture_observer);
  std::ranges::copy(gradient, gradients.state);
}

void TrainingPass::run_layer(std::size_t index, const LayerWeights& weights, float* shared_kv) {
  tape_.begin_layer(weights, shared_.of(index, shared_kv), nullptr);
  pass_.run_layer(index, weights);
}

/// Nothing reads the layer's output, so its last product is left out, if no rule needs its result.
void TrainingPass::differentiate_layer(std::size_t index, const LayerWeights& weights,
                                       float* shared_kv, float* d_shared_kv,
                                       const GradientObserver& observer,
                                       const MixtureObserver& mixture_observer) {
  const LayerSpec& layer = model_.config.layers[index];
  if (!layer.residual.post_norm && layer.experts.count == 0 && layer.input.width == 0) {
    tape_.skip_product(&weights.down);
  }
  tape_.begin_layer(weights, shared_.of(index, shared_kv), shared_.of(index, d_shared_kv));
  tape_.differentiate([&] { pass_.run_layer(index, weights); }, observer, mixture_observer);
  tape_.skip_product(nullptr);
}

/// Begins a sequence of `rows` positions, with a copy of `state` unless that is null.
void TrainingPass::start(std::size_t rows, const float* state) {
  if (pass_.rows().size() != rows) {
    pass_.clear();
    for (std::size_t position = 0; position < rows; ++position) pass_.add_row(position);
  }
  if (state != nullptr) std::copy_n(state, pass_.state().size(), pass_.state().begin());
}

/// Sets the gradient by the last state. `loss` finds the logits of `teacher`, if any, in
/// `d_logits`.
void TrainingPass::differentiate_head(const Matrix& head, const TeacherLogits& teacher,
                                      const LossGradient& loss, const GradientObserver& observer) {
  const std::size_t vocabulary = model_.config.vocabulary;
  auto* logits = logits_.as<float>();
  float* d_logits = tape_.gradient_of(logits);
  std::ranges::fill(state_gradient(), 0.0F);
  for (std::size_t first = 0; first < pass_.rows().size(); first += head_rows) {
    const std::size_t rows = std::min(head_rows, pass_.rows().size() - first);
    const auto forward = [&] {
      pass_.logits(head, first, rows, logits);
      if (teacher) teacher(first, rows, d_logits);
      parallel_for(executor_, rows, [&](std::size_t r, std::size_t worker) {
        loss(first + r, logits + r * vocabulary, d_logits + r * vocabulary, worker);
      });
    };
    tape_.differentiate(forward, observer);
  }
}

}  // namespace drywood::tune
