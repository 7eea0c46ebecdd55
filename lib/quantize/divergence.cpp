#include "quantize/divergence.hpp"

#include <algorithm>
#include <cmath>

#include "base/thread_pool.hpp"
#include "drywood/runner.hpp"
#include "quantize/eigen.hpp"
#include "quantize/layer_steps.hpp"

namespace drywood {
namespace {

auto as_array(std::span<float> values) {
  return Eigen::Map<Eigen::ArrayXf>(values.data(), static_cast<Eigen::Index>(values.size()));
}

auto as_array(std::span<const float> values) {
  return Eigen::Map<const Eigen::ArrayXf>(values.data(), static_cast<Eigen::Index>(values.size()));
}

/// Keeps exp() clear of subnormal numbers, which are slow.
constexpr float least_log_probability = -50;

}  // namespace

std::size_t to_log_probabilities(std::span<float> logits) {
  auto row = as_array(logits);
  const float largest = row.maxCoeff();
  const auto top = std::find(logits.begin(), logits.end(), largest);
  row -= largest + std::log((row - largest).max(least_log_probability).exp().sum());
  return static_cast<std::size_t>(top - logits.begin());
}

double divergence_of(std::span<const float> wanted, std::span<const float> found) {
  const auto row = as_array(wanted);
  return (row.max(least_log_probability).exp() * (row - as_array(found))).sum();
}

FloatPredictions::FloatPredictions(const FloatModel& source, Sequences sequences,
                                   std::shared_ptr<Executor> executor, const ProgressMeter& meter)
    : sequences_(std::move(sequences)),
      executor_(std::move(executor)),
      logit_cap_(source.description().logit_cap) {
  const Description& d = source.description();
  const std::size_t length = sequences_.front().size();
  LayerSteps steps(d, length, executor_);
  Grid state = source.embed(sequences_);
  for (std::size_t index = 0; index < d.layers; ++index) {
    const FloatLayer layer = source.read_layer(index);
    for (std::size_t r = 0; r < state.rows; r += length) {
      steps.run_layer(layer.weights, index, state[r]);
    }
    meter.report("running the float model", index + 1, d.layers);
  }
  normed_ = Grid(state.rows, state.columns);
  for (std::size_t r = 0; r < state.rows; r += length) {
    steps.norm(source.model().weights.final_norm, state[r], normed_[r]);
  }
  head_ = source.read(source.head());
}

std::vector<Divergence> FloatPredictions::compare(const Model& model, std::span<const KvType> types,
                                                  const ProgressMeter& meter) const {
  constexpr std::size_t rows_at_once = 128;  // Bounds the memory for logits.
  const std::size_t length = sequences_.front().size();
  const std::size_t vocabulary = head_.rows;
  Runner runner = unwrap(Runner::create(model, {unwrap(make_backend({.executor = executor_}))}));
  std::vector<Sequence> states;
  for (const KvType type : types) {
    KvCache cache = unwrap(KvCache::create(model, {.context = length, .type = type}));
    states.push_back(unwrap(cache.sequence()));
  }
  Grid wanted(rows_at_once, vocabulary);
  Grid found(rows_at_once, vocabulary);
  std::vector<std::size_t> tops(rows_at_once);
  std::vector<Divergence> rows(rows_at_once);
  std::vector<Divergence> means(types.size());

  for (std::size_t first = 0, count = 0; first < normed_.rows; first += count) {
    count = std::min(rows_at_once, length - first % length);
    multiply_dense({normed_.block(first, 0, count, normed_.columns), transpose(head_.view()),
                    wanted[0], vocabulary},
                   *executor_);
    parallel_for(*executor_, count, [&](std::size_t r, std::size_t) {
      const std::span row(wanted[r], vocabulary);
      if (logit_cap_ != 0) as_array(row) = logit_cap_ * (as_array(row) / logit_cap_).tanh();
      tops[r] = to_log_probabilities(row);
    });
    for (std::size_t t = 0; t < types.size(); ++t) {
      if (first % length == 0) states[t].truncate(0);
      const auto tokens = std::span(sequences_[first / length]).subspan(first % length, count);
      const ForwardItem item{&states[t], tokens, count};
      unwrap(runner.forward({&item, 1}, found.values));
      parallel_for(*executor_, count, [&](std::size_t r, std::size_t) {
        rows[r].top1 = to_log_probabilities({found[r], vocabulary}) == tops[r] ? 1 : 0;
        rows[r].nats = divergence_of({wanted[r], vocabulary}, {found[r], vocabulary});
      });
      for (const Divergence& row : std::span(rows).first(count)) {
        means[t].nats += row.nats / static_cast<double>(normed_.rows);
        means[t].top1 += row.top1 / static_cast<double>(normed_.rows);
      }
    }
    meter.report("measuring", first + count, normed_.rows);
  }
  return means;
}

Divergence FloatPredictions::compare(const Model& model, const ProgressMeter& meter) const {
  return compare(model, {&model.info().kv_type, 1}, meter).front();
}

}  // namespace drywood
