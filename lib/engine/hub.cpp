#include "engine/hub.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "engine/reply_impl.hpp"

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

bool Hub::make_room_for(const Lock& lock, const std::string& tenant) noexcept {
  const auto own = live_by_tenant.find(tenant);
  const auto most =
      std::ranges::max_element(live_by_tenant, {}, [](const auto& entry) { return entry.second; });
  if (most->second < (own == live_by_tenant.end() ? 0 : own->second) + 2) return false;
  const auto victim = std::find_if(live.rbegin(), live.rend(), [&](const auto& reply) {
    return reply->tenant() == most->first && !reply->begun(lock);
  });
  if (victim == live.rend()) return false;
  (*victim)->end(lock, guard([] {
                   fail(ErrorCode::busy,
                        "the queue is full, and this request's place went to a tenant that had "
                        "fewer; try again later");
                 }));
  return true;
}

void Hub::log(LogLevel level, std::string_view line) const noexcept {
  // A log that throws leaves nowhere to say so.
  if (log_sink) static_cast<void>(guard([&] { log_sink(level, line); }));
}

}  // namespace drywood::engine
