// A machine with damaged memory leaves no wrong page in a store or a snapshot.
#include "drywood/chat.hpp"
#include "health/fixture.hpp"
#include "model/kv_cache_impl.hpp"
#include "store/fixture.hpp"
#include "store/transfer_manager.hpp"
#include "support/forward.hpp"
#include "support/umask.hpp"

namespace drywood::test {
namespace {

// The engine's own checks find nothing between steps.
const HealthOptions blind{.scrub_share = 0, .audit_share = 0};

// Doing it twice undoes it.
void damage_values(const Model& model) {
  flip(Access::impl(model)->weights.layers[0].value.row_scales, 25);
}

const DwFile& file_of(const Model& model) {
  const std::optional<DwFile>& file = Access::impl(model)->file;
  if (!file) fail(ErrorCode::internal, "the model has no file");
  return *file;
}

void repair(const Model& model) {
  const DwFile& file = file_of(model);
  for (const auto& tensor : file.checked_tensors()) {
    if (!tensor.intact()) file.repair(tensor);
  }
}

auto sound_pages(const Model& model, const Request& request) {
  const auto store = std::make_shared<MemoryStore>();
  unwrap(answer(patient(store), request, model).status);
  return store->values;
}

// One step fills the prompt's pages, and no other follows it.
Request prompt_only(std::size_t tokens) {
  Request request = stored_request(tokens);
  request.options.max_tokens = 1;
  return request;
}

// An engine that has verified its weights already, and has no page.
Engine warm_engine(const Model& model, EngineOptions options) {
  Engine engine = checked_engine(model, std::move(options));
  unwrap(engine.submit(stored_request(3, 99)).wait().status);
  return engine;
}

TEST_CASE("pages from damaged weights reach no tier, and the engine hears of the damage") {
  const ModelFile file;
  const Model model = file.open(GENERATE(false, true));
  const Request request = prompt_only(100);
  const auto sound = sound_pages(model, request);
  const Completion expected = unchecked(model, request);
  const auto near = std::make_shared<MemoryStore>();
  const auto far = std::make_shared<MemoryStore>();
  Engine engine = warm_engine(model, patient(far, patient(near, {.health = blind})));

  damage_values(model);
  engine.submit(request).wait();
  require_error(engine.flush(patience), ErrorCode::corrupt, "checksum");
  CHECK((near->values.empty() && far->values.empty()));
  CHECK(engine.stats().store.dropped_pages == 6);

  // Damage that has passed by itself has spoiled the cached pages all the same.
  const bool passes = GENERATE(false, true);
  if (passes) damage_values(model);
  require_same(engine.submit(request).wait(), expected);
  unwrap(engine.flush(patience));
  CHECK(engine.stats().health.weight_faults == (passes ? 0 : 1));
  CHECK((near->values == sound && far->values == sound));
}

TEST_CASE("an engine without checks stores no page from damaged weights either") {
  const ModelFile file;
  const Model model = file.open(false);
  const auto store = std::make_shared<MemoryStore>();
  {
    Engine engine = warm_engine(model, patient(store, {.health = {.checks = Checks::off}}));
    damage_values(model);
    unwrap(engine.submit(stored_request(100)).wait().status);
  }
  CHECK(store->values.empty());
}

TEST_CASE("a page that was computed from a damaged page is not stored") {
  // With one layer, no page would depend on another.
  const Model model = tiny_model(tiny_variant(GENERATE("plain", "mistral")));
  const Request request = stored_request(200);
  const auto sound = sound_pages(model, request);
  const auto store = std::make_shared<MemoryStore>();
  const auto backend = std::make_shared<FaultyBackend>();
  bool armed = true;
  backend->before_attention = [&](const KvLayer& cache) {
    const KvRow& row = cache.rows[0];
    if (row.position < 32 || !std::exchange(armed, false)) return;
    flip(row.pages[row.position / 32 - 1], 6);
  };
  Engine engine =
      checked_engine(model, patient(store, {.backend = backend, .chunk = 64, .health = blind}));
  require_same(engine.submit(request).wait(), unchecked(model, request));
  unwrap(engine.flush(patience));
  REQUIRE_FALSE(armed);
  CHECK(engine.stats().health.page_faults == 1);
  CHECK((store->values == sound));
}

TEST_CASE("a page that began as a copy of a damaged one is not stored") {
  const Request request = stored_request(70);
  const auto sound = filled_store(request)->values;
  const auto store = std::make_shared<MemoryStore>();
  const auto backend = std::make_shared<FaultyBackend>();
  const std::byte* page = nullptr;
  backend->before_attention = [&](const KvLayer& cache) { page = cache.rows[0].pages[0]; };
  Engine engine =
      checked_engine(shared_model(), patient(store, {.backend = backend, .health = blind}));
  unwrap(engine.submit(prompt_only(20)).wait().status);
  flip(page, 6);
  require_same(engine.submit(request).wait(), solo(request));
  unwrap(engine.flush(patience));
  CHECK((store->values == sound));
}

TEST_CASE("a fetched page that fails an audit is replaced in every tier") {
  const Request request = stored_request(70);
  const auto sound = filled_store(request)->values;
  const auto far = std::make_shared<MemoryStore>();
  const auto backend = std::make_shared<FaultyBackend>();
  backend->after_any = [](std::span<float> out) { out.back() += 1; };
  const HealthOptions off{.checks = Checks::off};
  unwrap(answer(patient(far, {.backend = backend, .chunk = 32, .health = off}), request).status);
  REQUIRE((far->values != sound));

  const auto near = std::make_shared<MemoryStore>();
  Engine engine = checked_engine(
      shared_model(), patient(far, patient(near, {.health = {.checks = Checks::strict}})));
  require_same(engine.submit(request).wait(), solo(request));
  unwrap(engine.flush(patience));
  CHECK((near->values == sound && far->values == sound));
}

TEST_CASE("a value that is found bad only after its page was computed is replaced") {
  const ModelFile file;
  const Model model = file.open(false);
  kv::PagePool pool(64, 4);
  const store::PageId id{};
  REQUIRE(pool.adopt(id.parent, id.tokens, std::vector<std::byte>(64)));
  const auto tier = std::make_shared<MemoryStore>();
  tier->values[store::page_name(id)] = "bad";
  store::TransferContext context{.page_bytes = 64, .queue_pages = 4, .wake = [] {}, .log = {}};
  store::WeightVerifier verifier(file_of(model), context);
  store::PageWriter writer(tier, context, verifier, 4);
  writer.replace(id);
  writer.copy_from(pool);
  while (writer.pending() != 0) std::this_thread::yield();
  CHECK(store::unwrap_page(text_bytes(tier->values.begin()->second), id, 64));
}

// A transfer manager, and a sequence that grows by one page at a time as it does in decoding.
struct Decoding {
  explicit Decoding(const kv::PageGroups& groups = kv::PageGroups()) : pool(64, 2000, groups) {}

  void add_pages(std::size_t count) {
    for (; count > 0; --count) {
      const std::size_t start = sequence.size();
      sequence.reserve(kv::page_tokens, 1);
      sequence.commit(std::vector<Token>(kv::page_tokens));
      sequence.checkpoint(root);
      sequence.slide();
      transfers.offer(root, sequence, start);
    }
  }
  std::size_t stored_after_flush() {
    using Writes = store::TransferManager::Writes;
    const auto deadline = store::SteadyClock::now() + std::chrono::minutes(2);
    while (transfers.await_writes(deadline) == Writes::need_copies) transfers.exchange();
    return tier->values.size();
  }

  const Hash128 root{1, 2};
  const ModelFile file;
  const Model model = file.open(false);
  const std::shared_ptr<MemoryStore> tier = std::make_shared<MemoryStore>();
  kv::PagePool pool;
  kv::SequenceMemory sequence{pool, 1000 * kv::page_tokens};
  store::TransferManager transfers{
      pool, file_of(model), {.tiers = {tier}}, [] {}, [](LogLevel, std::string_view) {}};
};

TEST_CASE("the pages of a long sequence share their checks, and a flush stores them all") {
  Decoding run(GENERATE(kv::PageGroups(), kv::PageGroups({0, 40})));
  run.add_pages(500);
  CHECK(run.transfers.source_checks() < 50);
  CHECK(run.stored_after_flush() == 500 * run.pool.min_pages());
}

TEST_CASE("a page whose check was put off is not stored if it came from a damaged page") {
  const bool window = GENERATE(false, true);
  Decoding run(window ? kv::PageGroups({40}) : kv::PageGroups());
  run.add_pages(200);
  REQUIRE(run.stored_after_flush() == 200);
  flip(run.sequence.tables()[0][window ? 199 : 0], 6);
  run.add_pages(10);
  REQUIRE(run.transfers.found_damage() == window);  // It was checked as it left the window.
  if (GENERATE(false, true)) run.transfers.finish(run.sequence);
  CHECK(run.stored_after_flush() == 200);
  CHECK(run.transfers.found_damage());
}

TEST_CASE("a page is not stored if a source was evicted before it could be checked") {
  Decoding run(kv::PageGroups({0, 40}));
  run.add_pages(200);
  REQUIRE(run.stored_after_flush() == 400);
  run.add_pages(10);
  kv::SequenceMemory ahead = run.sequence.fork();
  ahead.reserve(320, 320);
  ahead.commit(std::vector<Token>(320));
  ahead.checkpoint(run.root);
  ahead.slide();
  REQUIRE(run.sequence.restore(run.root, ahead.tokens()) == ahead.size());
  run.pool.trim(0);
  CHECK(run.stored_after_flush() == 400);
  CHECK_FALSE(run.transfers.found_damage());
}

TEST_CASE("only a later pass, with no repair or fault before it, approves a page") {
  const ModelFile file;
  const Model model = file.open(false);
  const store::TransferContext context{.wake = {}, .log = [](LogLevel, std::string_view) {}};
  store::WeightVerifier verifier(file_of(model), context);
  const auto approves = [&](store::WeightVerifier::Stamp stamp) {
    verifier.hurry();
    return verifier.approves(stamp, {});
  };
  const auto early = verifier.stamp();
  CHECK(approves(early));

  damage_values(model);
  const auto late = verifier.stamp();
  CHECK(approves(early));  // It has had its pass, and costs no other.
  if (GENERATE(false, true)) repair(model);
  CHECK_FALSE(approves(late));
  CHECK(verifier.found_damage());

  repair(model);
  CHECK_FALSE(approves(verifier.stamp()));
  verifier.reset();
  CHECK(approves(verifier.stamp()));
  CHECK_FALSE(approves(late));
}

enum class DamagedPart : std::uint8_t { weights, repaired_weights, page };

TEST_CASE("a sequence's snapshot has no page that damage may have reached") {
  const ModelFile file;
  const Model healthy = file.open(false);
  const Model model = file.open(false);
  const std::vector<Token> tokens = Random(1).tokens(70, 259);
  const DamagedPart part =
      GENERATE(DamagedPart::weights, DamagedPart::repaired_weights, DamagedPart::page);
  const auto backend = std::make_shared<FaultyBackend>();
  const std::byte* page = nullptr;
  backend->before_attention = [&](const KvLayer& cache) { page = cache.rows[0].pages[0]; };
  // The weights that count are the runner's, which need not be the cache's.
  Runner faulty = unwrap(Runner::create(model, {.backend = backend}));
  KvCache cache = unwrap(KvCache::create(healthy, {.memory = 1 << 20}));
  Sequence saved = unwrap(cache.sequence());
  unwrap(model.verify());  // The damage comes after the check of its first use.
  if (part != DamagedPart::page) damage_values(model);
  extend(model, faulty, saved, tokens);
  if (part == DamagedPart::page) flip(page, 6);
  if (part == DamagedPart::repaired_weights) repair(model);
  const std::vector<std::byte> bytes = unwrap(unwrap(saved.fork()).save());

  Runner runner = unwrap(Runner::create(healthy));
  Sequence fresh = unwrap(cache.sequence());
  extend(healthy, runner, fresh, tokens);
  CHECK((unwrap(unwrap(runner.restore(cache, bytes)).save()) == unwrap(fresh.save())));
}

TEST_CASE("a sequence remembers a damaged page that has left its window or was written to again") {
  const bool window = GENERATE(false, true);
  const Model model = tiny_model(tiny_variant(window ? "mistral" : "plain"));
  const std::vector<Token> tokens = Random(1).tokens(200, 259);
  Runner runner = unwrap(Runner::create(model));
  KvCache cache = unwrap(KvCache::create(model, {.memory = 1 << 22}));
  const auto saved = [&](bool damage) {
    Sequence sequence = unwrap(cache.sequence());
    extend(model, runner, sequence, std::span(tokens).first(32));
    if (damage) flip(Access::impl(sequence)->pages.tables()[0][0], 6);
    if (!window) sequence.truncate(20);
    extend(model, runner, sequence, std::span(tokens).subspan(sequence.size()));
    return unwrap(sequence.save());
  };
  CHECK((unwrap(unwrap(runner.restore(cache, saved(true))).save()) == saved(false)));
}

TEST_CASE("a chat's snapshot has no page from damaged weights, and keeps its history") {
  const ModelFile file;
  const Model model = file.open(false);
  const Engine engine = warm_engine(model, {.health = blind});
  damage_values(model);
  Chat chat(engine);
  unwrap(chat.send("This message fills a page, and a part of the next one.", sampled(4))
             .wait()
             .status);
  if (GENERATE(false, true)) repair(model);
  const std::vector<std::byte> bytes = unwrap(chat.save());

  const Model healthy = file.open(false);
  Chat restored = unwrap(Chat::restore(checked_engine(healthy, {.health = blind}), bytes));
  Chat retold(checked_engine(healthy, {}), {.history = unwrap(chat.history())});
  require_same(restored.send("More", sampled(4)).wait(), retold.send("More", sampled(4)).wait());
}

TEST_CASE("a new snapshot is its owner's alone") {
  const TempDir dir;
  const Umask mask(022);
  unwrap(Chat(make_engine()).save(dir / "chat"));
  unwrap(unwrap(unwrap(KvCache::create(shared_model())).sequence()).save(dir / "sequence"));
  CHECK(mode_of(dir / "chat") == 0600);
  CHECK(mode_of(dir / "sequence") == 0600);
}

}  // namespace
}  // namespace drywood::test
