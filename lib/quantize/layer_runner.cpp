#include "quantize/layer_runner.hpp"

#include <algorithm>

#include "codec/kv_block.hpp"

namespace drywood {
namespace {

class SourceBackend final : public ForwardingBackend {
 public:
  SourceBackend(const FloatModel& source, const std::shared_ptr<Executor>& executor)
      : ForwardingBackend(unwrap(make_backend({.executor = executor}))), source_(source) {}

  std::string_view name() const noexcept override { return "source"; }

  Status embed(const EmbedOp& op) override {
    const TensorId id = table_id(op.table);
    const std::size_t table = source_.index_of(id);
    for (std::size_t r = 0; r < op.tokens.size(); ++r) {
      source_.read_row(table, static_cast<std::size_t>(op.tokens[r]),
                       op.out + r * op.table->columns);
    }
    if (!id.part) source_.release(table);  // Every layer looks up the per-layer embeddings again.
    return {};
  }

 private:
  TensorId table_id(const Matrix* table) const {
    const Weights& weights = source_.model().weights;
    if (table == &weights.embedding) return {{}, "embedding"};
    if (table == &weights.positions) return {{}, "positions"};
    return {{},
            "layer_embeddings",
            false,
            static_cast<std::size_t>(table - weights.layer_embeddings.data())};
  }

  const FloatModel& source_;
};

/// `LayerRunner::run_until_stopped` catches this.
[[noreturn]] void stop_pass() { fail(ErrorCode::cancelled, "the pass has reached its end"); }

}  // namespace

std::shared_ptr<Backend> make_source_backend(const FloatModel& source,
                                             const std::shared_ptr<Executor>& executor) {
  return std::make_shared<SourceBackend>(source, executor);
}

LayerRunner::LayerRunner(const FloatModel& source, std::size_t length,
                         std::shared_ptr<Executor> executor)
    : ForwardingBackend(make_source_backend(source, executor)),
      source_(source),
      executor_(std::move(executor)),
      products_(tune::Precision::bits12, *executor_),
      pass_(source.model(), *this, elementwise_, length),
      shared_(source.config(), length),
      product_(length * source.config().hidden) {
  // All layers use the same pages. One that reads another's keys and values writes them again.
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

TextState LayerRunner::embed_text(const Sequences& text) {
  TextState state(source_.config(), text);
  for (std::size_t s = 0; s < text.size(); ++s) {
    pass_.embed(text[s]);
    std::ranges::copy(pass_.state(), state[s * state.length()]);
  }
  return state;
}

FloatLayer LayerRunner::open_layer(std::size_t index) {
  layer_ = &source_.config().layers[index];
  layer_index_ = index;
  return source_.read_layer(index, products_);
}

void LayerRunner::close_layer() noexcept {
  layer_ = nullptr;
  products_.drop_copies();
}

void LayerRunner::run(Mode mode, const tune::SequenceState& sequence, const Steps& steps,
                      const Observers* observers) {
  mode_ = mode;
  observers_ = observers;
  shared_kv_ = layer_ != nullptr ? shared_.of(layer_index_, sequence.shared_kv) : nullptr;
  tune::enter_layer(layer_ != nullptr ? *layer_ : LayerSpec(), sequence, pass_);
  steps(pass_);
}

void LayerRunner::advance(const tune::SequenceState& sequence, const Steps& steps,
                          const Observers& observers) {
  run(Mode::advance, sequence, steps, &observers);
  std::ranges::copy(pass_.state(), sequence.state);
}

void LayerRunner::observe(const tune::SequenceState& sequence, const Steps& steps,
                          const Observers& observers) {
  run(Mode::observe, sequence, steps, &observers);
}

void LayerRunner::run_until_stopped(Mode mode, const tune::SequenceState& sequence,
                                    const Steps& steps) {
  try {
    run(mode, sequence, steps, nullptr);
  } catch (const Failure& failure) {
    if (failure.error().code == ErrorCode::cancelled) return;
    throw;
  }
  fail(ErrorCode::internal, "calibration asked for the input of a matrix that did not run");
}

const float* LayerRunner::input_of(const Matrix* matrix, const tune::SequenceState& sequence,
                                   const Steps& steps) {
  stop_at_ = matrix;
  run_until_stopped(Mode::stop_at_matrix, sequence, steps);
  return input_;
}

const ExpertsOp& LayerRunner::input_of_experts(const tune::SequenceState& sequence,
                                               const Steps& steps) {
  run_until_stopped(Mode::stop_at_experts, sequence, steps);
  return mixture_;
}

Status LayerRunner::linear(const LinearOp& op) {
  if (mode_ == Mode::stop_at_matrix && (stop_at_ == nullptr || stop_at_ == op.weights)) {
    input_ = op.in;
    stop_pass();
  }
  const LinearOp plain{op.weights, op.rows, op.in, op.accumulate ? product_.data() : op.out};
  if (op.weights->format == WeightFormat::f32) {
    products_.forward(plain);
  } else {
    unwrap(inner().linear(plain));
  }
  if (observers_ != nullptr && observers_->products) observers_->products(plain);
  if (op.accumulate) elementwise_.add({op.out, op.rows * op.weights->rows}, plain.out);
  return {};
}

Status LayerRunner::kv_write(const KvWriteOp& op) {
  if (shared_kv_ != nullptr) tune::store_shared_kv(op, shared_kv_);
  return inner().kv_write(op);
}

Status LayerRunner::attention(const AttentionOp& op) {
  if (!layer_->has_own_kv()) {
    const std::size_t size = op.cache.rows.size() * layer_->attention.kv_width();
    unwrap(inner().kv_write({op.cache, shared_kv_, shared_kv_ + size}));
  }
  return inner().attention(op);
}

Status LayerRunner::experts(const ExpertsOp& op) {
  mixture_ = op;
  if (mode_ == Mode::stop_at_experts) stop_pass();
  const bool observed = observers_ != nullptr && observers_->mixture;
  if (mode_ != Mode::advance && !observed) {
    std::fill_n(op.out, pass_.state().size(), 0.0F);
    return {};
  }
  unwrap(Backend::experts(op));
  if (observed) observers_->mixture(op);
  return {};
}

}  // namespace drywood
