#include "quantize/pruning.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/access.hpp"
#include "drywood/runner.hpp"
#include "quantize/divergence.hpp"
#include "quantize/hessian.hpp"
#include "tune/row_math.hpp"

namespace drywood {
namespace {

/// Removing channel j costs |w_j|² / H⁻¹_jj, and updates the weights w and H⁻¹ to the best fit
/// without it. The updates of a batch of channels are applied together, as two matrix products.
class ChannelRemover {
 public:
  ChannelRemover(const FloatMatrix& down, FloatMatrix inverse, std::span<const float> row_costs)
      : channels_(down.columns, down.rows), inverse_(std::move(inverse)), kept_(down.columns) {
    std::iota(kept_.begin(), kept_.end(), 0);
    for (std::size_t r = 0; r < down.rows; ++r) {
      const float weight = std::sqrt(row_costs[r]);
      for (std::size_t c = 0; c < down.columns; ++c) channels_[c][r] = down[r][c] * weight;
    }
  }

  const std::vector<std::size_t>& kept() const { return kept_; }

  void remove(std::size_t count, Executor& executor) {
    std::vector<float> norms(inverse_.rows);
    std::vector<float> diagonal(inverse_.rows);
    for (const std::size_t c : kept_) {
      norms[c] = tune::dot(channels_[c], channels_[c], channels_.columns);
      diagonal[c] = inverse_[c][c];
    }
    FloatMatrix shifts(count, inverse_.rows);
    FloatMatrix removed(count, channels_.columns);
    for (std::size_t k = 0; k < count; ++k) {
      // The diagonal is updated after each removal. Otherwise two channels that can replace each
      // other would both be removed.
      const auto cheapest = std::ranges::min_element(
          kept_, {}, [&](std::size_t c) { return norms[c] / std::max(diagonal[c], 1e-30F); });
      const std::size_t j = *cheapest;
      kept_.erase(cheapest);
      const float inverse = 1 / std::sqrt(std::max(diagonal[j], 1e-30F));
      for (const auto& [from, to] : {std::pair(&inverse_, &shifts), {&channels_, &removed}}) {
        tune::add_multiple(inverse, (*from)[j], to->columns, (*to)[k]);
        for (std::size_t i = 0; i < k; ++i) {
          tune::add_multiple(-shifts[i][j] * inverse, (*to)[i], to->columns, (*to)[k]);
        }
      }
      for (const std::size_t c : kept_) diagonal[c] -= shifts[k][c] * shifts[k][c];
    }
    const DenseView across = transpose(shifts.view());
    tune::multiply({across, shifts.view(), inverse_[0], inverse_.columns, true, -1}, executor);
    tune::multiply({across, removed.view(), channels_[0], channels_.columns, true, -1}, executor);
  }

 private:
  FloatMatrix channels_;  ///< The columns of `down`, as rows.
  FloatMatrix inverse_;
  std::vector<std::size_t> kept_;
};

/// The logits of the model with only the `kept` layers. It reads the start of each
/// sequence, and only the second half of that is scored.
FloatMatrix predict_with_layers(const Model& whole, std::span<const std::size_t> kept,
                                std::span<const std::vector<Token>> sequences,
                                const std::shared_ptr<Executor>& executor) {
  auto impl = std::make_shared<ModelImpl>(*Access::impl(whole));
  impl->config.layers = pick_layers(impl->config.layers, kept);
  impl->weights.layers = pick(impl->weights.layers.data(), kept);
  impl->info.layers = kept.size();
  const auto model = Access::make<Model>(std::move(impl));

  const std::size_t length = std::min<std::size_t>(sequences.front().size(), 96);
  const std::size_t scored = ceil_div(length, 2);
  Runner runner = unwrap(Runner::create(model, {unwrap(make_backend({.executor = executor}))}));
  KvCache cache = unwrap(KvCache::create(model, {.context = length, .type = KvType::f16}));
  FloatMatrix logits(sequences.size() * scored, model.info().vocabulary);
  for (std::size_t s = 0; s < sequences.size(); ++s) {
    Sequence sequence = unwrap(cache.sequence());
    const ForwardItem item{&sequence, std::span(sequences[s]).first(length), scored};
    unwrap(runner.forward({&item, 1}, {logits[s * scored], scored * logits.columns}));
  }
  return logits;
}

/// All but those whose keys and values another layer reads.
std::vector<std::size_t> droppable_layers(std::span<const LayerSpec> layers) {
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    found.push_back(i);
    const std::size_t distance = layers[i].attention.shared_kv;
    if (distance != 0) std::erase(found, i - distance);
  }
  return found;
}

}  // namespace

std::vector<LayerSpec> pick_layers(std::span<const LayerSpec> layers,
                                   std::span<const std::size_t> kept) {
  std::vector<LayerSpec> picked = pick(layers.data(), kept);
  for (std::size_t i = 0; i < picked.size(); ++i) {
    std::size_t& distance = picked[i].attention.shared_kv;
    const auto source = std::ranges::lower_bound(kept, kept[i] - distance) - kept.begin();
    distance = i - static_cast<std::size_t>(source);
  }
  return picked;
}

void check_droppable(const ModelConfig& config, std::size_t dropped) {
  const std::size_t layers = config.layers.size();
  if (dropped >= layers) {
    fail(ErrorCode::invalid_argument, "drop_layers: expected fewer than the model's {}, found {}",
         layers, dropped);
  }
  if (const std::size_t most = droppable_layers(config.layers).size(); dropped > most) {
    fail(ErrorCode::invalid_argument,
         "drop_layers: expected at most {}, since later layers read the keys and values of the "
         "others, found {}",
         most, dropped);
  }
}

std::vector<std::size_t> choose_channels(const FloatMatrix& down, const FloatMatrix& hessian,
                                         std::span<const float> row_costs, std::size_t count,
                                         Executor& executor) {
  ChannelRemover remover(down, damped_inverse(hessian, 0.02F, executor), row_costs);
  while (remover.kept().size() > count) {
    remover.remove(std::min(codec::group_size, remover.kept().size() - count), executor);
  }
  return remover.kept();
}

std::vector<std::size_t> choose_layers(const Model& model, std::size_t dropped,
                                       std::span<const std::vector<Token>> sequences,
                                       const std::shared_ptr<Executor>& executor,
                                       const ProgressMeter& meter) {
  const std::vector<LayerSpec>& layers = Access::impl(model)->config.layers;
  std::vector<std::size_t> kept(layers.size());
  std::iota(kept.begin(), kept.end(), 0);
  sequences = sequences.first(std::min<std::size_t>(sequences.size(), 6));
  const FloatMatrix wanted = predict_with_layers(model, kept, sequences, executor);

  // After the first round, only the layers whose removal cost least are tried again.
  constexpr std::size_t tried_again = 5;
  std::vector<std::size_t> candidates = droppable_layers(layers);
  std::vector<double> losses(kept.size());
  const std::size_t all_trials = candidates.size() + (dropped - 1) * tried_again;
  for (std::size_t round = 0, trials = 0; round < dropped; ++round) {
    const auto attends = [&](std::size_t layer) { return !layers[layer].is_recurrent(); };
    if (std::ranges::count_if(kept, attends) == 1) std::erase_if(candidates, attends);
    const auto tried =
        std::span(candidates)
            .first(round == 0 ? candidates.size() : std::min(tried_again, candidates.size()));
    for (const std::size_t layer : tried) {
      std::vector<std::size_t> others = kept;
      std::erase(others, layer);
      const FloatMatrix found = predict_with_layers(model, others, sequences, executor);
      losses[layer] = sum_divergences(wanted, found, found.rows, *executor).nats;
      meter.report("choosing layers", ++trials, all_trials);
    }
    std::ranges::stable_sort(tried, {}, [&](std::size_t layer) { return losses[layer]; });
    std::erase(kept, candidates.front());
    candidates.erase(candidates.begin());
  }
  return kept;
}

}  // namespace drywood
