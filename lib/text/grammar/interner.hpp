// Numbers the distinct lists that it is given, so that sets of states can be states themselves.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "base/hash.hpp"

namespace drywood::grammar {

template <class T>
class Interner {
 public:
  /// A new list gets the number `size()`.
  std::uint32_t intern(const std::vector<T>& list) {
    // Reserving first keeps the two tables in step if an allocation fails.
    if (lists_.size() == lists_.capacity()) lists_.reserve(2 * lists_.size() + 8);
    const auto [entry, added] = ids_.try_emplace(list, size());
    if (added) lists_.push_back(&entry->first);
    return entry->second;
  }

  /// The reference stays valid as more lists are added.
  const std::vector<T>& operator[](std::uint32_t id) const { return *lists_[id]; }
  std::uint32_t size() const noexcept { return static_cast<std::uint32_t>(lists_.size()); }

 private:
  static_assert(std::has_unique_object_representations_v<T>);
  struct Hash {
    std::size_t operator()(const std::vector<T>& list) const {
      return static_cast<std::size_t>(hash64(std::as_bytes(std::span(list))));
    }
  };

  std::unordered_map<std::vector<T>, std::uint32_t, Hash> ids_;
  std::vector<const std::vector<T>*> lists_;
};

}  // namespace drywood::grammar
