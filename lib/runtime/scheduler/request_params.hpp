// The scheduler's settings, the requests that it takes, and the listener that gets the results.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/hash.hpp"
#include "drywood/adapter.hpp"
#include "drywood/result.hpp"
#include "drywood/sampler.hpp"
#include "request/output.hpp"
#include "sampling/token_sampler.hpp"
#include "scheduler/cost_model.hpp"
#include "scheduler/drafter.hpp"
#include "scheduler/kv_connector.hpp"

namespace drywood::scheduler {

struct Settings {
  std::size_t vocabulary = 0;
  std::size_t chunk = 0;        ///< The most tokens in a step.
  std::size_t max_running = 0;  ///< From 1 to `chunk`.
  Time step_target = 0;
  bool prefix_cache = true;
  /// The root of the cache keys: a hash of all that pages depend on, except tokens.
  Hash128 root{};
  /// The drafters, cheapest first, or none for no speculation. They must outlive the scheduler.
  std::vector<Drafter*> drafters{};
  bool check_finite = false;  ///< A row of logits with NaN or an infinity is a fault.
  bool hold = false;          ///< Outputs and pages are held back until an audit has passed.
  /// After a fault, outputs that were already released are computed again and compared.
  bool replay = false;
  KvConnector* connector = nullptr;   ///< Needs the prefix cache, and must outlive the scheduler.
  const TokenRules* rules = nullptr;  ///< The model's rules. They must outlive the scheduler.
  /// When a job ends, pages that no job holds are given back to the system down to this many.
  std::size_t idle_pages = SIZE_MAX;
  /// The tokens that end a message. Later prompts tend to part from an earlier one after them.
  std::span<const Token> turn_ends{};
  double expert_share = 0;  ///< As for `CostModel`.
  std::shared_ptr<SamplerScratch> sampler_scratch = std::make_shared<SamplerScratch>();
};

/// The most rows that drafts add to a step.
constexpr std::size_t max_draft_rows = 48;
/// The most draft tokens that a job gets in one step.
constexpr std::size_t max_draft = 15;

/// The most rows of logits in a step. It is never so few that scoring a prompt would crawl.
inline std::size_t max_logit_rows(const Settings& settings) noexcept {
  // A replay feeds released tokens back in the rows of drafts.
  const bool has_drafts = !settings.drafters.empty() || settings.replay;
  const std::size_t drafts = has_drafts ? max_draft * settings.max_running : 0;
  return std::max<std::size_t>(settings.max_running + std::min(drafts, max_draft_rows), 16);
}

/// Everything that determines the tokens of a reply.
struct RequestParams {
  std::vector<Token> prompt{};       ///< Not empty.
  std::size_t max_tokens = 0;        ///< The prompt and this many tokens fit the context.
  SamplingOptions sampling{};        ///< Every field is set.
  std::vector<Token> stop_tokens{};  ///< Sorted.
  bool logprobs = false;
  std::string tenant{};
  /// Requests with equal keys are merged into one job. It is empty for a request that samples
  /// without a seed.
  std::string merge_key{};
  LogitOptions logits{};
  std::size_t top_logprobs = 0;
  std::size_t prompt_logprobs =
      0;  ///< How many of the prompt's last tokens to score; not the first.
  Adapter adapter{};

  bool stops_at(Token token) const noexcept {
    return std::ranges::binary_search(stop_tokens, token);
  }
};

struct Ending {
  Status status{};
  bool stopped = false;  ///< It ended at a stop token or with its constraint, not at `max_tokens`.
  std::uint64_t logits_hash = 0;
};

/// Receives the results of one request. It must not call the scheduler.
class Listener {
 public:
  virtual ~Listener() = default;
  /// A job rests while all of its requests are paused.
  virtual bool paused() const noexcept { return false; }
  virtual void on_phase(Phase phase, std::size_t cached_tokens) noexcept = 0;
  /// Called once, before any output, if the request asked for them.
  virtual void on_prompt_logprobs(std::span<const Output> scores) noexcept = 0;
  virtual void on_output(const Output& output) noexcept = 0;
  /// The last call, unless the caller was removed before.
  virtual void on_end(const Ending& ending) noexcept = 0;
};

/// Orders one tenant's requests. The lesser goes first: higher priorities, then earlier arrival.
struct Rank {
  int priority = 0;
  int tenant_priority = 0;
  std::uint64_t id = 0;  ///< Identifies the request, and rises in order of arrival.

  friend bool operator<(const Rank& a, const Rank& b) noexcept {
    return std::tie(b.priority, b.tenant_priority, a.id) <
           std::tie(a.priority, a.tenant_priority, b.id);
  }
};

struct Caller {
  Rank rank{};
  std::optional<Time> deadline{};
  std::shared_ptr<Listener> listener{};
};

/// How many outputs a buffer makes room for at the start. A longer reply grows it by doubling.
constexpr std::size_t reserved_outputs(const RequestParams& params) noexcept {
  return params.max_tokens < 4096 ? params.max_tokens : 4096;
}

}  // namespace drywood::scheduler
