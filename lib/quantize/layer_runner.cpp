#include "quantize/layer_runner.hpp"

#include <algorithm>

#include "codec/kv_block.hpp"

namespace drywood {

LayerRunner::LayerRunner(const FloatModel& source, std::size_t length,
                         std::shared_ptr<Executor> executor)
    : ForwardingBackend(unwrap(make_backend({.executor = executor}))),
      source_(source),
      executor_(std::move(executor)),
      products_(tune::Precision::bits12, *executor_),
      pass_(source.model(), *this, elementwise_, length),
      product_(length * source.config().hidden) {
  // A layer's keys and values are not needed after it has run, so all layers use the same pages.
  std::size_t page_bytes = 0;
  for (const LayerSpec& layer : source.config().layers) {
    const codec::KvBlock block{LayerCache().type, layer.attention.head_size};
    page_bytes = std::max(page_bytes, layer.attention.kv_heads * block.bytes());
  }
  pages_ = Buffer(ceil_div(length, codec::block_size) * page_bytes);
  for (std::size_t at = 0; at < pages_.size(); at += page_bytes) {
    page_table_.push_back(pages_.data() + at);
  }
  for (std::size_t position = 0; position < length; ++position) pass_.add_row(position);
  for (KvRow& row : pass_.rows()) row.pages = page_table_.data();
}

FloatMatrix LayerRunner::embed(std::span<const std::vector<Token>> sequences) {
  const std::size_t length = pass_.rows().size();
  FloatMatrix state(sequences.size() * length, source_.config().hidden);
  for (std::size_t s = 0; s < sequences.size(); ++s) {
    pass_.embed(sequences[s]);
    std::ranges::copy(pass_.state(), state[s * length]);
  }
  return state;
}

void LayerRunner::advance(float* state, const Steps& steps, const Observer& observer) {
  observer_ = &observer;
  std::copy_n(state, pass_.state().size(), pass_.state().begin());
  steps(pass_);
  std::ranges::copy(pass_.state(), state);
}

const float* LayerRunner::input_of(const Matrix* matrix, const float* state, const Steps& steps) {
  observer_ = nullptr;
  stop_at_ = matrix;
  std::copy_n(state, pass_.state().size(), pass_.state().begin());
  try {
    steps(pass_);
  } catch (const Failure& failure) {
    if (failure.error().code == ErrorCode::cancelled) return input_;
    throw;
  }
  fail(ErrorCode::internal, "calibration asked for the input of a matrix that did not run");
}

Status LayerRunner::embed(const EmbedOp& op) {
  const bool positions = op.table == &source_.model().weights.positions;
  const std::size_t table =
      matrix_index(source_.model(), {{}, positions ? "positions" : "embedding"});
  for (std::size_t r = 0; r < op.tokens.size(); ++r) {
    source_.read_row(table, static_cast<std::size_t>(op.tokens[r]), op.out + r * op.table->columns);
  }
  source_.release(table);
  return {};
}

Status LayerRunner::linear(const LinearOp& op) {
  if (observer_ == nullptr && (stop_at_ == nullptr || stop_at_ == op.weights)) {
    input_ = op.in;
    fail(ErrorCode::cancelled, "the pass has reached the matrix");  // `input_of` catches this.
  }
  float* result = op.accumulate ? product_.data() : op.out;
  if (op.weights->format == WeightFormat::f32) {
    products_.forward({op.weights, op.rows, op.in, result});
  } else {
    unwrap(inner().linear({op.weights, op.rows, op.in, result}));
  }
  if (observer_ != nullptr && *observer_) (*observer_)(*op.weights, op.in, result);
  if (op.accumulate) elementwise_.add({op.out, op.rows * op.weights->rows}, result);
  return {};
}

}  // namespace drywood
