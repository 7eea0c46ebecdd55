#include "quantize/sensitivity.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "base/exact_math.hpp"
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

std::size_t block_columns(const TensorId& id, std::size_t rows) {
  return id.layer && !id.part ? std::min(rows, output_block(id)) : 0;
}

/// Conditioning and error feedback bring the columns' energies and the inputs' variances down to
/// about their geometric means. `inputs` has the lower triangle of a block of their Hessian.
double block_loss(const float* inputs, std::span<const double> energies, float damping,
                  Executor& executor) {
  const std::size_t size = energies.size();
  FloatMatrix root(size, size);
  for (std::size_t r = 0; r < size; ++r) {
    for (std::size_t c = 0; c <= r; ++c) root[c][r] = inputs[r * input_block + c];
    root[r][r] = (1.002F + damping) * root[r][r] + 1e-30F;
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

/// The sums for one matrix or, if that has no columns, for the output of a mixture.
class Sensitivities::Accumulator {
 public:
  Accumulator(const TensorId& id, const Matrix& shape, std::size_t length)
      : id_(id),
        length_(length),
        row_costs_(shape.rows),
        blocks_(block_columns(id, shape.rows) != 0 ? shape.rows : 0, block_columns(id, shape.rows)),
        inputs_(shape.columns, input_block) {}

  const TensorId& id() const noexcept { return id_; }

  void add(std::size_t count, const float* in, const float* d_out, tune::PackedMatrix& scratch,
           Executor& executor) {
    const std::size_t rows = row_costs_.size();
    std::vector<float> roots(count);
    for (std::size_t t = 0; t < count; ++t) {
      const float* gradient = d_out + t * rows;
      tune::add_squares(gradient, rows, row_costs_.data());
      const float cost = tune::dot(gradient, gradient, rows);
      roots[t] = std::sqrt(cost);
      total_cost_ += cost;
      if (tokens_++ % length_ == 0 && !id_.part) first_cost_ += cost;
    }
    // The first position's cost can dwarf all others, which 7 bits would then lose.
    if (inputs_.rows != 0) {
      scratch.assign(transpose({in, count, inputs_.rows, inputs_.rows}), tune::Precision::bits12,
                     executor, roots.data());
      add_gram_blocks(scratch, input_block, inputs_[0], executor);
    }
    if (blocks_.rows == 0) return;
    // A few tokens have far larger gradients than the rest. Giving all the same length makes the
    // correlations less noisy.
    for (float& root : roots) root = 1 / (root + 1e-12F);
    scratch.assign(transpose({d_out, count, rows, rows}), tune::Precision::bits7, executor,
                   roots.data());
    add_gram_blocks(scratch, blocks_.columns, blocks_[0], executor);
  }

  /// Ends the sums, over a text of so many tokens.
  void finish(std::size_t tokens) {
    const float mean = 0.5F / static_cast<float>(tokens);
    for (float& cost : row_costs_) cost = cost * mean + 1e-30F;
    rescale_blocks();
  }

  /// What feedback between the rows of a mixture's output leaves of their cost.
  double left_by_feedback(Executor& executor) const {
    const RowOrder order(row_costs_, blocks_, executor);
    return std::accumulate(order.costs.begin(), order.costs.end(), 0.0) /
           std::accumulate(row_costs_.begin(), row_costs_.end(), 0.0);
  }

  double unit_loss(const FloatMatrix& weights, Executor& executor) const {
    if (tokens_ == 0) return 0;
    const RowOrder order(weights, row_costs_, blocks_, executor);
    std::vector<double> energies(weights.columns, 1e-60);
    for (std::size_t step = 0; step < weights.rows; ++step) {
      const float* row = weights[order.rows[step]];
      const double cost = order.costs[step];
      for (std::size_t c = 0; c < weights.columns; ++c) energies[c] += cost * row[c] * row[c];
    }
    // An expert's few tokens leave directions empty by chance, into which no error can be moved.
    const float damping = id_.part ? 16 / static_cast<float>(tokens_ + 16) : 0;
    double loss = 0;
    for (std::size_t first = 0; first < energies.size(); first += input_block) {
      const std::size_t count = std::min(input_block, energies.size() - first);
      loss +=
          block_loss(inputs_[first], {&energies[first], count}, damping, executor) / total_cost_;
    }
    return id_.layer ? loss : loss * head_loss_factor;
  }

  void store(double loss, const ModelImpl& model, WorkFile& work) const {
    const std::string name = id_.name();
    if (!std::isfinite(loss)) {
      fail(ErrorCode::corrupt, "{}: the gradients of {} are not finite. Check its weights",
           model.name, quote(name));
    }
    work.put(name + " row costs", row_costs_);
    work.put(name + " fisher", blocks_.values);
    work.put(name + " unit loss", std::array{loss, 1 - first_cost_ / total_cost_});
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
        pass_(source_.model(), products_, make_source_backend(source_, executor), executor_,
              length_),
        state_(LayerRunner(source_, length_, executor).embed_text(sequences)) {}

  /// The activations on the way forward, and their gradients on the way back.
  std::span<float> state() { return state_.values(); }

  void forward(std::size_t index, const ProgressMeter& meter) {
    std::vector<std::uint16_t> bfloats(state_.stream().size());
    std::ranges::transform(state_.stream(), bfloats.begin(), [](float x) {
      return static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(x) + 0x8000) >> 16);
    });
    work_.put(format_text("input {}", index), bfloats);
    const FloatLayer layer = source_.read_layer(index, products_);
    for_sequences(meter, [&](std::size_t at) {
      pass_.forward_layer(index, layer.weights, state_.sequence(at));
    });
  }

  void start_backward(const ProgressMeter& meter) {
    work_.put("shared kv", state_.shared_kv());
    std::ranges::fill(state_.shared_kv(), 0.0F);
    const FloatMatrix values = source_.read(source_.head());
    const Matrix head = values.matrix();
    Accumulator& sums = watch(source_.head(), head);
    for_sequences(meter, [&](std::size_t at) {
      pass_.backward_head(head, state_[at], at / length_, observer_);
    });
    finish(sums, values);
    accumulators_.clear();
  }

  void backward(std::size_t index, const ProgressMeter& meter) {
    const auto bfloats = work_.get<std::uint16_t>(format_text("input {}", index));
    std::vector<float> shared_kv = work_.get<float>("shared kv");
    const FloatLayer layer = source_.read_layer(index, products_, true);
    const std::vector<ExpertWeights>& experts = layer.weights.experts;
    for (const auto& [role, weights] : layer.matrices) watch({index, role}, weights.matrix());
    for (std::size_t e = 0; e < experts.size(); ++e) {
      for_expert_roles([&](std::string_view role, Matrix ExpertWeights::*member) {
        watch({index, role, false, e}, experts[e].*member);
      });
    }
    Accumulator mixture(mixture_id(index), {.rows = experts.empty() ? 0 : state_.hidden()},
                        length_);
    const tune::MixtureObserver add_mixture = [&](const float* d_out) {
      mixture.add(length_, nullptr, d_out, scratch_, executor_);
    };
    std::vector<float> in(length_ * state_.hidden());
    for_sequences(meter, [&](std::size_t at) {
      std::ranges::transform(std::span(&bfloats[at * state_.hidden()], in.size()), in.begin(),
                             [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
      const tune::SequenceState gradients = state_.sequence(at);
      float* keys = shared_kv.data() + (gradients.shared_kv - state_.shared_kv().data());
      pass_.backward_layer(index, layer.weights, {gradients.tokens, in.data(), keys}, gradients,
                           observer_, add_mixture);
    });
    for (const auto& [role, weights] : layer.matrices) finish(sums_of(weights.matrix()), weights);
    if (!experts.empty()) finish_experts(experts, mixture);
    accumulators_.clear();
    if (index == 0 && source_.config().tied_head) finish_lookups();
  }

 private:
  Accumulator& watch(const TensorId& id, const Matrix& matrix) {
    return accumulators_.try_emplace(tune::address_of(matrix), id, matrix, length_).first->second;
  }
  Accumulator& sums_of(const Matrix& matrix) { return accumulators_.at(tune::address_of(matrix)); }

  template <class Body>
  void for_sequences(const ProgressMeter& meter, const Body& body) {
    state_.for_sequences(meter, measuring_stage, body);
    products_.drop_copies();
  }

  void finish(Accumulator& sums, const FloatMatrix& weights) {
    sums.finish(state_.tokens());
    sums.store(sums.unit_loss(weights, executor_), source_.model(), work_);
  }

  void finish_experts(std::span<const ExpertWeights> experts, Accumulator& mixture) {
    mixture.finish(state_.tokens());
    mixture.store(0, source_.model(), work_);
    for_expert_roles([&](std::string_view /*role*/, Matrix ExpertWeights::*member) {
      std::vector<double> losses(experts.size());
      parallel_try(executor_, experts.size(), [&](std::size_t e, std::size_t /*worker*/) {
        Accumulator& sums = sums_of(experts[e].*member);
        sums.finish(state_.tokens());
        losses[e] = sums.unit_loss(source_.read(sums.id()), *choose_executor(nullptr, 1));
      });
      const double mean =
          std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
      const double left = member == &ExpertWeights::down ? mixture.left_by_feedback(executor_) : 1;
      for (std::size_t e = 0; e < experts.size(); ++e) {
        sums_of(experts[e].*member).store(left * (losses[e] + mean) / 2, source_.model(), work_);
      }
    });
  }

  void finish_lookups() {
    const std::size_t hidden = state_.hidden();
    FloatMatrix sums(hidden, hidden);
    scratch_.assign(transpose({state_[0], state_.tokens(), hidden, hidden}),
                    tune::Precision::bits12, executor_);
    add_gram_blocks(scratch_, sums.columns, sums[0], executor_);
    symmetrize(sums);
    const float scale = source_.config().embedding_scale;
    for (float& sum : sums.values)
      sum *= 0.5F * scale * scale / static_cast<float>(state_.tokens());
    work_.put("lookups", sums.values);
  }

  const FloatModel& source_;
  WorkFile& work_;
  Executor& executor_;
  tune::PackedProducts products_;
  std::size_t length_;
  tune::TrainingPass pass_;
  TextState state_;
  tune::PackedMatrix scratch_;
  std::map<const void*, Accumulator> accumulators_;
  const tune::GradientObserver observer_ = [this](const Matrix& matrix, std::size_t rows,
                                                  const float* in, const float* d_out) {
    sums_of(matrix).add(rows, in, d_out, scratch_, executor_);
  };
};

std::uint64_t Sensitivities::bytes_for(const ModelImpl& source, std::size_t tokens) {
  const ModelConfig& config = source.config;
  const std::uint64_t state = std::uint64_t{tokens} * config.hidden;
  std::uint64_t floats = config.hidden * config.hidden;
  for (const auto& [id, matrix, stored] : source.matrices) {
    floats += matrix.rows * (block_columns(id, matrix.rows) + 1);
  }
  for (const LayerSpec& layer : config.layers) {
    if (layer.experts.count != 0)
      floats += config.hidden * block_columns(mixture_id(0), config.hidden);
  }
  return floats * sizeof(float) + 2 * TextState::bytes_for(config, tokens) +
         state * config.layers.size() * sizeof(std::uint16_t);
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
  if (!id.layer || id.part) return {};
  const std::size_t rows = row_costs(id).size();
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
