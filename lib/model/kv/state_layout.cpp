#include "kv/state_layout.hpp"

#include <algorithm>

#include "kv/prefix_index.hpp"

namespace drywood::kv {

StateLayout::StateLayout(std::span<const StateShape> shapes, std::size_t page_bytes)
    : layers(shapes.size()) {
  if (std::ranges::none_of(shapes, &StateShape::log_bytes)) return;
  std::vector<std::size_t> used_for_log{0};
  used_bytes = {0};
  const auto pack = [&](std::size_t count, std::size_t bytes, std::vector<std::size_t>& used,
                        std::vector<StatePlace>& places) {
    for (; count > 0 && bytes != 0; --count) {
      if (used.back() + bytes > page_bytes) used.push_back(0);
      places.push_back({used.size() - 1, used.back()});
      used.back() += bytes;
    }
  };
  // The slices come first, since they all fill whole cache lines.
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    pack(shapes[i].slices, shapes[i].slice_bytes, used_bytes, layers[i].slices);
  }
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    pack(shapes[i].history_rows, shapes[i].history_bytes, used_bytes, layers[i].history);
    pack(page_tokens, shapes[i].log_bytes, used_for_log, layers[i].log);
    layers[i].log_bytes = shapes[i].log_bytes;
  }
  log_pages = used_for_log.size();
}

}  // namespace drywood::kv
