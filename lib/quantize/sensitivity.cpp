#include "quantize/sensitivity.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "base/exact_math.hpp"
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

std::size_t block_columns(const TensorId& id, std::size_t rows) {
  return id.layer ? std::min(rows, output_block(id)) : 0;
}

/// Conditioning and error feedback bring the columns' energies and the inputs' variances down to
/// about their geometric means. `inputs` has the lower triangle of a block of their Hessian.
double block_loss(const float* inputs, std::span<const double> energies, Executor& executor) {
  const std::size_t size = energies.size();
  FloatMatrix root(size, size);
  for (std::size_t r = 0; r < size; ++r) {
    for (std::size_t c = 0; c <= r; ++c) root[c][r] = inputs[r * input_block + c];
    root[r][r] = 1.002F * root[r][r] + 1e-30F;
  }
  if (!factorize_cholesky(root, executor)) return NAN;
  double logarithms = 0;
  for (std::size_t c = 0; c < size; ++c) {
    if (!std::isfinite(energies[c])) return NAN;
    logarithms += exact::log(energies[c] * root[c][c] * root[c][c]);
  }
  return static_cast<double>(size) * exact::exp(logarithms / static_cast<double>(size));
}

}  // namespace

/// The sums for one matrix.
class Sensitivities::Accumulator {
 public:
  Accumulator(const TensorId& id, const FloatMatrix& weights, std::size_t length)
      : id_(id),
        weights_(weights),
        length_(length),
        row_costs_(weights.rows),
        blocks_(id.layer ? weights.rows : 0, block_columns(id, weights.rows)),
        inputs_(weights.columns, input_block) {}

  void add(std::size_t count, const float* in, const float* d_out, tune::PackedMatrix& scratch,
           Executor& executor) {
    const std::size_t rows = weights_.rows;
    std::vector<float> roots(count);
    for (std::size_t t = 0; t < count; ++t) {
      const float* gradient = d_out + t * rows;
      tune::add_squares(gradient, rows, row_costs_.data());
      const float cost = tune::dot(gradient, gradient, rows);
      roots[t] = std::sqrt(cost);
      total_cost_ += cost;
      if (tokens_++ % length_ == 0) first_cost_ += cost;
    }
    // The first position's cost can dwarf all others, which 7 bits would then lose.
    scratch.assign(transpose({in, count, inputs_.rows, inputs_.rows}), tune::Precision::bits12,
                   executor, roots.data());
    add_gram_blocks(scratch, input_block, inputs_[0], executor);
    if (blocks_.rows == 0) return;
    // A few tokens have far larger gradients than the rest. Giving all the same length makes the
    // correlations less noisy.
    for (float& root : roots) root = 1 / (root + 1e-12F);
    scratch.assign(transpose({d_out, count, rows, rows}), tune::Precision::bits7, executor,
                   roots.data());
    add_gram_blocks(scratch, blocks_.columns, blocks_[0], executor);
  }

  void finish(const ModelImpl& model, WorkFile& work, Executor& executor) {
    const float mean = 0.5F / static_cast<float>(tokens_);
    for (float& cost : row_costs_) cost = cost * mean + 1e-30F;
    rescale_blocks();
    const RowOrder order(weights_, row_costs_, blocks_, executor);
    std::vector<double> energies(weights_.columns, 1e-60);
    for (std::size_t step = 0; step < weights_.rows; ++step) {
      const float* row = weights_[order.rows[step]];
      const double cost = order.costs[step];
      for (std::size_t c = 0; c < weights_.columns; ++c) energies[c] += cost * row[c] * row[c];
    }
    double loss = 0;
    for (std::size_t first = 0; first < energies.size(); first += input_block) {
      const std::size_t count = std::min(input_block, energies.size() - first);
      loss += block_loss(inputs_[first], {&energies[first], count}, executor) / total_cost_;
    }
    const std::string name = id_.name();
    if (!std::isfinite(loss)) {
      fail(ErrorCode::corrupt, "{}: the gradients of {} are not finite. Check its weights",
           model.name, quote(name));
    }
    work.put(name + " row costs", row_costs_);
    work.put(name + " fisher", blocks_.values);
    work.put(name + " unit loss",
             std::array{id_.layer ? loss : loss * head_loss_factor, 1 - first_cost_ / total_cost_});
  }

 private:
  /// Gives the blocks the row costs as their diagonal, and shrinks their correlations: those
  /// differ from token to token, and between the FFN's channels they are mostly noise.
  void rescale_blocks() {
    const float kept = sublayer_fed_by(id_.role) == Sublayer::ffn ? 0.27F : 0.5F;
    std::vector<float> factors(blocks_.rows);
    for (std::size_t r = 0; r < blocks_.rows; ++r) {
      const std::size_t place = r % blocks_.columns;
      factors[r] = std::sqrt(row_costs_[r] / (blocks_[r][place] + 1e-30F));
      for (std::size_t c = 0; c < place; ++c)
        blocks_[r][c] *= kept * factors[r] * factors[r - place + c];
      blocks_[r][place] = row_costs_[r];
    }
  }

  TensorId id_;
  const FloatMatrix& weights_;
  std::size_t length_;
  std::vector<float> row_costs_;
  std::size_t tokens_ = 0;
  double total_cost_ = 1e-30;
  double first_cost_ = 0;  ///< Of the first position of each sequence.
  FloatMatrix blocks_;
  FloatMatrix inputs_;  ///< Blocks of the Hessian, with each token weighted by its cost.
};

/// Takes all sequences forward through one layer after another, and then backward in the same way,
/// with weights of 7 bits. On the way back, a layer's activations are computed again from its
/// input. That input is stored as bfloat16, which is finer than the int8 that it is rounded to.
class Sensitivities::Measurement {
 public:
  Measurement(Sensitivities& found, const Sequences& sequences,
              const std::shared_ptr<Executor>& executor)
      : source_(found.source_),
        work_(found.work_),
        executor_(*executor),
        products_(tune::Precision::bits7, executor_),
        length_(sequences.front().size()),
        pass_(source_.model(), products_, unwrap(make_backend({.executor = executor})), executor_,
              length_),
        state_(LayerRunner(source_, length_, executor).embed(sequences)) {}

  /// The activations on the way forward, and their gradients on the way back.
  std::span<float> state() { return state_.values; }

  void forward(std::size_t index, const ProgressMeter& meter) {
    std::vector<std::uint16_t> bfloats(state_.values.size());
    std::ranges::transform(state_.values, bfloats.begin(), [](float x) {
      return static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(x) + 0x8000) >> 16);
    });
    work_.put(format_text("input {}", index), bfloats);
    const FloatLayer layer = source_.read_layer(index);
    for_sequences(meter,
                  [&](std::size_t at) { pass_.forward_layer(index, layer.weights, state_[at]); });
  }

  void start_backward(const ProgressMeter& meter) {
    const FloatMatrix head = source_.read(source_.head());
    accumulators_.try_emplace(head.matrix().data, source_.head(), head, length_);
    for_sequences(meter, [&](std::size_t at) {
      pass_.backward_head(head.matrix(), state_[at], at / length_, observer_);
    });
  }

  void backward(std::size_t index, const ProgressMeter& meter) {
    const auto bfloats = work_.get<std::uint16_t>(format_text("input {}", index));
    const FloatLayer layer = source_.read_layer(index);
    for (const auto& [role, weights] : layer.matrices) {
      accumulators_.try_emplace(weights.matrix().data, TensorId{index, role}, weights, length_);
    }
    std::vector<float> in(length_ * state_.columns);
    for_sequences(meter, [&](std::size_t at) {
      std::ranges::transform(std::span(&bfloats[at * state_.columns], in.size()), in.begin(),
                             [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
      pass_.backward_layer(index, layer.weights, in.data(), state_[at], observer_);
    });
    if (index == 0 && source_.config().tied_head) finish_lookups();
  }

 private:
  /// Calls `body` with the first row of each sequence, and then finishes the matrices that it ran.
  template <class Body>
  void for_sequences(const ProgressMeter& meter, const Body& body) {
    for (std::size_t at = 0; at < state_.rows; at += length_) {
      body(at);
      meter.report(measuring_stage, at + length_, state_.rows);
    }
    for (auto& [data, sums] : accumulators_) sums.finish(source_.model(), work_, executor_);
    accumulators_.clear();
    products_.drop_copies();
  }

  void finish_lookups() {
    FloatMatrix sums(state_.columns, state_.columns);
    scratch_.assign(transpose(state_.view()), tune::Precision::bits12, executor_);
    add_gram_blocks(scratch_, sums.columns, sums[0], executor_);
    symmetrize(sums);
    const float scale = source_.config().embedding_scale;
    for (float& sum : sums.values) sum *= 0.5F * scale * scale / static_cast<float>(state_.rows);
    work_.put("lookups", sums.values);
  }

  const FloatModel& source_;
  WorkFile& work_;
  Executor& executor_;
  tune::PackedProducts products_;
  std::size_t length_;
  tune::TrainingPass pass_;
  FloatMatrix state_;
  tune::PackedMatrix scratch_;
  std::map<const std::byte*, Accumulator> accumulators_;  ///< By the address of the weights.
  const tune::GradientObserver observer_ = [this](const Matrix& matrix, std::size_t rows,
                                                  const float* in, const float* d_out) {
    accumulators_.at(matrix.data).add(rows, in, d_out, scratch_, executor_);
  };
};

std::uint64_t Sensitivities::bytes_for(const ModelImpl& source, std::size_t tokens) {
  const std::uint64_t state = std::uint64_t{tokens} * source.config.hidden;
  std::uint64_t floats = state + source.config.hidden * source.config.hidden;
  for (const auto& [id, matrix, stored] : source.matrices) {
    floats += matrix.rows * (block_columns(id, matrix.rows) + 1);
  }
  return floats * sizeof(float) + state * source.config.layers.size() * sizeof(std::uint16_t);
}

void Sensitivities::measure(const Sequences& sequences, const std::shared_ptr<Executor>& executor,
                            const ProgressMeter& meter) {
  const std::size_t layers = source_.config().layers.size();
  const std::string state = "measured state";
  std::size_t step = work_.step(state);
  if (step > 2 * layers) return;
  Measurement measurement(*this, sequences, executor);
  if (step > 0) work_.read(state, std::as_writable_bytes(measurement.state()));
  for (; step <= 2 * layers; work_.put(state, measurement.state(), ++step)) {
    if (step < layers) {
      measurement.forward(step, meter.part(0, 0.2).step(step, layers));
    } else if (step == layers) {
      measurement.start_backward(meter.part(0.2, 0.3));
    } else {
      measurement.backward(2 * layers - step, meter.part(0.3, 1).step(step - layers - 1, layers));
    }
  }
}

std::vector<float> Sensitivities::row_costs(const TensorId& id) const {
  return work_.get<float>(id.name() + " row costs");
}

double Sensitivities::fraction_after_first(const TensorId& id) const {
  return work_.get<double>(id.name() + " unit loss").at(1);
}

FloatMatrix Sensitivities::fisher_blocks(const TensorId& id) const {
  if (!id.layer) return {};
  const std::size_t rows = source_.model().matrices[matrix_index(source_.model(), id)].matrix.rows;
  FloatMatrix blocks(rows, block_columns(id, rows));
  work_.read(id.name() + " fisher", std::as_writable_bytes(std::span(blocks.values)));
  return blocks;
}

FloatMatrix Sensitivities::embedding_fisher() const {
  FloatMatrix sums(source_.config().hidden, source_.config().hidden);
  work_.read("lookups", std::as_writable_bytes(std::span(sums.values)));
  return sums;
}

double Sensitivities::unit_loss(const TensorId& id) const {
  const std::string name = id.name() + " unit loss";
  return work_.has(name) ? work_.get<double>(name).at(0) : 0;
}

}  // namespace drywood
