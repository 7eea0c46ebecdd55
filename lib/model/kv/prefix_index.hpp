// The index of the prefix cache, which finds cached pages by a hash chain over their tokens.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "base/hash.hpp"
#include "base/memory.hpp"
#include "drywood/tokenizer.hpp"

namespace drywood::kv {

constexpr std::size_t page_tokens = 32;

/// Derives a separate root of keys for whatever `salt` names, such as a tenant.
Hash128 salted_key(const Hash128& root, std::string_view salt) noexcept;

/// The root for the pages that are computed under the adapter with this fingerprint, if any.
inline Hash128 adapted_key(const Hash128& root, std::string_view adapter) noexcept {
  return adapter.empty() ? root : salted_key(salted_key(root, "adapter"), adapter);
}

/// The key of the page that holds `tokens` (at most `page_tokens`) after the page keyed `parent`.
Hash128 page_key(const Hash128& parent, std::span<const Token> tokens) noexcept;

/// The parent key of a group's page, given the key of the block before it. Block keys depend on
/// tokens only, so the chain is unbroken where a sliding window's pages have been released.
constexpr Hash128 group_key(const Hash128& key, std::size_t group) noexcept {
  return {key.low, key.high ^ group};
}

/// Identifies a full page outside the pool. Equal ids mean equal bytes.
struct PageId {
  Hash128 root;    ///< The root of the tenant's key chain.
  Hash128 parent;  ///< The page's parent key in the prefix index.
  std::array<Token, page_tokens> tokens;
};

/// Takes the first `page_tokens` of `tokens`.
PageId make_page_id(const Hash128& root, const Hash128& parent,
                    std::span<const Token> tokens) noexcept;

/// Maps keys to page numbers. It never uses the heap, and takes memory only as pages are inserted.
class PrefixIndex {
 public:
  struct Match {
    std::size_t page = 0;
    std::size_t tokens = 0;  ///< The length of the common prefix; 0 is a miss.
  };

  explicit PrefixIndex(std::size_t pages);

  /// `page` must not be in the index. It holds `tokens`: at least one, and perhaps not a full page.
  void insert(std::size_t page, const Hash128& parent, std::span<const Token> tokens) noexcept;
  void erase(std::size_t page) noexcept;

  std::size_t bytes() const noexcept { return entries_.size() + buckets_.size(); }
  bool contains(std::size_t page) const noexcept { return entry(page).count != 0; }
  const Hash128& key(std::size_t page) const noexcept { return entry(page).key; }

  /// The page that holds exactly `tokens` after `parent`.
  std::optional<std::size_t> find(const Hash128& parent,
                                  std::span<const Token> tokens) const noexcept;

  /// The page after `parent` that has the longest common prefix with `tokens`. If no page matches
  /// exactly, only the newest few candidates are compared, which bounds the time.
  Match find_longest(const Hash128& parent, std::span<const Token> tokens) const noexcept;

 private:
  // Each entry is on two hash chains: that of its key, and that of its parent and first token.
  enum Chain { by_key, by_start };

  // An absent entry is all zeros, so an untouched `Buffer` is an empty index.
  struct Entry {
    Hash128 key;
    Hash128 parent;
    std::array<Entry*, 2> next;
    std::array<Entry**, 2> link;  // The pointer that points to this entry.
    std::size_t count;
    std::array<Token, page_tokens> tokens;
  };

  Entry& entry(std::size_t page) const noexcept { return entries_.as<Entry>()[page]; }
  std::size_t number(const Entry* found) const noexcept;
  Entry*& bucket(Chain chain, const Hash128& hash) const noexcept;

  std::size_t buckets_per_chain_;
  Buffer entries_;
  Buffer buckets_;
};

}  // namespace drywood::kv
