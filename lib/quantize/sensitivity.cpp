#include "quantize/sensitivity.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "base/thread_pool.hpp"
#include "quantize/eigen.hpp"
#include "quantize/row_order.hpp"
#include "tune/network.hpp"
#include "tune/row_math.hpp"

namespace drywood {
namespace {

constexpr std::string_view probing = "measuring sensitivities";

/// Enough of H to see how much feedback will gain, at a small share of the memory.
constexpr std::size_t input_block = 64;

/// How much more a head was measured to lose than a layer's matrix with the same estimate.
constexpr double head_excess = 1.4;

/// Larger blocks of G gain more, but take more memory and leave fewer tasks for the threads. The
/// channels of the FFN have little in common. Both sizes are whole tiles.
std::size_t output_block(const TensorId& id) {
  return id.role == "gate" || id.role == "up" ? 192 : 576;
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

/// Adds the squares of the rows of `values` to the diagonal blocks that `blocks` holds.
void add_block_squares(const DenseView& values, Grid& blocks, Executor& executor) {
  parallel_try(executor, ceil_div(blocks.rows, blocks.columns), [&](std::size_t i, std::size_t) {
    const std::size_t first = i * blocks.columns;
    const DenseView part{values.data + first, values.rows,
                         std::min(blocks.columns, blocks.rows - first), values.stride};
    multiply_dense({transpose(part), part, blocks[first], blocks.columns, true});
  });
}

}  // namespace

/// The sums for one matrix.
class Sensitivities::Tally {
 public:
  explicit Tally(const NamedMatrix& named) : inputs_(named.matrix.columns, input_block) {
    const std::size_t rows = named.matrix.rows;
    sums_.prices.resize(rows);
    if (named.id.layer) blocks_ = Grid(rows, block_columns(named));
  }

  void add(std::size_t count, const float* in, const float* d_out, Executor& executor) {
    const std::size_t rows = sums_.prices.size();
    Grid weighted(count, inputs_.rows);
    for (std::size_t t = 0; t < count; ++t) {
      const float* gradient = d_out + t * rows;
      tune::add_products(gradient, gradient, nullptr, rows, sums_.prices.data());
      const float root = std::sqrt(sums_.tokens.emplace_back(tune::dot(gradient, gradient, rows)));
      const float* input = in + t * inputs_.rows;
      std::transform(input, input + inputs_.rows, weighted[t], [&](float x) { return x * root; });
    }
    add_block_squares(weighted.view(), inputs_, executor);
    if (blocks_.rows != 0) add_block_squares({d_out, count, rows, rows}, blocks_, executor);
  }

  /// For a tied head: the gradients by the rows that were looked up.
  void add_lookups(const Grid& gradients, Executor& executor) {
    if (sums_.lookups.rows == 0) sums_.lookups = Grid(gradients.columns, gradients.columns);
    add_outer_squares(gradients.view(), sums_.lookups, executor);
  }

  /// Final after `finish`.
  const Grid& blocks() const noexcept { return blocks_; }

  Sensitivity finish(const Grid& weights) {
    const double total = std::accumulate(sums_.tokens.begin(), sums_.tokens.end(), 1e-30);
    const float mean = 0.5F / static_cast<float>(sums_.tokens.size());
    for (float& value : blocks_.values) value *= mean;
    for (float& value : sums_.lookups.values) value *= mean;
    mirror(sums_.lookups);
    for (float& price : sums_.prices) price = price * mean + 1e-30F;
    const RowOrder order(weights, sums_.prices, blocks_);
    std::vector<double> energies(weights.columns, 1e-60);
    for (std::size_t step = 0; step < weights.rows; ++step) {
      const float* row = weights[order.rows[step]];
      const double cost = order.costs[step];
      for (std::size_t c = 0; c < weights.columns; ++c) energies[c] += cost * row[c] * row[c];
    }
    for (std::size_t first = 0; first < weights.columns; first += input_block) {
      sums_.exposure += block_exposure(first, energies) / total;
    }
    if (blocks_.rows == 0) sums_.exposure *= head_excess;
    return std::move(sums_);
  }

 private:
  /// Balance and feedback bring the columns' energies and the inputs' variances down to about their
  /// geometric means.
  double block_exposure(std::size_t first, std::span<const double> energies) const {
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
  Grid blocks_;
  Grid inputs_;  ///< Blocks of H, in which a token counts as much as its errors cost.
};

/// Takes all sequences forth through one layer after another, and back in the same way. A layer's
/// activations are computed again on the way back, from its input as bfloat16, which is finer than
/// the int8 that they are rounded to anyway.
class Sensitivities::Probe {
 public:
  Probe(Sensitivities& found, const Model& copy, const Sequences& sequences,
        const std::shared_ptr<Executor>& executor)
      : found_(found),
        d_(found.source_.description()),
        executor_(*executor),
        student_(copy),
        backend_(unwrap(make_backend({.executor = executor}))),
        products_(*backend_, executor_),
        sequences_(sequences.size()),
        length_(sequences.front().size()),
        network_(student_, products_, *backend_, executor_, length_,
                 tune::Network::Depth::one_layer),
        state_(found.source_.embed(sequences)),
        halves_(length_ * d_.hidden) {}

  void forth(std::size_t layer, const ProgressMeter& meter) {
    for (std::size_t s = 0; s < sequences_; ++s) {
      float* state = state_[s * length_];
      std::transform(state, state + halves_.size(), halves_.begin(), [](float x) {
        return static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(x) + 0x8000) >> 16);
      });
      found_.states_->write(offset_of(layer, s), std::as_bytes(std::span(halves_)));
      network_.advance(layer, state);
      meter.report(probing, s + 1, sequences_);
    }
    release_weights();
  }

  /// From here on `state_` is the gradient by the state.
  void turn_at_head(const ProgressMeter& meter) {
    for (std::size_t s = 0; s < sequences_; ++s) {
      network_.probe_head(state_[s * length_], s, observer_);
      meter.report(probing, s + 1, sequences_);
    }
    release_weights();
  }

  void back(std::size_t layer, const ProgressMeter& meter) {
    std::vector<float> in(halves_.size());
    for (std::size_t s = 0; s < sequences_; ++s) {
      found_.states_->read(offset_of(layer, s), std::as_writable_bytes(std::span(halves_)));
      std::ranges::transform(halves_, in.begin(),
                             [](std::uint32_t half) { return std::bit_cast<float>(half << 16); });
      network_.probe_layer(layer, in.data(), state_[s * length_], observer_);
      meter.report(probing, s + 1, sequences_);
    }
    release_weights();
    for (const NamedMatrix& named : student_.impl().matrices) {
      if (named.id.layer == layer) finish(named.id, named.matrix);
    }
  }

  void finish_head() {
    const Matrix& head = student_.impl().weights.head;
    if (d_.tied_head) {
      for (float& value : state_.values) value *= d_.embedding_scale;
      tallies_.at(head.data).add_lookups(state_, executor_);
    }
    finish(found_.source_.head(), head);
  }

 private:
  std::uint64_t offset_of(std::size_t layer, std::size_t sequence) const {
    return std::uint64_t{layer * sequences_ + sequence} * halves_.size() * sizeof(std::uint16_t);
  }

  void release_weights() {
    products_.drop_copies();
    for (const NamedMatrix& named : student_.impl().matrices) {
      named.stored.release(named.stored.bytes);
    }
  }

  Tally& tally_of(const Matrix& matrix) {
    const auto& all = student_.impl().matrices;
    const auto named = std::ranges::find(all, matrix.data, [](auto& n) { return n.matrix.data; });
    return tallies_.try_emplace(matrix.data, *named).first->second;
  }

  void finish(const TensorId& id, const Matrix& matrix) {
    const FloatModel& source = found_.source_;
    const std::size_t index = matrix_index(source.model(), id);
    Tally& tally = tallies_.at(matrix.data);
    found_.all_[index] = tally.finish(source.read(id));
    if (!std::isfinite(found_.all_[index].exposure)) {
      fail(ErrorCode::corrupt, "{}: the gradients of {} are not finite. Check its weights",
           source.model().name, quote(id.name()));
    }
    found_.blocks_.write(found_.offsets_[index], std::as_bytes(std::span(tally.blocks().values)));
    tallies_.erase(matrix.data);
  }

  Sensitivities& found_;
  const Description& d_;
  Executor& executor_;
  const tune::Student student_;
  std::shared_ptr<Backend> backend_;
  tune::Int8Products products_;
  std::size_t sequences_;
  std::size_t length_;
  tune::Network network_;
  Grid state_;
  std::vector<std::uint16_t> halves_;          ///< One sequence's state.
  std::map<const std::byte*, Tally> tallies_;  ///< By the matrix's codes.
  const tune::Observer observer_ = [this](const Matrix& matrix, std::size_t rows, const float* in,
                                          const float* d_out) {
    tally_of(matrix).add(rows, in, d_out, executor_);
  };
};

Sensitivities::Sensitivities(const FloatModel& source, std::size_t tokens,
                             const std::filesystem::path& output)
    : source_(source),
      all_(source.model().matrices.size()),
      offsets_(block_offsets(source.model())),
      blocks_(output, offsets_.back()),
      states_(std::make_unique<ScratchFile>(
          output, std::uint64_t{tokens} * source.description().hidden *
                      source.description().layers * sizeof(std::uint16_t))) {}

void Sensitivities::measure(const Model& copy, const Sequences& sequences,
                            const std::shared_ptr<Executor>& executor, const ProgressMeter& meter) {
  const std::size_t layers = source_.description().layers;
  Probe probe(*this, copy, sequences, executor);
  for (std::size_t i = 0; i < layers; ++i) probe.forth(i, meter.part(0, 0.2).step(i, layers));
  probe.turn_at_head(meter.part(0.2, 0.3));
  for (std::size_t i = 0; i < layers; ++i) {
    probe.back(layers - 1 - i, meter.part(0.3, 1).step(i, layers));
  }
  probe.finish_head();
  states_.reset();
}

Grid Sensitivities::blocks(std::size_t index) const {
  const NamedMatrix& named = source_.model().matrices[index];
  if (!named.id.layer) return {};
  Grid grid(named.matrix.rows, block_columns(named));
  blocks_.read(offsets_[index], std::as_writable_bytes(std::span(grid.values)));
  return grid;
}

}  // namespace drywood
