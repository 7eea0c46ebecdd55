// Drafts from the model's own predictions: the head in its file, and token recycling.
#include <limits>

#include "base/access.hpp"
#include "engine/fixture.hpp"
#include "model/draft_head.hpp"
#include "quantize/draft_fitter.hpp"
#include "scheduler/job.hpp"
#include "speculative/prediction_drafter.hpp"
#include "support/files.hpp"
#include "support/simulated_time.hpp"

namespace drywood::test {
namespace {

using speculative::PredictionDrafter;
using speculative::RecyclingTable;

// Its logits are as sharp as a real model's, and depend mostly on the last token. Its head lists
// nearly all of its tokens.
const Model& wide_model() {
  static const Model model =
      tiny_model({.family = "granite",
                  .layers = 1,
                  .hidden = 250,
                  .extra = R"("residual_multiplier": 0.02, "logits_scaling": 0.2,)"});
  return model;
}

StoredDraftHead head_of(const Model& model, std::size_t tokens, std::size_t threads = 1) {
  const std::shared_ptr<Backend> backend = unwrap(make_backend({.threads = threads}));
  return fit_draft_head(model, tokens, {backend, backend->shared_executor()});
}

Model with_head(const Model& model, const StoredDraftHead& head) {
  const TempDir folder;
  write_dw(folder.path() / "model.dw", *Access::impl(model), head);
  return unwrap(Model::open(folder.path() / "model.dw", {.map = false}));
}

// Of logits in which one token is far ahead.
std::vector<float> favouring(Token token) {
  std::vector<float> logits(shared_model().info().vocabulary);
  logits[static_cast<std::size_t>(token)] = 20;
  return logits;
}

TEST_CASE("a draft head speeds up an engine's first replies, and changes none") {
  static const Model headed = with_head(wide_model(), head_of(wide_model(), 2048));
  unwrap(headed.verify());
  const float temperature = GENERATE(0.0F, 0.8F);
  const auto steps_of = [&](const Model& model) {
    std::uint64_t steps = 0;
    for (const char* prompt : {"Hello", "What is 7 + 5?", "Zebra", "Once upon a time"}) {
      Request request = ask(prompt, sampled(30));
      request.options.sampling.temperature = temperature;
      Engine engine = simulated_engine(model, {.own_thread = false});
      Engine plain = simulated_engine(wide_model(), {.own_thread = false, .speculate = false});
      require_same(engine.submit(request).wait(), plain.submit(request).wait());
      steps += engine.stats().steps;
    }
    return steps;
  };
  // Each engine is new, so it spends some of its 30 tokens on learning what a row costs.
  CHECK(6 * steps_of(headed) < 5 * steps_of(wide_model()));
}

TEST_CASE("a draft head has the same bytes on any threads, and counts as memory") {
  const StoredDraftHead head = head_of(shared_model(), 300);
  CHECK(head.tokens == shared_model().info().hidden);
  CHECK(head.bytes == head_of(shared_model(), 300, 3).bytes);
  const MemoryNeed plain = unwrap(Engine::memory_need(shared_model(), {.speculate = false}));
  const MemoryNeed drafting = unwrap(Engine::memory_need(with_head(shared_model(), head), {}));
  CHECK(drafting.weights > plain.weights + head.bytes.size() / 2);
  CHECK(drafting.working > plain.working + sizeof(RecyclingTable));
}

TEST_CASE("only a model that dwarfs a draft head, and has room for replies, gets one") {
  CHECK(draft_fitting_tokens(*Access::impl(shared_model()), {}) == 0);
  const Model deep = tiny_model({.layers = 24, .hidden = 32, .ffn = 64});
  CHECK(draft_fitting_tokens(*Access::impl(deep), {}) > 0);
  CHECK(draft_fitting_tokens(*Access::impl(deep), {.size = 1 << 30}) == 0);
  CHECK(head_of(tiny_model({.layers = 1, .context = 128}), 300).tokens == 0);
}

TEST_CASE("a forged draft head is refused, or else changes no reply") {
  const StoredDraftHead good = head_of(shared_model(), 100);
  const auto engine_with = [](const StoredDraftHead& head) {
    return Engine::create(with_head(shared_model(), head), {.threads = 1, .own_thread = false});
  };
  require_error(engine_with({good.tokens / 2, good.bytes}), ErrorCode::corrupt, "draft_head");
  StoredDraftHead forged = good;
  forged.bytes.back() = std::byte{0xFF};
  require_error(engine_with(forged), ErrorCode::corrupt, "draft head names the token");

  forged = good;  // Every float becomes NaN.
  std::fill_n(forged.bytes.begin(), good.bytes.size() - good.tokens * sizeof(Token),
              std::byte{0xFF});
  const Request request = ask("Hello", sampled(40));
  require_same(unwrap(engine_with(forged)).submit(request).wait(), solo(request));
}

TEST_CASE("recycling follows the latest predictions, and survives any logits") {
  const auto table = std::make_unique<RecyclingTable>();
  const auto best = [&](const std::vector<Token>& context, std::size_t length) {
    const RecyclingTable::Follower found =
        std::ranges::max(table->find(context, length), {},
                         [](RecyclingTable::Follower each) -> unsigned { return each.weight; });
    return found.weight != 0 ? static_cast<Token>(found.token) : -1;
  };
  CHECK(best({1, 2}, 1) == -1);
  table->record(std::vector<Token>{1, 2}, favouring(258));
  table->record(std::vector<Token>{3, 2}, favouring(0));
  CHECK(best({1, 2}, 2) == 258);
  CHECK(best({3, 2}, 2) == 0);
  CHECK(best({4, 2}, 2) == -1);
  CHECK(best({4, 2}, 1) == 0);
  for (const float value :
       {std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()}) {
    table->record(std::vector<Token>{1, 2}, std::vector<float>(259, value));
    CHECK(best({1, 2}, 2) == 258);
  }
  for (Token token = 10; token < 20; ++token) {
    table->record(std::vector<Token>{1, 2}, favouring(token));
    CHECK(best({1, 2}, 2) == token);
  }
}

TEST_CASE("a tenant's predictions are its own, and only a few tenants' are kept") {
  const bool remember = GENERATE(false, true);
  const SimulatedClock clock;
  constexpr std::size_t tenants = 4;
  PredictionDrafter drafter(shared_model(), unwrap(make_backend({.threads = 1})), remember, clock,
                            tenants);
  // Returns the guess after the token 7, before it shows that `next` follows.
  const auto step = [&](const std::string& tenant, Token next) {
    scheduler::Job job({.sampling = {.temperature = 0.0F}, .tenant = tenant}, {});
    job.tokens = {7};
    job.chosen = {{next}};
    const auto state = drafter.make_state(job);
    scheduler::DraftToken proposal;
    const scheduler::Drafter::DraftRequest request{state.get(), &proposal};
    drafter.propose({&request, 1}, 0);
    state->observe(favouring(next));
    return proposal.confidence > 0 ? proposal.token : -1;
  };
  CHECK(step("ann", 8) == -1);
  CHECK(step("bob", 9) == -1);
  CHECK(step("ann", 8) == (remember ? 8 : -1));
  CHECK(step("bob", 9) == (remember ? 9 : -1));
  for (std::size_t i = 1; i < tenants; ++i) {
    CHECK(step(std::to_string(i), 10) == -1);
  }
  CHECK(step("bob", 9) == (remember ? 9 : -1));
  CHECK(step("ann", 8) == -1);
}

}  // namespace
}  // namespace drywood::test
