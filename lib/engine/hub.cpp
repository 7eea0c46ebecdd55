#include "engine/hub.hpp"

#include <utility>

#include "base/error.hpp"

namespace drywood::engine {
namespace {

// One starts only when all the others are inside a callback.
constexpr std::size_t max_callback_threads = 256;

}  // namespace

Hub::Hub(bool own_thread, LogSink sink)
    : stepped(!own_thread),
      log_sink(std::move(sink)),
      callbacks(std::make_shared<Lane>(own_thread ? max_callback_threads : 0)) {}

void Hub::step(Lock& lock) noexcept {
  changed.wait(lock, [&] { return !stepping; });
  if (!closing) {
    stepping = true;
    lock.unlock();
    engine_step();
    lock.lock();
    stepping = false;
    changed.notify_all();
  }
  // Outside the turn, so that a callback may step, wait, or destroy the engine.
  run_callbacks(lock);
}

void Hub::run_callbacks(Lock& lock) const noexcept {
  lock.unlock();
  callbacks->drain();
  lock.lock();
}

void Hub::rouse(const Lock& /*lock*/) noexcept {
  roused = true;
  changed.notify_all();
}

bool Hub::await_pages(Lock& lock) noexcept {
  if (!resume_at || roused || closing || !ended.empty() || (stepped && !callbacks->empty())) {
    return false;
  }
  const Clock::time_point until = *resume_at;
  if (until <= Clock::now()) return false;
  changed.wait_until(lock, until);
  return true;
}

void Hub::log(LogLevel level, std::string_view line) const noexcept {
  // A log that throws leaves nowhere to say so.
  if (log_sink) static_cast<void>(guard([&] { log_sink(level, line); }));
}

}  // namespace drywood::engine
