// Goes round a model's tensors and a pool's pages, comparing each with its checksum.
#pragma once

#include <cstdint>
#include <span>

#include "format/dw_file.hpp"
#include "kv/page_pool.hpp"

namespace drywood::health {

/// What failed its checksum.
struct Flaw {
  const DwFile::CheckedTensor* tensor = nullptr;
  bool page = false;

  explicit operator bool() const noexcept { return tensor != nullptr || page; }
};

/// It allocates nothing. For the pool's thread.
class Scrubber {
 public:
  /// Both must outlive the scrubber. A float model has no file.
  Scrubber(const DwFile* file, const kv::PagePool& pool);

  /// Checks the next tensor or page.
  Flaw next() noexcept;
  /// How many calls of `next` come round to the same place.
  std::size_t cycle_length() const noexcept { return tensors_.size() + pool_.touched(); }
  std::uint64_t cycles() const noexcept { return cycles_; }

  /// These check all at once, and leave the round where it is.
  Flaw check_weights() const noexcept { return check(0, tensors_.size()); }
  Flaw check_all() const noexcept { return check(0, cycle_length()); }

 private:
  Flaw check(std::size_t first, std::size_t end) const noexcept;

  std::span<const DwFile::CheckedTensor> tensors_;
  const kv::PagePool& pool_;
  std::size_t place_ = 0;
  std::uint64_t cycles_ = 0;
};

}  // namespace drywood::health
