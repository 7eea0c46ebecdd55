#include "model/kv_layout.hpp"

#include <map>
#include <numeric>
#include <utility>

#include "base/checked.hpp"

namespace drywood {

KvLayout::KvLayout(const codec::KvBlock& head_block, std::size_t heads,
                   std::span<const std::size_t> windows, std::size_t context)
    : block(head_block), layers(windows.size()) {
  std::map<std::size_t, std::vector<std::size_t>> by_window;
  for (std::size_t layer = 0; layer < windows.size(); ++layer) {
    by_window[windows[layer] < context ? windows[layer] : 0].push_back(layer);
  }
  std::size_t group_layers = 0;
  for (const auto& entry : by_window) group_layers = std::gcd(group_layers, entry.second.size());
  page_bytes = checked_mul(group_layers * heads, block.bytes());

  std::vector<std::size_t> group_windows;
  for (const auto& [window, members] : by_window) {
    std::size_t offset = page_bytes;
    for (const std::size_t layer : members) {
      if (offset == page_bytes) {
        group_windows.push_back(window);
        offset = 0;
      }
      layers[layer] = {group_windows.size() - 1, offset};
      offset += heads * block.bytes();
    }
  }
  groups = kv::PageGroups(std::move(group_windows));
}

}  // namespace drywood
