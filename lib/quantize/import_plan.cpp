#include "quantize/import_plan.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "quantize/round_model.hpp"

namespace drywood {
namespace {

constexpr std::size_t sampled_rows = 32;

// A model's loss grows about as the squared error of its weights does. To keep a file's quality,
// importing may add these fractions to the squared error that the file has, in one matrix and
// in all matrices together.
constexpr double allowance_for_one = 0.05;
constexpr double allowance_for_all = 0.025;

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

ImportLoss sample_loss(const FloatModel& model, std::size_t index, int bits) {
  const GgufMatrix& source = model.gguf()[index];
  Matrix target = MatrixRounder::target_for(source, codec::quantized_format(bits),
                                            std::min(sampled_rows, source.rows));
  const Buffer tiles(codec::tile_bytes(target));
  codec::attach_tiles(target, tiles.data());
  const MatrixRounder rounder(model, index, target, tiles.data());
  const double scale = static_cast<double>(source.rows) / static_cast<double>(target.rows);
  std::vector<float> before(source.columns);
  std::vector<float> after(source.columns);
  ImportLoss loss;
  for (std::size_t to = 0; to < target.rows; ++to) {
    // The rows are spread over the matrix at irregular offsets, because an even stride could pick
    // the same channel of every head.
    const std::size_t from =
        (to * source.rows + to * 7919 % (source.rows - target.rows + 1)) / target.rows;
    rounder.round_row(from, to);
    source.decode_row(from, before.data());
    codec::decode_row(target, to, after.data());
    for (std::size_t i = 0; i < source.columns; ++i) {
      const double error = double{after[i]} - before[i];
      loss.weights += scale * before[i] * before[i];
      loss.added += scale * error * error;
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

ImportChoice narrowest_adequate(const FloatModel& model, std::size_t index) {
  const GgufMatrix& source = model.gguf()[index];
  if (source.type->name == "Q4_0") return {4, sample_loss(model, index, 4)};
  for (const int bits : {4, 6}) {
    if (!source.type->quantized() || (bits == 4 && source.type->table == nullptr)) continue;
    const ImportLoss loss = sample_loss(model, index, bits);
    if (loss.added <= allowance_for_one * loss.inherited) {
      return {.bits = bits, .loss = loss, .may_widen = true};
    }
  }
  return {8, sample_loss(model, index, 8)};
}

/// Gives 8 bits to the matrices where that removes most error for each byte, until the model is
/// within its allowance. Errors count relative to the weights, and every matrix counts the same.
void widen_cheapest(const FloatModel& model, std::span<ImportChoice> choices) {
  const std::vector<GgufMatrix>& sources = model.gguf();
  double excess = 0;
  std::vector<std::pair<double, std::size_t>> candidates;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    const ImportLoss& loss = choices[i].loss;
    if (!choices[i].may_widen || loss.weights == 0) continue;
    excess += (loss.added - allowance_for_all * loss.inherited) / loss.weights;
    const double cost =
        static_cast<double>(sources[i].rows * sources[i].columns) * (8 - choices[i].bits);
    candidates.emplace_back(-loss.added / loss.weights / cost, i);
  }
  std::sort(candidates.begin(), candidates.end());
  for (std::size_t next = 0; next < candidates.size() && excess > 0; ++next) {
    const std::size_t i = candidates[next].second;
    const ImportLoss loss = sample_loss(model, i, 8);
    model.release(i);
    excess -= (choices[i].loss.added - loss.added) / loss.weights;
    choices[i] = {8, loss};
  }
}

/// Makes one entry for each combination of type, width and lossiness, the largest first.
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
    entry.codes_kept = MatrixRounder::keeps_codes(*source.type, format);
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

std::vector<Conversion> plan_import(const FloatModel& model, ModelImpl& plan,
                                    const QuantizeOptions& options, Executor& executor) {
  const FloatMode mode;
  const std::vector<GgufMatrix>& sources = model.gguf();
  // In a quantized file, a float matrix is one that the publisher chose to keep precise.
  const bool quantized = std::any_of(sources.begin(), sources.end(),
                                     [](const GgufMatrix& m) { return m.type->quantized(); });
  std::vector<ImportChoice> choices(sources.size());
  parallel_try(executor, sources.size(), [&](std::size_t i, std::size_t) {
    const bool head = !plan.matrices[i].id.layer;
    const int asked = head && options.head_bits != 0 ? options.head_bits : options.bits;
    ImportChoice& choice = choices[i] = narrowest_adequate(model, i);
    if (!quantized || asked != 0) {
      const int bits =
          asked == choice.bits ? asked : codec::format_bits(plan.matrices[i].matrix.format);
      choice = {bits, sample_loss(model, i, bits), bits < choice.bits};
    }
    model.release(i);
  });
  widen_cheapest(model, choices);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    plan.matrices[i].matrix = MatrixRounder::target_for(
        sources[i], codec::quantized_format(choices[i].bits), sources[i].rows);
  }
  return summarize_import(sources, choices);
}

}  // namespace drywood
