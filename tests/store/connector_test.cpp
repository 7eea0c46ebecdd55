// How the scheduler follows a connector's plan, on a simulated clock.
#include "scheduler/rig.hpp"
#include "support/test.hpp"

namespace drywood::scheduler {
namespace {

// It loads no page, and gives every job the same plan.
class FakeConnector final : public KvConnector {
 public:
  LoadPlan plan;
  int loads = 0;  // How many loads are open.

  Settings settings() {
    Settings made = fake::settings();
    made.step_target = 1e9;
    made.connector = this;
    return made;
  }

  std::unique_ptr<Load> start_load(const Job& /*job*/,
                                   const CostModel& /*cost*/) noexcept override {
    return std::make_unique<FakeLoad>(*this);
  }
  void computed(const Job& /*job*/, std::size_t /*position*/) noexcept override {}
  void stopping(const Job& /*job*/) noexcept override {}

 private:
  struct FakeLoad final : Load {
    explicit FakeLoad(FakeConnector& given) : owner(given) { ++owner.loads; }
    ~FakeLoad() override { --owner.loads; }
    LoadPlan update(const Job& /*job*/, const CostModel& /*cost*/, Time /*now*/) noexcept override {
      return owner.plan;
    }
    FakeConnector& owner;
  };
};

TEST_CASE("a step ends where the fetched pages will start, for as long as pages may come") {
  FakeConnector connector;
  fake::Rig rig(64, connector.settings());
  rig.add(fake::work(std::vector<Token>(1000, 1), 1));
  rig.step();
  CHECK(rig.last.rows == 256);
  connector.plan = {.fetched_from = 320};
  rig.step();
  CHECK(rig.last.rows == 64);
  connector.plan = {.over = true, .fetched_from = 352};
  rig.step();
  CHECK(rig.last.rows == 256);
  CHECK(connector.loads == 0);
}

TEST_CASE("once its prompt is computed, a reply cancels its load and never waits for it") {
  FakeConnector connector;
  fake::Rig rig(64, connector.settings());
  const auto reply = rig.add(fake::work(std::vector<Token>(100, 1), 5));
  rig.step();
  REQUIRE(reply->outputs.size() == 1);
  connector.plan = {.wait = 50};
  rig.step();
  CHECK(reply->outputs.size() == 2);
  CHECK(reply->phase == Phase::decode);
  CHECK(connector.loads == 0);
}

}  // namespace
}  // namespace drywood::scheduler
