// Decode speed with drafts over that without, by kind of task.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>

#include "load.hpp"

namespace drywood::bench {
namespace {

enum class Guesser { builtin, model, useless };

// The first `count` prompts of a kind.
std::vector<std::string> read_prompts(const std::string& kind, std::size_t count) {
  const char* given = std::getenv("DRYWOOD_BENCH_PROMPTS");
  const std::string path = given != nullptr ? given : DRYWOOD_DEFAULT_PROMPTS;
  std::ifstream file(path);
  std::vector<std::string> prompts;
  bool wanted = false;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('[') && line.ends_with(']')) {
      wanted = line == '[' + kind + ']' && prompts.size() < count;
      if (wanted) prompts.emplace_back();
    } else if (wanted) {
      prompts.back() += (prompts.back().empty() ? "" : "\n") + line;
    }
  }
  if (prompts.empty()) give_up("no prompts of the kind " + kind + " in " + path);
  return prompts;
}

// An engine that is stepped from here, and timed from the first tokens of its replies on.
class Contestant {
 public:
  explicit Contestant(const EngineOptions& options)
      : engine_(value_of(Engine::create(bench_model(), options))) {}

  void begin(const std::vector<Request>& requests) {
    replies_.clear();
    const auto prompt_tokens = [&] {
      return engine_.stats().prefill_tokens + engine_.stats().cached_tokens;
    };
    std::uint64_t read = prompt_tokens();
    for (const Request& each : requests) {
      read += each.tokens.size();
      replies_.push_back(engine_.submit(each));
    }
    while (prompt_tokens() < read && engine_.step()) {
    }
    tokens = 0;
    ms = 0;
  }

  bool step() {
    const EngineStats before = engine_.stats();
    const auto start = Clock::now();
    const bool more = engine_.step();
    ms += ms_since(start);
    tokens += engine_.stats().generated_tokens - before.generated_tokens;
    return more;
  }

  const std::vector<Token>& end(std::size_t reply) {
    replies_[reply].cancel();
    const Completion& completion = replies_[reply].wait();
    if (completion.finish == Finish::error) give_up(completion.status.error().message);
    return completion.tokens;
  }

  EngineStats stats() const { return engine_.stats(); }

  // Since `begin`.
  std::uint64_t tokens = 0;
  double ms = 0;

 private:
  Engine engine_;
  std::vector<Reply> replies_;
};

struct Trial {
  Guesser guesser = Guesser::builtin;
  std::vector<std::string> kinds{};
  std::size_t prompts = 6;  // Of each kind.
  std::size_t max_tokens = 96;
  std::size_t streams = 1;
  float temperature = 0;
};

std::vector<Request> trial_requests(const Trial& trial) {
  const ChatTemplate chat = value_of(bench_model().chat_template());
  std::vector<Request> requests;
  for (const std::string& kind : trial.kinds) {
    for (const std::string& prompt : read_prompts(kind, trial.prompts)) {
      const Message message{"user", prompt};
      requests.push_back({.tokens = value_of(chat.encode(bench_model().tokenizer(), {&message, 1})),
                          .options = {.max_tokens = trial.max_tokens,
                                      .sampling = {.temperature = trial.temperature, .seed = 1},
                                      .ignore_eos = trial.streams > 1}});
    }
  }
  return requests;
}

// The two engines take turns, so that a change in the machine's speed meets both alike.
void speculation(benchmark::State& state, const Trial& trial) {
  EngineOptions options{.backend = value_of(make_backend()), .own_thread = false};
  // Prompts that are read a few tokens a step would start the streams far apart, and not alike in
  // the two engines.
  if (trial.streams > 1) options.step_target = std::chrono::minutes(1);
  options.speculate = false;
  Contestant plain(options);
  options.speculate = true;
  if (trial.guesser != Guesser::builtin) {
    options.draft_model = model_named_by(trial.guesser == Guesser::model ? "DRYWOOD_BENCH_DRAFT"
                                                                         : "DRYWOOD_BENCH_USELESS");
  }
  Contestant drafting(options);

  const std::vector<Request> requests = trial_requests(trial);
  double tokens = 0;
  double drafting_ms = 0;
  double plain_ms = 0;  // For as many tokens.
  std::vector<double> ratios;
  while (state.KeepRunning()) {
    for (std::span left(requests); !left.empty();) {
      const auto group = left.first(std::min(trial.streams, left.size()));
      left = left.subspan(group.size());
      plain.begin({group.begin(), group.end()});
      drafting.begin({group.begin(), group.end()});
      for (bool more = true, plain_more = true; more;) {
        more = drafting.step();
        while (plain_more && plain.tokens < drafting.tokens) plain_more = plain.step();
      }
      for (std::size_t i = 0; i < group.size(); ++i) {
        const auto ends = std::ranges::mismatch(plain.end(i), drafting.end(i));
        if (ends.in1 != plain.end(i).end()) give_up("drafts changed the text");
      }
      if (plain.tokens == 0) give_up("a reply was too short to time");
      const auto made = static_cast<double>(drafting.tokens);
      const double undrafted_ms = plain.ms * made / static_cast<double>(plain.tokens);
      tokens += made;
      drafting_ms += drafting.ms;
      plain_ms += undrafted_ms;
      ratios.push_back(undrafted_ms / drafting.ms);
    }
  }
  const EngineStats stats = drafting.stats();
  state.counters["ratio"] = plain_ms / drafting_ms;
  state.counters["least"] = *std::ranges::min_element(ratios);
  state.counters["most"] = *std::ranges::max_element(ratios);
  state.counters["plain_tps"] = 1000 * tokens / plain_ms;
  state.counters["tokens"] = tokens;
  state.counters["per_step"] = tokens / (tokens - static_cast<double>(stats.accepted_tokens));
  state.counters["drafted"] = static_cast<double>(stats.drafted_tokens);
  state.counters["accepted"] = static_cast<double>(stats.accepted_tokens);
}

Trial prose(Guesser guesser) { return {guesser, {"prose"}, 6, 64}; }
Trial crowd(Guesser guesser) { return {guesser, {"factual", "prose"}, 4, 64, 8}; }

BENCHMARK_CAPTURE(speculation, builtin_edit, Trial{Guesser::builtin, {"edit"}})->Apply(once);
BENCHMARK_CAPTURE(speculation, builtin_extract, Trial{Guesser::builtin, {"extract"}})->Apply(once);
BENCHMARK_CAPTURE(speculation, builtin_quote, Trial{Guesser::builtin, {"quote"}})->Apply(once);
BENCHMARK_CAPTURE(speculation, builtin_prose, prose(Guesser::builtin))->Apply(once);
BENCHMARK_CAPTURE(speculation, builtin_sampled,
                  Trial{.kinds = {"prose"}, .max_tokens = 64, .temperature = 0.8F})
    ->Apply(once);
BENCHMARK_CAPTURE(speculation, builtin_crowd, crowd(Guesser::builtin))->Apply(once);
BENCHMARK_CAPTURE(speculation, model_code, Trial{Guesser::model, {"code"}})->Apply(once);
BENCHMARK_CAPTURE(speculation, model_factual, Trial{Guesser::model, {"factual"}})->Apply(once);
BENCHMARK_CAPTURE(speculation, model_sampled,
                  Trial{.guesser = Guesser::model, .kinds = {"factual"}, .temperature = 0.8F})
    ->Apply(once);
BENCHMARK_CAPTURE(speculation, model_prose, prose(Guesser::model))->Apply(once);
BENCHMARK_CAPTURE(speculation, model_crowd, crowd(Guesser::model))->Apply(once);
BENCHMARK_CAPTURE(speculation, useless_prose, prose(Guesser::useless))->Apply(once);

}  // namespace
}  // namespace drywood::bench
