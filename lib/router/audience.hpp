// The callers that share one routed request.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "engine/reply_impl.hpp"

namespace drywood::router {

/// Safe to share between threads. Its lock is taken before the hub's.
class Audience {
 public:
  explicit Audience(std::uint64_t seed) noexcept : seed_(seed) {}

  /// A late caller gets the text so far at once. False once the request has ended or all have left.
  bool join(const std::shared_ptr<detail::ReplyImpl>& reply);
  /// Whether no caller is left.
  bool leave(const detail::ReplyImpl& reply) noexcept;

  /// Says where the request is being sent.
  void announce(const Route& route);
  /// Text is being written, though none may be released yet.
  void begin_text();
  void release(std::string_view text);
  bool has_text() const noexcept;
  /// Ends every reply, with the text that was released and the last route that was announced.
  void finish(const Completion& outcome) noexcept;

 private:
  struct Caller {
    std::shared_ptr<detail::ReplyImpl> reply;
    bool merged = false;
  };

  void inform(const Caller& caller) const;

  const std::uint64_t seed_;
  mutable std::mutex mutex_;
  std::vector<Caller> callers_;
  Route route_;
  std::string text_;
  bool begun_ = false;
  bool closed_ = false;
};

}  // namespace drywood::router
