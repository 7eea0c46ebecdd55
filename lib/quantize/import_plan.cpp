#include "quantize/import_plan.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "quantize/block_rounding.hpp"

namespace drywood {
namespace {

constexpr std::size_t sampled_rows = 32;

// A model's loss grows about as the squared error of its weights does. To keep a file's quality,
// importing may add these shares to the squared error that the file has: in one matrix, and in all.
constexpr double share_for_one = 0.05;
constexpr double share_for_all = 0.025;

/// Sums of squares over a matrix, scaled up from the sampled rows.
struct ImportLoss {
  double weights = 0;
  double added = 0;
  double inherited = 0;
};

/// Rounding to steps of s leaves a mean squared error of s^2 / 12.
double inherited_error(const GgufMatrix& source, std::size_t row) {
  const GgufType& type = *source.type;
  if (!type.quantized()) return 0;
  const auto gap = [&](int code) {
    if (type.table == nullptr) return 1.0;
    const auto below = static_cast<std::size_t>(std::max(code - 1, 0));
    const auto above = static_cast<std::size_t>(std::min(code + 1, 15));
    return ((*type.table)[above] - (*type.table)[below]) / static_cast<double>(above - below);
  };
  double sum = 0;
  for (std::size_t g = 0; g < source.columns / GgufGroup::size; ++g) {
    const GgufGroup group = type.group(source.row(row), g);
    for (std::size_t i = 0; i < GgufGroup::size; ++i) {
      const double step = group.scales[i / 16] * gap(group.codes[i]);
      sum += step * step / 12;
    }
  }
  return sum;
}

ImportLoss sample_loss(const GgufMatrix& source, int bits) {
  Matrix target = BlockRounder::target_for(source, codec::quantized_format(bits),
                                           std::min(sampled_rows, source.rows));
  const Buffer tiles(codec::TileLayout(target.format, target.rows, target.columns).bytes);
  codec::attach_tiles(target, tiles.data());
  const BlockRounder rounder(source, target);
  const double scale = static_cast<double>(source.rows) / static_cast<double>(target.rows);
  std::vector<float> before(source.columns);
  std::vector<float> after(source.columns);
  ImportLoss loss;
  for (std::size_t to = 0; to < target.rows; ++to) {
    // One from each stretch, at shifting places: an even stride would meet one channel of each
    // head.
    const std::size_t from =
        (to * source.rows + to * 7919 % (source.rows - target.rows + 1)) / target.rows;
    if (!rounder.round_row(from, to, tiles.data())) continue;  // The full pass reports it.
    source.decode_row(from, before.data());
    codec::decode_row(target, to, after.data());
    for (std::size_t i = 0; i < source.columns; ++i) {
      const double miss = double{after[i]} - before[i];
      loss.weights += scale * before[i] * before[i];
      loss.added += scale * miss * miss;
    }
    loss.inherited += scale * inherited_error(source, from);
  }
  return loss;
}

struct ImportChoice {
  int bits = 0;
  ImportLoss loss;
  bool lossy = false;
  bool may_widen = false;
};

ImportChoice narrowest_faithful(const GgufMatrix& source) {
  if (source.type->name == "Q4_0") return {4, sample_loss(source, 4)};
  for (const int bits : {4, 6}) {
    if (!source.type->quantized() || (bits == 4 && source.type->table == nullptr)) continue;
    const ImportLoss loss = sample_loss(source, bits);
    if (loss.added <= share_for_one * loss.inherited) {
      return {.bits = bits, .loss = loss, .may_widen = true};
    }
  }
  return {8, sample_loss(source, 8)};
}

/// Gives 8 bits to the matrices where that removes most error for each byte, until the model is
/// within its share. Errors count relative to the weights, and every matrix counts the same.
void widen_cheapest(std::span<const GgufMatrix> sources, std::span<ImportChoice> choices) {
  double excess = 0;
  std::vector<std::pair<double, std::size_t>> candidates;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    const ImportLoss& loss = choices[i].loss;
    if (!choices[i].may_widen || loss.weights == 0) continue;
    excess += (loss.added - share_for_all * loss.inherited) / loss.weights;
    const double cost =
        static_cast<double>(sources[i].rows * sources[i].columns) * (8 - choices[i].bits);
    candidates.emplace_back(-loss.added / loss.weights / cost, i);
  }
  std::sort(candidates.begin(), candidates.end());
  for (std::size_t next = 0; next < candidates.size() && excess > 0; ++next) {
    const std::size_t i = candidates[next].second;
    const ImportLoss loss = sample_loss(sources[i], 8);
    sources[i].stored.release(sources[i].stored.bytes);
    excess -= (choices[i].loss.added - loss.added) / loss.weights;
    choices[i] = {8, loss};
  }
}

/// One entry for each type, width and verdict, the largest first.
std::vector<Conversion> summarize_import(std::span<const GgufMatrix> sources,
                                         std::span<const ImportChoice> choices) {
  std::map<std::tuple<std::string_view, int, bool>, std::pair<Conversion, ImportLoss>> groups;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const GgufMatrix& source = sources[i];
    const ImportChoice& choice = choices[i];
    const WeightFormat format = codec::quantized_format(choice.bits);
    auto& [entry, loss] = groups[{source.type->name, choice.bits, choice.lossy}];
    entry.source_type = source.type->name;
    entry.bits = choice.bits;
    entry.codes_kept = BlockRounder::keeps_codes(*source.type, format);
    entry.lossy = choice.lossy;
    ++entry.matrices;
    entry.source_bytes += source.stored.bytes.size();
    entry.bytes += codec::TileLayout(format, source.rows, source.columns).bytes;
    loss.weights += choice.loss.weights;
    loss.added += choice.loss.added;
    loss.inherited += choice.loss.inherited;
    if (loss.weights == 0) continue;
    entry.added_error = std::sqrt(loss.added / loss.weights);
    entry.source_error = std::sqrt(loss.inherited / loss.weights);
  }
  std::vector<Conversion> conversions;
  conversions.reserve(groups.size());
  for (const auto& group : groups) conversions.push_back(group.second.first);
  std::stable_sort(conversions.begin(), conversions.end(),
                   [](const Conversion& a, const Conversion& b) { return a.bytes > b.bytes; });
  return conversions;
}

}  // namespace

ImportPlan plan_import(const ModelImpl& model, std::span<const GgufMatrix> sources,
                       std::span<const Matrix> for_floats, const QuantizeOptions& options,
                       Executor& executor) {
  // In a quantized file, a float matrix is one that the publisher chose to spare.
  const bool quantized = std::any_of(sources.begin(), sources.end(),
                                     [](const GgufMatrix& m) { return m.type->quantized(); });
  std::vector<ImportChoice> choices(sources.size());
  parallel_try(executor, sources.size(), [&](std::size_t i, std::size_t) {
    const bool head = !model.matrices[i].id.layer;
    const int asked = head && options.head_bits != 0 ? options.head_bits : options.bits;
    ImportChoice& choice = choices[i] = narrowest_faithful(sources[i]);
    if (!quantized || asked != 0) {
      const int bits = asked == choice.bits ? asked : codec::format_bits(for_floats[i].format);
      choice = {bits, sample_loss(sources[i], bits), bits < choice.bits};
    }
    sources[i].stored.release(sources[i].stored.bytes);
  });
  widen_cheapest(sources, choices);

  ImportPlan plan{.targets = {}, .conversions = summarize_import(sources, choices)};
  for (std::size_t i = 0; i < sources.size(); ++i) {
    plan.targets.push_back(BlockRounder::target_for(
        sources[i], codec::quantized_format(choices[i].bits), sources[i].rows));
  }
  return plan;
}

}  // namespace drywood
