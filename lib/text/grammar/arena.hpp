// A stack whose top is kept by its user. A parser's cursor holds the tops of its arenas, so going
// back to an earlier cursor frees all that was added since, at no cost.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "grammar/limits.hpp"

namespace drywood::grammar {

/// A run of an arena's elements.
struct Extent {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;

  std::uint32_t size() const noexcept { return end - begin; }
  bool empty() const noexcept { return begin == end; }
};

template <class T>
class Arena {
 public:
  /// Returns the new element's index. References and spans into the arena become invalid.
  std::uint32_t push(std::uint32_t& top, T value) {
    if (top == size_) grow();
    elements_[top] = value;
    return top++;
  }

  T& operator[](std::uint32_t index) noexcept { return elements_[index]; }
  const T& operator[](std::uint32_t index) const noexcept { return elements_[index]; }
  std::span<T> operator[](Extent run) noexcept {
    return {elements_.data() + run.begin, run.size()};
  }
  std::span<const T> operator[](Extent run) const noexcept {
    return {elements_.data() + run.begin, run.size()};
  }

 private:
  void grow() {
    const std::size_t size = size_ == 0 ? 32 : std::size_t{2} * size_;
    if (size * sizeof(T) > max_state_bytes) fail_state_memory();
    elements_.resize(size);
    size_ = static_cast<std::uint32_t>(size);
  }

  std::vector<T> elements_;
  std::uint32_t size_ = 0;
};

}  // namespace drywood::grammar
