// Which KV page holds each layer's keys and values, and where in it.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "codec/kv_block.hpp"
#include "kv/page_pool.hpp"
#include "model/model_config.hpp"

namespace drywood {

/// Layers with the same window, KV heads and head size form groups. A page holds one block for each
/// layer of one group and each KV head, in that order. All pages have one size, so that one pool
/// serves every group: the size that leaves the least padding and, of those, the largest. If all
/// layers have the same heads there is no padding, and without windows there is then one group.
struct KvLayout {
  struct Place {
    std::size_t group = 0;
    std::size_t offset = 0;  ///< In bytes.
  };

  /// A window that covers the whole `context` counts as none.
  KvLayout(KvType kv_type, std::span<const LayerSpec> specs, std::size_t context);

  /// Zeroes the padding of the pages that start at `position`, if any do. It would otherwise keep
  /// the keys and values of the page's last owner, and carry them into snapshots and stores.
  void clear_padding(kv::PageTables tables, std::size_t position) const noexcept;

  KvType type;
  std::size_t page_bytes = 0;
  kv::PageGroups groups;
  std::vector<codec::KvBlock> blocks;   ///< For each group, the format of one head.
  std::vector<std::size_t> used_bytes;  ///< For each group, where the padding starts.
  std::vector<Place> layers;  ///< One that shares keys and values has the place of its source.
  kv::StateLayout states;
};

}  // namespace drywood
