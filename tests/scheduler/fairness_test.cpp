// Tenants share places, pages and steps, whatever each of them submits.
#include "scheduler/rig.hpp"
#include "support/test.hpp"

namespace drywood::scheduler {
namespace {

class Tenants : public fake::Rig {
 public:
  using Rig::Rig;

  /// No two requests share a token of their prompts.
  std::shared_ptr<fake::Record> ask(const char* tenant, std::size_t prompt, std::size_t max_tokens,
                                    int tenant_priority = 0, int priority = 0) {
    RequestParams work = fake::work(std::vector<Token>(prompt, mark_++), max_tokens);
    work.tenant = tenant;
    return add(std::move(work), priority, {}, tenant_priority);
  }
  void flood(const char* tenant, int count, int tenant_priority = 0, int priority = 0) {
    while (count-- > 0) ask(tenant, 4, 5000, tenant_priority, priority);
  }
  void steps(int count) {
    while (count-- > 0) step();
  }
  std::ptrdiff_t places_of(std::string_view tenant) const {
    return std::ranges::count_if(scheduler.running(),
                                 [&](const Job* job) { return job->params.tenant == tenant; });
  }

 private:
  Token mark_ = 100;
};

TEST_CASE("a tenant gets its share of the places at once, whatever another's own priorities") {
  Tenants rig(2000);
  rig.flood("a", 40, GENERATE(0, 1000));
  rig.steps(3);
  REQUIRE(rig.places_of("a") == 8);
  const auto quick = rig.ask("b", 4, 5, -1000);
  rig.steps(5);
  CHECK(quick->outputs.size() == 5);

  rig.flood("b", 40);
  rig.flood("c", 2);
  rig.steps(3);
  const std::uint64_t preemptions = rig.scheduler.counts().preemptions;
  rig.steps(50);
  CHECK(rig.places_of("a") == 3);
  CHECK(rig.places_of("b") == 3);
  CHECK(rig.places_of("c") == 2);
  CHECK(rig.scheduler.counts().preemptions == preemptions);
}

TEST_CASE("a tenant's own priority preempts only its own requests, and a priority anyone's") {
  Tenants rig(2000);
  rig.flood("a", 10);
  rig.flood("b", 10);
  rig.steps(3);
  const auto urgent = rig.ask("a", 4, 100, 1);
  rig.steps(2);
  CHECK(urgent->outputs.size() == 2);
  CHECK(rig.places_of("b") == 4);
  rig.flood("a", 8, 0, 1);
  rig.steps(1);
  CHECK(rig.places_of("b") == 0);
}

TEST_CASE("a group of tenants has one share, which its members divide") {
  Tenants rig(2000);
  for (const char* tenant : {"a/1", "a/2", "a/3", "a/4", "a/5", "a/6", "a/7", "a/8"}) {
    rig.flood(tenant, 2);
  }
  rig.steps(3);
  rig.flood("b/1", 10, 1000);
  rig.steps(3);
  CHECK(rig.places_of("b/1") == 4);
  rig.flood("b/2", 10);
  rig.steps(3);
  CHECK(rig.places_of("b/1") == 2);
  CHECK(rig.places_of("b/2") == 2);
}

TEST_CASE("with fewer places than tenants, the tenants take turns") {
  Settings settings = fake::settings();
  settings.max_running = 1;
  Tenants rig(100, settings);
  for (int i = 0; i < 50; ++i) rig.ask("a", 4, 10);
  rig.steps(1);
  const auto other = rig.ask("b", 4, 10);
  rig.steps(30);
  CHECK(other->ending);
}

TEST_CASE("a tenant that holds all the pages gives some up") {
  Tenants rig(40);
  for (int i = 0; i < 8; ++i) rig.ask("a", 280, 900);
  rig.steps(40);
  REQUIRE(rig.pool.available() < 8);
  const auto other = rig.ask("b", 280, 5);
  rig.steps(20);
  CHECK(other->outputs.size() == 5);
}

TEST_CASE("a long prompt gets half of the steps beside another tenant's stream of prompts") {
  const auto steps_needed = [](bool crowded) {
    Tenants rig(4000);
    if (crowded) rig.ask("a", 20000, 1);
    const auto other = rig.ask("b", 2000, 1);
    int steps = 0;
    for (; !other->ending && steps < 1000; ++steps) {
      if (crowded) rig.ask("a", 300, 1);
      rig.step();
    }
    return steps;
  };
  CHECK(steps_needed(true) <= 2 * steps_needed(false) + 8);
}

TEST_CASE("a tenant that sends one short prompt after another does not starve a long prompt") {
  Settings settings = fake::settings();
  settings.step_target = 1e9;
  Tenants rig(4000, settings);
  const auto [busy, patient] = GENERATE(std::pair("a", "b"), std::pair("g/a", "g/b"));
  const auto other = rig.ask(patient, 10 * settings.chunk, 1);
  std::shared_ptr<fake::Record> last;
  for (int step = 0; step < 20; ++step) {
    if (!last || last->ending) last = rig.ask(busy, settings.chunk, 1);
    rig.step();
  }
  CHECK(other->ending);
}

TEST_CASE("only so many pages of finished requests are kept, but always those of the last") {
  Settings settings = fake::settings();
  settings.idle_pages = 10;
  Tenants rig(1000, settings);
  for (int i = 0; i < 50; ++i) {
    rig.ask("a", 128, 1);
    rig.run();
  }
  CHECK(rig.pool.touched() <= 14);
  const RequestParams chat = fake::work(std::vector<Token>(3200, 7), 1);
  rig.add(chat);
  rig.run();
  const auto again = rig.add(chat);
  rig.run();
  CHECK(again->cached == 3199);
}

}  // namespace
}  // namespace drywood::scheduler
