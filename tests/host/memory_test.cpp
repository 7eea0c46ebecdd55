// The memory that an engine says it needs, and its limit.
#include <fstream>

#include "drywood/kv_cache.hpp"
#include "drywood/quantizer.hpp"
#include "engine/fixture.hpp"
#include "support/files.hpp"
#include "support/random.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace drywood::test {
namespace {

TEST_CASE("a limit shrinks the pages, down to one context, and then says what is needed") {
  const Model& model = shared_model();
  EngineOptions options{.threads = 1};
  const MemoryNeed unlimited = unwrap(Engine::memory_need(model, options));
  CHECK(unlimited.total == unlimited.weights + unlimited.pages + unlimited.working);

  options.memory = unlimited.total / 2;
  const MemoryNeed halved = unwrap(Engine::memory_need(model, options));
  CHECK(halved.total <= unlimited.total / 2);
  CHECK(halved.total > unlimited.total / 2 * 99 / 100);
  const std::size_t page_bytes = unwrap(KvCache::create(model)).info().page_bytes;
  const std::size_t pool = unwrap(Engine::create(model, options)).stats().pages * page_bytes;
  CHECK(pool <= halved.pages);
  CHECK(pool > halved.pages * 9 / 10);  // The rest is the index.

  options.memory = 1000;
  const Result<Engine> refused = Engine::create(model, options);
  require_error(refused, ErrorCode::out_of_memory, "bytes are needed, and the limit is 1000");
  const std::string& message = refused.error().message;
  const std::size_t stated = std::stoull(message.substr(message.find(' ')));
  options.memory = stated - 1;
  require_error(Engine::create(model, options), ErrorCode::out_of_memory, std::to_string(stated));
  options.memory = stated;
  const Request whole_context = ask(std::string(model.info().context - 4, 'a'), sampled(4));
  unwrap(unwrap(Engine::create(model, options)).submit(whole_context).wait().status);
}

TEST_CASE("a limit never shrinks a budget for pages that the host has set") {
  const EngineOptions options{.threads = 1, .memory = 64 << 20, .kv_memory = 64 << 20};
  require_error(Engine::create(shared_model(), options), ErrorCode::out_of_memory, "are needed");
}

#ifdef __GLIBC__
double resident_bytes() {
  malloc_trim(0);
  std::ifstream summary("/proc/self/smaps_rollup");
  std::string word;
  while (summary >> word && word != "Rss:") {
  }
  double kibibytes = 0;
  REQUIRE(summary >> kibibytes);
  return kibibytes * 1024;
}

TEST_CASE("the stated need is what a full engine holds, to within a tenth", "[large]") {
  const TempDir folder;
  TinyConfig config{
      .layers = 12, .hidden = 256, .ffn = 768, .kv_heads = 4, .head_size = 64, .dtype = "BF16"};
  const bool recurrent = GENERATE(false, true);
  if (recurrent) {
    config.family = "qwen3_5_text";
    config.extra = R"("linear_num_key_heads":2,"linear_num_value_heads":2,"layer_types":[)";
    for (std::size_t i = 1; i < config.layers; ++i) config.extra += R"("linear_attention",)";
    config.extra += R"("full_attention"],"linear_key_head_dim":128,"linear_value_head_dim":128,)";
  }
  write_tiny_model(folder / "source", config);
  unwrap(
      Quantizer({.bits = 8, .effort = Effort::fast}).run(folder / "source", folder / "model.dw"));
  unwrap(solo(ask("So that the code is in memory", sampled(2))).status);

  const double before = resident_bytes();
  const Model model = unwrap(Model::open(folder / "model.dw"));
  // Steps are full and audits happen, however fast the machine is.
  const EngineOptions options{.threads = 2,
                              .kv_memory = (recurrent ? 24 : 16) << 20,
                              .step_target = std::chrono::hours(1),
                              .max_running = 8,
                              .health = {.audit_share = 1}};
  const auto stated = static_cast<double>(unwrap(Engine::memory_need(model, options)).total);
  CHECK(resident_bytes() - before < stated / 10);

  Engine engine = unwrap(Engine::create(model, options));
  std::vector<Reply> replies;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    replies.push_back(engine.submit(
        {.tokens = Random(seed).tokens(400, config.vocabulary), .options = sampled(8)}));
  }
  for (Reply& reply : replies) unwrap(reply.wait().status);
  const double held = resident_bytes() - before;
  CHECK(held > 0.9 * stated);
  CHECK(held < 1.1 * stated);
}

TEST_CASE("the stated need covers many requests that each sample a large vocabulary", "[large]") {
  const Model model = tiny_model({.layers = 1, .hidden = 32, .vocabulary = 100'000});
  const double before = resident_bytes();
  const EngineOptions options{.threads = 1,
                              .context = 32,
                              .kv_memory = 1 << 20,
                              .step_target = std::chrono::hours(1),
                              .max_running = 64,
                              .own_thread = false,
                              .speculate = false};
  const MemoryNeed need = unwrap(Engine::memory_need(model, options));
  Engine engine = unwrap(Engine::create(model, options));
  std::vector<Reply> replies;
  for (std::uint64_t seed = 0; seed < options.max_running; ++seed) {
    Request request = ask("a", sampled(20, seed));
    request.options.sampling.repetition_penalty = 1.1F;
    replies.push_back(engine.submit(request));
  }
  while (engine.stats().generated_tokens < 3 * options.max_running) REQUIRE(engine.step());
  const double share = (resident_bytes() - before) / static_cast<double>(need.total - need.weights);
  CHECK(share > 0.9);
  CHECK(share < 1.1);
}
#endif

}  // namespace
}  // namespace drywood::test
