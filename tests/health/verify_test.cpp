// A file's weights are verified before anything that was computed from them is handed out.
#include <fstream>

#include "drywood/runner.hpp"
#include "health/fixture.hpp"

namespace drywood::test {
namespace {

/// Flips a bit of the head's codes on the disk, in place.
void toggle_on_disk(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  const Model model = unwrap(Model::from_bytes(text_bytes(bytes)));
  const auto* codes = reinterpret_cast<const char*>(Access::impl(model)->weights.head.data);
  const std::size_t offset = bytes.find(std::string_view(codes, 64));
  const auto written = std::filesystem::last_write_time(path);
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary)
      .seekp(static_cast<std::streamoff>(offset))
      .put(static_cast<char>(bytes[offset] ^ 1));
  // The system's clock may not have ticked since the last write.
  std::filesystem::last_write_time(path, written + std::chrono::seconds(1));
}

TEST_CASE("a damaged file opens, but gives no token and no logits") {
  const ModelFile file;
  toggle_on_disk(file.path);
  const Model model = file.open(GENERATE(false, true));
  Engine engine = unwrap(Engine::create(model, {.threads = 2}));
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Completion reply = engine.submit(ask("Hello", sampled(1))).wait();
    require_error(reply.status, ErrorCode::corrupt, "fails its checksum");
    CHECK(reply.tokens.empty());
  }

  Runner runner = unwrap(Runner::create(model));
  Sequence sequence = unwrap(unwrap(KvCache::create(model)).sequence());
  const std::vector<Token> tokens{5, 6};
  const ForwardItem item{&sequence, tokens};
  std::vector<float> logits(model.info().vocabulary);
  require_error(runner.forward({&item, 1}, logits), ErrorCode::corrupt, "fails its checksum");
  CHECK(sequence.size() == 0);
}

TEST_CASE("a mapped file that is written to, even during a step, is verified again") {
  const ModelFile file;
  const Model model = file.open(true);
  const auto backend = std::make_shared<FaultyBackend>();
  Engine engine = checked_engine(
      model,
      {.backend = backend, .speculate = false, .health = {.scrub_share = 0, .audit_share = 0}});
  const Request request = ask("Hello", sampled(20));
  const Completion expected = unchecked(model, request);

  backend->before_attention = [&](const KvLayer& cache) {
    if (cache.rows[0].position == 10) toggle_on_disk(file.path);
  };
  const Completion cut = engine.submit(request).wait();
  require_error(cut.status, ErrorCode::corrupt, "fails its checksum");
  CHECK(cut.tokens == std::vector(expected.tokens.begin(), expected.tokens.begin() + 6));

  backend->before_attention = nullptr;
  toggle_on_disk(file.path);
  require_same(engine.submit(request).wait(), expected);
}

TEST_CASE("a mapped file that is cut short between requests gives an error") {
  const ModelFile file;
  const Model model = file.open(true);
  Engine engine = checked_engine(model, {});
  unwrap(engine.submit(ask("Hello", sampled(2))).wait().status);
  std::filesystem::resize_file(file.path, 0);
  require_error(engine.submit(ask("Hello", sampled(2))).wait().status, ErrorCode::corrupt,
                "cut short");
  require_error(engine.submit({.tokens = {5, 6}}).wait().status, ErrorCode::corrupt, "cut short");
}

}  // namespace
}  // namespace drywood::test
