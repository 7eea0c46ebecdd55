// Engines that share pages through stores that work.
#include "store/fixture.hpp"
#include "support/files.hpp"

namespace drywood::test {
namespace {

TEST_CASE("a second engine starts from the first one's full pages") {
  const TempDir dir;
  const bool own_thread = GENERATE(false, true);
  const std::size_t size = GENERATE(31, 32, 33, 128, 150);
  const Request request = stored_request(size);
  const auto options =
      patient(unwrap(make_directory_store(dir.path())), {.own_thread = own_thread});
  const Completion first = answer(options, request);
  require_same(first, solo(request));
  CHECK(first.cached_tokens == 0);

  Engine engine = make_engine(options);
  const Completion second = engine.submit(request).wait();
  require_same(second, first);
  CHECK(second.cached_tokens == std::min(size / 32 * 32, size - 1));
  CHECK((second.timings.io > Milliseconds(0)) == (size >= 32));
  unwrap(engine.flush(patience));
  const EngineStats stats = engine.stats();
  CHECK(stats.prefill_tokens == size - second.cached_tokens);
  CHECK(stats.store.fetched_pages == size / 32);
  CHECK(stats.store.stored_pages == 0);
}

TEST_CASE("the pages of a reply are stored too, also under strict checks") {
  const auto store = std::make_shared<MemoryStore>();
  Request request = stored_request(20);
  request.options = sampled(50);
  const Checks checks = GENERATE(Checks::standard, Checks::strict);
  const Completion first = answer(patient(store, {.health = {.checks = checks}}), request);
  request.tokens.insert(request.tokens.end(), first.tokens.begin(), first.tokens.end());
  request.options = sampled(3);
  const Completion second = answer(patient(store, {.health = {.checks = checks}}), request);
  require_same(second, solo(request));
  CHECK(second.cached_tokens == 64);
}

TEST_CASE("whatever changes a page's bytes, or its owner, gives no hit") {
  const Request request = stored_request(100);
  const auto store = filled_store(request);
  REQUIRE(answer(patient(store), request).cached_tokens == 96);

  CHECK(answer(patient(store, {.kv_type = KvType::f16}), request).cached_tokens == 0);
  Request other = request;
  other.options.tenant = "other";
  CHECK(answer(patient(store), other).cached_tokens == 0);
  other = request;
  other.tokens[0] ^= 1;
  CHECK(answer(patient(store), other).cached_tokens == 0);

  struct Inexact final : WrappedBackend {
    BackendFeatures features() const noexcept override {
      BackendFeatures own = WrappedBackend::features();
      own.exact = false;
      return own;
    }
  };
  CHECK(answer(patient(store, {.backend = std::make_shared<Inexact>()}), request).cached_tokens ==
        0);

  // One file, with LongRoPE's short table and its long one.
  const Model brief = tiny_model(tiny_variant("phi4"), 4, 512);
  const Model extended = tiny_model(tiny_variant("phi4"), 4, 513);
  REQUIRE(brief.info().fingerprint == extended.info().fingerprint);
  CHECK(answer(patient(store), request, brief).cached_tokens == 0);
  CHECK(answer(patient(store), request, extended).cached_tokens == 0);
  CHECK(answer(patient(store), request, brief).cached_tokens == 96);
}

TEST_CASE("a near tier fills from a far one, and is asked first") {
  const Request request = stored_request(130);
  const auto near = std::make_shared<MemoryStore>();
  const auto far = filled_store(request);
  const EngineOptions options = patient(far, patient(near));
  CHECK(answer(options, request).cached_tokens == 128);
  REQUIRE(near->values == far->values);

  near->values.erase(near->values.begin());
  far->sent = 0;
  CHECK(answer(options, request).cached_tokens == 128);
  CHECK(near->sent == 3);
  CHECK(far->sent == 1);
}

TEST_CASE("a read-only engine writes nothing") {
  const auto store = filled_store(stored_request(40));
  const auto options = patient(store, {.store = {.read_only = true}});
  CHECK(answer(options, stored_request(130)).cached_tokens == 32);
  CHECK(store->values.size() == 1);
}

TEST_CASE("queues of one page carry a whole prompt") {
  const auto store = std::make_shared<MemoryStore>();
  const Request request = stored_request(330);
  const auto options =
      patient(store, {.own_thread = GENERATE(false, true), .store = {.queue_memory = 0}});
  const Completion first = answer(options, request);
  CHECK(store->values.size() == 10);
  const Completion second = answer(options, request);
  require_same(second, first);
  CHECK(second.cached_tokens == 320);
}

TEST_CASE("requests with one prefix fetch it once") {
  const auto store = filled_store(stored_request(200));
  Engine engine = make_engine(patient(store, {.own_thread = false}));
  std::vector<Reply> replies;
  for (std::size_t i = 0; i < 4; ++i) replies.push_back(engine.submit(stored_request(200 + i)));
  for (std::size_t i = 0; i < 4; ++i)
    require_same(replies[i].wait(), solo(stored_request(200 + i)));
  CHECK(store->sent == 6);
  CHECK(engine.stats().prefill_tokens <= 8 + 9 + 10 + 11);
}

TEST_CASE("of a sliding window, only the last stretch is fetched") {
  const Model model = tiny_model(tiny_variant(GENERATE("gemma3", "mistral")));
  const auto store = std::make_shared<MemoryStore>();
  const Request request = stored_request(GENERATE(192, 200));
  const Completion first = answer(patient(store), request, model);
  const Completion second = answer(patient(store), request, model);
  require_same(second, first);
  CHECK(second.cached_tokens >= 191);
  CHECK(store->sent < store->values.size());
}

TEST_CASE("an engine refuses a store that it cannot use") {
  const auto store = std::make_shared<MemoryStore>();
  const auto create = [](const EngineOptions& options) {
    return Engine::create(shared_model(), options);
  };
  require_error(create(patient(nullptr)), ErrorCode::invalid_argument, "null");
  require_error(create(patient(store, {.prefix_cache = false})), ErrorCode::invalid_argument,
                "prefix_cache");
  require_error(create({.store = {.tiers = {store}, .wait = Milliseconds(-1)}}),
                ErrorCode::invalid_argument, "store.wait");
  require_error(make_engine().flush(Milliseconds(1e300)), ErrorCode::invalid_argument, "limit");
  const TempDir dir;
  write_tiny_model(dir.path(), {.layers = 1});
  require_error(Engine::create(unwrap(Model::open(dir.path())), patient(store)),
                ErrorCode::unsupported, "float");
}

}  // namespace
}  // namespace drywood::test
