// Thousands of seeded mixes of arrival, merging, cancellation, preemption, drafts and faults.
#include <map>
#include <random>

#include "base/checked.hpp"
#include "scheduler/oracle.hpp"
#include "speculative/lookup_drafter.hpp"
#include "support/test.hpp"

namespace drywood::scheduler {
namespace {

// Catch2's own checks are too slow for a million of them.
void expect(bool holds, const char* what) {
  if (!holds) FAIL(what);
}

struct Client {
  RequestParams work;
  fake::Solo solo;
  std::vector<Token> transcript;  // The prompt and the solo outputs.
  std::optional<Time> deadline;
  std::shared_ptr<fake::Record> record;
  std::optional<std::size_t> outputs_at_cancel;
};

using Tally = std::map<std::string, std::uint64_t>;

// With `held`, wrong cells are seen only when an audit is due; with `replayed`, at once.
enum class Faults { none, held, replayed };

class Mix {
 public:
  Mix(unsigned seed, bool windowed, bool drafts, Faults faults = Faults::none)
      : seed_(seed),
        random_(seed),
        settings_(random_settings(windowed, faults)),
        groups_(windowed ? random_groups() : kv::PageGroups()),
        longest_addition_(windowed ? 220 : 70),
        lookup_(settings_.prefix_cache),
        oracle_(groups_),
        rig_((2 + below(12)) * groups_.size(), drafts ? with_drafters() : settings_, groups_) {
    rig_.merge = !one_in(6);
    // Rows that are all but free, so that drafts are long and meet every limit.
    if (drafts && one_in(2)) rig_.machine = [](const StepShape&) { return 9.0; };
    if (faults == Faults::none) return;
    rig_.glitch = [this, odds = one_in(8) ? 8 : 90] { return one_in(odds); };
    rig_.inspect = [this](std::span<Job* const> jobs) { return inspect(jobs); };
  }

  void run(Tally& tally) {
    const std::size_t count = 2 + below(9);
    for (std::size_t steps = 0; clients_.size() < count || !rig_.scheduler.idle(); ++steps) {
      expect(steps < 3000, "no livelock");
      while (clients_.size() < count && (rig_.scheduler.idle() || one_in(3))) arrive();
      if (one_in(40)) cancel(below(clients_.size()));
      const bool fails = one_in(150);
      had_failure_ = had_failure_ || fails;
      rig_.step(fails);
      check_step(tally);
    }
    expect(rig_.pool.used() == 0, "all pages come back");
    for (const Client& client : clients_) ++tally[check(client)];
    const Counts counts = rig_.scheduler.counts();
    tally["faults"] += faults_;
    tally["merged"] += counts.merged;
    tally["preempted"] += counts.preemptions;
    tally["cached"] += counts.cached_tokens;
    tally["accepted"] += counts.accepted_tokens;
    tally["rejected"] += counts.drafted_tokens - counts.accepted_tokens;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  bool one_in(std::size_t odds) { return below(odds) == 0; }

  Damage inspect(std::span<Job* const> jobs) {
    for (Job* job : jobs) {
      if (settings_.hold && !job->awaits_check()) continue;
      const std::size_t first = job->start - job->start % kv::page_tokens;
      expect(job->memory->earliest() <= first, "an audit finds the pages that it reads");
      expect(job->memory->intact(), "a sealed page is never written");
      const bool right = rig_.right_from(*job->memory, first);
      job->check = right ? CheckResult::passed : CheckResult::failed;
      faults_ += right ? 0 : 1;
    }
    const bool damaged = one_in(120);
    faults_ += damaged ? 1 : 0;
    return {damaged};
  }

  Settings random_settings(bool windowed, Faults faults) {
    Settings settings = fake::settings();
    settings.hold = faults == Faults::held;
    settings.replay = faults == Faults::replayed;
    settings.chunk = one_in(3) || (windowed && one_in(2)) ? 7 + below(30) : 256;
    settings.max_running = 1 + below(7);
    settings.step_target = one_in(4) ? 25 : 100;
    settings.prefix_cache = !one_in(6);
    return settings;
  }

  Settings with_drafters() {
    oracle_.accuracy = 0.5 + 0.1 * static_cast<double>(seed_ % 6);
    oracle_.confidence = 0.99;
    Settings settings = settings_;
    settings.drafters = {&lookup_, &oracle_};
    return settings;
  }

  kv::PageGroups random_groups() {
    std::vector<std::size_t> windows{2 + below(70)};
    for (std::size_t n = below(3); n > 0; --n) windows.push_back(one_in(2) ? 0 : 2 + below(70));
    return kv::PageGroups(windows);
  }

  // Often a repeat of earlier work, a near miss, or a prompt that shares its start.
  RequestParams random_work() {
    RequestParams work = fake::work({}, below(45));
    if (!clients_.empty() && !one_in(4)) {
      const Client& earlier = clients_[below(clients_.size())];
      if (one_in(2)) return varied(earlier.work);
      work.prompt = earlier.transcript;
      if (one_in(2)) work.prompt.resize(below(work.prompt.size()));
    }
    for (std::size_t n = 1 + below(longest_addition_); n > 0; --n) {
      work.prompt.push_back(one_in(8) ? 1 : 0);
    }
    return varied(varied(std::move(work)));
  }

  RequestParams varied(RequestParams work) {
    switch (below(16)) {
      case 0: work.tenant += one_in(2) ? "x" : "/"; break;
      case 1: ++work.max_tokens; break;
      case 2: work.logprobs = !work.logprobs; break;
      case 3: work.stop_tokens = {static_cast<Token>(below(fake::vocabulary))}; break;
      case 4: work.sampling.repetition_penalty = 1 + static_cast<float>(below(3)); break;
      case 5: work.sampling.top_k = below(4); break;
      case 6: work.sampling.seed = random_(); [[fallthrough]];
      case 7: work.sampling.temperature = 2 + static_cast<float>(below(2)); break;
      case 8: work.sampling.seed = below(2); break;
      default: break;
    }
    return work;
  }

  void arrive() {
    Client& client = clients_.emplace_back(Client{random_work(), {}, {}, {}, {}, {}});
    client.solo = fake::run_solo(client.work, groups_);
    client.transcript = client.work.prompt;
    for (const Output& output : client.solo.outputs) client.transcript.push_back(output.token);
    if (one_in(8)) client.deadline = rig_.now + static_cast<Time>(below(600));
    const int priority = one_in(4) ? static_cast<int>(below(3)) - 1 : 0;
    const int tenant_priority = one_in(4) ? static_cast<int>(below(3)) - 1 : 0;
    client.record = rig_.add(client.work, priority, client.deadline, tenant_priority);
  }

  void cancel(std::size_t id) {
    rig_.scheduler.remove(id);
    Client& client = clients_[id];
    if (!client.record->ending) client.outputs_at_cancel = client.record->outputs.size();
  }

  void check_step(Tally& tally) {
    held_.clear();
    for (const Job* job : rig_.scheduler.running()) {
      const kv::SequenceMemory& sequence = *job->memory;
      expect(
          (settings_.replay || job->generated() == job->outputs.size()) &&
              sequence.size() < job->tokens.size() &&
              std::ranges::equal(sequence.tokens(), std::span(job->tokens).first(sequence.size())),
          "no draft token outlasts its step");
      expect(job->phase != Phase::decode || sequence.size() % kv::page_tokens == 0 ||
                 sequence.pages_needed(1, 1) == 0,
             "a page that rejected draft tokens filled is not cached, and so needs no copy");
      for (std::size_t group = 0; group < groups_.size(); ++group) {
        std::byte* const* pages = sequence.tables()[group];
        held_.insert(held_.end(), pages, pages + ceil_div(sequence.size(), kv::page_tokens));
      }
      expect(sequence.pages_held() <= groups_.pages_for(sequence.size(), 0),
             "no page is held long after it has left its window");
    }
    if (std::erase(held_, nullptr) != 0) ++tally["slid"];
    std::sort(held_.begin(), held_.end());
    held_.erase(std::unique(held_.begin(), held_.end()), held_.end());
    expect(rig_.pool.used() == held_.size(), "the pages in use are those of the running jobs");
    expect(rig_.last.rows <= settings_.chunk, "a step fits the chunk");
    expect(rig_.scheduler.running().size() <= settings_.max_running, "few enough run");
    expect(rig_.last.rows > 0 || rig_.scheduler.idle(), "a step does work if there is any");
  }

  // The longest start of the prompt that another client of the same tenant could have computed.
  std::size_t shareable(const Client& client) const {
    const std::vector<Token>& prompt = client.work.prompt;
    std::ptrdiff_t longest = 0;
    for (const Client& other : clients_) {
      if (&other == &client || other.work.tenant != client.work.tenant) continue;
      const auto ends = std::mismatch(prompt.begin(), prompt.end(), other.transcript.begin(),
                                      other.transcript.end());
      longest = std::max(longest, ends.first - prompt.begin());
    }
    return static_cast<std::size_t>(longest);
  }

  // Returns how the client ended.
  const char* check(const Client& client) const {
    const fake::Record& record = *client.record;
    const std::vector<Output>& solo = client.solo.outputs;
    const auto same = [](const Output& a, const Output& b) {
      return a.token == b.token && a.logprob == b.logprob && a.logits_hash == b.logits_hash;
    };
    expect(record.outputs.size() <= solo.size() &&
               std::equal(record.outputs.begin(), record.outputs.end(), solo.begin(), same),
           "the outputs are those of the solo run");
    expect(record.late_calls == 0, "nothing follows the end");
    expect(record.cached <= shareable(client), "nothing is shared across tenants");
    if (client.outputs_at_cancel) {
      expect(!record.ending && record.outputs.size() == *client.outputs_at_cancel,
             "nothing follows a cancellation");
      return "cancelled";
    }
    expect(record.ending.has_value(), "every request ends");
    if (client.deadline && record.failed_with(ErrorCode::deadline_exceeded)) return "late";
    if (had_failure_ && record.failed_with(ErrorCode::io)) return "failed";
    if (faults_ >= max_faults && record.failed_with(ErrorCode::corrupt)) {
      expect(record.ending->status.error().message.find("in a row") != std::string::npos,
             "a replay gives what was released");
      return "given up";
    }
    if (record.failed_with(ErrorCode::out_of_memory)) {
      expect(groups_.pages_for(client.work.prompt.size() + record.outputs.size(), settings_.chunk) >
                 rig_.pool.capacity(),
             "only a request that cannot fit alone runs out of memory");
      return "too large";
    }
    if (!record.ending->status) FAIL(record.ending->status.error().message);
    expect(record.outputs.size() == solo.size() &&
               record.ending->stopped == client.solo.ending.stopped &&
               record.ending->logits_hash == client.solo.ending.logits_hash,
           "the end is that of the solo run");
    return "finished";
  }

  unsigned seed_;
  std::mt19937 random_;
  Settings settings_;
  kv::PageGroups groups_;
  std::size_t longest_addition_;
  speculative::LookupDrafter lookup_;
  fake::Oracle oracle_;
  fake::Rig rig_;
  std::vector<Client> clients_;
  std::vector<const std::byte*> held_;
  bool had_failure_ = false;
  std::size_t faults_ = 0;
};

TEST_CASE("in any mix, pages balance and each request ends as it would alone or with its error") {
  const bool windowed = GENERATE(false, true);
  const bool drafts = GENERATE(false, true);
  Tally tally;
  for (unsigned seed = 0; seed < (windowed ? 1000 : 2000); ++seed) {
    INFO("seed " << seed);
    Mix(seed, windowed, drafts).run(tally);
  }
  for (const char* event :
       {"finished", "cancelled", "late", "failed", "too large", "merged", "preempted", "cached"}) {
    INFO(event);
    CHECK(tally[event] > 200);
  }
  CHECK((tally["slid"] > 200) == windowed);
  CHECK((std::min(tally["accepted"], tally["rejected"]) > 2000) == drafts);
}

TEST_CASE("in any mix with faults, no wrong output is released and no wrong page is reused") {
  const Faults faults = GENERATE(Faults::held, Faults::replayed);
  Tally tally;
  for (unsigned seed = 0; seed < 600; ++seed) {
    INFO("seed " << seed);
    Mix(seed, seed % 2 == 0, seed % 4 < 2, faults).run(tally);
  }
  for (const char* event : {"faults", "merged", "preempted", "cached", "slid", "accepted"}) {
    INFO(event);
    CHECK(tally[event] > 50);
  }
  CHECK(tally["given up"] > 0);
  CHECK(tally["finished"] > 10 * tally["given up"]);
}

}  // namespace
}  // namespace drywood::scheduler
