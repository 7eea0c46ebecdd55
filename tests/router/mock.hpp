// An endpoint whose answers a test writes, and ways to wait for other threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "drywood/router.hpp"
#include "support/test.hpp"

namespace drywood::test {

using Answer = std::function<Completion(const Request&)>;

class Mock final : public Endpoint {
 public:
  explicit Mock(Answer answer, EndpointInfo info = {"print", "settings"})
      : answer_(std::move(answer)), info_(std::move(info)) {}

  Completion generate(const Request& request) override {
    ++calls;
    return answer_(request);
  }
  Result<EndpointInfo> probe(const std::stop_token& /*cancel*/) override {
    if (down) return Error{ErrorCode::unavailable, "no route"};
    return info_;
  }

  std::atomic<int> calls = 0;
  std::atomic<bool> down = false;

 private:
  const Answer answer_;
  const EndpointInfo info_;
};

class Gate {
 public:
  void open() {
    const std::lock_guard lock(mutex_);
    open_ = true;
    opened_.notify_all();
  }
  /// False if it was cancelled instead.
  bool pass(const std::stop_token& cancel = {}) {
    std::unique_lock lock(mutex_);
    return opened_.wait(lock, cancel, [&] { return open_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any opened_;
  bool open_ = false;
};

inline Completion success(std::string text = {}) {
  return {.finish = Finish::stop, .text = std::move(text), .prompt_tokens = 7};
}

inline Completion failure(ErrorCode code) { return {Error{code, "it broke"}}; }

inline std::shared_ptr<Mock> saying(const std::string& text) {
  return std::make_shared<Mock>([=](const Request&) { return success(text); });
}

inline std::shared_ptr<Mock> failing(ErrorCode code) {
  return std::make_shared<Mock>([=](const Request&) { return failure(code); });
}

/// Says "first", and " second" once the gate opens.
inline std::shared_ptr<Mock> gated(Gate& gate) {
  return std::make_shared<Mock>([&gate](const Request& request) {
    request.options.on_text("first");
    if (!gate.pass(request.options.cancel)) return failure(ErrorCode::cancelled);
    request.options.on_text(" second");
    return success();
  });
}

/// Replicas of the model "m". While nothing tells them apart, they are chosen in this order.
inline Router router_of(const std::vector<std::shared_ptr<Endpoint>>& replicas,
                        RouterOptions options = {}) {
  for (const auto& replica : replicas) {
    options.endpoints.push_back({.model = "m", .remote = replica});
  }
  return unwrap(Router::create(options));
}

inline Request greedy(std::string prompt = "Hello") {
  return {.prompt = std::move(prompt), .options = {.sampling = {.temperature = 0.0F}}};
}

inline RouterStats stats_of(const Router& router) { return unwrap(router.stats()); }

inline void eventually(const std::function<bool()>& holds) {
  for (int i = 0; i < 60'000 && !holds(); ++i) std::this_thread::sleep_for(Milliseconds(1));
  REQUIRE(holds());
}

}  // namespace drywood::test
