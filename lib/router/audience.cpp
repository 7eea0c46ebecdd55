#include "router/audience.hpp"

#include <utility>

#include "base/error.hpp"

namespace drywood::router {

void Audience::inform(const Caller& caller) const {
  Route route = route_;
  route.merged = caller.merged;
  caller.reply->set_route(std::move(route), seed_);
  if (route_.attempts == 0) return;
  caller.reply->enter(begun_ ? scheduler::Phase::decode : scheduler::Phase::prefill, 0);
}

bool Audience::join(const std::shared_ptr<detail::ReplyImpl>& reply) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  const Caller caller{reply, !callers_.empty()};
  inform(caller);
  reply->append(nullptr, text_);
  callers_.push_back(caller);
  return true;
}

bool Audience::leave(const detail::ReplyImpl& reply) noexcept {
  const std::lock_guard lock(mutex_);
  std::erase_if(callers_, [&](const Caller& caller) { return caller.reply.get() == &reply; });
  if (callers_.empty()) closed_ = true;
  return callers_.empty();
}

void Audience::announce(const Route& route) {
  const std::lock_guard lock(mutex_);
  route_ = route;
  for (const Caller& caller : callers_) inform(caller);
}

void Audience::begin_text() {
  const std::lock_guard lock(mutex_);
  begun_ = true;
  for (const Caller& caller : callers_) caller.reply->enter(scheduler::Phase::decode, 0);
}

void Audience::release(std::string_view text) {
  if (text.empty()) return;
  const std::lock_guard lock(mutex_);
  const bool first = !std::exchange(begun_, true);
  text_ += text;
  for (const Caller& caller : callers_) {
    if (first) caller.reply->enter(scheduler::Phase::decode, 0);
    // One caller's want of memory must not leave a gap in its text, or end the others'.
    Status status = guard([&] { caller.reply->append(nullptr, text); });
    if (!status) caller.reply->end(std::move(status));
  }
}

bool Audience::has_text() const noexcept {
  const std::lock_guard lock(mutex_);
  return !text_.empty();
}

void Audience::finish(const Completion& outcome) noexcept {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (const Caller& caller : callers_) {
    if (outcome.status) caller.reply->enter(scheduler::Phase::decode, 0);
    Status status = guard([&] {
      Completion own = outcome;
      if (caller.merged) own.cached_tokens = own.prompt_tokens;
      caller.reply->adopt(std::move(own));
    });
    if (!status) caller.reply->end(std::move(status));
  }
}

}  // namespace drywood::router
