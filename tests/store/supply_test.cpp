// How the scheduler follows a connector's advice, on a simulated clock.
#include "scheduler/rig.hpp"
#include "support/test.hpp"

namespace drywood::scheduler {
namespace {

// It brings no page, and gives every job the same advice.
class Adviser final : public KvConnector {
 public:
  Advice advice;
  int orders = 0;  // That are open.

  Settings settings() {
    Settings made = fake::settings();
    made.step_target = 1e9;
    made.connector = this;
    return made;
  }

  std::unique_ptr<Order> order(const Job& /*job*/, const CostModel& /*cost*/) noexcept override {
    return std::make_unique<Open>(*this);
  }
  void computed(const Job& /*job*/, std::size_t /*position*/) noexcept override {}

 private:
  struct Open final : Order {
    explicit Open(Adviser& given) : owner(given) { ++owner.orders; }
    ~Open() override { --owner.orders; }
    Advice advise(const Job& /*job*/, const CostModel& /*cost*/, Time /*now*/) noexcept override {
      return owner.advice;
    }
    Adviser& owner;
  };
};

TEST_CASE("a step ends at the advised meeting, for as long as pages may come") {
  Adviser adviser;
  fake::Rig rig(64, adviser.settings());
  rig.add(fake::work(std::vector<Token>(1000, 1), 1));
  rig.step();
  CHECK(rig.last.rows == 256);
  adviser.advice = {.meeting = 320};
  rig.step();
  CHECK(rig.last.rows == 64);
  adviser.advice = {.over = true, .meeting = 352};
  rig.step();
  CHECK(rig.last.rows == 256);
  CHECK(adviser.orders == 0);
}

TEST_CASE("once its prompt is computed, a reply calls off its pages and never waits for them") {
  Adviser adviser;
  fake::Rig rig(64, adviser.settings());
  const auto reply = rig.add(fake::work(std::vector<Token>(100, 1), 5));
  rig.step();
  REQUIRE(reply->outputs.size() == 1);
  adviser.advice = {.wait = 50};
  rig.step();
  CHECK(reply->outputs.size() == 2);
  CHECK(reply->phase == Phase::decode);
  CHECK(adviser.orders == 0);
}

}  // namespace
}  // namespace drywood::scheduler
