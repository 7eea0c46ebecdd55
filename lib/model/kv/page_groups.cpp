#include "kv/page_groups.hpp"

#include <algorithm>
#include <cstdint>

#include "base/checked.hpp"
#include "kv/prefix_index.hpp"

namespace drywood::kv {

std::size_t PageGroups::first_block(std::size_t group, std::size_t position) const noexcept {
  const std::size_t width = windows_[group];
  return width == 0 || position < width ? 0 : (position + 1 - width) / page_tokens;
}

std::size_t PageGroups::live_blocks(std::size_t group, std::size_t blocks,
                                    std::size_t step) const noexcept {
  if (windows_[group] == 0) return blocks;
  const std::size_t positions = undo_tokens + windows_[group] - 1 + step;
  // In the worst case the first of these positions is the last one of its block.
  return std::min(blocks, 1 + ceil_div(positions - 1, page_tokens));
}

std::size_t PageGroups::pages_for(std::size_t tokens, std::size_t step) const noexcept {
  std::size_t pages = 0;
  for (std::size_t group = 0; group < size(); ++group) {
    pages += live_blocks(group, ceil_div(tokens, page_tokens), step);
  }
  return pages;
}

std::size_t PageGroups::tokens_in(std::size_t pages, std::size_t step) const noexcept {
  const auto fit = [&](std::size_t blocks) {
    return pages_for(blocks * page_tokens, step) <= pages;
  };
  // If more blocks fit than there are pages, every group has a window and has stopped growing.
  if (fit(pages + 1)) return SIZE_MAX;
  std::size_t low = 0;
  for (std::size_t high = pages; low < high;) {
    const std::size_t middle = high - (high - low) / 2;
    if (fit(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low * page_tokens;
}

Traffic PageGroups::traffic(std::size_t position, std::size_t count) const noexcept {
  const auto added = static_cast<double>(count);
  const double share = 1 / static_cast<double>(size());
  Traffic traffic{count};
  for (const std::size_t width : windows_) {
    const auto window = static_cast<double>(width != 0 ? width : position + count);
    const double before = std::min(static_cast<double>(position), window);
    // Until the window is full, each row attends to one position more than the row before it.
    const double rising = std::min(added, window - before);
    traffic.attended += share * (rising * (before + (rising + 1) / 2) + (added - rising) * window);
    traffic.read += share * (before + added);
  }
  return traffic;
}

}  // namespace drywood::kv
