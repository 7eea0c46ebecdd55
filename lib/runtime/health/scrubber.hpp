// Memory scrubbing: cycles through a model's tensors and a pool's pages, and compares each with its
// checksum.
#pragma once

#include <cstdint>
#include <span>

#include "format/dw_file.hpp"
#include "kv/page_pool.hpp"

namespace drywood::health {

/// What failed its checksum.
struct Corruption {
  const DwFile::CheckedTensor* tensor = nullptr;
  bool page = false;

  explicit operator bool() const noexcept { return tensor != nullptr || page; }
};

/// It allocates nothing. Only the thread that may use the pool may call it.
class Scrubber {
 public:
  /// Both must outlive the scrubber. A float model has no file.
  Scrubber(const DwFile* file, const kv::PagePool& pool);

  /// Checks the next tensor or page.
  Corruption next() noexcept;
  /// How many calls of `next` make one full cycle.
  std::size_t cycle_length() const noexcept { return tensors_.size() + pool_.touched(); }
  std::uint64_t cycles() const noexcept { return cycles_; }

  /// These check everything at once, and do not advance the cycle.
  Corruption check_weights() const noexcept { return check(0, tensors_.size()); }
  Corruption check_all() const noexcept { return check(0, cycle_length()); }

 private:
  Corruption check(std::size_t first, std::size_t end) const noexcept;

  std::span<const DwFile::CheckedTensor> tensors_;
  const kv::PagePool& pool_;
  std::size_t position_ = 0;
  std::uint64_t cycles_ = 0;
};

}  // namespace drywood::health
