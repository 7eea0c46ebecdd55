// Fetching against computing, on a simulated clock.
#include "store/policy.hpp"

#include "support/test.hpp"

namespace drywood::store {
namespace {

constexpr std::size_t simulated_pages = 64;
constexpr Time compute_page = 50;
constexpr Time compute_all = simulated_pages * compute_page;

struct Race {
  Time end = 0;
  Time computing = 0;
};

// Pages take `transfer` each, until `cut` have come and the link goes silent.
Race simulate(Time transfer, std::size_t cut) {
  LinkStats link;
  link.record_round_trip(1, 0);
  Race race;
  std::size_t arrived = 0;
  for (; race.computing + static_cast<double>(arrived) * compute_page < compute_all;
       race.end += 1) {
    if (arrived < cut && race.end >= static_cast<double>(arrived + 1) * transfer) {
      link.record_page(transfer, race.end);
      ++arrived;
    }
    const Time come = static_cast<double>(arrived) * compute_page;
    const FetchEstimate estimate{.waited = race.end - race.computing,
                                 .least_wait = 5,
                                 .prompt = compute_all,
                                 .arrived = come,
                                 .coming = compute_all - come,
                                 .fetch = link.predict(0, simulated_pages - arrived)};
    if (time_to_wait(estimate) == 0) race.computing += 1;
  }
  return race;
}

TEST_CASE("a fast link is waited for, and a slow one raced") {
  CHECK(simulate(2, simulated_pages).computing == 0);
  const Race even = simulate(compute_page, simulated_pages);
  CHECK(even.computing > 0.4 * compute_all);
  CHECK(even.end < 0.55 * compute_all);
}

TEST_CASE("no link, wherever it stalls, costs more than a twentieth over computing") {
  for (const Time transfer : {1.0, 10.0, 12.5, 13.0, 50.0, 200.0, 1e4}) {
    for (const std::size_t cut : {0, 1, 2, 10, 63, 64}) {
      CAPTURE(transfer, cut);
      CHECK(simulate(transfer, cut).end <= 1.05 * compute_all);
    }
  }
}

TEST_CASE("a racing step ends where computing will meet the link, and never before it begins") {
  CHECK(meeting_point(320, 448, 30, 30) == 384);
  CHECK(meeting_point(320, 576, 30, 10) == 384);
  CHECK(meeting_point(320, 448, 30, 1e6) == 448);
  CHECK(meeting_point(320, 448, 30, 0) == 448);
  for (const std::size_t position : {320, 330, 351}) {
    CHECK(meeting_point(position, 352, 30, 1) == 352);
    CHECK(meeting_point(position, 160, 30, 30) == 352);
  }
}

TEST_CASE("a slow link is passed over until its measurement is old") {
  LinkStats link;
  CHECK(link.may_deliver_within(1, 0));
  link.record_round_trip(100, 0);
  CHECK_FALSE(link.may_deliver_within(150, 1));
  CHECK(link.may_deliver_within(250, 1));
  CHECK(link.may_deliver_within(150, 11'000));
}

TEST_CASE("a failing store rests twice as long each time, up to a limit") {
  Backoff backoff;
  CHECK(backoff.failed(0));
  CHECK_FALSE(backoff.failed(0));
  CHECK(backoff.active(199));
  CHECK_FALSE(backoff.active(200));
  for (int i = 0; i < 100; ++i) backoff.failed(0);
  CHECK_FALSE(backoff.active(10'000));
  backoff.succeeded();
  CHECK(backoff.failed(0));
}

}  // namespace
}  // namespace drywood::store
