#include <utility>

#include "base/error.hpp"
#include "reply/reply_impl.hpp"

namespace drywood {

// Where a call may run callbacks, it holds a pointer of its own: one of them may destroy the reply.

Reply::Reply(std::shared_ptr<detail::ReplyImpl> impl) noexcept : impl_(std::move(impl)) {}
Reply::Reply(Reply&&) noexcept = default;

Reply& Reply::operator=(Reply&& other) noexcept {
  const Reply old(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Reply::~Reply() {
  // `impl_` stays set meanwhile, for a callback that is using this reply on another thread.
  if (impl_) impl_->abandon();
}

std::string_view Reply::next() noexcept {
  const auto impl = impl_;
  return impl ? impl->read(true) : std::string_view();
}

std::string_view Reply::poll() noexcept { return impl_ ? impl_->read(false) : std::string_view(); }

std::optional<ReplyEvent> Reply::event(std::size_t index,
                                       std::optional<Milliseconds> limit) const noexcept {
  const auto impl = impl_;
  return impl ? impl->event(index, limit ? limit->count() : never) : ReplyEvent();
}

bool Reply::done() const noexcept { return !impl_ || impl_->done(); }

const Completion& Reply::wait() & noexcept {
  if (const auto impl = impl_) return impl->wait();
  // There was no memory for the reply itself, or it has been moved from.
  static const Completion missing{Error{ErrorCode::out_of_memory, "no reply"}};
  return missing;
}

Completion Reply::wait() && noexcept {
  auto copy = guard([&] { return wait(); });
  return copy ? *std::move(copy) : Completion{Error{ErrorCode::out_of_memory, "out of memory"}};
}

void Reply::cancel() noexcept {
  if (impl_) impl_->cancel();
}

void Reply::pause() noexcept {
  if (impl_) impl_->set_paused(true);
}

void Reply::resume() noexcept {
  if (impl_) impl_->set_paused(false);
}

Route Reply::route() const noexcept {
  auto copy = guard([&] { return impl_ ? impl_->route() : Route(); });
  return copy ? *std::move(copy) : Route();
}

std::string_view to_string(RouteReason reason) noexcept {
  switch (reason) {
    case RouteReason::requested: return "requested";
    case RouteReason::non_core: return "non_core";
    case RouteReason::confident: return "confident";
    case RouteReason::low_confidence: return "low_confidence";
    case RouteReason::rejected: return "rejected";
    case RouteReason::small_failed: return "small_failed";
    case RouteReason::large_failed: return "large_failed";
  }
  return "unknown";
}

}  // namespace drywood
