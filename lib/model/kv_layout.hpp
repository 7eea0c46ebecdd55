// Where in which page each layer has its keys and values.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "codec/kv_block.hpp"
#include "kv/page_groups.hpp"

namespace drywood {

/// Layers are dealt into groups of one window each, as large as groups of equal size can be, so
/// that one pool serves all and no page has unused room. Without windows there is one group.
/// A page holds one block for each of its group's layers and each KV head, in that order.
struct KvLayout {
  struct Place {
    std::size_t group = 0;
    std::size_t offset = 0;  ///< In bytes.
  };

  /// `windows` has one entry for each layer. One that covers the context counts as none.
  KvLayout(const codec::KvBlock& head_block, std::size_t heads,
           std::span<const std::size_t> windows, std::size_t context);

  codec::KvBlock block;
  std::size_t page_bytes = 0;
  kv::PageGroups groups;
  std::vector<Place> layers;
};

}  // namespace drywood
