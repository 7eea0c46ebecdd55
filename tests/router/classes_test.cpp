#include <cmath>
#include <stdexcept>

#include "router/mock.hpp"
#include "support/random.hpp"

namespace drywood::test {
namespace {

constexpr RequestClass automatic = RequestClass::automatic;

// Its confidence, in thousandths, is the prompt.
std::shared_ptr<Mock> unsure() {
  return std::make_shared<Mock>([](const Request& request) {
    request.options.on_text("small");
    Completion answer = success();
    if (request.options.logprobs) answer.logprobs = {std::log(std::stof(request.prompt) / 1000)};
    return answer;
  });
}

Router cascade(std::shared_ptr<Mock> small, std::shared_ptr<Mock> large, double share = 0.3) {
  return unwrap(Router::create({.endpoints = {{.model = "small", .remote = std::move(small)},
                                              {.model = "large", .remote = std::move(large)}},
                                .small_model = "small",
                                .escalated_share = share}));
}

void require_route(const Completion& found, const std::string& model, RouteReason reason) {
  unwrap(found.status);
  REQUIRE(found.text == model);
  REQUIRE(found.route.model == model);
  REQUIRE(found.route.endpoint == model);
  REQUIRE(std::string(to_string(found.route.reason)) == std::string(to_string(reason)));
}

}  // namespace

TEST_CASE("a reply that was stuck in a cycle says so, and counts as wholly unsure") {
  const auto stuck = std::make_shared<Mock>([](const Request&) {
    return Completion{.finish = Finish::repetition, .text = "small", .logprobs = {0}};
  });
  Router router = cascade(stuck, saying("large"), 0);
  const Completion kept = router.submit(greedy(), {.request_class = automatic}).wait();
  REQUIRE(kept.finish == Finish::repetition);
  REQUIRE(kept.route.confidence == 0.0);
}

TEST_CASE("a class decides the model, and the reply says so") {
  Router router = cascade(saying("small"), saying("large"));
  require_route(router.submit(greedy()).wait(), "large", RouteReason::requested);
  require_route(router.submit(greedy(), {"small"}).wait(), "small", RouteReason::requested);
  require_route(router.submit(greedy(), {"large", RequestClass::non_core}).wait(), "small",
                RouteReason::non_core);
  require_error(router.submit(greedy(), {"huge"}).wait().status, ErrorCode::not_found,
                R"(no model "huge"; the router has "small", "large")");
  require_error(router.submit({.tokens = {1}}, {"", automatic}).wait().status,
                ErrorCode::invalid_argument, "token ids");
  for (const RequestClass kind : {RequestClass::non_core, automatic}) {
    require_route(router_of({saying("m")}).submit(greedy(), {"", kind}).wait(), "m",
                  RouteReason::requested);
  }
}

TEST_CASE("core and non-core requests fail rather than change their model") {
  const auto up = saying("up");
  const auto broken = failing(ErrorCode::io);
  require_error(cascade(up, broken).submit(greedy()).wait().status, ErrorCode::unavailable,
                R"("large" failed: it broke)");
  require_error(cascade(broken, up).submit(greedy(), {"", RequestClass::non_core}).wait().status,
                ErrorCode::unavailable, R"("small" failed)");
  REQUIRE(up->calls == 0);
}

TEST_CASE("the least confident answers are escalated, at the target share") {
  Router router = cascade(unsure(), saying("large"));
  Random random(1);
  for (int i = 0; i < 300; ++i) {
    const std::size_t confidence = 1 + random.below(1000);
    const Completion found =
        router.submit(greedy(std::to_string(confidence)), {"", automatic}).wait();
    REQUIRE(std::abs(found.route.confidence.value_or(0) * 1000 - double(confidence)) < 0.01);
    REQUIRE(found.logprobs.empty());
    if (i < 50) continue;
    if (confidence < 100) require_route(found, "large", RouteReason::low_confidence);
    if (confidence > 550) require_route(found, "small", RouteReason::confident);
  }
  const RouterStats stats = stats_of(router);
  REQUIRE(stats.judged == 300);
  REQUIRE(std::abs(double(stats.escalated) - 90) <= 6);
}

TEST_CASE("the host's check sees the whole answer before any of it is released") {
  Router router = cascade(unsure(), saying("large"), 0);
  Gate asked;
  Gate decided;
  std::string seen;
  const bool verdict = GENERATE(true, false);
  const auto check = [&](const Completion& answer) {
    seen = answer.text;
    asked.open();
    decided.pass();
    return verdict;
  };
  Reply reply = router.submit(greedy("900"), {"", automatic, check});
  asked.pass();
  const bool silent = reply.poll().empty();
  decided.open();
  REQUIRE(silent);
  REQUIRE(seen == "small");
  require_route(reply.wait(), verdict ? "small" : "large",
                verdict ? RouteReason::confident : RouteReason::rejected);

  const auto throws = [](const Completion&) -> bool { throw std::runtime_error("oops"); };
  require_error(router.submit(greedy("900"), {"", automatic, throws}).wait().status,
                ErrorCode::internal, "accept callback threw \"oops\"");
}

TEST_CASE("an automatic request survives the loss of either model") {
  const auto cut = std::make_shared<Mock>([](const Request& request) {
    request.options.on_text("sma");
    return failure(ErrorCode::unavailable);
  });
  require_route(cascade(cut, saying("large")).submit(greedy(), {"", automatic}).wait(), "large",
                RouteReason::small_failed);

  Router router = cascade(unsure(), failing(ErrorCode::unavailable), 1);
  require_route(router.submit(greedy("5"), {"", automatic}).wait(), "small",
                RouteReason::large_failed);
  // But not with an answer that the host has refused, nor after the large model's first text.
  const auto never = [](const Completion&) { return false; };
  const Completion refused = router.submit(greedy("5"), {"", automatic, never}).wait();
  require_error(refused.status, ErrorCode::unavailable, "large");
  REQUIRE(refused.text.empty());
  const Completion begun = cascade(unsure(), cut, 1).submit(greedy("5"), {"", automatic}).wait();
  require_error(begun.status, ErrorCode::unavailable, "large");
  REQUIRE(begun.text == "sma");
}

}  // namespace drywood::test
