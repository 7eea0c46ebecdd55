#include "quantize/expert_fitter.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/thread_pool.hpp"
#include "tune/routing.hpp"
#include "tune/row_math.hpp"

namespace drywood {
namespace {

/// The tokens that chose one expert.
struct Choosers {
  /// How many tokens of equal weight would give sums that are as certain.
  float effective_count() const {
    double fourths = 1e-300;
    for (const double weight : weights) fourths += weight * weight * weight * weight;
    return static_cast<float>(squares() * squares() / fourths);
  }
  double squares() const { return tune::dot(weights.data(), weights.data(), weights.size()); }

  std::vector<std::size_t> tokens;
  std::vector<float> weights;          ///< The router's.
  std::vector<float> activations;      ///< What the expert's `down` reads for each.
  std::vector<float> channel_guesses;  ///< About how large those are, by the weights alone.
};

void add_to_diagonal(FloatMatrix& square, float factor, std::span<const float> values) {
  for (std::size_t c = 0; c < square.rows; ++c) square[c][c] += factor * values[c];
}

std::vector<float> diagonal_of(const FloatMatrix& square) {
  std::vector<float> diagonal(square.rows);
  for (std::size_t c = 0; c < square.rows; ++c) diagonal[c] = square[c][c];
  return diagonal;
}

/// A few tokens with small weights would ask for a change as large as the matrix, and that would
/// ruin the expert for all other tokens. `count` tokens allow only so much.
void add_trusted_part(const FloatMatrix& step, float count, FloatMatrix& weights) {
  const std::size_t size = step.values.size();
  const float allowed = 0.02F * count / (count + static_cast<float>(step.columns)) *
                        tune::dot(weights[0], weights[0], size);
  const float asked = tune::dot(step[0], step[0], size);
  tune::add_multiple(asked > allowed ? std::sqrt(allowed / asked) : 1, step[0], size, weights[0]);
}

class ExpertFitter {
 public:
  ExpertFitter(const FittingContext& context, LayerInWork& layer)
      : context_(context),
        layer_(layer),
        count_(layer.spec.experts.count),
        hidden_(context_.state.hidden()),
        length_(context_.state.length()),
        mixture_id_(Sensitivities::mixture_id(layer.source_index)),
        position_weights_(context_.matrices.position_weights({&mixture_id_, 1}, length_)),
        choosers_(count_),
        squared_weights_(context_.state.tokens()),
        inputs_(context_.state.tokens(), hidden_),
        errors_(context_.state.tokens(), hidden_) {}

  void fit(const ProgressMeter& meter) {
    fit_inputs(advance_float(meter.part(0, 0.15)), meter.part(0.15, 0.6));
    inputs_ = {};
    measure_errors(meter.part(0.6, 0.7));
    fit_outputs(meter.part(0.7, 0.95));
    for_sequences(meter.part(0.95, 1), [&](std::size_t first) {
      context_.runner.advance(context_.state.sequence(first),
                              layer_.steps(layer_.rounded, Sublayer::ffn));
    });
  }

 private:
  template <class Body>
  void for_sequences(const ProgressMeter& meter, const Body& body) {
    context_.state.for_sequences(meter, context_.stage, body);
  }

  /// Stores what `body(expert, executor, results)` rounds. An expert is too small to keep many
  /// threads busy, so each thread takes experts of its own.
  template <class Body>
  void for_experts(const ProgressMeter& meter, const Body& body) {
    const std::size_t batch = 4 * context_.executor.concurrency();
    for (std::size_t first = 0; first < count_; first += batch) {
      std::vector<std::vector<RoundedMatrix>> results(std::min(batch, count_ - first));
      parallel_try(context_.executor, results.size(),
                   [&](std::size_t task, std::size_t /*worker*/) {
                     body(first + task, *choose_executor(nullptr, 1), results[task]);
                   });
      for (std::vector<RoundedMatrix>& of_one : results) {
        for (RoundedMatrix& result : of_one) {
          context_.matrices.store(layer_.results.emplace_back(std::move(result)));
        }
      }
      meter.report(context_.stage, first + results.size(), count_);
    }
  }

  const ExpertsOp& input_of_experts(std::size_t first) {
    return context_.runner.input_of_experts(context_.state.sequence(first),
                                            layer_.steps(layer_.rounded, Sublayer::ffn));
  }

  Fit read(std::size_t expert, std::string_view role, Matrix ExpertWeights::*member) const {
    return context_.matrices.make_fit(
        {layer_.index, role, false, expert},
        context_.source.read({layer_.source_index, role, false, expert}),
        layer_.rounded.experts[expert].*member);
  }

  std::array<Fit, 2> read_inputs(std::size_t expert) const {
    return {read(expert, "gate", &ExpertWeights::gate), read(expert, "up", &ExpertWeights::up)};
  }

  /// The factors on the rows of an expert's sums.
  std::vector<float> row_weights(const Choosers& choosers) const {
    std::vector<float> weights = choosers.weights;
    for (std::size_t r = 0; r < weights.size(); ++r) {
      weights[r] *= position_weights_[choosers.tokens[r] % length_];
    }
    return weights;
  }

  /// Takes the float state through the sublayer. Keeps the quantized model's inputs, and starts
  /// `errors_` as minus what the experts should give to bring its state to the same place.
  InputSums advance_float(const ProgressMeter& meter) {
    InputSums sums{FloatMatrix(hidden_, hidden_), FloatMatrix(hidden_, hidden_)};
    OuterProducts products(context_.executor);
    const std::size_t size = length_ * hidden_;
    const float gain = layer_.gain_on_state_error();
    for_sequences(meter, [&](std::size_t first) {
      std::copy_n(input_of_experts(first).in, size, inputs_[first]);
      const auto observe = [&](const ExpertsOp& op) {
        products.add_inputs({op.in, length_, hidden_}, inputs_[first], position_weights_, sums);
        for (std::size_t i = 0; i < size; ++i) {
          errors_[first][i] =
              gain * (context_.state[first][i] - context_.float_state[first][i]) - op.out[i];
        }
      };
      context_.runner.advance(context_.float_state.sequence(first),
                              layer_.steps(layer_.floats.weights, Sublayer::ffn),
                              {.mixture = observe});
    });
    symmetrize(sums.hessian);
    return sums;
  }

  /// The router is not rounded, but with the drift undone it makes more of the float model's
  /// choices.
  void correct_router(const DriftEstimate& drift) {
    if (layer_.spec.experts.own_norms) return;  // It reads another input than the experts do.
    FloatMatrix router(layer_.rounded.router.values.data(), count_, hidden_);
    drift.fold_into(router, context_.executor);
    layer_.rounded.router.values = layer_.vectors.emplace_back(std::move(router.values));
    context_.matrices.store({layer_.index, "router"}, layer_.vectors.back());
  }

  void find_choosers(const ProgressMeter& meter) {
    for_sequences(meter, [&](std::size_t first) {
      for (const ExpertRows& expert : input_of_experts(first).experts) {
        Choosers& choosers = choosers_[tune::number_of(expert, layer_.rounded.experts)];
        for (const auto& [index, weight] : expert.rows) {
          choosers.tokens.push_back(first + index);
          choosers.weights.push_back(weight);
          squared_weights_[first + index] += weight * weight;
        }
      }
    });
  }

  /// Of the gates and ups of a sample of the experts, which all count alike.
  std::vector<float> mean_energies() const {
    const std::size_t samples = std::min<std::size_t>(count_, 16);
    std::vector<float> mean(hidden_);
    for (std::size_t i = 0; i < samples; ++i) {
      const std::vector<float> own = column_energies(read_inputs(i * count_ / samples));
      tune::add_multiple(1 / static_cast<float>(samples), own.data(), hidden_, mean.data());
    }
    return mean;
  }

  /// All gates and ups get the same column factors, so that a token's input is rounded only once.
  void fit_inputs(const InputSums& sums, const ProgressMeter& meter) {
    const std::vector<float> energies = mean_energies();
    const Hessian hessian(sums.hessian, damping_for(hidden_, inputs_.rows), energies,
                          context_.executor);
    const DriftEstimate drift(hessian, sums.drift, context_.matrices.correction_strength(),
                              context_.executor);
    correct_router(drift);
    find_choosers(meter.part(0, 0.02));
    bool even = false;
    for (std::size_t e = 0; e < count_; ++e) {
      for (const char* role : {"gate", "up"}) {
        even = even || context_.matrices.needs_even_groups({layer_.index, role, false, e});
      }
    }
    const Conditioning shared(hessian, energies, even, context_.executor);

    for_experts(meter.part(0.02, 1), [&](std::size_t e, Executor& executor, auto& results) {
      std::array<Fit, 2> fits = read_inputs(e);
      for (Fit& fit : fits) drift.fold_into(fit.weights, executor);
      choosers_[e].channel_guesses = guess_channels(fits, hessian.diagonal());
      const auto [blended, damping] = input_hessian(choosers_[e], sums.hessian, executor);
      const Hessian own(blended, damping, column_energies(fits), executor);
      const Conditioning conditioning(own, shared, executor);
      for (const Fit& fit : fits) {
        const RowOrder order(fit.weights, fit.row_costs, fit.fisher_blocks, executor);
        results.push_back(context_.matrices.round(fit, own, damping, conditioning, order, executor,
                                                  [](std::size_t) {}));
      }
    });
  }

  /// Blends the Hessian of an expert's own inputs with the layer's, which has the larger share
  /// until the expert has a token for each column. Returns that at the scale of the layer's, and
  /// its damping.
  std::pair<FloatMatrix, float> input_hessian(const Choosers& choosers, const FloatMatrix& of_layer,
                                              Executor& executor) const {
    const float count = choosers.effective_count();
    if (!(count >= 1)) return {of_layer, damping_for(hidden_, inputs_.rows)};
    const auto all = static_cast<float>(inputs_.rows);
    const float own = count / (count + static_cast<float>(hidden_));
    std::vector<float> weights = row_weights(choosers);
    const auto factor = static_cast<float>(std::sqrt(own * all / choosers.squares()));
    for (float& weight : weights) weight *= factor;
    FloatMatrix blended(hidden_, hidden_);
    OuterProducts(executor).add_to_hessian(pick_rows(inputs_, choosers.tokens)[0], weights,
                                           blended);
    symmetrize(blended);
    tune::add_multiple(1 - own, of_layer[0], blended.values.size(), blended[0]);
    const float variance = own * own / count + (1 - own) * (1 - own) / all;
    return {std::move(blended), damping_for(hidden_, static_cast<std::size_t>(1 / variance))};
  }

  /// A channel is about the product of its gate and its up. The result has the mean 1.
  static std::vector<float> guess_channels(std::span<const Fit, 2> fits,
                                           std::span<const float> input_squares) {
    const std::size_t width = fits[0].weights.rows;
    std::vector<double> products(width, 1);
    std::vector<float> scaled(input_squares.size());
    for (const Fit& fit : fits) {
      for (std::size_t r = 0; r < width; ++r) {
        for (std::size_t c = 0; c < scaled.size(); ++c)
          scaled[c] = fit.weights[r][c] * input_squares[c];
        products[r] *= tune::dot(scaled.data(), fit.weights[r], scaled.size());
      }
    }
    const double mean =
        std::accumulate(products.begin(), products.end(), 1e-300) / static_cast<double>(width);
    std::vector<float> guesses(width);
    for (std::size_t r = 0; r < width; ++r) guesses[r] = static_cast<float>(products[r] / mean);
    return guesses;
  }

  /// Runs the rounded gates and ups with the float downs, and keeps what those read.
  void measure_errors(const ProgressMeter& meter) {
    LayerWeights& weights = layer_.floats.weights;
    weights.router = layer_.rounded.router;
    std::map<const Matrix*, std::vector<float>*> by_down;
    for (std::size_t e = 0; e < count_; ++e) {
      weights.experts[e].gate = layer_.rounded.experts[e].gate;
      weights.experts[e].up = layer_.rounded.experts[e].up;
      by_down[&weights.experts[e].down] = &choosers_[e].activations;
      choosers_[e].activations.reserve(choosers_[e].tokens.size() * layer_.spec.experts.width);
    }
    const auto keep = [&](const LinearOp& op) {
      const auto found = by_down.find(op.weights);
      if (found == by_down.end()) return;
      found->second->insert(found->second->end(), op.in, op.in + op.rows * op.weights->columns);
    };
    for_sequences(meter, [&](std::size_t first) {
      const auto add = [&](const ExpertsOp& op) {
        tune::add_multiple(1, op.out, length_ * hidden_, errors_[first]);
      };
      context_.runner.observe(context_.state.sequence(first), layer_.steps(weights, Sublayer::ffn),
                              {keep, add});
    });
  }

  /// The downs write to one sum, so they share its Fisher information.
  void fit_outputs(const ProgressMeter& meter) {
    const std::vector<float> costs = context_.sensitivities.row_costs(mixture_id_);
    // Where a typical expert has a token for each channel, limiting the steps does more harm than
    // good.
    const ExpertsSpec& spec = layer_.spec.experts;
    const bool scarce = errors_.rows * spec.used < count_ * spec.width;
    const RowOrder order(costs, context_.sensitivities.fisher_blocks(mixture_id_),
                         context_.executor);
    for_experts(meter, [&](std::size_t e, Executor& executor, auto& results) {
      Fit fit = read(e, "down", &ExpertWeights::down);
      fit.row_costs = costs;
      const Choosers choosers = std::move(choosers_[e]);
      const std::size_t width = fit.weights.columns;
      FloatMatrix sums(width, width);
      FloatMatrix gradient(hidden_, width);
      if (!choosers.tokens.empty()) {
        OuterProducts products(executor);
        products.add_to_hessian(choosers.activations.data(), row_weights(choosers), sums);
        products.add(share_of_errors(choosers), gradient);
        symmetrize(sums);
      }
      const float damping = shrink(sums, choosers);
      const std::vector<float> energies = column_energies({&fit, 1});
      const Hessian hessian(sums, damping, energies, executor);
      FloatMatrix step(hidden_, width);
      hessian.add_solution(gradient, -context_.matrices.correction_strength(), step, executor);
      scarce ? add_trusted_part(step, choosers.effective_count(), fit.weights)
             : tune::add_multiple(1, step[0], step.values.size(), fit.weights[0]);
      const Conditioning conditioning(hessian, energies,
                                      context_.matrices.needs_even_groups(fit.id), executor);
      results.push_back(context_.matrices.round(fit, hessian, damping, conditioning, order,
                                                executor, [](std::size_t) {}));
    });
  }

  /// The smallest changes of the experts' outputs that together would remove each token's error.
  FloatMatrix share_of_errors(const Choosers& choosers) const {
    FloatMatrix shares(choosers.tokens.size(), hidden_);
    for (std::size_t r = 0; r < shares.rows; ++r) {
      const std::size_t token = choosers.tokens[r];
      tune::add_multiple(choosers.weights[r] / (squared_weights_[token] + 1e-30F), errors_[token],
                         hidden_, shares[r]);
    }
    return shares;
  }

  /// No other expert has these channels, so the Hessian of a down is shrunk towards its diagonal,
  /// and that towards the guess. The fewer the tokens, the more. Returns the damping.
  static float shrink(FloatMatrix& sums, const Choosers& choosers) {
    constexpr float guessed_tokens = 32;
    const std::vector<float> diagonal = diagonal_of(sums);
    const float count = std::max(1.0F, choosers.effective_count());
    const float scarcity = std::min(static_cast<float>(sums.rows) / count, 2.0F);
    add_to_diagonal(sums, scarcity, diagonal);
    add_to_diagonal(sums, (median_of(diagonal) + 1e-12F) * (1 + scarcity) * guessed_tokens / count,
                    choosers.channel_guesses);
    return 0.3F + scarcity / 2;
  }

  const FittingContext& context_;
  LayerInWork& layer_;
  std::size_t count_;
  std::size_t hidden_;
  std::size_t length_;
  TensorId mixture_id_;
  std::vector<float> position_weights_;
  std::vector<Choosers> choosers_;
  std::vector<float> squared_weights_;  ///< For each token, the sum over its experts.
  FloatMatrix inputs_;                  ///< Of the quantized model.
  FloatMatrix errors_;                  ///< What the experts give, less what they should.
};

}  // namespace

void fit_experts(const FittingContext& context, LayerInWork& layer, const ProgressMeter& meter) {
  ExpertFitter(context, layer).fit(meter);
}

}  // namespace drywood
