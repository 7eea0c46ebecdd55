#include "quantize/divergence.hpp"

#include <algorithm>

#include "base/thread_pool.hpp"
#include "drywood/runner.hpp"
#include "tune/row_math.hpp"

namespace drywood {

Divergence sum_divergences(const FloatMatrix& wanted, const FloatMatrix& found, std::size_t rows,
                           Executor& executor) {
  const std::size_t size = wanted.columns;
  const auto top = [&](const float* row) { return std::max_element(row, row + size) - row; };
  FloatMatrix scratch(executor.concurrency(), 2 * size);
  std::vector<Divergence> each(rows);
  parallel_for(executor, rows, [&](std::size_t r, std::size_t worker) {
    std::copy_n(wanted[r], size, scratch[worker]);
    each[r] = {tune::divergence(found[r], scratch[worker], size, 1, scratch[worker] + size),
               top(found[r]) == top(wanted[r]) ? 1.0 : 0.0};
  });
  Divergence sum;
  for (const Divergence& row : each) sum = {sum.nats + row.nats, sum.top1 + row.top1};
  return sum;
}

FloatPredictions::FloatPredictions(const FloatModel& source, Sequences sequences,
                                   std::shared_ptr<Executor> executor, const ProgressMeter& meter)
    : sequences_(std::move(sequences)),
      executor_(std::move(executor)),
      float_runner_(source, sequences_.front().size(), executor_),
      state_(float_runner_.embed_text(sequences_)) {
  const std::size_t layers = source.config().layers.size();
  for (std::size_t index = 0; index < layers; ++index) {
    const FloatLayer layer = float_runner_.open_layer(index);
    for (std::size_t r = 0; r < state_.tokens(); r += state_.length()) {
      float_runner_.advance(state_.sequence(r),
                            [&](ForwardPass& pass) { pass.run_layer(index, layer.weights); });
    }
    float_runner_.close_layer();
    meter.report("running the float model", index + 1, layers);
  }
  head_ = source.read(source.head());
}

std::vector<Divergence> FloatPredictions::compare(const Model& model, std::span<const KvType> types,
                                                  const ProgressMeter& meter) {
  constexpr std::size_t rows_at_once = 128;  // Bounds the memory for logits.
  const std::size_t length = sequences_.front().size();
  const std::size_t vocabulary = head_.rows;
  Runner runner = unwrap(Runner::create(model, {unwrap(make_backend({.executor = executor_}))}));
  std::vector<Sequence> cached;
  for (const KvType type : types) {
    KvCache cache = unwrap(KvCache::create(model, {.context = length, .type = type}));
    cached.push_back(unwrap(cache.sequence()));
  }
  FloatMatrix wanted(rows_at_once, vocabulary);
  FloatMatrix found(rows_at_once, vocabulary);
  std::vector<Divergence> means(types.size());

  for (std::size_t first = 0, count = 0; first < state_.tokens(); first += count) {
    count = std::min(rows_at_once, length - first % length);
    float_runner_.advance(state_.sequence(first - first % length), [&](ForwardPass& pass) {
      pass.logits(head_.matrix(), first % length, count, wanted[0]);
    });
    for (std::size_t t = 0; t < types.size(); ++t) {
      if (first % length == 0) cached[t].truncate(0);
      const auto tokens = std::span(sequences_[first / length]).subspan(first % length, count);
      const ForwardItem item{&cached[t], tokens, count};
      unwrap(runner.forward({&item, 1}, found.values));
      const Divergence sum = sum_divergences(wanted, found, count, *executor_);
      means[t].nats += sum.nats / static_cast<double>(state_.tokens());
      means[t].top1 += sum.top1 / static_cast<double>(state_.tokens());
    }
    meter.report("measuring", first + count, state_.tokens());
  }
  return means;
}

}  // namespace drywood
