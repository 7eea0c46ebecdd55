// When drafts are made and what they gain, on a simulated clock; and what lookup proposes.
#include "scheduler/oracle.hpp"
#include "speculative/lookup_drafter.hpp"
#include "support/test.hpp"

namespace drywood::scheduler {
namespace {

using Machine = Time (*)(const StepShape&);

// One whose rows are never free.
Time linear_cost(const StepShape& shape) { return 1 + 8 * static_cast<double>(shape.rows); }

Settings drafted_by(Drafter* drafter) {
  Settings settings = fake::settings();
  if (drafter != nullptr) settings.drafters = {drafter};
  return settings;
}

// The time for 6 rounds of requests, from their first tokens on.
Time decode_time(Drafter* drafter, int streams, Machine machine) {
  fake::Rig rig(200, drafted_by(drafter));
  rig.machine = machine;
  Time total = 0;
  for (Token mark = 0; mark < 6 * streams;) {
    std::shared_ptr<fake::Record> last;
    for (int i = 0; i < streams; ++i) last = rig.add(fake::work(std::vector(100, mark++), 100));
    while (last->outputs.empty()) rig.step();
    while (!rig.scheduler.idle()) total += rig.step();
  }
  return total;
}

double speedup(Drafter& drafter, int streams = 1, Machine machine = fake::Rig::true_cost) {
  return decode_time(nullptr, streams, machine) / decode_time(&drafter, streams, machine);
}

// A tenth of the fake model.
fake::Oracle costly_oracle(double accuracy) {
  fake::Oracle oracle;
  oracle.accuracy = accuracy;
  oracle.call_cost = 0.8;
  oracle.token_cost = 0.1;
  return oracle;
}

TEST_CASE("good drafts make a reply faster") {
  fake::Oracle free;
  CHECK(speedup(free) > 3.5);
  fake::Oracle costly = costly_oracle(0.75);
  CHECK(speedup(costly) > 1.8);
}

TEST_CASE("no drafter makes replies slower, on any machine and under any load") {
  const double accuracy = GENERATE(0.0, 0.1, 0.2, 0.5, 0.9);
  const double confidence = GENERATE(0.3, 0.95);
  const bool costly = GENERATE(false, true);
  const int streams = GENERATE(1, 8);
  const bool linear = GENERATE(false, true);
  CAPTURE(accuracy, confidence, costly, streams, linear);
  fake::Oracle oracle = costly ? costly_oracle(accuracy) : fake::Oracle();
  oracle.accuracy = accuracy;
  oracle.confidence = confidence;
  CHECK(speedup(oracle, streams, linear ? linear_cost : fake::Rig::true_cost) >= 0.97);
}

TEST_CASE("a drafter that was given up is used again once it drafts well") {
  fake::Oracle oracle = costly_oracle(0);
  fake::Rig rig(200, drafted_by(&oracle));
  rig.add(fake::work({1, 2, 3}, 3000));
  const auto drafted_in = [&](int steps) {
    const std::uint64_t before = rig.scheduler.counts().drafted_tokens;
    for (int i = 0; i < steps; ++i) rig.step();
    return rig.scheduler.counts().drafted_tokens - before;
  };
  drafted_in(100);
  oracle.calls = 0;
  drafted_in(100);
  CHECK(oracle.calls < 12);  // 1.25% of the time.
  oracle.delay = GENERATE(0.0, 1e4);
  oracle.accuracy = 1;
  drafted_in(100);
  CHECK(drafted_in(20) > 60);
}

TEST_CASE("steps that were held up do not make rows seem too expensive for drafts") {
  const double first_delay = GENERATE(1.0, 1e2, 1e4, 1e6);
  const unsigned seed = GENERATE(range(0U, 8U));
  CAPTURE(first_delay, seed);
  std::mt19937 random(seed);
  fake::Oracle oracle;
  oracle.confidence = 0;
  fake::Rig rig(200, drafted_by(&oracle));
  rig.add(fake::work({1, 2, 3}, 100));
  for (rig.slowness = first_delay; !rig.scheduler.idle();) {
    rig.step();
    rig.slowness = random() % 4 == 0 ? static_cast<double>(1 + random() % 400) : 1;
  }
  oracle.confidence = 0.8;
  rig.slowness = 1;
  rig.add(fake::work({1, 2, 3}, 300));
  rig.run();
  CHECK(rig.scheduler.counts().accepted_tokens > 200);
}

TEST_CASE("a drafter whose backlog outgrows its allowance outlasts a run of misses") {
  fake::Oracle oracle = costly_oracle(1);
  oracle.token_cost = 0.25;
  fake::Rig rig(200, drafted_by(&oracle));
  rig.add(fake::work({1, 2, 3}, 3000));
  for (const auto& [accuracy, steps] : {std::pair{1.0, 100}, {0.0, 25}, {1.0, 40}}) {
    oracle.accuracy = accuracy;
    for (int i = 0; i < steps; ++i) rig.step();
  }
  const std::uint64_t before = rig.scheduler.counts().drafted_tokens;
  for (int i = 0; i < 20; ++i) rig.step();
  CHECK(rig.scheduler.counts().drafted_tokens > before + 40);
}

TEST_CASE("drafts delay no first token, and a long backlog is read in pieces") {
  fake::Oracle oracle = costly_oracle(1);
  oracle.token_cost = 0.1;
  const auto first_token_time = [](Drafter* drafter) {
    fake::Rig rig(200, drafted_by(drafter));
    const auto first = rig.add(fake::work(std::vector<Token>(1500, 1), 400));
    while (first->outputs.empty()) rig.step();
    const Time alone = rig.now;
    for (int i = 0; i < 80; ++i) CHECK(rig.step() <= 110);
    const std::uint64_t drafted = rig.scheduler.counts().drafted_tokens;
    CHECK((drafted > 0) == (drafter != nullptr));
    const auto second = rig.add(fake::work(std::vector<Token>(200, 2), 1));
    while (second->outputs.empty()) rig.step();
    CHECK(!first->ending);
    CHECK(rig.scheduler.counts().drafted_tokens == drafted);
    return alone;
  };
  CHECK(first_token_time(&oracle) == first_token_time(nullptr));
}

TEST_CASE("lookup takes the best match, in its own text or its tenant's replies") {
  const bool remember = GENERATE(false, true);
  speculative::LookupDrafter lookup(remember);
  const auto job_of = [](std::vector<Token> tokens, const char* tenant) {
    Job job({.prompt = tokens, .tenant = tenant}, {});
    job.tokens = std::move(tokens);
    return job;
  };
  const auto proposal_after = [&](std::vector<Token> tokens, const char* tenant = "") {
    const Job job = job_of(std::move(tokens), tenant);
    const auto state = lookup.make_state(job);
    DraftToken proposal;
    const Drafter::DraftRequest request{state.get(), &proposal};
    lookup.propose({&request, 1}, 0);
    return proposal;
  };
  CHECK(proposal_after({1}).confidence == 0);
  CHECK(proposal_after({1, 2, 3}).confidence == 0);
  CHECK(proposal_after({1, 2, 7, 2, 8, 1, 2}).token == 7);
  CHECK(proposal_after({2, 7, 3, 4, 2, 8, 5, 6, 2}).token == 8);
  CHECK(proposal_after({1, 2, 3, 4, 5, 1, 2, 3, 9}).token == 5);  // Past a changed token.
  CHECK(proposal_after({1, 2, 3, 4, 5, 4, 6, 1, 2, 9, 4}).token == 5);
  CHECK(proposal_after({2, 7, 2, 8, 2}).confidence < proposal_after({2, 8, 2}).confidence);
  CHECK(proposal_after({2, 8, 2}).confidence < proposal_after({1, 2, 8, 1, 2}).confidence);

  const auto end_reply = [&](Token first, const char* tenant) {
    Job job = job_of({0}, tenant);
    for (Token token = first; token < first + 2000; ++token) job.outputs.push_back({token});
    lookup.make_state(job);
  };
  end_reply(0, "ann");
  CHECK((proposal_after({1500, 1501}, "ann").token == 1502) == remember);
  CHECK(proposal_after({1500, 1501}, "bob").confidence == 0);
  CHECK(proposal_after({500, 501}, "ann").confidence == 0);
  for (int i = 0; i < 64; ++i) end_reply(5000, "bob");
  CHECK(proposal_after({1500, 1501}, "ann").confidence == 0);
  CHECK(proposal_after({6500, 6501}, "ann").confidence == 0);
}

}  // namespace
}  // namespace drywood::scheduler
