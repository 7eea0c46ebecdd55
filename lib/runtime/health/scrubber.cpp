#include "health/scrubber.hpp"

namespace drywood::health {

Scrubber::Scrubber(const DwFile* file, const kv::PagePool& pool) : pool_(pool) {
  if (file != nullptr) tensors_ = file->checked_tensors();
}

Corruption Scrubber::next() noexcept {
  if (cycle_length() == 0) return {};
  const Corruption corruption = check(position_, position_ + 1);
  if (++position_ == cycle_length()) {
    position_ = 0;
    ++cycles_;
  }
  return corruption;
}

Corruption Scrubber::check(std::size_t first, std::size_t end) const noexcept {
  for (std::size_t i = first; i < end; ++i) {
    if (i < tensors_.size()) {
      if (!tensors_[i].intact_if_used()) return {.tensor = &tensors_[i]};
    } else if (!pool_.intact(pool_.address(i - tensors_.size()))) {
      return {.page = true};
    }
  }
  return {};
}

}  // namespace drywood::health
