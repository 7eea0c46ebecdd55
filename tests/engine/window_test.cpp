// The engine on models whose layers have sliding windows.
#include "drywood/chat.hpp"
#include "engine/fixture.hpp"

namespace drywood::test {
namespace {

// A window of 40 on two layers of three, each of which has pages of its own.
const Model& mixed_model() {
  static const Model model = tiny_model(tiny_variant("gemma3"));
  return model;
}

// With steps of 32 tokens, a window takes at most 5 pages.
Engine windowed_engine(const Model& model, std::size_t pages) {
  const std::size_t page_bytes = unwrap(KvCache::create(model)).info().page_bytes;
  return unwrap(Engine::create(
      model, {.threads = 1, .kv_memory = pages * page_bytes, .chunk = 32, .own_thread = false}));
}

Completion windowed_solo(const Model& model, Request request) {
  const EngineOptions options{
      .threads = 1, .prefix_cache = false, .own_thread = false, .speculate = false};
  return unwrap(Engine::create(model, options)).submit(std::move(request)).wait();
}

std::string numbers(int first, std::size_t size) {
  std::string text;
  while (text.size() < size) text += std::to_string(first++);
  return text.substr(0, size);
}

TEST_CASE("a shared prompt hits the pages that have left a window") {
  Engine engine = windowed_engine(mixed_model(), 100);
  unwrap(engine.submit(ask(numbers(0, 400), sampled(3))).wait().status);
  const Request branch = ask(numbers(0, 150) + "?", sampled(10));
  const Completion found = engine.submit(branch).wait();
  require_same(found, windowed_solo(mixed_model(), branch));
  CHECK(found.cached_tokens == 150);
}

TEST_CASE("windowed requests that preempt each other end as they would alone") {
  Engine engine = windowed_engine(mixed_model(), 24);
  const Request first = ask(numbers(0, 30), sampled(240, 1));
  const Request second = ask(numbers(100, 40), sampled(240, 2));
  Reply replies[] = {engine.submit(first), engine.submit(second), engine.submit(second)};
  require_same(replies[0].wait(), windowed_solo(mixed_model(), first));
  require_same(replies[1].wait(), windowed_solo(mixed_model(), second));
  require_same(replies[2].wait(), replies[1].wait());
  CHECK(engine.stats().preemptions > 0);
  CHECK(engine.stats().merged == 1);
  CHECK(engine.stats().used_pages == 0);
}

TEST_CASE("a chat goes on from its last window, in a budget that could not hold all its pages") {
  // 16 pages for the layer without a window make 512 tokens, where 26 / 3 would make 256.
  const Engine engine = windowed_engine(mixed_model(), 16 + 2 * 5);
  Chat chat(engine, {.overflow = Overflow::drop_oldest});
  Completion answer;
  for (int turn = 0; turn < 4; ++turn) {
    const std::size_t earlier_prompt = answer.prompt_tokens;
    answer = chat.send(numbers(turn, 80), sampled(4)).wait();
    CHECK(answer.cached_tokens >= earlier_prompt);
  }
  CHECK(answer.prompt_tokens > 400);
  std::vector<Message> messages = unwrap(chat.history());
  CHECK(messages.size() == 8);
  messages.pop_back();
  require_same(answer, windowed_solo(mixed_model(), {.messages = messages, .options = sampled(4)}));

  unwrap(chat.send(numbers(0, 80), sampled(4)).wait().status);
  CHECK(unwrap(chat.history()).size() < 10);
  require_error(chat.send(numbers(0, 513)).wait().status, ErrorCode::out_of_memory, "KV memory");
}

TEST_CASE("where every layer has a window, its pages serve a request of any length") {
  const Model model = tiny_model(tiny_variant("mistral"));
  const Request request = ask(numbers(0, 500), sampled(70));
  require_same(windowed_engine(model, 5).submit(request).wait(), windowed_solo(model, request));
  require_error(windowed_engine(model, 4).submit(request).wait().status, ErrorCode::out_of_memory,
                "the prompt of 500 tokens needs 46080 bytes");
}

}  // namespace
}  // namespace drywood::test
