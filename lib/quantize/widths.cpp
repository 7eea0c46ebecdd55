#include "quantize/widths.hpp"

#include <algorithm>
#include <queue>

#include "codec/weights.hpp"
#include "quantize/rounding.hpp"

namespace drywood {
namespace {

struct WiderFormat {
  WeightFormat from;
  WeightFormat to;
  double saving;  ///< The fall in the squared error, as a share of the squared weights.
};

constexpr std::array wider_formats{WiderFormat{WeightFormat::int4, WeightFormat::int5, 3.9e-3},
                                   WiderFormat{WeightFormat::int5, WeightFormat::int6, 1.1e-3},
                                   WiderFormat{WeightFormat::int6, WeightFormat::int8, 3.3e-4}};

WeightFormat head_format(const QuantizeOptions& options) {
  if (options.head_bits == 0) return codec::quantized_format(std::max(options.bits, 6));
  return codec::quantized_format(options.head_bits, "head_bits");
}

}  // namespace

Widths::Widths(const QuantizeOptions& options)
    : layers_(codec::quantized_format(options.bits != 0 ? options.bits : 4)),
      head_(head_format(options)),
      head_chosen_(options.head_bits != 0) {}

WeightFormat Widths::format_of(const TensorId& id, const Description& description) const {
  if (id.layer) return layers_;
  return description.delicate_embeddings && !head_chosen_ ? WeightFormat::int8 : head_;
}

std::vector<Matrix> Widths::targets(const ModelImpl& model) const {
  std::vector<Matrix> all;
  all.reserve(model.matrices.size());
  for (const NamedMatrix& named : model.matrices) {
    all.push_back({.format = format_of(named.id, model.description),
                   .rows = named.matrix.rows,
                   .columns = named.matrix.columns,
                   .levels = default_levels});
  }
  return all;
}

void spend_bytes(std::span<Matrix> targets, std::span<const double> exposures,
                 std::uint64_t spare) {
  struct Offer {
    double saving_per_byte;
    std::size_t index;
    std::uint64_t bytes;
    WeightFormat format;
    bool operator<(const Offer& other) const {
      return std::pair(saving_per_byte, index) < std::pair(other.saving_per_byte, other.index);
    }
  };
  std::priority_queue<Offer> offers;
  const auto add_offer = [&](std::size_t index) {
    const Matrix& target = targets[index];
    const auto* wider = std::ranges::find(wider_formats, target.format, &WiderFormat::from);
    if (wider == wider_formats.end() || !(exposures[index] > 0)) return;
    const std::size_t bytes = codec::TileLayout(wider->to, target.rows, target.columns).bytes -
                              codec::TileLayout(wider->from, target.rows, target.columns).bytes;
    offers.push(
        {exposures[index] * wider->saving / static_cast<double>(bytes), index, bytes, wider->to});
  };
  for (std::size_t index = 0; index < targets.size(); ++index) add_offer(index);
  while (!offers.empty()) {
    const Offer offer = offers.top();
    offers.pop();
    if (offer.bytes > spare) continue;
    spare -= offer.bytes;
    targets[offer.index].format = offer.format;
    add_offer(offer.index);
  }
}

}  // namespace drywood
