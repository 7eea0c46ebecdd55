#include "quantize/draft_fitter.hpp"

#include <algorithm>
#include <numeric>

#include "base/access.hpp"
#include "base/cpu.hpp"
#include "base/exact_math.hpp"
#include "model/draft_head.hpp"
#include "quantize/outer_products.hpp"
#include "quantize/own_replies.hpp"
#include "quantize/rounding.hpp"
#include "tune/row_math.hpp"

namespace drywood {
namespace {

/// Each doubling makes about 3 more guesses in 100 right.
constexpr std::size_t balanced_draft_tokens = 8192;
constexpr std::size_t calibrated_draft_tokens = 20480;
constexpr float draft_ridge = 0.7F;
/// Least squares on logits alone would spend the head on unlikely tokens. So a target is raised by
/// this much times the root of its probability over the leader's.
constexpr double leader_lift = 10;

std::size_t listed_tokens(const ModelConfig& config) {
  return std::min({DraftHead::max_tokens, config.hidden, config.vocabulary});
}

/// The indices of the `count` candidates that had the most probability in all.
std::vector<std::size_t> most_predicted(const OwnReplies& replies, std::size_t count) {
  const std::vector<double>& shares = replies.shares();
  std::vector<std::size_t> order(shares.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return shares[i]; });
  order.resize(std::min(count, order.size()));
  return order;
}

/// A sample is a token of a reply, with the logits before it and after it.
class DraftRegression {
 public:
  DraftRegression(const Model& model, const OwnReplies& replies, Backend& backend)
      : model_(*Access::impl(model)),
        replies_(replies),
        backend_(backend),
        listed_(most_predicted(replies, listed_tokens(model_.config))),
        mean_logits_(listed_.size()),
        mean_embedding_(model_.config.hidden),
        mean_target_(listed_.size()),
        head_{pick(replies.candidates().data(), listed_), mean_logits_, mean_embedding_,
              DraftHead::shape(listed_.size(), model_.config.hidden)} {}

  StoredDraftHead fit(Executor& executor, const ProgressMeter& meter) {
    measure_means();
    const std::size_t columns = head_.matrix.columns;
    FloatMatrix gram(columns, columns);
    FloatMatrix sums(listed_.size(), columns);
    OuterProducts products(executor);
    const std::span<const OwnReplies::Sample> samples = replies_.samples();
    constexpr std::size_t batch = 512;
    for (std::size_t first = 0; first < samples.size(); first += batch) {
      meter.report("fitting the draft head", first, 2 * samples.size());
      const std::size_t rows = std::min(batch, samples.size() - first);
      FloatMatrix inputs(rows, columns);
      FloatMatrix targets(rows, listed_.size());
      for (std::size_t r = 0; r < rows; ++r) {
        const OwnReplies::Sample& sample = samples[first + r];
        embed(sample.token, inputs[r]);
        head_.make_input(centred(sample.before), {inputs[r], columns});
        std::ranges::transform(target(sample.after), mean_target_, targets[r], std::minus());
      }
      products.add_to_hessian(inputs[0], std::vector<float>(rows, 1), gram);
      products.add(targets, sums);
    }
    symmetrize(gram);
    for (std::size_t c = 0; c < columns; ++c) gram[c][c] += draft_ridge;
    FloatMatrix weights(listed_.size(), round_up(columns, codec::group_size));
    Hessian(gram, 0, std::vector<float>(columns, 1), executor)
        .add_solution(sums, 1, weights, executor);
    return store(weights);
  }

 private:
  void embed(Token token, float* out) const {
    unwrap(backend_.embed({&model_.weights.embedding, {&token, 1}, out}));
  }

  std::vector<float> centred(std::size_t row) const {
    std::vector<float> logits = replies_.logits(row, listed_);
    head_.centre(logits);
    return logits;
  }

  std::vector<float> target(std::size_t row) const {
    std::vector<float> values = replies_.logits(row, listed_);
    const float highest = std::ranges::max(values);
    const float mean =
        std::accumulate(values.begin(), values.end(), 0.0F) / static_cast<float>(values.size());
    for (float& value : values) {
      value += static_cast<float>(leader_lift * exact::exp((value - highest) / 2)) - mean;
    }
    return values;
  }

  void measure_means() {
    const float share = 1 / static_cast<float>(replies_.samples().size());
    const auto add = [&](const std::vector<float>& values, std::vector<float>& mean) {
      tune::add_multiple(share, values.data(), mean.size(), mean.data());
    };
    std::vector<float> logits(listed_.size());
    std::vector<float> embedding(mean_embedding_.size());
    for (const OwnReplies::Sample& sample : replies_.samples()) {
      embed(sample.token, embedding.data());
      add(embedding, mean_embedding_);
      add(centred(sample.before), logits);
      add(target(sample.after), mean_target_);
    }
    std::ranges::copy(logits, mean_logits_.begin());
  }

  StoredDraftHead store(const FloatMatrix& weights) const {
    std::vector<std::byte> bytes(codec::tile_bytes(head_.matrix));
    const codec::TileWriter writer(head_.matrix, bytes.data());
    const Rounder rounder(head_.matrix);
    for (std::size_t r = 0; r < weights.rows; ++r) {
      rounder.round_row({weights[r], weights.columns}, r, writer);
    }
    const auto add = [&](const auto& values) {
      std::ranges::copy(std::as_bytes(std::span(values)), std::back_inserter(bytes));
    };
    add(mean_target_);
    add(mean_logits_);
    add(mean_embedding_);
    add(head_.tokens);
    return {listed_.size(), std::move(bytes)};
  }

  const ModelImpl& model_;
  const OwnReplies& replies_;
  Backend& backend_;
  std::vector<std::size_t> listed_;  // Among the candidates.
  std::vector<float> mean_logits_;
  std::vector<float> mean_embedding_;
  std::vector<float> mean_target_;
  DraftHead head_;
};

}  // namespace

std::size_t draft_fitting_tokens(const ModelImpl& model, const QuantizeOptions& options) {
  const Matrix head = DraftHead::shape(listed_tokens(model.config), model.config.hidden);
  const bool is_small = 50 * head.rows * head.columns <= count_weights(model).active_parameters;
  if (options.size != 0 || !is_small) return 0;
  return options.effort == Effort::balanced ? balanced_draft_tokens : calibrated_draft_tokens;
}

StoredDraftHead fit_draft_head(const Model& model, std::size_t tokens,
                               const std::shared_ptr<Executor>& executor,
                               const ProgressMeter& meter) {
  if (tokens == 0) return {};
  const FloatMode mode;
  const std::shared_ptr<Backend> backend = unwrap(make_backend({.executor = executor}));
  const OwnReplies replies(model, tokens, backend, meter.part(0, 0.95));
  if (replies.samples().empty()) return {};
  return DraftRegression(model, replies, *backend).fit(*executor, meter.part(0.95, 1));
}

std::uint64_t write_finished(const std::filesystem::path& output, const Model& model,
                             const QuantizeOptions& options,
                             const std::shared_ptr<Executor>& executor,
                             const ProgressMeter& meter) {
  const ModelImpl& impl = *Access::impl(model);
  const StoredDraftHead head =
      fit_draft_head(model, draft_fitting_tokens(impl, options), executor, meter);
  meter.report("writing", 1, 1);
  return write_dw(output, impl, head);
}

}  // namespace drywood
