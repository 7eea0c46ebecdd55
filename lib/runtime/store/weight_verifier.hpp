// Keeps pages out of the stores until the weights that computed them have passed a check that began
// afterwards.
#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "format/dw_file.hpp"
#include "store/transfer_context.hpp"

namespace drywood::store {

/// A pass compares every tensor with its checksum. The writers of all tiers share the passes, and
/// run them on their own threads. Passes take at most 1% of the time, unless `hurry` is called. It
/// is thread-safe.
class WeightVerifier {
 public:
  /// A moment by which a page had been computed.
  struct Stamp {
    std::uint64_t generation = 0;  ///< Calls of `reset` so far.
    std::uint64_t passes = 0;      ///< The passes that had begun.

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied 0 for a pointer.
    friend auto operator<=>(const Stamp&, const Stamp&) = default;
  };

  /// Both must outlive the verifier.
  WeightVerifier(const DwFile& file, const TransferContext& context);

  Stamp stamp() const noexcept;
  /// Waits for a pass that began after `stamp`, and returns whether pages with that stamp may be
  /// written. It returns false after damage, a repair or a `reset`, and once `stop` is set.
  bool approves(Stamp stamp, const std::stop_token& stop);
  /// The next pass runs as soon as a page needs it.
  void hurry() noexcept;

  /// Whether any page in the pool may be wrong. None is approved from then until `reset`.
  bool found_damage() const noexcept;
  void report_damage() noexcept;
  /// Call it when the pool has been purged, before any page is computed again.
  void reset() noexcept;

 private:
  void run_pass(std::unique_lock<std::mutex>& lock, const std::stop_token& stop) noexcept;

  const DwFile& file_;
  const TransferContext& context_;
  const std::span<const DwFile::CheckedTensor> tensors_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Stamp now_;
  std::uint64_t repair_epoch_;  // The file's, at the start of this generation.
  std::uint64_t passed_ = 0;    // The last pass that found no damage, counted from 1.
  bool running_ = false;
  bool hurried_ = false;
  bool damaged_ = false;
  SteadyClock::duration last_duration_{};
  SteadyClock::time_point due_{};
};

}  // namespace drywood::store
