// Whichever allocation or call for files fails, the outcome is right or an error, and nothing
// leaks. The scenes allocate nothing of their own before a fault, so no exception may come out of
// them.
#include "host/faults.hpp"

#include <cstdlib>

#include "drywood/drywood.hpp"
#include "gguf/tiny_gguf.hpp"
#include "host/process.hpp"
#include "support/files.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

using Path = std::filesystem::path;
using Digest = Result<std::size_t>;

struct Stage {
  Stage() {
    write_tiny_model(source, {.layers = 1, .hidden = 32, .ffn = 32, .heads = 1, .kv_heads = 1});
    write_file(gguf, gguf_from_folder(source).bytes());
    unwrap(Quantizer({.effort = Effort::fast}).run(source, model));
  }

  TempDir folder;
  Path source = folder / "source";
  Path gguf = folder / "tiny.gguf";
  Path model = folder / "tiny.dw";
  Path work = folder / "work";  ///< Empty before each scene.
  Path output = work / "output";
};

Digest fingerprint_of(const Path& path) {
  const Result<Model> model = Model::open(path, {.map = false});
  if (!model) return model.error();
  if (const Status whole = model->verify(); !whole) return whole.error();
  return std::hash<std::string>()(model->info().fingerprint);
}

Digest digest_of(Reply reply) {
  const Completion& done = reply.wait();
  if (!done.status) return done.status.error();
  return std::hash<std::string>()(done.text) ^ done.logits_hash;
}

/// Plays `scene` with a fault at each call in turn, or at each `stride`th allocation unless
/// DRYWOOD_TEST_EVERY_FAULT is set.
template <class Scene>
void fail_each(const Stage& stage, const Scene& scene, long stride = 1,
               std::optional<ErrorCode> other_code = {}) {
  if (std::getenv("DRYWOOD_TEST_EVERY_FAULT") != nullptr) stride = 1;
  const auto clear = [&] {
    std::filesystem::remove_all(stage.work);
    std::filesystem::create_directory(stage.work);
  };
  clear();
  const std::size_t expected = unwrap(scene());
  const std::size_t threads = own_entries("task").size();
  long errors = 0;
  for (const Fault kind : {Fault::allocation, Fault::file}) {
    for (long skipped = 0;; skipped += kind == Fault::allocation ? stride : 1) {
      CAPTURE(kind, skipped);
      clear();
      const Holdings before = holdings();
      char message[400] = "";  // On the stack, so that it is no holding.
      ErrorCode code = ErrorCode::internal;
      std::size_t found = 0;
      arm(kind, skipped);
      if (const Digest outcome = scene()) {
        found = *outcome;
      } else {
        code = outcome.error().code;
        outcome.error().message.copy(message, sizeof message - 1);
      }
      const bool struck = disarm();
      const Holdings after = holdings();
      CAPTURE(message, code, after.blocks - before.blocks, after.files - before.files);
      REQUIRE(after == before);
      if (message[0] == '\0') {
        REQUIRE(found == expected);
      } else {
        const ErrorCode own = kind == Fault::allocation ? ErrorCode::out_of_memory : ErrorCode::io;
        REQUIRE((code == own || code == other_code));
        ++errors;
      }
      for (const auto& entry : std::filesystem::directory_iterator(stage.work)) {
        REQUIRE(entry.path() == stage.output);
      }
      REQUIRE((struck || skipped > 0));
      if (!struck) break;
    }
  }
  CHECK(errors > 0);
  CHECK(threads_come_down_to(threads));
}

Digest quantize(const Stage& stage, const Path& source, Effort effort) {
  const std::size_t tokens = effort == Effort::fast ? 0 : 512;
  const Quantizer quantizer({.effort = effort, .threads = 1, .text_tokens = tokens});
  const Result<QuantizeReport> report = quantizer.run(source, stage.output);
  return report ? fingerprint_of(stage.output) : report.error();
}

TEST_CASE("faults while quantizing a folder", "[large]") {
  const Stage stage;
  fail_each(stage, [&] { return quantize(stage, stage.source, Effort::fast); });
}

TEST_CASE("faults while importing a GGUF file", "[large]") {
  const Stage stage;
  fail_each(
      stage, [&] { return quantize(stage, stage.gguf, Effort::fast); }, 13);
}

TEST_CASE("faults while calibrating", "[large]") {
  const Stage stage;
  fail_each(
      stage, [&] { return quantize(stage, stage.source, Effort::calibrated); }, 211);
}

TEST_CASE("faults while a checkpoint is read never blame it", "[large]") {
  const Stage stage;
  const Path text = stage.folder / "text.jsonl";
  std::string lines;
  for (int i = 0; i < 200; ++i)
    lines += R"({"text": "Log )" + std::to_string(i * i * 7919) + "\"}\n";
  write_file(text, lines);
  const Quantizer quantizer({.effort = Effort::calibrated,
                             .threads = 1,
                             .text = text,
                             .text_tokens = 512,
                             .checkpoint = stage.folder / "checkpoint"});
  const auto resume = [&]() -> Digest {
    const Result<QuantizeReport> report = quantizer.run(stage.source, stage.output);
    if (report) return fingerprint_of(stage.output);
    return report.error().message.find("delete") == std::string::npos ? report.error() : Error{};
  };
  std::filesystem::create_directory(stage.work);
  unwrap(resume());
  fail_each(stage, resume, 13);
}

TEST_CASE("faults in a host's own loop") {
  const Stage stage;
  std::vector<float> logits(259);
  fail_each(stage, [&]() -> Digest {
    const Result<Model> model = Model::open(stage.model);
    if (!model) return model.error();
    const auto backend = make_backend({.threads = 2});
    auto runner = backend ? Runner::create(*model, {*backend}) : backend.error();
    auto cache = runner ? KvCache::create(*model) : runner.error();
    auto sequence = cache ? cache->sequence() : cache.error();
    auto tokens = sequence ? model->tokenizer().encode("It is a long way.") : sequence.error();
    if (!tokens) return tokens.error();
    ForwardItem item{&*sequence, *tokens};
    if (const Status done = runner->forward({&item, 1}, logits); !done) return done.error();
    if (const Status saved = sequence->save(stage.output); !saved) return saved.error();
    auto restored = runner->restore(*cache, stage.output);
    if (!restored) return restored.error();
    item.sequence = &*restored;
    if (const Status done = runner->forward({&item, 1}, logits); !done) return done.error();
    auto sampler = Sampler::create(logits.size(), {.temperature = 1.0F, .seed = 1});
    const auto token = sampler ? sampler->sample(logits, *tokens) : sampler.error();
    const auto text = token ? model->tokenizer().decode({&*token, 1}) : token.error();
    if (!text) return text.error();
    return std::hash<std::string>()(*text) ^ std::hash<float>()(logits[0]);
  });
}

const GenerateOptions brief{.max_tokens = 2, .sampling = {.seed = 1}, .ignore_eos = true};

TEST_CASE("faults in a chat") {
  const Stage stage;
  const EngineOptions options{
      .threads = 2, .kv_memory = 1 << 20, .own_thread = GENERATE(false, true)};
  fail_each(stage, [&]() -> Digest {
    const Result<Model> model = Model::open(stage.model);
    const Result<Engine> engine = model ? Engine::create(*model, options) : model.error();
    if (!engine) return engine.error();
    Chat chat(*engine);
    if (Digest first = digest_of(chat.send("Hello", brief)); !first) return first;
    if (const Status saved = chat.save(stage.output); !saved) return saved.error();
    Result<Chat> restored = Chat::restore(*engine, stage.output);
    return restored ? digest_of(restored->send("More", brief)) : restored.error();
  });
}

TEST_CASE("faults in a router") {
  const Stage stage;
  const EngineOptions lean{.threads = 1, .kv_memory = 1 << 20};
  const RouterOptions options{
      .endpoints = {{.model = "tiny", .path = stage.model, .engine_options = lean}}};
  const auto ask = [&]() -> Digest {
    Result<Router> router = Router::create(options);
    return router ? digest_of(router->submit({.prompt = "Hello", .options = brief}))
                  : router.error();
  };
  fail_each(stage, ask, 1, ErrorCode::unavailable);  // When its one endpoint has failed.
}

TEST_CASE("faults with a store of pages") {
  const Stage stage;
  EngineOptions options{.threads = 1, .kv_memory = 1 << 20};
  options.store.tiers.resize(1);
  options.store.flush_limit = {};
  const auto answer = [&](const Model& model) -> Digest {
    Result<Engine> engine = Engine::create(model, options);
    if (!engine) return engine.error();
    Digest digest = digest_of(Chat(*engine).send("This text fills a page and more.", brief));
    static_cast<void>(engine->flush(Milliseconds(100)));
    return digest;
  };
  const Model model = unwrap(Model::open(stage.model));
  unwrap(model.chat_template());
  fail_each(stage, [&]() -> Digest {
    const auto store = make_directory_store(stage.output);
    if (!store) return store.error();
    options.store.tiers[0] = *store;
    Digest digest = answer(model);
    if (digest) digest = answer(model);
    options.store.tiers[0] = nullptr;
    return digest;
  });
}

}  // namespace
}  // namespace drywood::test
