// Who goes first and how much runs in a step, on a simulated clock.
#include <cmath>
#include <random>

#include "scheduler/rig.hpp"
#include "support/test.hpp"

namespace drywood::scheduler {
namespace {

using fake::Rig;

// Prompts with different marks share nothing.
RequestParams marked(Token mark, std::size_t prompt, std::size_t max_tokens) {
  return fake::work(std::vector<Token>(prompt, mark), max_tokens);
}

void start_streams(Rig& rig, int count) {
  for (Token mark = 100; mark < 100 + count; ++mark) rig.add(marked(mark, 20, 2000));
  for (int i = 0; i < 20; ++i) rig.step();
}

TEST_CASE("the cost model learns from noisy steps, and follows a machine that slows down") {
  std::mt19937 random(1);
  const auto shape = [&](bool prefill) {
    const kv::PageGroups groups;
    StepShape made;
    for (int i = 0; i < 6; ++i) made = made.with(groups.traffic(random() % 500, 1), true);
    return prefill ? made.with(groups.traffic(random() % 4000, 1 + random() % 100), false) : made;
  };
  CostModel model;
  const auto train = [&](int steps, bool prefill, double slowness) {
    for (int i = 0; i < steps; ++i) {
      const StepShape made = shape(prefill && i % 2 == 0);
      const double noise = i % 50 == 10 ? 20 : 0.9 + static_cast<double>(random() % 21) / 100;
      model.observe(made, Rig::true_cost(made) * slowness * noise);
    }
  };
  const auto worst_error = [&](double slowness) {
    double worst = 0;
    for (int i = 0; i < 100; ++i) {
      const StepShape made = shape(true);
      worst = std::max(worst, std::abs(model.predict(made) / Rig::true_cost(made) / slowness - 1));
    }
    return worst;
  };
  const double tolerance = 1.0 / 3;   // Beyond it, a step sized for 100 ms may pass 150.
  model.observe(shape(true), 20000);  // The first step faults the weights in.
  train(100, true, 1);
  CHECK(worst_error(1) < tolerance);
  train(5000, false, 1);
  CHECK(worst_error(1) < tolerance);
  train(40, true, 3);
  CHECK(worst_error(3) < tolerance);
}

TEST_CASE("a step's cost counts only the positions in each window") {
  // At positions 2 to 5, rows see 3, 4, 5 and 6 positions; or, in a window of 4, 3, 4, 4 and 4.
  CHECK(StepShape().with(kv::PageGroups({0, 4}).traffic(2, 4), true).attended == (18 + 15) / 2.0);
  CHECK(StepShape().with(kv::PageGroups({4}).traffic(1000, 10), true).attended == 40);
}

TEST_CASE("requests that are longer than the pool run side by side if their windows fit it") {
  Settings settings = fake::settings();
  settings.chunk = 32;
  Rig rig(10, settings, kv::PageGroups({64}));
  const auto first = rig.add(marked(1, 1000, 500));
  const auto second = rig.add(marked(2, 1000, 500));
  rig.step();
  CHECK(rig.scheduler.running().size() == 2);
  rig.run();
  CHECK(first->outputs.size() + second->outputs.size() == 1000);
  CHECK(rig.scheduler.counts().preemptions == 0);
}

TEST_CASE("with no stream, steps keep to the target between 32 rows and a whole chunk") {
  const auto third_step = [](double slowness) {
    Rig rig(200);
    rig.slowness = slowness;
    rig.add(marked(1, 1024, 1));
    rig.step();
    rig.step();
    const Time elapsed = rig.step();
    return std::pair(rig.last.rows, elapsed);
  };
  CHECK(third_step(0.01).first == 256);
  CHECK(third_step(100).first == 32);
  CHECK(std::abs(third_step(1).second - 100) < 25);
}

TEST_CASE("a short prompt behind a long one gets its token within a step near the target") {
  Rig rig(200);
  rig.add(marked(1, 1024, 1));
  rig.step();
  const auto quick = rig.add(marked(2, 4, 1));
  CHECK(rig.step() < 150);
  CHECK(quick->ending);
}

TEST_CASE("a long prompt among streams keeps steps near the target and still gets on") {
  const double slowness = GENERATE(0.2, 1.0, 2.0);
  Rig alone(200);
  alone.slowness = slowness;
  alone.add(marked(1, 4096, 1));
  alone.run();

  Rig rig(600);
  rig.slowness = slowness;
  start_streams(rig, 4);
  const Time start = rig.now;
  const auto state = rig.add(marked(1, 4096, 1));
  Time longest = 0;
  while (!state->ending) {
    longest = std::max(longest, rig.step());
    REQUIRE(rig.last.logit_rows >= 4);
  }
  CHECK(longest < 150);
  CHECK(rig.now - start < 2 * alone.now);
}

TEST_CASE("a prompt gets on where the streams alone pass the target") {
  Rig rig(200);
  rig.slowness = 100;
  start_streams(rig, 4);
  const auto state = rig.add(marked(1, 50, 1));
  for (int i = 0; i < 50; ++i) rig.step();
  CHECK(state->ending);
}

TEST_CASE("short prompts overtake a long one but cannot starve it") {
  Rig rig(400);
  rig.slowness = 0.01;  // So that every step is a whole chunk.
  const auto slow = rig.add(marked(1, 2048, 1));
  rig.step();
  const auto quick = rig.add(marked(2, 40, 1));
  rig.step();
  CHECK(quick->ending);
  for (Token mark = 3; mark < 35; ++mark) {
    rig.add(marked(mark, 256, 1));
    rig.step();
  }
  CHECK(slow->ending);
}

TEST_CASE("a request that needs the whole pool is not starved by small ones") {
  Rig rig(10);
  rig.slowness = 0.01;
  for (Token mark = 2; mark < 5; ++mark) rig.add(marked(mark, 20, 10));
  rig.step();
  const auto large = rig.add(marked(1, 300, 20));
  for (Token mark = 5; mark < 45; ++mark) {
    rig.add(marked(mark, 20, 10));
    rig.step();
  }
  CHECK(large->outputs.size() == 20);
}

TEST_CASE("requests that arrive with one cold prefix compute it once") {
  Settings settings = fake::settings();
  settings.chunk = GENERATE(25U, 256U);
  Rig rig(GENERATE(36U, 400U), settings);
  for (Token mark = 2; mark < 10; ++mark) {
    RequestParams work = marked(1, 1024, 5);
    work.prompt.resize(1024 + static_cast<std::size_t>(20 - mark), mark);
    rig.add(work, mark % 2);
  }
  rig.run();
  CHECK(rig.scheduler.counts().prefill_tokens == 1024 + (18 + 11) * 4);
  CHECK(rig.scheduler.counts().cached_tokens == std::uint64_t{7} * 1024);
}

TEST_CASE("a higher priority takes the place of a lower one, which resumes from the cache") {
  Settings settings = fake::settings();
  settings.max_running = 1;
  Rig rig(20, settings);
  const auto low = rig.add(marked(1, 50, 10));
  rig.step();
  const auto equal = rig.add(marked(2, 50, 10));
  const auto high = rig.add(marked(3, 50, 1), 1);
  rig.step();
  CHECK(high->ending);
  CHECK(low->phase == Phase::queued);
  rig.step();
  CHECK(rig.last.rows == 1);
  CHECK(low->outputs.size() == 2);
  CHECK(low->cached == 0);
  CHECK(equal->outputs.empty());
}

TEST_CASE("merged callers decode once and keep their own deadlines and priorities") {
  Settings settings = fake::settings();
  settings.max_running = 1;
  Rig rig(20, settings);
  const auto first = rig.add(marked(1, 10, 30));
  for (int i = 0; i < 3; ++i) rig.step();
  const auto late = rig.add(marked(1, 10, 30));
  const auto hasty = rig.add(marked(1, 10, 30), 2, rig.now + 20);
  const auto rival = rig.add(marked(2, 10, 1), 1);
  CHECK(late->outputs.size() == 3);
  rig.scheduler.remove(0);
  rig.step();
  CHECK_FALSE(rival->ending);
  while (!hasty->ending) rig.step();
  CHECK(hasty->failed_with(ErrorCode::deadline_exceeded));
  CHECK(rival->ending);
  rig.run();
  CHECK(first->outputs.size() == 3);
  CHECK(late->outputs.size() == 30);
  CHECK(rig.scheduler.counts().generated_tokens == 31);
}

TEST_CASE("only requests with one merge key share a job") {
  Rig rig(20);
  rig.add(marked(1, 10, 5));
  rig.add(marked(1, 10, 6));
  CHECK(rig.scheduler.counts().merged == 0);
  rig.add(marked(1, 10, 5));
  CHECK(rig.scheduler.counts().merged == 1);
  rig.merge = false;
  rig.add(marked(1, 10, 5));
  rig.add(marked(1, 10, 5));
  CHECK(rig.scheduler.counts().merged == 1);
}

TEST_CASE("a prompt that cannot meet its deadline costs the streams nothing") {
  Rig rig(400);
  start_streams(rig, 2);
  const auto hopeless = rig.add(marked(1, 2000, 1), 0, rig.now + 300);
  const auto feasible = rig.add(marked(2, 20, 1), 0, rig.now + 300);
  rig.step();
  test::require_error(hopeless->ending.value().status, ErrorCode::deadline_exceeded, "would take");
  CHECK(feasible->outputs.size() == 1);
  CHECK(rig.last.rows == 22);
}

}  // namespace
}  // namespace drywood::scheduler
