#include "quantize/sensitivity.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "base/thread_pool.hpp"
#include "quantize/feedback_rounding.hpp"
#include "quantize/layer_runner.hpp"
#include "tune/row_math.hpp"
#include "tune/training_pass.hpp"

namespace drywood {
namespace {

constexpr std::string_view measuring_stage = "measuring sensitivities";

/// Diagonal blocks of the inputs' Hessian of this size show how much error feedback will gain, and
/// take little of the memory that the whole would.
constexpr std::size_t input_block = 64;

/// Measurements show that a head loses this much more than a layer's matrix with the same estimate.
constexpr double head_loss_factor = 1.4;

/// Larger blocks of G gain more, but take more memory and leave fewer tasks for the threads. The
/// FFN's channels are barely correlated, so smaller blocks serve them. Both sizes are whole tiles.
std::size_t output_block(const TensorId& id) {
  return sublayer_fed_by(id.role) == Sublayer::ffn ? 192 : 576;
}

std::size_t block_columns(const NamedMatrix& named) {
  return named.id.layer ? std::min(named.matrix.rows, output_block(named.id)) : 0;
}

std::vector<std::uint64_t> block_offsets(const ModelImpl& model) {
  std::vector<std::uint64_t> offsets{0};
  for (const NamedMatrix& named : model.matrices) {
    offsets.push_back(offsets.back() + named.matrix.rows * block_columns(named) * sizeof(float));
  }
  return offsets;
}

/// Adds the diagonal blocks of valuesᵀ values to `blocks`, in which they are stacked.
void add_block_grams(const DenseView& values, FloatMatrix& blocks, Executor& executor) {
  parallel_try(executor, ceil_div(blocks.rows, blocks.columns), [&](std::size_t i, std::size_t) {
    const std::size_t first = i * blocks.columns;
    const DenseView part{values.data + first, values.rows,
                         std::min(blocks.columns, blocks.rows - first), values.stride};
    multiply_dense({transpose(part), part, blocks[first], blocks.columns, true});
  });
}

}  // namespace

/// The sums for one matrix.
class Sensitivities::Accumulator {
 public:
  explicit Accumulator(const NamedMatrix& named) : inputs_(named.matrix.columns, input_block) {
    const std::size_t rows = named.matrix.rows;
    sums_.row_costs.resize(rows);
    if (named.id.layer) blocks_ = FloatMatrix(rows, block_columns(named));
  }

  void add(std::size_t count, const float* in, const float* d_out, Executor& executor) {
    const std::size_t rows = sums_.row_costs.size();
    FloatMatrix weighted(count, inputs_.rows);
    for (std::size_t t = 0; t < count; ++t) {
      const float* gradient = d_out + t * rows;
      tune::add_products(gradient, gradient, nullptr, rows, sums_.row_costs.data());
      const float root =
          std::sqrt(sums_.token_costs.emplace_back(tune::dot(gradient, gradient, rows)));
      const float* input = in + t * inputs_.rows;
      std::transform(input, input + inputs_.rows, weighted[t], [&](float x) { return x * root; });
    }
    add_block_grams(weighted.view(), inputs_, executor);
    if (blocks_.rows != 0) add_block_grams({d_out, count, rows, rows}, blocks_, executor);
  }

  /// For a tied head, takes the gradients by all the rows that were looked up.
  void set_lookups(const FloatMatrix& gradients, Executor& executor) {
    sums_.embedding_fisher = FloatMatrix(gradients.columns, gradients.columns);
    add_gram_matrix(gradients.view(), sums_.embedding_fisher, executor);
  }

  /// They are final after `finish`.
  const FloatMatrix& blocks() const noexcept { return blocks_; }

  Sensitivity finish(const FloatMatrix& weights) {
    const double total = std::accumulate(sums_.token_costs.begin(), sums_.token_costs.end(), 1e-30);
    const float mean = 0.5F / static_cast<float>(sums_.token_costs.size());
    for (float& value : blocks_.values) value *= mean;
    for (float& value : sums_.embedding_fisher.values) value *= mean;
    symmetrize(sums_.embedding_fisher);
    for (float& cost : sums_.row_costs) cost = cost * mean + 1e-30F;
    const RowOrder order(weights, sums_.row_costs, blocks_);
    std::vector<double> energies(weights.columns, 1e-60);
    for (std::size_t step = 0; step < weights.rows; ++step) {
      const float* row = weights[order.rows[step]];
      const double cost = order.costs[step];
      for (std::size_t c = 0; c < weights.columns; ++c) energies[c] += cost * row[c] * row[c];
    }
    for (std::size_t first = 0; first < weights.columns; first += input_block) {
      sums_.unit_loss += block_loss(first, energies) / total;
    }
    if (blocks_.rows == 0) sums_.unit_loss *= head_loss_factor;
    return std::move(sums_);
  }

 private:
  /// Conditioning and error feedback bring the columns' energies and the inputs' variances down to
  /// about their geometric means.
  double block_loss(std::size_t first, std::span<const double> energies) const {
    const std::size_t count = std::min(input_block, inputs_.rows - first);
    const auto size = static_cast<Eigen::Index>(count);
    Eigen::MatrixXd block = Eigen::Map<const Eigen::MatrixXf, 0, Eigen::OuterStride<input_block>>(
                                inputs_[first], size, size)
                                .cast<double>();
    block.diagonal() = 1.002 * block.diagonal().array() + 1e-30;
    const Eigen::LLT<Eigen::MatrixXd> root(block);
    double logarithms = 2 * root.matrixLLT().diagonal().array().log().sum();
    for (const double energy : energies.subspan(first, count)) logarithms += std::log(energy);
    return static_cast<double>(count) * std::exp(logarithms / static_cast<double>(count));
  }

  Sensitivity sums_;
  FloatMatrix blocks_;
  FloatMatrix inputs_;  ///< Blocks of the Hessian, with each token weighted by its cost.
};

/// Takes all sequences forward through one layer after another, and then backward in the same way.
/// On the way back, a layer's activations are computed again from its input. That input is stored
/// as bfloat16, which is finer than the int8 that it is rounded to anyway.
class Sensitivities::Measurement {
 public:
  Measurement(Sensitivities& found, const Model& proxy, const Sequences& sequences,
              const std::shared_ptr<Executor>& executor)
      : found_(found),
        config_(found.source_.config()),
        executor_(*executor),
        student_(proxy),
        backend_(unwrap(make_backend({.executor = executor}))),
        products_(*backend_, executor_),
        sequences_(sequences.size()),
        length_(sequences.front().size()),
        pass_(student_, products_, backend_, executor_, length_),
        state_(LayerRunner(found.source_, length_, executor).embed(sequences)),
        bfloats_(length_ * config_.hidden) {}

  void forward(std::size_t layer, const ProgressMeter& meter) {
    for (std::size_t s = 0; s < sequences_; ++s) {
      float* state = state_[s * length_];
      std::transform(state, state + bfloats_.size(), bfloats_.begin(), [](float x) {
        return static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(x) + 0x8000) >> 16);
      });
      found_.states_->write(offset_of(layer, s), std::as_bytes(std::span(bfloats_)));
      pass_.forward_layer(layer, state);
      meter.report(measuring_stage, s + 1, sequences_);
    }
    release_weights();
  }

  /// From here on `state_` is the gradient by the state.
  void start_backward(const ProgressMeter& meter) {
    for (std::size_t s = 0; s < sequences_; ++s) {
      pass_.backward_head(state_[s * length_], s, observer_);
      meter.report(measuring_stage, s + 1, sequences_);
    }
    release_weights();
  }

  void backward(std::size_t layer, const ProgressMeter& meter) {
    std::vector<float> in(bfloats_.size());
    for (std::size_t s = 0; s < sequences_; ++s) {
      found_.states_->read(offset_of(layer, s), std::as_writable_bytes(std::span(bfloats_)));
      std::ranges::transform(bfloats_, in.begin(),
                             [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
      pass_.backward_layer(layer, in.data(), state_[s * length_], observer_);
      meter.report(measuring_stage, s + 1, sequences_);
    }
    release_weights();
    for (const NamedMatrix& named : student_.impl().matrices) {
      if (named.id.layer == layer) finish(named.id, named.matrix);
    }
  }

  void finish_head() {
    const Matrix& head = student_.impl().weights.head;
    if (config_.tied_head) {
      for (float& value : state_.values) value *= config_.embedding_scale;
      accumulators_.at(head.data).set_lookups(state_, executor_);
    }
    finish(found_.source_.head(), head);
  }

 private:
  std::uint64_t offset_of(std::size_t layer, std::size_t sequence) const {
    return std::uint64_t{layer * sequences_ + sequence} * bfloats_.size() * sizeof(std::uint16_t);
  }

  void release_weights() {
    products_.drop_copies();
    for (const NamedMatrix& named : student_.impl().matrices) {
      named.stored.release(named.stored.bytes);
    }
  }

  Accumulator& accumulator_of(const Matrix& matrix) {
    const auto& all = student_.impl().matrices;
    const auto named = std::ranges::find(all, matrix.data, [](auto& n) { return n.matrix.data; });
    return accumulators_.try_emplace(matrix.data, *named).first->second;
  }

  void finish(const TensorId& id, const Matrix& matrix) {
    const FloatModel& source = found_.source_;
    const std::size_t index = matrix_index(source.model(), id);
    Accumulator& sums = accumulators_.at(matrix.data);
    found_.all_[index] = sums.finish(source.read(id));
    if (!std::isfinite(found_.all_[index].unit_loss)) {
      fail(ErrorCode::corrupt, "{}: the gradients of {} are not finite. Check its weights",
           source.model().name, quote(id.name()));
    }
    found_.blocks_.write(found_.offsets_[index], std::as_bytes(std::span(sums.blocks().values)));
    accumulators_.erase(matrix.data);
  }

  Sensitivities& found_;
  const ModelConfig& config_;
  Executor& executor_;
  const tune::Student student_;
  std::shared_ptr<Backend> backend_;
  tune::Int8Products products_;
  std::size_t sequences_;
  std::size_t length_;
  tune::TrainingPass pass_;
  FloatMatrix state_;
  std::vector<std::uint16_t> bfloats_;                    ///< One sequence's state.
  std::map<const std::byte*, Accumulator> accumulators_;  ///< The key is the address of the codes.
  const tune::GradientObserver observer_ = [this](const Matrix& matrix, std::size_t rows,
                                                  const float* in, const float* d_out) {
    accumulator_of(matrix).add(rows, in, d_out, executor_);
  };
};

Sensitivities::Sensitivities(const FloatModel& source, std::size_t tokens,
                             const std::filesystem::path& output)
    : source_(source),
      all_(source.model().matrices.size()),
      offsets_(block_offsets(source.model())),
      blocks_(output, offsets_.back()),
      states_(std::make_unique<ScratchFile>(output, std::uint64_t{tokens} * source.config().hidden *
                                                        source.config().layers.size() *
                                                        sizeof(std::uint16_t))) {}

void Sensitivities::measure(const Model& proxy, const Sequences& sequences,
                            const std::shared_ptr<Executor>& executor, const ProgressMeter& meter) {
  const std::size_t layers = source_.config().layers.size();
  Measurement measurement(*this, proxy, sequences, executor);
  for (std::size_t i = 0; i < layers; ++i) {
    measurement.forward(i, meter.part(0, 0.2).step(i, layers));
  }
  measurement.start_backward(meter.part(0.2, 0.3));
  for (std::size_t i = 0; i < layers; ++i) {
    measurement.backward(layers - 1 - i, meter.part(0.3, 1).step(i, layers));
  }
  measurement.finish_head();
  states_.reset();
}

FloatMatrix Sensitivities::fisher_blocks(const TensorId& id) const {
  const std::size_t index = matrix_index(source_.model(), id);
  const NamedMatrix& named = source_.model().matrices[index];
  if (!named.id.layer) return {};
  FloatMatrix blocks(named.matrix.rows, block_columns(named));
  blocks_.read(offsets_[index], std::as_writable_bytes(std::span(blocks.values)));
  return blocks;
}

}  // namespace drywood
