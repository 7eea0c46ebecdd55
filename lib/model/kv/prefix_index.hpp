// Finds the pages that hold the start of a run of tokens.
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

/// The root of a key chain of its own for whatever `salt` names, such as a tenant.
Hash128 salted_key(const Hash128& root, std::string_view salt) noexcept;

/// The key of the page that holds `tokens` (at most `page_tokens`) after the page keyed `parent`.
Hash128 page_key(const Hash128& parent, std::span<const Token> tokens) noexcept;

/// The parent of a group's page, from the key of the block before it. The chain runs over tokens
/// alone, so it does not break where a window's pages are gone.
constexpr Hash128 group_key(const Hash128& key, std::size_t group) noexcept {
  return {key.low, key.high ^ group};
}

/// Maps keys to page numbers. It takes memory as pages enter it, and none from the heap.
class PrefixIndex {
 public:
  struct Match {
    std::size_t page = 0;
    std::size_t tokens = 0;  ///< How many lead both the page and the query; 0 is a miss.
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

  /// The page after `parent` that shares the longest start with `tokens`. Short of an exact match
  /// only the newest few candidates are compared, so that the time is bounded.
  Match find_longest(const Hash128& parent, std::span<const Token> tokens) const noexcept;

 private:
  // Each entry is on two hash chains: that of its key, and that of its parent and first token.
  enum Chain { by_key, by_start };

  // All zero bytes is an absent entry, so an untouched `Buffer` is an empty index.
  struct Entry {
    Hash128 key;
    Hash128 parent;
    std::array<Entry*, 2> next;
    std::array<Entry**, 2> link;  // The pointer that leads here.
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
