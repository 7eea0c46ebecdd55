// Flipped bits in weights and pages.
#include "health/fixture.hpp"
#include "health/pacing.hpp"
#include "health/scrubber.hpp"
#include "kv/sequence_memory.hpp"

namespace drywood::test {
namespace {

const HealthOptions eager_scrub{.scrub_share = 1, .audit_share = 0};

/// By turns a code, a group's scale, a row's scale or a norm's gain.
void flip_weight(const Model& model, Random& random, std::size_t turn) {
  const ModelImpl& impl = *Access::impl(model);
  const Matrix& matrix = impl.matrices[random.below(impl.matrices.size())].matrix;
  const std::span<const float> gains = impl.vectors[random.below(impl.vectors.size())].values;
  const std::size_t weights = matrix.rows * matrix.columns;
  const std::pair<const void*, std::size_t> parts[] = {{matrix.data, weights * 4},
                                                       {matrix.group_scales, weights / 32 * 8},
                                                       {matrix.row_scales, matrix.rows * 32},
                                                       {gains.data(), gains.size() * 32}};
  flip(parts[turn % 4].first, random.below(parts[turn % 4].second));
}

void check_flips_in_engine(std::size_t flips, bool map) {
  const ModelFile file;
  const Model model = file.open(map);
  const std::size_t page_bits = 8 * unwrap(KvCache::create(model)).info().page_bytes;
  const auto backend = std::make_shared<FaultyBackend>();
  std::array<std::byte*, 2> full_pages{};
  backend->before_attention = [&](const KvLayer& cache) {
    if (cache.rows[0].position >= 64) std::copy_n(cache.rows[0].pages, 2, full_pages.begin());
  };
  std::size_t warnings = 0;
  const LogSink log = [&](LogLevel level, std::string_view) {
    warnings += level == LogLevel::warning;
  };
  Engine engine = checked_engine(model, {.backend = backend, .log = log, .health = eager_scrub});
  Random random(map ? 1 : 2);
  const Request request = random_request(random, 66, 3);
  const Completion expected = unchecked(model, request);
  require_same(engine.submit(request).wait(), expected);

  for (std::size_t i = 0; i < flips; ++i) {
    INFO("flip " << i);
    if (i % 3 == 2) {
      flip(full_pages[random.below(2)], random.below(page_bits));
    } else {
      flip_weight(model, random, i);
    }
    const std::uint64_t cycle = engine.stats().health.scrub_cycles;
    for (std::optional<Reply> reply; all_faults(engine) == i; engine.step()) {
      REQUIRE(engine.stats().health.scrub_cycles <= cycle + 1);
      if (!reply || reply->done()) reply = engine.submit(request);
    }
    require_same(engine.submit(request).wait(), expected);
    REQUIRE(all_faults(engine) == i + 1);
  }
  const HealthStats health = engine.stats().health;
  CHECK(health.page_faults == flips / 3);
  CHECK(health.weight_faults == flips - flips / 3);
  CHECK(warnings >= flips);
  unwrap(model.verify());
}

TEST_CASE("each of 1,000 flipped bits is found by one round of the scrub, wherever it starts") {
  const Model model = tiny_model({.layers = 1});
  kv::PagePool pool(4096, 8);
  kv::SequenceMemory sequence(pool, 256);
  Random random(3);
  sequence.reserve(200, 200);
  sequence.commit(random.tokens(200, 259));
  sequence.seal(0);
  health::Scrubber scrubber(&*Access::impl(model)->file, pool);
  const auto flaws_in = [&](std::size_t calls) {
    std::size_t found = 0;
    while (calls-- > 0) found += scrubber.next() ? 1 : 0;
    return found;
  };
  for (std::size_t i = 0; i < 1000; ++i) {
    REQUIRE(flaws_in(random.below(4)) == 0);
    const auto toggle = [&](Random same) {
      if (i % 3 != 2) return flip_weight(model, same, i);
      std::byte* page = sequence.tables()[0][same.below(6)];
      flip(page, same.below(8 * pool.page_bytes()));
    };
    toggle(random);
    REQUIRE(flaws_in(scrubber.cycle_length()) == 1);
    toggle(random);
  }
}

TEST_CASE("an engine finds flipped bits in one cycle, and is right again afterwards") {
  check_flips_in_engine(24, GENERATE(false, true));
}

TEST_CASE("the same for 1,000 bits", "[large]") {
  check_flips_in_engine(500, GENERATE(false, true));
}

TEST_CASE("a reply that a flipped bit may have reached is computed again, and compared") {
  const bool harmful = GENERATE(false, true);
  const ModelFile file;
  const Model model = file.open(false);
  const auto backend = std::make_shared<FaultyBackend>();
  Engine engine = checked_engine(
      model,
      {.backend = backend, .speculate = false, .health = {.scrub_share = 0, .audit_share = 0}});
  Random random(4);
  const Request request = random_request(random, 10, 100);
  const Completion expected = unchecked(model, request);
  Reply reply = engine.submit(request);
  while (engine.stats().generated_tokens < 70) engine.step();
  damage_head(model);
  if (harmful) engine.step();
  backend->after_logits = [once = true](std::span<float> logits) mutable {
    if (std::exchange(once, false)) logits[0] = NAN;  // Prompts a look at the weights.
  };
  while (all_faults(engine) == 0 && engine.step()) {
  }
  Reply identical = engine.submit(request);  // It must not be merged with the damaged job.
  const Completion& found = reply.wait();
  CHECK(engine.stats().health.weight_faults == 1);
  CHECK(engine.stats().health.unrecovered == (harmful ? 1 : 0));
  if (harmful) {
    require_error(found.status, ErrorCode::corrupt, "from its token 71 on");
  } else {
    require_same(found, expected);
    CHECK(engine.stats().steps < 115);  // The 70 tokens were read again in batches.
  }
  require_same(identical.wait(), expected);
}

TEST_CASE("with strict checks no flipped bit reaches the text, even in a page that is not full") {
  const ModelFile file;
  const Model model = file.open(GENERATE(false, true));
  const std::size_t page_bits = 8 * unwrap(KvCache::create(model)).info().page_bytes;
  const auto backend = std::make_shared<FaultyBackend>();
  Engine engine = checked_engine(
      model, {.backend = backend, .health = {.checks = Checks::strict, .scrub_share = 0}});
  Random random(5);
  for (std::size_t i = 0; i < 18; ++i) {
    const Request request = random_request(random, 40, 50);
    const Completion expected = unchecked(model, request);
    const std::size_t when = 40 + random.below(45);
    bool armed = true;
    backend->before_attention = [&](const KvLayer& cache) {
      const KvRow& row = cache.rows[0];
      if (row.position < when || !std::exchange(armed, false)) return;
      if (i % 3 == 0) return flip_weight(model, random, i);
      // The first bytes hold the key of a page's first position.
      flip(row.pages[i % 3 == 1 ? 0 : row.position / 32],
           random.below(i % 3 == 1 ? page_bits : 32));
    };
    require_same(engine.submit(request).wait(), expected);
  }
  const HealthStats health = engine.stats().health;
  CHECK(std::min({health.weight_faults, health.page_faults, health.arithmetic_faults}) >= 4);
}

TEST_CASE("weights that cannot be read again end requests, until the file is back") {
  const ModelFile file;
  const Model model = file.open(false);
  Engine engine = checked_engine(model, {.health = {.checks = Checks::strict}});
  const Request request = ask("Hello", sampled(5));
  const Completion expected = unchecked(model, request);
  const std::string bytes = read_file(file.path);
  damage_head(model);

  std::filesystem::remove(file.path);
  require_error(engine.submit(request).wait().status, ErrorCode::corrupt, "No such file");
  write_file(file.path, std::string(bytes.size(), 'x'));
  const Completion refused = engine.submit(request).wait();
  require_error(refused.status, ErrorCode::corrupt, "damaged bytes too");
  CHECK(refused.tokens.empty());
  write_file(file.path, bytes);
  require_same(engine.submit(request).wait(), expected);

  const Model in_memory = unwrap(Model::from_bytes(text_bytes(bytes)));
  unwrap(in_memory.verify());
  damage_head(in_memory);
  Engine other = checked_engine(in_memory, {.health = {.checks = Checks::strict}});
  require_error(other.submit(request).wait().status, ErrorCode::corrupt, "there is no file");
}

TEST_CASE("an engine drops its pages when another repairs the weights that they share") {
  const ModelFile file;
  const Model model = file.open(false);
  Engine blind = checked_engine(model, {.health = {.scrub_share = 0, .audit_share = 0}});
  Engine watchful = checked_engine(model, {.health = {.checks = Checks::strict}});
  Random random(6);
  const Request request = random_request(random, 70, 4);
  const Completion expected = unchecked(model, request);
  flip(Access::impl(model)->weights.layers[0].value.row_scales, 25);
  REQUIRE(blind.submit(request).wait().logits_hash != expected.logits_hash);
  require_same(watchful.submit(request).wait(), expected);
  require_same(blind.submit(request).wait(), expected);
}

TEST_CASE("a check repays a small debt in full, and a huge one only up to the limit") {
  const auto steps_to_repay = [](Time cost) {
    health::TimeBudget allowance;
    allowance.spend(cost);
    int steps = 0;
    for (; !allowance.covers(0); ++steps) {
      allowance.owe_at_most(16);
      allowance.earn(1);
    }
    return steps;
  };
  CHECK(steps_to_repay(5) == 6);
  CHECK(steps_to_repay(1e6) == 17);
}

}  // namespace
}  // namespace drywood::test
