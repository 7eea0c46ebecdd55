#include "grammar/token_trie.hpp"

#include <algorithm>

namespace drywood::grammar {

TokenTrie::TokenTrie(std::span<const Entry> entries) : bytes_(1) {
  // Each node stands for a run of the entries that share their first `depth` bytes.
  struct Run {
    std::uint32_t begin, end, depth;
  };
  std::vector<Run> runs{{0, static_cast<std::uint32_t>(entries.size()), 0}};
  const auto mark_bounds = [&] {
    children_.push_back(static_cast<std::uint32_t>(runs.size()));
    token_bounds_.push_back(static_cast<std::uint32_t>(tokens_.size()));
  };
  while (children_.size() < runs.size()) {
    const Run run = runs[children_.size()];
    mark_bounds();
    depth_ = run.depth;
    std::uint32_t at = run.begin;
    for (; at < run.end && entries[at].bytes.size() == run.depth; ++at) {
      tokens_.push_back(entries[at].token);
    }
    while (at < run.end) {
      const std::uint32_t begin = at;
      const char byte = entries[at].bytes[run.depth];
      while (at < run.end && entries[at].bytes[run.depth] == byte) ++at;
      bytes_.push_back(static_cast<std::uint8_t>(byte));
      runs.push_back({begin, at, run.depth + 1});
    }
  }
  mark_bounds();
  children_.shrink_to_fit();
  token_bounds_.shrink_to_fit();
}

std::uint32_t TokenTrie::find(std::string_view path) const noexcept {
  std::uint32_t node = 0;
  for (const char byte : path) {
    const auto end = bytes_.begin() + children_end(node);
    const auto child =
        std::find(bytes_.begin() + first_child(node), end, static_cast<std::uint8_t>(byte));
    if (child == end) return 0;
    node = static_cast<std::uint32_t>(child - bytes_.begin());
  }
  return node;
}

}  // namespace drywood::grammar
