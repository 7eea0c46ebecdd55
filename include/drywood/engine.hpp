// Generates text for any number of requests at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/backend.hpp"
#include "drywood/health.hpp"
#include "drywood/host.hpp"
#include "drywood/kv_store.hpp"
#include "drywood/model.hpp"
#include "drywood/request.hpp"
#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct EngineImpl;
}

struct EngineOptions {
  std::string isa{};                     ///< As in `BackendOptions`.
  std::size_t threads = 0;               ///< As in `BackendOptions`.
  std::shared_ptr<Executor> executor{};  ///< As in `BackendOptions`.
  bool low_priority = false;           ///< As in `BackendOptions`, also for the thread that steps.
  std::shared_ptr<Backend> backend{};  ///< Used instead of one made with the above.
  std::optional<std::size_t> context{};  ///< The most tokens in a request, its reply included.
  /// The most that `MemoryNeed::total` may be. Unless `kv_memory` is set, the KV cache shrinks to
  /// fit, down to one full context. A limit that is too small is `out_of_memory`.
  std::optional<std::size_t> memory{};
  /// The budget for pages, in bytes. By default it is 256 MiB or one full context, whichever is
  /// more, but no more than the machine and the process's limits can spare. See docs/api.md.
  std::optional<std::size_t> kv_memory{};
  std::optional<KvType> kv_type{};
  std::size_t chunk = 0;  ///< The most tokens in a step; 0 is 256.
  /// Prompts are read in pieces that keep a step within this time.
  Milliseconds step_target{100};
  /// The most requests that are computed at once; the others wait. Fewer run if `chunk` lacks a
  /// token, or the cache a page, for each of them.
  std::size_t max_running = 32;
  /// Requests that may wait. When the queue is full, one request ends as `busy`: the new one, or
  /// else the newest that has no token yet and whose tenant has more than its share.
  std::size_t max_queued = 1024;
  bool prefix_cache = true;
  bool merge_requests = true;  ///< Identical greedy or seeded requests are computed once.
  /// If false, the engine works only inside `step()` and while a host waits on a reply.
  bool own_thread = true;
  LogSink log{};
  /// Speculative decoding: draft tokens from earlier text and the model's own predictions, and
  /// verify them in the same step, whenever that is faster. The text stays the same. It is off with
  /// a float model or an inexact backend, where the text might change.
  bool speculate = true;
  /// A much smaller quantized model with the same vocabulary, which drafts too. Needs `speculate`.
  std::optional<Model> draft_model{};
  /// The budget for its pages, in bytes, beside `kv_memory`; by default, room for as many tokens.
  std::optional<std::size_t> draft_kv_memory{};
  HealthOptions health{};
  StoreOptions store{};
};

/// The most bytes that an engine and its models keep in memory: with the cache full and
/// `max_running` requests under way. A backend counts with what its `reserve` returns.
/// The prompts and replies themselves, a few bytes for each token, do not count.
struct MemoryNeed {
  std::size_t weights = 0;  ///< Shared by all engines, and if mapped all processes, that use them.
  std::size_t pages = 0;    ///< Taken as they are used.
  std::size_t working = 0;
  std::size_t total = 0;
};

/// Counts since the engine was made, and its state now.
struct EngineStats {
  std::uint64_t submitted = 0;
  std::uint64_t finished = 0;  ///< Including those that failed or were cancelled.
  std::uint64_t merged = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t steps = 0;
  std::uint64_t prefill_tokens = 0;  ///< Computed, not counting those from the cache.
  std::uint64_t cached_tokens = 0;
  std::uint64_t generated_tokens = 0;
  Milliseconds compute_time{};
  Milliseconds scheduling_time{};
  std::size_t queued = 0;  ///< Requests that wait to start, or to resume after a preemption.
  std::size_t running = 0;
  std::size_t pages = 0;
  std::size_t used_pages = 0;
  std::uint64_t drafted_tokens = 0;   ///< Draft tokens that were verified.
  std::uint64_t accepted_tokens = 0;  ///< Draft tokens that were accepted.
  HealthStats health{};
  StoreStats store{};
};

/// Batches whatever any thread submits; a request's tokens are those it would get alone.
/// Copies refer to the same engine. When the last one goes, unfinished requests are cancelled.
/// In a child of `fork()`, an inherited engine fails with `unavailable`, and may be destroyed.
class Engine {
 public:
  static Result<Engine> create(const Model& model, const EngineOptions& options = {});

  /// What `create` would need with the same arguments. Reads no weight: a model that was opened by
  /// mapping it has taken next to no memory yet. A backend in `options` must not be in use.
  static Result<MemoryNeed> memory_need(const Model& model, const EngineOptions& options = {});

  /// Returns at once.
  Reply submit(Request request) noexcept;

  /// `n` replies to one prompt, which is computed once. Reply `i` has the request's seed plus `i`,
  /// or without a seed a fresh one. Each calls the request's callbacks.
  Result<std::vector<Reply>> submit(const Request& request, std::size_t n);

  /// The log-probability that each text is what follows the prompt: the sum over its tokens. The
  /// prompt is computed once, and of its options only the tenant, the priorities, `adapter`,
  /// `deadline` and `cancel` count. It waits for the result.
  Result<std::vector<double>> score(const Request& prompt,
                                    const std::vector<std::string>& continuations);
  /// The same after raw text, as in `Request::prompt`.
  Result<std::vector<double>> score(std::string_view prompt,
                                    const std::vector<std::string>& continuations);

  /// Without `own_thread`: does one step of work, and returns whether any is left that is not
  /// paused. If a rest is due, it sleeps instead, for at most 250 ms. With `own_thread`: does
  /// nothing, and returns false.
  bool step() noexcept;

  /// Changes `HealthOptions::duty`, at once and from any thread. After a failure it is as it was.
  Status set_duty(double duty) noexcept;

  /// Waits until no page is waiting to be written, which on a busy engine includes later ones.
  /// Fails if that takes more than `limit`, or if a store's failure has cost pages since the last
  /// call. Pages that left the cache before their turn show only in `StoreStats::dropped_pages`.
  /// For any thread, but not from inside a step: from a backend, a store or the log.
  Status flush(Milliseconds limit) noexcept;

  EngineStats stats() const noexcept;
  const Model& model() const noexcept;

 private:
  friend detail::Access;
  explicit Engine(std::shared_ptr<detail::EngineImpl> impl) noexcept;
  std::shared_ptr<detail::EngineImpl> impl_;
};

}  // namespace drywood
