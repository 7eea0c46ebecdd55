// Saving and restoring sequences and chats.
#include "store/snapshot.hpp"

#include "drywood/chat.hpp"
#include "store/fixture.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"

namespace drywood::test {
namespace {

struct Desk {
  explicit Desk(const Model& given, const KvCacheOptions& options = {})
      : model(given), cache(unwrap(KvCache::create(model, options))) {
    backend->before_step = [this] {
      ++passes;
      return Status();
    };
  }

  Sequence read(std::span<const Token> tokens) {
    Sequence sequence = unwrap(cache.sequence());
    if (!tokens.empty()) extend(model, runner, sequence, tokens);
    return sequence;
  }
  std::vector<float> go_on(Sequence& sequence) {
    return extend(model, runner, sequence, std::vector<Token>{5, 6, 7});
  }

  Model model;
  KvCache cache;
  std::size_t passes = 0;
  std::shared_ptr<HookedBackend> backend = std::make_shared<HookedBackend>();
  Runner runner = unwrap(Runner::create(model, {.backend = backend}));
};

TEST_CASE("a restored sequence goes on as the saved one, with nothing computed") {
  const Model model = tiny_model(tiny_variant(GENERATE("plain", "gemma3", "mistral")));
  for (const KvType type : {KvType::int8, KvType::f16}) {
    for (const std::size_t size : {0, 1, 64, 141}) {
      CAPTURE(size);
      Desk first(model, {.type = type});
      Sequence saved = first.read(Random(1).tokens(size, 259));
      const TempDir dir;
      unwrap(saved.save(dir / "s"));

      Desk second(model, {.type = type});
      Sequence restored = unwrap(second.runner.restore(second.cache, dir / "s"));
      CHECK(second.passes == 0);
      CHECK((unwrap(restored.save()) == unwrap(saved.save())));
      CHECK(restored.truncate(size - size / 5) == saved.truncate(size - size / 5));
      CHECK((second.go_on(restored) == first.go_on(saved)));
    }
  }
}

TEST_CASE("a snapshot holds nothing of what its last page held before") {
  const KvCacheOptions options{.type = GENERATE(KvType::int8, KvType::f16)};
  const std::vector<Token> tokens = Random(1).tokens(60, 259);
  Sequence shortened = Desk(shared_model(), options).read(tokens);
  shortened.truncate(37);
  const Sequence fresh = Desk(shared_model(), options).read(std::span(tokens).first(37));
  CHECK((unwrap(shortened.save()) == unwrap(fresh.save())));
}

TEST_CASE("a snapshot of another KV type or arithmetic is computed again") {
  const std::vector<Token> tokens = Random(1).tokens(50, 259);
  const bool other_type = GENERATE(false, true);
  auto bytes = unwrap(
      Desk(shared_model(), {.type = other_type ? KvType::f16 : KvType::int8}).read(tokens).save());
  if (!other_type) {
    // The key that stands for the arithmetic follows the tokens.
    bytes[64 + tokens.size() * sizeof(Token)] ^= std::byte{1};
    store::add_snapshot_checksum(bytes);
  }
  Desk desk(shared_model(), {.type = KvType::int8});
  const Sequence restored = unwrap(desk.runner.restore(desk.cache, bytes));
  CHECK(desk.passes == 1);
  CHECK((unwrap(restored.save()) == unwrap(desk.read(tokens).save())));
}

TEST_CASE("a damaged, foreign or oversized snapshot is refused, and changes nothing") {
  Desk desk(shared_model(), {.context = 96});
  Sequence live = desk.read(Random(1).tokens(40, 259));
  const std::vector<std::byte> bytes = unwrap(live.save());
  const auto restore = [&](const auto& from) { return desk.runner.restore(desk.cache, from); };

  Random random(1);
  for (std::size_t round = 0; round < 400; ++round) {
    std::vector<std::byte> damaged = bytes;
    const std::size_t at = round < 300 ? round : random.below(bytes.size());
    damaged[at] ^= std::byte{1} << random.below(8);
    require_error(restore(damaged), ErrorCode::corrupt, "snapshot");
    require_error(restore(std::span(bytes).first(at)), ErrorCode::corrupt, "snapshot");
  }
  std::vector<std::byte> future = bytes;
  future[8] = std::byte{2};
  store::add_snapshot_checksum(future);
  require_error(restore(future), ErrorCode::unsupported, "version 1, found 2");
  require_error(restore(unwrap(Desk(deep_model()).read({}).save())), ErrorCode::invalid_argument,
                "another model");
  require_error(restore(unwrap(Chat(make_engine()).save())), ErrorCode::invalid_argument,
                "Sequence");
  require_error(restore(unwrap(Desk(shared_model()).read(random.tokens(97, 259)).save())),
                ErrorCode::context_full, "96");
  require_error(restore(bytes), ErrorCode::out_of_memory, "2 more pages");
  const TempDir dir;
  require_error(restore(dir / "none"), ErrorCode::not_found, "none");
  write_file(dir / "empty", "");
  require_error(restore(dir / "empty"), ErrorCode::corrupt, "not a drywood snapshot");

  CHECK(desk.cache.info().used_pages == 2);
  CHECK((unwrap(live.save()) == bytes));
}

TEST_CASE("a restored chat computes only what the saved one would") {
  const Model model = tiny_model(tiny_variant(GENERATE("plain", "gemma3")));
  GenerateOptions options = sampled(6);
  options.tenant = "smith";
  const auto start = [&](KvType type) {
    return unwrap(Engine::create(model, {.threads = 1, .kv_type = type}));
  };
  Chat chat(start(KvType::int8), {.system = std::string(90, 's')});
  const Completion opening = chat.send("Can you mend this?", options).wait();
  const TempDir dir;
  unwrap(chat.save(dir / "chat"));
  const Completion expected = chat.send("When?", options).wait();
  REQUIRE(expected.cached_tokens >= opening.prompt_tokens);

  Chat same = unwrap(Chat::restore(start(KvType::int8), dir / "chat", "smith"));
  const Completion found = same.send("When?", options).wait();
  require_same(found, expected);
  CHECK(found.cached_tokens == expected.cached_tokens);

  Chat retyped = unwrap(Chat::restore(start(KvType::f16), dir / "chat", "smith"));
  CHECK(unwrap(retyped.history()).size() == 2);
  CHECK(retyped.send("When?", options).wait().cached_tokens == 0);

  options.tenant = "miller";
  Chat moved = unwrap(Chat::restore(start(KvType::int8), dir / "chat", "miller"));
  const Completion computed = moved.send("When?", options).wait();
  require_same(computed, expected);
  CHECK(computed.cached_tokens == 0);
}

TEST_CASE("a chat keeps its tenant, whether it was made, forked or restored") {
  const ChatOptions context{.system = std::string(90, 's')};
  ChatOptions own = context;
  own.tenant = "smith";
  const auto cached = [](Chat chat, const char* tenant = "") {
    GenerateOptions options = sampled(2);
    options.tenant = tenant;
    return chat.send("When?", options).wait().cached_tokens;
  };
  const Engine first = make_engine();
  Chat chat(first, own);
  unwrap(chat.send("Can you mend this?", sampled(4)).wait().status);
  CHECK(cached(unwrap(chat.fork())) > 0);
  CHECK(cached(unwrap(chat.fork()), "miller") == 0);
  const Engine second = make_engine();
  CHECK(cached(unwrap(Chat::restore(second, unwrap(chat.save()), "smith"))) > 0);
  for (const Engine& engine : {first, second}) {
    CHECK(cached(Chat(engine, context), "smith") > 0);
    CHECK(cached(Chat(engine, context)) == 0);
  }
}

TEST_CASE("f32 pages are not saved") {
  KvCache cache = unwrap(KvCache::create(shared_model(), {.type = KvType::f32}));
  require_error(unwrap(cache.sequence()).save(), ErrorCode::unsupported, "f32");
}

TEST_CASE("chats are saved and restored while the engine works") {
  Engine engine = make_engine();
  Chat chat(engine);
  unwrap(chat.send("Can you mend this?", sampled(4)).wait().status);
  const std::vector<std::byte> bytes = unwrap(chat.save());
  const Request request = ask("Dry wood", sampled(200));
  Reply reply = engine.submit(request);
  for (int round = 0; round < 200 && (round == 0 || !reply.done()); ++round) {
    REQUIRE((unwrap(unwrap(Chat::restore(engine, bytes)).save()) == bytes));
  }
  require_same(reply.wait(), solo(request));
}

}  // namespace
}  // namespace drywood::test
