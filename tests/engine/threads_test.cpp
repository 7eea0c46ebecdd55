// Threads, callbacks and lifetimes. A fault here shows as a hang, or under a sanitizer.
#include <atomic>
#include <future>
#include <list>
#include <optional>
#include <thread>

#include "drywood/chat.hpp"
#include "engine/fixture.hpp"
#include "support/latch.hpp"

namespace drywood::test {
namespace {

// The reply is "xxx...", for hundreds of tokens.
Engine talker(bool own_thread = true) {
  return make_engine({.backend = scripted("x"), .max_running = 1, .own_thread = own_thread});
}

TEST_CASE("threads that submit, read and cancel at once get their solo replies") {
  const bool own_thread = GENERATE(true, false);
  const auto request = [](std::size_t n) {
    return ask(std::string(40, 's') + std::to_string(n % 5), sampled(20));
  };
  Engine engine = make_engine({.threads = 2, .max_running = 3, .own_thread = own_thread});
  std::vector<Completion> results(40);
  std::vector<std::string> streamed(results.size());
  const auto client = [&](std::size_t first) {
    for (std::size_t n = first; n < results.size(); n += 4) {
      Request made = request(n);
      if (n % 2 == 0) made.options.on_text = [&, n](std::string_view text) { streamed[n] += text; };
      Reply dropped = engine.submit(request(n + 1));
      Reply reply = engine.submit(std::move(made));
      dropped.next();
      if (n % 3 == 0) dropped.cancel();
      for (const std::string_view text : reply) {
        if (n % 2 != 0) streamed[n] += text;
      }
      results[n] = reply.wait();
      engine.stats();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (std::size_t first = 0; first < 4; ++first) threads.emplace_back(client, first);
  }
  for (std::size_t n = 0; n < results.size(); ++n) {
    require_same(results[n], n < 5 ? solo(request(n)) : results[n % 5]);
    REQUIRE(streamed[n] == results[n].text);
  }
  CHECK(engine.stats().finished == 80);
}

TEST_CASE("a blocked callback holds up no step, no reader and no other callback") {
  Engine engine = talker();
  std::promise<void> entered;
  Latch release(1);
  std::string slow_text;
  const auto slow_reader = [&](std::string_view text) {
    if (slow_text.empty()) entered.set_value();
    slow_text += text;
    release.wait();
  };
  Reply slow = engine.submit(ask("a", {.max_tokens = 20, .on_text = slow_reader}));
  entered.get_future().wait();
  std::string quick_text;
  const auto quick_reader = [&](std::string_view text) { quick_text += text; };
  CHECK(engine.submit(ask("b", {.max_tokens = 5, .on_text = quick_reader})).wait().text == "xxxxx");
  CHECK(quick_text == "xxxxx");
  std::size_t read = 0;
  while (read < 20) read += slow.next().size();
  CHECK(read == 20);
  CHECK_FALSE(slow.done());
  release.count_down();
  CHECK(slow.wait().text == slow_text);
}

TEST_CASE("submitting, cancelling and counting do not wait for a step") {
  const auto backend = scripted("x");
  std::promise<void> entered;
  Latch release(1);
  backend->before_step = [&, first = true]() mutable {
    if (std::exchange(first, false)) entered.set_value();
    release.wait();
    return Status();
  };
  Engine engine = make_engine({.backend = backend});
  Reply running = engine.submit(ask("a", {}));
  entered.get_future().wait();
  require_error(engine.submit({}).wait().status, ErrorCode::invalid_argument, "empty");
  CHECK(engine.stats().running == 1);
  running.cancel();
  CHECK(running.wait().finish == Finish::cancelled);
  release.count_down();
  CHECK(engine.submit(ask("b", {.max_tokens = 1})).wait().text == "x");
  CHECK(engine.stats().steps == 2);  // The cancelled request had no step after its first.
}

TEST_CASE("a callback may submit, wait and cancel") {
  Engine engine = talker(GENERATE(true, false));
  std::optional<Reply> reply;
  Latch stored(1);
  std::string inner;
  Finish seen = Finish::error;
  const auto on_text = [&](std::string_view) {
    stored.wait();
    reply->cancel();
    seen = reply->wait().finish;
    inner.clear();
    const auto on_done = [&](const Completion& done) { inner = done.text; };
    engine.submit(ask("b", {.max_tokens = 2, .on_done = on_done})).wait();
  };
  reply = engine.submit(ask("a", {.on_text = on_text}));
  stored.count_down();
  CHECK(reply->wait().finish == seen);
  CHECK(inner == "xx");
}

TEST_CASE("a callback may drop its own reply and the last engine") {
  const bool own_thread = GENERATE(true, false);
  const bool in_on_text = GENERATE(true, false);
  std::optional<Engine> engine = talker(own_thread);
  std::optional<Reply> reply;
  Latch stored(1);
  std::atomic<int> calls = 0;
  const auto drop = [&](const auto&) {
    stored.wait();
    ++calls;
    reply.reset();
    engine.reset();
  };
  // Its captures go after the callback has returned, on the callback's thread.
  auto gone = std::make_shared<std::promise<void>>();
  const std::future<void> finished = gone->get_future();
  GenerateOptions options{
      .max_tokens = 5,
      .on_done = [drop, gone = std::move(gone)](const Completion& done) { drop(done); }};
  if (in_on_text) options.on_text = drop;
  reply = engine->submit(ask("a", std::move(options)));
  Reply other = engine->submit(ask("b", {.on_done = [](const Completion&) {}}));
  stored.count_down();
  const Finish finish = other.wait().finish;
  finished.wait();
  CHECK(calls == 1);
  if (!own_thread) CHECK(finish == Finish::cancelled);
}

TEST_CASE("the last engine may be one that a callback captured") {
  std::optional<Engine> engine = talker();
  Latch dropped(1);
  Reply reply = engine->submit(
      ask("a", {.max_tokens = 3, .on_done = [&, held = *engine](const auto&) { dropped.wait(); }}));
  engine.reset();
  dropped.count_down();
  CHECK(reply.wait().text == "xxx");
}

TEST_CASE("two callbacks may drop each other's replies") {
  Engine engine = talker();
  std::optional<Reply> replies[2];
  Latch all_here(3);
  std::future<void> finished[2];
  for (int i = 0; i < 2; ++i) {
    auto gone = std::make_shared<std::promise<void>>();
    finished[i] = gone->get_future();
    auto drop_other = [&, i, gone = std::move(gone)](const Completion&) {
      all_here.arrive_and_wait();
      replies[1 - i].reset();
    };
    replies[i] = engine.submit(ask("a", {.max_tokens = 1, .on_done = std::move(drop_other)}));
  }
  all_here.count_down();
  for (const auto& future : finished) future.wait();
  CHECK(engine.stats().finished == 2);
}

TEST_CASE("no callback runs once its reply is gone") {
  Engine engine = talker();
  std::atomic<int> late = 0;
  for (int round = 0; round < 100; ++round) {
    const auto alive = std::make_shared<std::atomic<bool>>(true);
    const auto check = [&, alive](const auto&) {
      std::this_thread::yield();
      late += *alive ? 0 : 1;
    };
    {
      Reply reply = engine.submit(ask("a", {.max_tokens = 9, .on_text = check, .on_done = check}));
      for (int i = 0; i < round % 4; ++i) reply.next();
    }
    *alive = false;
    REQUIRE(alive.use_count() == 2);  // The library has let go of its copies.
  }
  CHECK(late == 0);
}

TEST_CASE("replies outlive their engine, which cancels them") {
  std::optional<Engine> engine = talker(false);
  int calls = 0;
  const GenerateOptions options{.on_done = [&](const Completion&) { ++calls; }};
  Reply running = engine->submit(ask("a", options));
  Reply waiting = engine->submit(ask("b", options));
  engine->step();
  Reply unseen = engine->submit(ask("c", options));
  engine.reset();
  CHECK(calls == 3);
  CHECK(running.next() == "x");
  for (Reply* reply : {&running, &waiting, &unseen}) {
    CHECK(reply->next().empty());
    CHECK(reply->wait().finish == Finish::cancelled);
  }
}

TEST_CASE("an engine may go while another thread waits on its replies") {
  const bool own_thread = GENERATE(true, false);
  for (int round = 0; round < 20; ++round) {
    std::optional<Engine> engine = talker(own_thread);
    std::atomic<int> calls = 0;
    Reply reply = engine->submit(ask("a", {.on_done = [&](const Completion&) { ++calls; }}));
    if (round % 2 == 0) reply.next();
    std::jthread waiter([&] { reply.wait(); });
    engine.reset();
    REQUIRE(calls == 1);
  }
}

TEST_CASE("destroying an engine waits for a callback on another thread") {
  std::optional<Engine> engine = talker(GENERATE(true, false));
  std::atomic<bool> entered = false;
  std::atomic<bool> left = false;
  std::atomic<bool> leaving = false;
  const auto linger = [&](const Completion&) {
    entered = true;
    entered.notify_all();
    leaving.wait(false);
    // An engine that did not wait would be gone long before this ends.
    for (int i = 0; i < 1000; ++i) std::this_thread::yield();
    left = true;
  };
  Reply reply = engine->submit(ask("a", {.max_tokens = 1, .on_done = linger}));
  const std::jthread waiter([&] { reply.wait(); });
  entered.wait(false);
  leaving = true;
  leaving.notify_all();
  engine.reset();
  CHECK(left);
}

TEST_CASE("a callback may retry a refused request until a stepped engine has room") {
  std::list<Reply> tries;
  Engine engine = make_engine({.max_running = 1, .max_queued = 1, .own_thread = false});
  const Reply first = engine.submit(ask("a", sampled(3)));
  const Reply second = engine.submit(ask("b", sampled(3)));
  GenerateOptions options = sampled(3);
  options.on_done = [&](const Completion& done) {
    if (!done.status && tries.size() < 100) tries.push_back(engine.submit(ask("c", options)));
  };
  tries.push_back(engine.submit(ask("c", options)));
  while (engine.step()) {
  }
  CHECK(tries.size() > 1);
  CHECK(tries.back().wait().tokens.size() == 3);
}

TEST_CASE("a chat goes on after a cancel, though the last reply's callback is still at work") {
  Chat chat(talker(true));
  std::atomic<bool> go = false;
  const auto slow = [&](std::string_view) { go.wait(false); };
  Reply reply = chat.send("a", {.max_tokens = 1, .on_text = slow});
  reply.event(SIZE_MAX);
  reply.cancel();
  CHECK(chat.send("b", {.max_tokens = 1}).wait().status);
  go = true;
  go.notify_all();
}

TEST_CASE("a callback that throws fails its own request at most") {
  std::vector<std::string> warnings;
  const auto log = [&](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) warnings.emplace_back(line);
    throw 0;
  };
  const bool own_thread = GENERATE(true, false);
  Engine engine = make_engine({.backend = scripted("x"), .own_thread = own_thread, .log = log});
  int calls = 0;
  const auto boom = [&](const auto&) {
    ++calls;
    throw std::runtime_error("boom");
  };
  for (const std::size_t max_tokens : {1U, 50U}) {
    Reply reply = engine.submit(ask("a", {.max_tokens = max_tokens, .on_text = boom}));
    require_error(reply.wait().status, ErrorCode::internal, "on_text callback threw \"boom\"");
  }
  CHECK(engine.submit(ask("a", {.max_tokens = 2, .on_done = boom})).wait().text == "xx");
  CHECK(calls == 3);
  CHECK(warnings == std::vector<std::string>{"the on_done callback threw \"boom\""});
}

}  // namespace
}  // namespace drywood::test
