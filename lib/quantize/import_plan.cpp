#include "quantize/import_plan.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "base/memory.hpp"
#include "base/thread_pool.hpp"
#include "quantize/gguf_rounding.hpp"
#include "quantize/round_model.hpp"

namespace drywood {
namespace {

constexpr std::size_t sampled_rows = 32;

// A model's loss grows about as the squared error of its weights does. To keep a file's quality,
// importing may add this fraction to the squared error that a matrix has.
constexpr double allowance = 0.05;

/// Sums of squares over a matrix, scaled up from the sampled rows.
struct ImportLoss {
  double weights = 0;
  double added = 0;
  double inherited = 0;

  bool within_allowance() const noexcept { return added <= allowance * inherited; }
};

/// For each code of a type with a table, the mean distance to the values on either side of its own.
std::array<double, 16> table_gaps(const GgufType& type) {
  const std::span values = std::span(*type.table).first(std::size_t{1} << type.bits);
  const std::set<int> sorted(values.begin(), values.end());
  std::array<double, 16> gaps{};
  for (std::size_t code = 0; code < values.size(); ++code) {
    const auto own = sorted.find(values[code]);
    const auto below = own == sorted.begin() ? own : std::prev(own);
    const auto above = std::next(own) == sorted.end() ? own : std::next(own);
    gaps[code] = (*above - *below) / static_cast<double>(std::distance(below, above));
  }
  return gaps;
}

/// Rounding to steps of s leaves a mean squared error of s^2 / 12.
double inherited_error(const GgufMatrix& source, std::size_t row) {
  const GgufType& type = *source.type;
  if (!type.quantized()) return 0;
  const auto gaps = type.table != nullptr ? table_gaps(type) : std::array<double, 16>{};
  double sum = 0;
  for (std::size_t g = 0; g < source.columns / GgufGroup::size; ++g) {
    const GgufGroup group = source.group(row, g);
    for (std::size_t i = 0; i < GgufGroup::size; ++i) {
      const double gap =
          type.table != nullptr ? gaps[static_cast<std::uint8_t>(group.codes[i])] : 1;
      const double step = group.scale.at(i / 16) * gap;
      sum += step * step / 12;
    }
  }
  return sum;
}

struct ImportChoice {
  Matrix target;
  ImportLoss loss;
  bool lossy = false;

  int bits() const noexcept { return codec::format_bits(target.format); }
};

/// Tries the form of `target` on up to `rows` rows.
ImportChoice try_form(const FloatModel& model, std::size_t index, Matrix target,
                      std::size_t rows = sampled_rows) {
  const GgufMatrix& source = model.gguf()[index];
  target.rows = source.rows;
  target.columns = source.columns;
  ImportChoice choice{target, {}};
  target.rows = std::min(rows, source.rows);
  const Buffer tiles(codec::tile_bytes(target));
  codec::attach_tiles(target, tiles.data());
  const MatrixRounder rounder(model, index, target, tiles.data());
  const double scale = static_cast<double>(source.rows) / static_cast<double>(target.rows);
  std::vector<float> before(source.columns);
  std::vector<float> after(source.columns);
  ImportLoss& loss = choice.loss;
  for (std::size_t to = 0; to < target.rows; ++to) {
    // The rows are spread over the matrix at irregular offsets, because an even stride could pick
    // the same channel of every head.
    const std::size_t from =
        (to * source.rows + to * 7919 % (source.rows - target.rows + 1)) / target.rows;
    rounder.round_row(from, to);
    model.read_row(index, from, before.data());
    codec::decode_row(target, to, after.data());
    for (std::size_t i = 0; i < source.columns; ++i) {
      const double error = double{after[i]} - before[i];
      loss.weights += scale * before[i] * before[i];
      loss.added += scale * error * error;
    }
    loss.inherited += scale * inherited_error(source, from);
  }
  return choice;
}

ImportChoice smallest_adequate(const FloatModel& model, std::size_t index) {
  const GgufMatrix& source = model.gguf()[index];
  const GgufType& type = *source.type;
  // Superblocks mend a row whose scales are too far apart for one byte each.
  for (const bool superblocks : {false, true}) {
    if (!can_keep_codes(type)) break;
    // A model in MXFP4 was trained on those very weights, so every row is checked. One that cannot
    // be exact must show in the report, which a sample might miss.
    const bool inexact = type.id == gguf_mxfp4 && has_inexact_rows(source, superblocks);
    if (inexact && !superblocks) continue;
    const ImportChoice choice = try_form(model, index, form_that_keeps_codes(type, superblocks),
                                         inexact ? source.rows : sampled_rows);
    if (choice.loss.within_allowance()) return choice;
  }
  return try_form(model, index, {.format = WeightFormat::int8});
}

/// Matrices that read one input are computed together only if they have the same span, and so are
/// the down projections of a layer's experts.
void share_spans(std::span<NamedMatrix> matrices) {
  std::map<std::tuple<std::size_t, std::optional<Sublayer>, bool>, std::vector<Matrix*>> readers;
  for (NamedMatrix& named : matrices) {
    const std::optional<Sublayer> fed = sublayer_fed_by(named.id.role);
    const bool expert = named.id.part.has_value();
    if (named.id.layer && (fed || expert)) {
      readers[{*named.id.layer, fed, expert}].push_back(&named.matrix);
    }
  }
  for (const auto& [input, together] : readers) {
    const std::size_t longest = std::ranges::max(together, {}, &Matrix::span)->span;
    for (Matrix* matrix : together) matrix->span = longest;
  }
}

/// Makes one entry for each combination of type, width and lossiness, the largest first.
std::vector<Conversion> summarize_import(std::span<const GgufMatrix> sources,
                                         std::span<const ImportChoice> choices) {
  std::map<std::tuple<std::string_view, int, bool>, std::pair<Conversion, ImportLoss>> groups;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const GgufMatrix& source = sources[i];
    const ImportChoice& choice = choices[i];
    auto& [entry, loss] = groups[{source.type->name, choice.bits(), choice.lossy}];
    entry.source_type = source.type->name;
    entry.bits = choice.bits();
    entry.codes_kept = keeps_codes(*source.type, choice.target);
    entry.lossy = choice.lossy;
    ++entry.matrices;
    entry.source_bytes += source.rows * source.type->row_bytes(source.columns);
    entry.bytes += codec::tile_bytes(choice.target);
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
  const std::span<const GgufMatrix> sources = model.gguf();
  // In a quantized file, a float matrix is one that the publisher chose to keep precise.
  const bool quantized = std::any_of(sources.begin(), sources.end(),
                                     [](const GgufMatrix& m) { return m.type->quantized(); });
  std::vector<ImportChoice> choices(sources.size());
  parallel_try(executor, sources.size(), [&](std::size_t i, std::size_t) {
    const bool head = !plan.matrices[i].id.layer;
    const int asked = head && options.head_bits != 0 ? options.head_bits : options.bits;
    const int usual = codec::format_bits(plan.matrices[i].matrix.format);
    ImportChoice& choice = choices[i] = smallest_adequate(model, i);
    if (const int needed = choice.bits();
        asked != needed && usual != needed && (!quantized || asked != 0)) {
      choice = try_form(model, i, plan.matrices[i].matrix);
      choice.lossy =
          choice.bits() < needed || (choice.bits() < 8 && !choice.loss.within_allowance());
    }
    model.release(i);
  });
  for (std::size_t i = 0; i < sources.size(); ++i) plan.matrices[i].matrix = choices[i].target;
  share_spans(plan.matrices);
  return summarize_import(sources, choices);
}

}  // namespace drywood
