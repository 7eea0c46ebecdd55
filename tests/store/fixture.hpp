// A host's own store, in memory, which a test can stall and break.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "base/file.hpp"
#include "engine/fixture.hpp"
#include "support/random.hpp"

namespace drywood::test {

class MemoryStore final : public KvStore {
 public:
  // Use these only while no call is under way.
  std::map<std::string, std::string, std::less<>> values;
  std::size_t sent = 0;
  std::size_t cut_after = SIZE_MAX;  ///< Values that are sent before `get` fails.
  bool full = false;
  bool throws = false;

  /// While this is set, calls of that kind return only when they are stopped.
  void stall(bool reads, bool writes) {
    const std::lock_guard lock(mutex_);
    stall_reads_ = reads;
    stall_writes_ = writes;
    changed_.notify_all();
  }

  void await_stalled_call() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stalled_ != 0; });
  }

  /// Waits until a call of `get` has delivered all its values.
  void await_delivery() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::minutes(2), [&] { return delivered_; });
  }

  std::string description() const override { return "in memory"; }

  Status find(std::span<const std::string_view> names, std::span<bool> found,
              const std::stop_token& /*stop*/) override {
    if (throws) throw std::runtime_error("out of order");
    const std::lock_guard lock(mutex_);
    for (std::size_t i = 0; i < names.size(); ++i) found[i] = values.contains(names[i]);
    return {};
  }

  Status get(std::span<const std::string_view> names, std::size_t /*max_bytes*/,
             const Receiver& receive, const std::stop_token& stop) override {
    for (std::size_t i = 0; i < names.size(); ++i) {
      std::unique_lock lock(mutex_);
      if (!pass(lock, stall_reads_, stop)) return Error{ErrorCode::cancelled, "stopped"};
      if (sent == cut_after) return Error{ErrorCode::unavailable, "the link was cut"};
      const auto found = values.find(names[i]);
      if (found == values.end()) continue;
      const std::string value = found->second;
      ++sent;
      lock.unlock();
      receive(i, text_bytes(value));
    }
    const std::lock_guard lock(mutex_);
    delivered_ = true;
    changed_.notify_all();
    return {};
  }

  Status put(std::span<const Entry> entries, const std::stop_token& stop) override {
    std::unique_lock lock(mutex_);
    if (!pass(lock, stall_writes_, stop)) return Error{ErrorCode::cancelled, "stopped"};
    if (full) return Error{ErrorCode::out_of_memory, "no room"};
    for (const Entry& entry : entries) values[std::string(entry.name)] = as_text(entry.value);
    return {};
  }

 private:
  bool pass(std::unique_lock<std::mutex>& lock, const bool& stalls, const std::stop_token& stop) {
    if (!stalls) return true;
    ++stalled_;
    changed_.notify_all();
    const bool resumed = changed_.wait(lock, stop, [&] { return !stalls; });
    --stalled_;
    return resumed;
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool stall_reads_ = false;
  bool stall_writes_ = false;
  bool delivered_ = false;
  std::size_t stalled_ = 0;
};

constexpr Milliseconds patience = std::chrono::minutes(2);

/// It always waits for the store, so that what it fetches does not depend on the machine's load.
inline EngineOptions patient(std::shared_ptr<KvStore> store, EngineOptions options = {}) {
  options.threads = 1;
  options.store.tiers.push_back(std::move(store));
  options.store.wait = patience;
  options.store.flush_limit = patience;
  return options;
}

inline Request stored_request(std::size_t tokens, std::uint64_t seed = 1) {
  return {.tokens = Random(seed).tokens(tokens, 259), .options = sampled(3)};
}

/// On an engine that goes when the request has ended, as in a short-lived process.
inline Completion answer(const EngineOptions& options, const Request& request,
                         const Model& model = shared_model()) {
  return unwrap(Engine::create(model, options)).submit(request).wait();
}

inline std::shared_ptr<MemoryStore> filled_store(const Request& request) {
  auto store = std::make_shared<MemoryStore>();
  unwrap(answer(patient(store), request).status);
  return store;
}

}  // namespace drywood::test
