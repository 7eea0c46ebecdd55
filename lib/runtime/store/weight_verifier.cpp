#include "store/weight_verifier.hpp"

#include <algorithm>
#include <utility>

namespace drywood::store {
namespace {

// The pause after a pass, in multiples of its duration.
constexpr int pause_factor = 100;

}  // namespace

WeightVerifier::WeightVerifier(const DwFile& file, const TransferContext& context)
    : file_(file),
      context_(context),
      tensors_(file.checked_tensors()),
      repair_epoch_(file.repair_epoch()) {}

WeightVerifier::Stamp WeightVerifier::stamp() const noexcept {
  const std::lock_guard lock(mutex_);
  return now_;
}

bool WeightVerifier::approves(Stamp stamp, const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] {
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  });
  std::unique_lock lock(mutex_);
  while (stamp.generation == now_.generation && !damaged_ && !stop.stop_requested()) {
    if (passed_ > stamp.passes) return true;
    if (running_) {
      changed_.wait(lock);
    } else if (!hurried_ && SteadyClock::now() < due_) {
      changed_.wait_until(lock, SteadyClock::time_point(due_));
    } else {
      run_pass(lock, stop);
    }
  }
  return false;
}

void WeightVerifier::run_pass(std::unique_lock<std::mutex>& lock,
                              const std::stop_token& stop) noexcept {
  ++now_.passes;
  const Stamp pass = now_;
  running_ = true;
  hurried_ = false;
  lock.unlock();
  const auto start = SteadyClock::now();
  const auto bad = std::ranges::find_if(tensors_, [&](const DwFile::CheckedTensor& tensor) {
    return stop.stop_requested() || !tensor.intact_if_used();
  });
  const auto end = SteadyClock::now();
  const bool stopped = stop.stop_requested();
  if (bad != tensors_.end() && !stopped) {
    static_cast<void>(guard([&] {
      context_.log(LogLevel::warning,
                   format_text("fault: {}: tensor {} fails its checksum, so no page is stored",
                               file_.name(), bad->name));
    }));
  }
  lock.lock();
  running_ = false;
  changed_.notify_all();
  // Use the shorter of the last two passes, so that one delayed pass does not suspend the writes
  // for long.
  due_ = end + pause_factor * std::min(end - start, std::exchange(last_duration_, end - start));
  if (stopped || pass.generation != now_.generation) return;
  if (bad == tensors_.end() && file_.unrepaired_since(repair_epoch_)) {
    passed_ = pass.passes;
  } else {
    damaged_ = true;
  }
}

void WeightVerifier::hurry() noexcept {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(hurried_, true)) changed_.notify_all();
}

bool WeightVerifier::found_damage() const noexcept {
  const std::lock_guard lock(mutex_);
  return damaged_;
}

void WeightVerifier::report_damage() noexcept {
  const std::lock_guard lock(mutex_);
  damaged_ = true;
  changed_.notify_all();
}

void WeightVerifier::reset() noexcept {
  const std::lock_guard lock(mutex_);
  ++now_.generation;
  repair_epoch_ = file_.repair_epoch();
  damaged_ = false;
  changed_.notify_all();
}

}  // namespace drywood::store
