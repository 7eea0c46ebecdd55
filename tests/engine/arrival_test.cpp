// The way from `submit` to the scheduler, which takes some requests longer than others.
#include "engine/fixture.hpp"
#include "engine/input_processor.hpp"

namespace drywood::test {
namespace {

// Short as a prompt, but with this many bytes of JSON to read first.
Request laden(std::size_t bytes) {
  std::string numbers;
  while (numbers.size() < bytes) numbers += "1,";
  return {.messages = {{"user", "Is oak a hardwood?"}},
          .options = sampled(2),
          .render = {.variables = R"({"unused": [)" + numbers + "1]}"}};
}

TEST_CASE("a request that is quick to tokenize does not overtake a slow one") {
  Engine engine = make_engine({.max_running = 1});
  for (int round = 0; round < 20; ++round) {
    Request slow = laden(60'000);
    Request quick = laden(0);
    slow.options.tenant = quick.options.tenant = std::to_string(round);
    quick.options.sampling.seed = 2;
    Reply first = engine.submit(std::move(slow));
    Reply second = engine.submit(std::move(quick));
    // Whichever runs later finds the other's prompt in the cache.
    REQUIRE(first.wait().cached_tokens == 0);
    REQUIRE(second.wait().cached_tokens > 0);
  }
}

TEST_CASE("a message's reasoning can make a request long, as its content can") {
  for (std::string Message::*text : {&Message::content, &Message::reasoning}) {
    Request request{.messages = {{"user", "Is oak a hardwood?"}, {"assistant", "Yes."}}};
    CHECK_FALSE(drywood::engine::is_long(request));
    (request.messages.back().*text).assign(100'000, 'a');
    CHECK(drywood::engine::is_long(request));
  }
}

TEST_CASE("long requests are answered beside short ones, and cancelled with their engine") {
  const Completion expected = solo(laden(0));
  std::vector<Reply> replies;
  {
    Engine engine = make_engine({.own_thread = GENERATE(false, true)});
    for (int i = 0; i < 10; ++i) replies.push_back(engine.submit(laden(i % 2 == 0 ? 70'000 : 0)));
    for (Reply& reply : replies) require_same(reply.wait(), expected);
    for (Reply& reply : replies) reply = engine.submit(laden(70'000));
  }
  for (Reply& reply : replies) {
    REQUIRE(reply.done());
    const Status& status = reply.wait().status;
    if (!status) require_error(status, ErrorCode::cancelled, "");
  }
}

}  // namespace
}  // namespace drywood::test
