#include "answer.hpp"

#include <fmt/format.h>

#include <ctime>
#include <random>
#include <utility>

namespace drywood::cli {

std::string random_id() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", device(), device(), device(), device());
}

Answer::Answer(Router& router, Query query)
    : created_(std::time(nullptr)), charge_(std::move(query.charge)) {
  Request& request = query.request;
  request.options.cancel = stop_.get_token();
  request.options.on_text = [this](std::string_view text) {
    const std::lock_guard lock(mutex_);
    ends_.push_back(text_.append(text).size());
    grown_.notify_all();
  };
  request.options.on_done = [this](const Completion& completion) {
    const std::lock_guard lock(mutex_);
    charge_.reset();
    completion_ = completion;
    if (why_cancelled_ && completion.finish == Finish::cancelled) {
      completion_->status = *why_cancelled_;
    }
    grown_.notify_all();
    ended_.notify_all();
  };
  reply_ = router.submit(std::move(request), std::move(query.route));
}

Answer::Extent Answer::await(std::size_t pieces, Clock::duration patience) const {
  std::unique_lock lock(mutex_);
  // One who waits for the end is not woken by every piece.
  (pieces == SIZE_MAX ? ended_ : grown_).wait_for(lock, patience, [&] {
    return completion_ || ends_.size() >= pieces;
  });
  return {ends_.size(), completion_ ? &*completion_ : nullptr};
}

std::string Answer::piece(std::size_t index) const {
  const std::lock_guard lock(mutex_);
  const std::size_t start = index == 0 ? 0 : ends_.at(index - 1);
  return text_.substr(start, ends_.at(index) - start);
}

std::string Answer::model() const {
  const std::lock_guard lock(mutex_);
  return completion_ ? completion_->route.model : reply_->route().model;
}

void Answer::cancel(Error why) {
  {
    const std::lock_guard lock(mutex_);
    why_cancelled_ = std::move(why);
  }
  stop_.request_stop();
}

std::size_t Answer::settle() {
  std::optional<Reply> reply;  // Goes after the lock, since it waits for `on_done` to return.
  const std::lock_guard lock(mutex_);
  reply = std::exchange(reply_, std::nullopt);
  return sizeof *this + text_.capacity() + ends_.capacity() * sizeof(std::size_t) +
         completion_->text.size() + completion_->tokens.size() * (sizeof(Token) + sizeof(float));
}

}  // namespace drywood::cli
