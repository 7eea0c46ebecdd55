#include "model/kv_layout.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/checked.hpp"

namespace drywood {
namespace {

/// What the layers of a group have in common.
struct KvShape {
  std::size_t window;
  std::size_t head_size;
  std::size_t layer_bytes;
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied 0 for a pointer.
  friend auto operator<=>(const KvShape&, const KvShape&) = default;
};

using LayersByShape = std::map<KvShape, std::vector<std::size_t>>;

/// The best page is full for at least one shape, so only multiples of a layer's bytes are tried.
/// A page also has at least `smallest` bytes.
std::size_t choose_page_bytes(const LayersByShape& shapes, std::size_t smallest) {
  for (const auto& entry : shapes) smallest = std::max(smallest, entry.first.layer_bytes);
  std::size_t best = 0;
  std::size_t least_total = SIZE_MAX;
  for (const auto& filled : shapes) {
    for (std::size_t count = 1; count <= filled.second.size(); ++count) {
      const std::size_t page = checked_mul(count, filled.first.layer_bytes);
      if (page < smallest) continue;
      std::size_t groups = 0;
      for (const auto& [shape, layers] : shapes) {
        groups += ceil_div(layers.size(), page / shape.layer_bytes);
      }
      const std::size_t total = checked_mul(groups, page);
      if (total < least_total || (total == least_total && page > best)) best = page;
      least_total = std::min(least_total, total);
    }
  }
  return std::max(best, round_up(smallest, cache_line));
}

kv::StateShape state_shape(const LayerSpec& layer) {
  if (!layer.is_recurrent()) return {};
  const RecurrentSpec& spec = layer.recurrent;
  const bool recurs = layer.mixer != Mixer::convolution;
  return {.slices = recurs ? spec.value_width() / codec::lanes : 0,
          .slice_bytes = spec.key_size * codec::lanes * sizeof(float),
          .history_rows = spec.taps - 1,
          .history_bytes = spec.channels() * sizeof(float),
          .log_bytes = (spec.channels() + (recurs ? 2 * spec.value_heads : 0)) * sizeof(float)};
}

}  // namespace

KvLayout::KvLayout(KvType kv_type, std::span<const LayerSpec> specs, std::size_t context)
    : type(kv_type), layers(specs.size()) {
  LayersByShape shapes;
  std::vector<kv::StateShape> state_shapes;
  std::size_t largest_piece = 0;
  for (std::size_t layer = 0; layer < specs.size(); ++layer) {
    const kv::StateShape& state = state_shapes.emplace_back(state_shape(specs[layer]));
    largest_piece = std::max({largest_piece, state.slice_bytes, state.log_bytes});
    if (!specs[layer].has_own_kv()) continue;
    const AttentionSpec& spec = specs[layer].attention;
    const std::size_t bytes = spec.kv_heads * codec::KvBlock{type, spec.head_size}.bytes();
    shapes[{spec.window < context ? spec.window : 0, spec.head_size, bytes}].push_back(layer);
  }
  page_bytes = choose_page_bytes(shapes, largest_piece);
  states = kv::StateLayout(state_shapes, page_bytes);

  std::vector<std::size_t> windows;
  for (const auto& [shape, members] : shapes) {
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (i % (page_bytes / shape.layer_bytes) == 0) {
        windows.push_back(shape.window);
        blocks.push_back({type, shape.head_size});
        used_bytes.push_back(0);
      }
      layers[members[i]] = {windows.size() - 1, used_bytes.back()};
      used_bytes.back() += shape.layer_bytes;
    }
  }
  for (std::size_t layer = 0; layer < specs.size(); ++layer) {
    if (!specs[layer].is_recurrent())
      layers[layer] = layers[layer - specs[layer].attention.shared_kv];
  }
  groups = kv::PageGroups(std::move(windows));
}

void KvLayout::clear_padding(kv::PageTables tables, std::size_t position) const noexcept {
  if (position % kv::page_tokens != 0) return;
  for (std::size_t group = 0; group < used_bytes.size(); ++group) {
    std::byte* page = tables[group][position / kv::page_tokens];
    std::fill(page + used_bytes[group], page + page_bytes, std::byte{0});
  }
}

}  // namespace drywood
