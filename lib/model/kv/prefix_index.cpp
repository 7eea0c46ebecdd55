#include "kv/prefix_index.hpp"

#include <algorithm>

#include "base/checked.hpp"

namespace drywood::kv {
namespace {

constexpr std::size_t max_partial_candidates = 32;

Hash128 hash_pair(const Hash128& first, const Hash128& second) noexcept {
  const std::array pair{first, second};
  return hash128(std::as_bytes(std::span(pair)));
}

}  // namespace

Hash128 salted_key(const Hash128& root, std::string_view salt) noexcept {
  // The order is the opposite of `page_key`'s, so that no salt can give the key of a page of
  // tokens.
  return hash_pair(hash128(std::as_bytes(std::span(salt))), root);
}

Hash128 page_key(const Hash128& parent, std::span<const Token> tokens) noexcept {
  return hash_pair(parent, hash128(std::as_bytes(tokens)));
}

PageId make_page_id(const Hash128& root, const Hash128& parent,
                    std::span<const Token> tokens) noexcept {
  PageId id{root, parent, {}};
  std::copy_n(tokens.begin(), id.tokens.size(), id.tokens.begin());
  return id;
}

PrefixIndex::PrefixIndex(std::size_t pages)
    : buckets_per_chain_(std::max<std::size_t>(pages, 1)),
      entries_(checked_mul(pages, sizeof(Entry))),
      buckets_(checked_mul(buckets_per_chain_, 2 * sizeof(void*))) {}

std::size_t PrefixIndex::number(const Entry* found) const noexcept {
  return static_cast<std::size_t>(found - entries_.as<Entry>());
}

PrefixIndex::Entry*& PrefixIndex::bucket(Chain chain, const Hash128& hash) const noexcept {
  return buckets_.as<Entry*>()[hash.low % buckets_per_chain_ * 2 + chain];
}

void PrefixIndex::insert(std::size_t page, const Hash128& parent,
                         std::span<const Token> tokens) noexcept {
  Entry& added = entry(page);
  added.key = page_key(parent, tokens);
  added.parent = parent;
  added.count = tokens.size();
  std::copy(tokens.begin(), tokens.end(), added.tokens.begin());
  for (const Chain chain : {by_key, by_start}) {
    Entry*& head = bucket(chain, chain == by_key ? added.key : page_key(parent, tokens.first(1)));
    added.next[chain] = head;
    added.link[chain] = &head;
    if (head != nullptr) head->link[chain] = &added.next[chain];
    head = &added;
  }
}

void PrefixIndex::erase(std::size_t page) noexcept {
  Entry& gone = entry(page);
  for (const Chain chain : {by_key, by_start}) {
    *gone.link[chain] = gone.next[chain];
    if (gone.next[chain] != nullptr) gone.next[chain]->link[chain] = gone.link[chain];
  }
  gone.count = 0;
}

std::optional<std::size_t> PrefixIndex::find(const Hash128& parent,
                                             std::span<const Token> tokens) const noexcept {
  for (const Entry* at = bucket(by_key, page_key(parent, tokens)); at != nullptr;
       at = at->next[by_key]) {
    if (at->parent == parent && at->count == tokens.size() &&
        std::equal(tokens.begin(), tokens.end(), at->tokens.begin())) {
      return number(at);
    }
  }
  return std::nullopt;
}

PrefixIndex::Match PrefixIndex::find_longest(const Hash128& parent,
                                             std::span<const Token> tokens) const noexcept {
  if (tokens.empty()) return {};
  if (const auto page = find(parent, tokens)) return {*page, tokens.size()};
  Match best;
  const Entry* at = bucket(by_start, page_key(parent, tokens.first(1)));
  for (std::size_t seen = 0; at != nullptr && seen < max_partial_candidates;
       at = at->next[by_start], ++seen) {
    if (at->parent != parent) continue;
    const auto held = std::span(at->tokens).first(at->count);
    const auto end = std::mismatch(tokens.begin(), tokens.end(), held.begin(), held.end()).first;
    const auto shared = static_cast<std::size_t>(end - tokens.begin());
    if (shared > best.tokens) best = {number(at), shared};
  }
  return best;
}

}  // namespace drywood::kv
