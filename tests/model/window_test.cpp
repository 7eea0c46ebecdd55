// Sliding windows give pages back, and the logits do not show it.
#include <algorithm>

#include "support/bits.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

struct WindowedRun {
  static constexpr std::size_t length = 640;

  /// Its window must be 40.
  WindowedRun(std::string_view variant, std::size_t full, std::size_t windowed)
      : model(tiny_model(tiny_variant(variant))), full_groups(full), window_groups(windowed) {
    // In a single pass, every position has a place of its own until the end.
    Runner whole = runner(length);
    Sequence sequence = unwrap(cache(1000).sequence());
    expected = extend(model, whole, sequence, tokens);
  }

  Runner runner(std::size_t chunk) const {
    return unwrap(Runner::create(model, {unwrap(make_backend({.threads = 1})), chunk}));
  }
  KvCache cache(std::size_t pages) const {
    const std::size_t page_bytes = unwrap(KvCache::create(model)).info().page_bytes;
    return unwrap(KvCache::create(model, {.memory = pages * page_bytes}));
  }
  std::size_t pages(std::size_t blocks, std::size_t window_blocks) const {
    return full_groups * blocks + window_groups * window_blocks;
  }
  /// Whether the next `count` tokens get the expected logits.
  bool goes_on(Runner& with, Sequence& sequence, std::size_t count) const {
    const std::size_t start = sequence.size();
    const auto found = extend(model, with, sequence, std::span(tokens).subspan(start, count));
    return same_bits(found,
                     std::span(expected).subspan(start * model.info().vocabulary, found.size()));
  }

  Model model;
  std::size_t full_groups;
  std::size_t window_groups;
  std::vector<Token> tokens = Random(5).tokens(length, 259);
  std::vector<float> expected;
};

const WindowedRun& windowed_run(bool mixed) {
  static const WindowedRun runs[] = {{"mistral", 0, 1}, {"gemma3", 1, 2}};
  return runs[mixed ? 1 : 0];
}

TEST_CASE("a window's pages stay few over a long sequence, with the same logits") {
  const WindowedRun& run = windowed_run(GENERATE(false, true));
  Runner runner = run.runner(16);
  KvCache cache = run.cache(run.pages(20, 4));
  Sequence sequence = unwrap(cache.sequence());
  for (std::size_t i = 0; sequence.size() < WindowedRun::length; ++i) {
    const std::size_t count = i % 2 == 0 ? 1 : 1 + i % 23;
    REQUIRE(run.goes_on(runner, sequence, std::min(count, WindowedRun::length - sequence.size())));
  }
  CHECK(cache.info().used_pages == run.pages(20, 3));
}

TEST_CASE("one long call takes an old window and a new one, in passes as long as they allow") {
  const WindowedRun& run = windowed_run(GENERATE(false, true));
  Runner runner = run.runner(256);
  KvCache cache = run.cache(run.pages(20, 4 + 5));
  Sequence sequence = unwrap(cache.sequence());
  CHECK(run.goes_on(runner, sequence, 290));
  CHECK(run.goes_on(runner, sequence, 350));
  CHECK(cache.info().used_pages == run.pages(20, 3));
}

TEST_CASE("a windowed sequence survives a fork, a refused call and truncation") {
  const WindowedRun& run = windowed_run(GENERATE(false, true));
  Runner runner = run.runner(32);
  KvCache cache = run.cache(run.pages(20, 9));
  Sequence first = unwrap(cache.sequence());
  CHECK(run.goes_on(runner, first, 200));
  Sequence second = unwrap(first.fork());
  const std::vector<ForwardItem> both{{&first, std::span(run.tokens).first(400), 0},
                                      {&second, std::span(run.tokens).first(400), 0}};
  require_error(runner.forward(both, {}), ErrorCode::out_of_memory, "pages");
  CHECK(second.truncate(200 - 32) == 168);
  CHECK(run.goes_on(runner, second, 90));
  CHECK(run.goes_on(runner, first, 10));
  CHECK(second.truncate(100) == 0);
  CHECK(run.goes_on(runner, second, 50));
}

TEST_CASE("the default budget counts windows, unless they cover the context") {
  const WindowedRun& run = windowed_run(GENERATE(false, true));
  const KvCacheInfo whole = unwrap(KvCache::create(run.model)).info();
  CHECK(whole.pages == run.pages(2048 / 32, 4 + 12));
  const KvCacheInfo small = unwrap(KvCache::create(run.model, {.context = 40})).info();
  CHECK(small.pages == 2);
  CHECK(small.page_bytes == run.pages(1, 1) * whole.page_bytes);
}

}  // namespace
}  // namespace drywood::test
