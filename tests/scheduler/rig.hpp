// The real scheduler, pages and sampler around a fake model and a fake clock.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "request/fields.hpp"
#include "scheduler/scheduler.hpp"

namespace drywood::scheduler::fake {

constexpr std::size_t vocabulary = 16;
using Cell = std::uint64_t;  // The keys and values of one position.
using Logits = std::array<float, vocabulary>;

/// The first position that the token at `position` reads.
inline std::size_t window_start(std::size_t window, std::size_t position) {
  return window == 0 || position < window ? 0 : position + 1 - window;
}

/// Like real keys and values, a cell depends on all the tokens up to its own, by way of both ends
/// of its window. `cell(group, position)` is where one lies.
template <class Cells>
void write_cells(const kv::PageGroups& groups, const Cells& cell, std::size_t position,
                 Token token) {
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const std::size_t start = window_start(groups.window(group), position);
    const Cell before =
        start == position ? group : cell(group, position - 1) + 2 * cell(group, start);
    cell(group, position) =
        (before ^ before >> 29) * 0x9E3779B97F4A7C15 + static_cast<Cell>(token) + 1;
  }
}

/// From exactly the cells in the windows of the token at `position`.
template <class Cells>
Logits logits_of(const kv::PageGroups& groups, const Cells& cell, std::size_t position) {
  std::uint64_t hash = 0;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (std::size_t at = window_start(groups.window(group), position); at <= position; ++at) {
      hash = hash * 3 + cell(group, at);
    }
  }
  hash = hash64(std::as_bytes(std::span(&hash, 1)));
  Logits logits{};
  for (std::size_t i = 0; i < vocabulary; ++i) logits[i] = static_cast<float>(hash >> 4 * i & 15);
  return logits;
}

/// Greedy, unless the caller changes it.
inline RequestParams work(std::vector<Token> prompt, std::size_t max_tokens) {
  return {.prompt = std::move(prompt),
          .max_tokens = max_tokens,
          .sampling = {0.0F, 0, 1.0F, 0.0F, 1.0F, 0}};
}

/// Lets the request share a job with those that are equal to it.
inline RequestParams mergeable(RequestParams params) {
  params.merge_key = merge_key({.tokens = params.prompt,
                                .options = {.max_tokens = params.max_tokens,
                                            .sampling = params.sampling,
                                            .stop_tokens = params.stop_tokens,
                                            .logprobs = params.logprobs,
                                            .tenant = params.tenant}});
  return params;
}

struct Record final : Listener {
  void on_phase(Phase next, std::size_t cached_tokens) noexcept override {
    phase = next;
    cached = cached_tokens;
  }
  void on_prompt_logprobs(std::span<const Output> /*scores*/) noexcept override {}
  void on_output(const Output& output) noexcept override {
    late_calls += ending ? 1 : 0;
    outputs.push_back(output);
  }
  void on_end(const Ending& given) noexcept override {
    late_calls += ending ? 1 : 0;
    ending = given;
  }
  bool failed_with(ErrorCode code) const {
    return ending && !ending->status && ending->status.error().code == code;
  }

  Phase phase = Phase::queued;
  std::size_t cached = 0;
  std::vector<Output> outputs;
  std::optional<Ending> ending;
  int late_calls = 0;
};

inline Settings settings() {
  return {.vocabulary = vocabulary, .chunk = 256, .max_running = 8, .step_target = 100};
}

class Rig {
 public:
  explicit Rig(std::size_t pages, const Settings& given = settings(),
               const kv::PageGroups& groups = kv::PageGroups())
      : pool(kv::page_tokens * sizeof(Cell), pages, groups), scheduler(pool, given) {}

  /// Callers get the ids 0, 1, 2 and so on.
  std::shared_ptr<Record> add(RequestParams added, int priority = 0,
                              std::optional<Time> deadline = {}, int tenant_priority = 0) {
    auto record = std::make_shared<Record>();
    scheduler.add({{priority, tenant_priority, next_id_++}, deadline, record},
                  merge ? mergeable(std::move(added)) : std::move(added));
    return record;
  }

  /// Returns how long the step took. One that fails has written garbage to its reserved positions.
  Time step(bool fails = false) {
    last = {};
    if (!scheduler.plan(now)) return 0;
    const Time drafting = scheduler.draft();
    const auto items = scheduler.items();
    for (const Item& item : items) {
      last = last.with(pool.groups().traffic(item.sequence->size(), item.tokens.size()), false);
      last.logit_rows += item.logits;
      write(item, fails || (glitch && glitch()));
    }
    if (fails) {
      scheduler.fail_step(Error{ErrorCode::io, "the backend failed"});
      return 0;
    }
    std::vector<float> logits;
    for (const Item& item : items) {
      item.sequence->commit(item.tokens);
      const std::size_t end = item.sequence->size();
      for (std::size_t position = end - item.logits; position < end; ++position) {
        const Logits row = logits_of(pool.groups(), Cells{*item.sequence}, position);
        logits.insert(logits.end(), row.begin(), row.end());
      }
    }
    scheduler.sample(logits);
    const Time elapsed = slowness * machine(last);
    now += drafting + elapsed;
    scheduler.complete(elapsed);
    scheduler.release(inspect ? inspect(scheduler.batch()) : Damage());
    return drafting + elapsed;
  }

  void run() {
    while (!scheduler.idle()) step();
  }

  /// Whether the sequence's cells from `first` on are those of its tokens.
  bool right_from(const kv::SequenceMemory& sequence, std::size_t first) const {
    const kv::PageGroups& groups = pool.groups();
    std::vector<Cell> cells(sequence.size() * groups.size());
    const auto cell = [&](std::size_t group, std::size_t position) -> Cell& {
      return cells[position * groups.size() + group];
    };
    for (std::size_t at = 0; at < sequence.size(); ++at) {
      write_cells(groups, cell, at, sequence.tokens()[at]);
      for (std::size_t group = 0; at >= first && group < groups.size(); ++group) {
        if (cell(group, at) != Cells{sequence}(group, at)) return false;
      }
    }
    return true;
  }

  /// Unlike the scheduler's model, a roofline: a few rows cost no more than one.
  static Time true_cost(const StepShape& shape) {
    return std::max(9.0, 2 + 1.6 * static_cast<double>(shape.rows)) +
           0.2 * static_cast<double>(shape.logit_rows) + 0.002 * shape.attended +
           0.0004 * shape.read;
  }

  kv::PagePool pool;
  Scheduler scheduler;
  bool merge = true;
  Time now = 0;
  std::function<Time(const StepShape&)> machine = true_cost;
  double slowness = 1;
  std::function<bool()> glitch;  ///< Whether an item's cells come out wrong.
  std::function<Damage(std::span<Job* const>)> inspect;
  StepShape last;

 private:
  struct Cells {
    const kv::SequenceMemory& sequence;

    Cell& operator()(std::size_t group, std::size_t position) const {
      std::byte* page = sequence.tables()[group][position / kv::page_tokens];
      if (page == nullptr) fail(ErrorCode::internal, "a page in the window was given back");
      return reinterpret_cast<Cell*>(page)[position % kv::page_tokens];
    }
  };

  void write(const Item& item, bool garbage) const {
    std::size_t position = item.sequence->size();
    for (const Token token : item.tokens) {
      write_cells(pool.groups(), Cells{*item.sequence}, position++, garbage ? ~token : token);
    }
  }

  std::uint64_t next_id_ = 0;
};

}  // namespace drywood::scheduler::fake
