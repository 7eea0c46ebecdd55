#include "quantize/sensitivity.hpp"

#include <algorithm>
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

/// Adds the squares of the rows of `values` to the diagonal blocks that `blocks` holds.
void add_block_squares(const DenseView& values, Grid& blocks, Executor& executor) {
  parallel_try(executor, ceil_div(blocks.rows, blocks.columns), [&](std::size_t i, std::size_t) {
    const std::size_t first = i * blocks.columns;
    const DenseView part{values.data + first, values.rows,
                         std::min(blocks.columns, blocks.rows - first), values.stride};
    multiply_dense({transpose(part), part, blocks[first], blocks.columns, true});
  });
}

/// The sums for one matrix.
class Tally {
 public:
  explicit Tally(const NamedMatrix& named) : inputs_(named.matrix.columns, input_block) {
    const std::size_t rows = named.matrix.rows;
    sums_.prices.resize(rows);
    if (named.id.layer) sums_.blocks = Grid(rows, std::min(rows, output_block(named.id)));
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
    if (sums_.blocks.rows != 0)
      add_block_squares({d_out, count, rows, rows}, sums_.blocks, executor);
  }

  /// For a tied head: the gradients by the rows that were looked up.
  void add_lookups(const Grid& gradients, Executor& executor) {
    if (sums_.lookups.rows == 0) sums_.lookups = Grid(gradients.columns, gradients.columns);
    add_outer_squares(gradients.view(), sums_.lookups, executor);
  }

  Sensitivity finish(const Grid& weights) {
    const double total = std::accumulate(sums_.tokens.begin(), sums_.tokens.end(), 1e-30);
    const float mean = 0.5F / static_cast<float>(sums_.tokens.size());
    for (float& value : sums_.blocks.values) value *= mean;
    for (float& value : sums_.lookups.values) value *= mean;
    mirror(sums_.lookups);
    for (float& price : sums_.prices) price = price * mean + 1e-30F;
    const RowOrder order(weights, sums_.prices, &sums_.blocks);
    std::vector<double> energies(weights.columns, 1e-60);
    for (std::size_t step = 0; step < weights.rows; ++step) {
      const float* row = weights[order.rows[step]];
      const double cost = order.costs[step];
      for (std::size_t c = 0; c < weights.columns; ++c) energies[c] += cost * row[c] * row[c];
    }
    for (std::size_t first = 0; first < weights.columns; first += input_block) {
      sums_.exposure += block_exposure(first, energies) / total;
    }
    if (sums_.blocks.rows == 0) sums_.exposure *= head_excess;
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
  Grid inputs_;  ///< Blocks of H, in which a token counts as much as its errors cost.
};

using Tallies = std::map<const std::byte*, Tally>;  ///< By the matrix's codes.

void probe_all(const tune::Student& student, std::span<const std::vector<Token>> sequences,
               Tallies& tallies, const std::shared_ptr<Executor>& executor,
               const ProgressMeter& meter) {
  const Description& d = student.impl().description;
  const std::shared_ptr<Backend> backend = unwrap(make_backend({.executor = executor}));
  tune::Int8Products products(*backend, *executor);
  Grid lookups(sequences.front().size(), d.hidden);
  tune::Network network(student, products, *backend, *executor, lookups.rows);
  for (std::size_t s = 0; s < sequences.size(); ++s) {
    const float* d_state = network.probe(
        sequences[s], s,
        [&](const Matrix& matrix, std::size_t rows, const float* in, const float* d_out) {
          tallies.at(matrix.data).add(rows, in, d_out, *executor);
          meter.report(probing, s, sequences.size());
        });
    if (!d.tied_head) continue;
    for (float& value : lookups.values) value = *d_state++ * d.embedding_scale;
    tallies.at(student.impl().weights.head.data).add_lookups(lookups, *executor);
  }
}

}  // namespace

std::vector<Sensitivity> measure_sensitivities(const FloatModel& source, const Model& copy,
                                               std::span<const std::vector<Token>> sequences,
                                               const std::shared_ptr<Executor>& executor,
                                               const ProgressMeter& meter) {
  const tune::Student student(copy);
  const std::vector<NamedMatrix>& matrices = student.impl().matrices;
  Tallies tallies;
  for (const NamedMatrix& named : matrices) {
    if (named.id.layer || named.id == source.head()) tallies.emplace(named.matrix.data, named);
  }
  probe_all(student, sequences, tallies, executor, meter);

  std::vector<Sensitivity> all(matrices.size());
  for (const NamedMatrix& named : matrices) {
    const auto tally = tallies.find(named.matrix.data);
    if (tally == tallies.end()) continue;
    Sensitivity& found = all[matrix_index(source.model(), named.id)];
    found = tally->second.finish(source.read(named.id));
    if (!std::isfinite(found.exposure)) {
      fail(ErrorCode::corrupt, "{}: the gradients of {} are not finite. Check its weights",
           source.model().name, quote(named.id.name()));
    }
    meter.report(probing, 1, 1);
  }
  return all;
}

}  // namespace drywood
