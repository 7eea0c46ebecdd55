// Chooses the engine or upstream server that answers each request.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "drywood/engine.hpp"
#include "drywood/host.hpp"
#include "drywood/request.hpp"
#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct RouterImpl;
}

/// What an endpoint says of itself. What it does not know stays empty, 0 or false.
struct EndpointInfo {
  /// Endpoints that agree in both of these give the same bytes for the same seeded request, so one
  /// may finish another's reply. An empty fingerprint agrees with none.
  std::string fingerprint{};
  std::string settings{};   ///< Stands for all else that the text depends on. Only compared.
  std::size_t context = 0;  ///< The most tokens in a request, its reply included.
  bool greedy = false;      ///< A request that sets no temperature is greedy.
  std::size_t running = 0;  ///< Requests, from all its clients.
  std::size_t queued = 0;
  std::size_t max_running = 0;
  std::size_t cache_tokens = 0;  ///< What its prefix cache holds when it is full.
  double heat = 0;               ///< From 0, cool, to 1, at its limit.
};

/// One model somewhere else, such as on a server. A router calls it on threads of its own, many at
/// once, and may wait in it. An exception counts as a failure of the endpoint.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  /// Runs the request to its end. Hands each piece of text, in whole UTF-8 characters, to
  /// `request.options.on_text`: in order, one at a time, and not after returning. Text that is only
  /// in the result counts as a last piece. Returns soon once `request.options.cancel` is set, and
  /// gives up by itself on a peer that has gone silent. `on_done` and `deadline` are never set.
  /// Reasoning and tool calls go in the result, and to stream them, to `on_event` as well.
  ///
  /// The error code decides what the router does next:
  /// - `invalid_argument`, `limit_exceeded`, `deadline_exceeded`: the request fails.
  /// - `busy`, `context_full`, `out_of_memory`, `unsupported`: it tries another endpoint.
  /// - `internal`: it tries another, and counts a failure against this one only if that answers.
  /// - any other, usually `unavailable`: it tries another, and counts a failure against this one.
  virtual Completion generate(const Request& request) = 0;

  /// The health check: an error means that the endpoint is down. Called before the first request
  /// and then every `RouterOptions::probe_interval`. Returns soon once `cancel` is set.
  virtual Result<EndpointInfo> probe(const std::stop_token& /*cancel*/) { return EndpointInfo{}; }

  /// What the router calls. Override it to have the work rest while `paused()` is true, which is
  /// while every reply that waits for it is paused.
  virtual Completion generate_pausable(const Request& request,
                                       const std::function<bool()>& /*paused*/) {
    return generate(request);
  }
};

/// One place that can answer. Give exactly one of `engine`, `path`, `load` and `remote`.
struct EndpointOptions {
  std::string model{};  ///< The name that requests use. Endpoints that share it are replicas.
  std::string name{};   ///< Unique. By default the model's, and for later replicas "MODEL#2", ….
  std::optional<Engine> engine{};  ///< Never unloaded, and outside the memory budget.
  std::filesystem::path path{};    ///< A model to open at its first use, and after each unloading.
  EngineOptions engine_options{};  ///< For `path`.
  /// Like `path`, for a host that makes the engine itself. Called on a thread of the router.
  std::function<Result<Engine>()> load{};
  std::shared_ptr<Endpoint> remote{};
};

struct RouterOptions {
  /// The first model that is not the small one is the default.
  std::vector<EndpointOptions> endpoints{};
  std::string small_model{};     ///< The one for `non_core` and `automatic` requests, if any.
  double escalated_share = 0.3;  ///< The target, from 0 to 1, among `automatic` requests.
  /// The budget, in bytes, for the `MemoryNeed::total` of the engines that the router loads.
  /// To make room it unloads the least recently used, once their requests have ended.
  std::optional<std::size_t> memory{};
  /// The most unfinished requests. Each takes a thread while a remote endpoint works on it. One
  /// more is refused as `busy`, unless another tenant has more requests: then that tenant's newest
  /// request without text ends as `busy` instead. Tenants named "GROUP/NAME" count as one against
  /// those of other groups.
  std::size_t max_requests = 1024;
  std::size_t max_attempts = 3;  ///< Endpoints of one model that a request may be sent to.
  bool merge_requests = true;    ///< Identical greedy or seeded requests are sent once.
  Milliseconds probe_interval{2000};
  /// After so many failures in a row an endpoint gets no requests for `cooldown`, and then one. If
  /// that fails too the pause doubles, up to 32 times `cooldown`. Coming back up ends a pause.
  std::size_t max_failures = 3;
  Milliseconds cooldown{1000};
  LogSink log{};
  /// `create` opens each endpoint that has `path` or `load`, and closes it again. One that cannot
  /// be opened or can never fit is then an error, and the others have their `info` from the start.
  bool try_loading = false;
};

enum class RequestClass {
  core,       ///< To the model that was asked for, or else it fails.
  non_core,   ///< To the small model, or else it fails.
  automatic,  ///< To the small model, and if that is not good enough to the one that was asked for.
};

struct RouteOptions {
  std::string model{};  ///< Empty for the default. An unknown one fails with `not_found`.
  /// In a router that has no small model, every class goes to `model`.
  RequestClass request_class = RequestClass::core;
  /// For `automatic`: sees the small model's whole answer before any of it is released, and returns
  /// false to escalate. It runs on a thread of the router, perhaps after the reply was cancelled or
  /// destroyed. If it throws, the request fails. Requests that have one are not merged.
  std::function<bool(const Completion&)> accept{};
  /// False holds the text back until it is whole, so that any replica can take over from another.
  bool stream = true;
};

enum class EndpointState {
  ready,
  unloaded,  ///< It is not loaded, or is still loading.
  down,      ///< Its last health check failed.
  paused,    ///< It failed `max_failures` times in a row, and has not succeeded since.
};

struct EndpointStatus {
  std::string name{};
  std::string model{};
  EndpointState state = EndpointState::ready;
  EndpointInfo info{};             ///< Of a remote one, at its last health check that passed.
  std::optional<Engine> engine{};  ///< If local and loaded. While it is held, it keeps its memory.
  std::size_t in_flight = 0;
  std::uint64_t requests = 0;
  std::uint64_t failures = 0;
};

struct ModelStatus {
  std::string name{};
  bool available = false;  ///< Some endpoint is ready or unloaded, or due for another try.
  /// Its endpoints as one, to tell another router: loads and sizes are summed, context and heat are
  /// the least, and there is a fingerprint only if all of them agree.
  EndpointInfo info{};
};

/// Counts since the router was made, and its state now.
struct RouterStats {
  std::uint64_t submitted = 0;
  std::uint64_t finished = 0;  ///< Including those that failed or were cancelled.
  std::uint64_t merged = 0;
  std::uint64_t failovers = 0;  ///< Times that a request went on to another replica.
  std::uint64_t replays = 0;    ///< Of those, the ones that had already released text.
  std::uint64_t judged = 0;     ///< `automatic` requests that were kept or escalated.
  std::uint64_t escalated = 0;
  std::uint64_t loads = 0;
  std::uint64_t unloads = 0;
  std::size_t memory = 0;             ///< In bytes, as counted against the budget.
  std::vector<ModelStatus> models{};  ///< In the order of their first endpoints.
  std::vector<EndpointStatus> endpoints{};
};

/// Sends each request to the replica that should give its first token soonest, and to another if
/// that fails. Safe to share between threads; with only local endpoints it uses no CPU while idle.
/// Copies refer to the same router. When the last one goes, unfinished requests are cancelled, and
/// it waits for the calls to endpoints that are under way.
class Router {
 public:
  /// Waits for no endpoint, and loads nothing unless `try_loading` is set.
  static Result<Router> create(const RouterOptions& options);

  /// Returns at once. The reply behaves as an engine's, and its `route` says who answered and why.
  /// It fails with `unavailable` if no endpoint of the model could be reached, or none could finish
  /// what another began. Counts, and a remote endpoint's tokens, arrive at the end, so a reply
  /// that is cancelled or passes its deadline lacks them.
  Reply submit(Request request, RouteOptions route = {}) noexcept;
  /// `n` replies to one prompt, as from `Engine::submit`.
  Result<std::vector<Reply>> submit(const Request& request, std::size_t n,
                                    const RouteOptions& route = {});

  /// Waits for no endpoint, and for no model that is loading.
  Result<RouterStats> stats() const;

 private:
  friend detail::Access;
  explicit Router(std::shared_ptr<detail::RouterImpl> impl) noexcept;
  std::shared_ptr<detail::RouterImpl> impl_;
};

}  // namespace drywood
