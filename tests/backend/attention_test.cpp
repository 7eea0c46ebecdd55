#include <algorithm>
#include <cmath>

#include "backend/each_backend.hpp"
#include "base/checked.hpp"
#include "base/memory.hpp"
#include "codec/kv_block.hpp"
#include "support/random.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

struct AttentionCase {
  KvType type;
  std::size_t heads;
  std::size_t kv_heads;
  std::size_t head_size;
  std::size_t length;
  std::size_t queried;  ///< The last so many positions.
  std::size_t window = 0;
  std::vector<float> sinks{};
  std::vector<float> keys{};
  std::vector<float> values{};
  std::vector<float> queries{};

  void randomize(Random& random, float sharpness) {
    keys = random.reals(length * kv_heads * head_size);
    values = random.reals(keys.size());
    queries = random.reals(queried * heads * head_size, sharpness);
  }

  std::size_t first_seen(std::size_t position) const {
    return window == 0 ? 0 : position + 1 - std::min(window, position + 1);
  }

  std::vector<float> run(Backend& backend) const {
    const std::size_t head_bytes = codec::KvBlock{type, head_size}.bytes();
    std::vector<Buffer> buffers;
    std::vector<std::byte*> pages;
    while (pages.size() < ceil_div(length, codec::block_size)) {
      const Buffer& page = buffers.emplace_back(kv_heads * head_bytes);
      std::memset(page.data(), 0xFF, page.size());  // What was never written is NaN.
      pages.push_back(page.data());
    }
    std::vector<KvRow> rows(length);
    for (std::size_t p = 0; p < length; ++p) rows[p] = {pages.data(), p};
    KvLayer cache{type, kv_heads, head_size, codec::block_size, 0, head_bytes, rows, window};
    unwrap(backend.kv_write({cache, keys.data(), values.data()}));
    cache.rows = cache.rows.last(queried);
    std::fill_n(pages.begin(), first_seen(length - queried) / codec::block_size, nullptr);
    std::vector<float> out(queries.size());
    unwrap(backend.attention(
        {cache, heads, 0.25F, queries.data(), out.data(), sinks.empty() ? nullptr : sinks.data()}));
    return out;
  }

  /// The largest difference of the last query's output from the textbook formula.
  double error(const std::vector<float>& out) const {
    const float* query = &queries[queries.size() - head_size];
    std::vector<double> totals(head_size);
    double sum = sinks.empty() ? 0 : std::exp(sinks.back());
    for (std::size_t p = first_seen(length - 1); p < length; ++p) {
      const std::size_t at = ((p + 1) * kv_heads - 1) * head_size;
      double score = 0;
      for (std::size_t c = 0; c < head_size; ++c) score += double{query[c]} * keys[at + c];
      const double weight = std::exp(score / 4);
      sum += weight;
      for (std::size_t c = 0; c < head_size; ++c) totals[c] += weight * values[at + c];
    }
    double worst = 0;
    for (std::size_t c = 0; c < head_size; ++c) {
      worst = std::max(worst, std::abs(totals[c] / sum - out[out.size() - head_size + c]));
    }
    return worst;
  }
};

}  // namespace

TEST_CASE("attention gives the same bits across blocks, segments and head layouts") {
  Random random(1);
  const KvType type = GENERATE(KvType::int8, KvType::f16);
  for (AttentionCase test : {AttentionCase{type, 1, 1, 16, 1, 1},
                             {type, 2, 2, 32, 35, 35},
                             {type, 4, 2, 96, 259, 6},
                             {type, 3, 1, 64, 256, 1},
                             {type, 7, 1, 256, 70, 2},
                             {type, 1, 1, 48, 770, 7},
                             {type, 1, 1, 16, 70, 70, 1},
                             {type, 1, 1, 32, 300, 51, 3},
                             {type, 2, 1, 128, 300, 15, 33},
                             {type, 3, 1, 16, 600, 10, 340},
                             {type, 2, 1, 512, 40, 3},
                             {type, 2, 1, 32, 5, 5, 0, {-3, 2}},
                             {type, 3, 1, 16, 300, 2, 0, {90, -90, 6}},
                             {type, 2, 2, 16, 300, 70, 0, {1, 7}}}) {
    CAPTURE(type, test.heads, test.head_size, test.length, test.window);
    test.randomize(random, 3);
    const auto out = same_on_all_backends([&](Backend& backend) { return test.run(backend); });
    CHECK(test.error(out) < (type == KvType::int8 ? 0.02 : 0.002));
  }
}

TEST_CASE("float attention is the textbook formula") {
  Random random(2);
  AttentionCase test{KvType::f32, 4, 2, 32, 300, 3, GENERATE(0U, 1U, 50U)};
  test.randomize(random, 3);
  CHECK(test.error(test.run(*unwrap(make_backend({.isa = "reference"})))) < 1e-5);
}

TEST_CASE("attention survives extreme keys, values and scores") {
  Random random(3);
  AttentionCase test{GENERATE(KvType::int8, KvType::f16), 2, 1, 256, 300, 2};
  const auto run = [&](Backend& backend) { return test.run(backend); };

  test.randomize(random, 1e6F);                    // One position takes all the weight.
  for (float& value : test.values) value *= 1e6F;  // Past the largest half.
  const auto sharp = same_on_all_backends(run);
  CHECK(std::all_of(sharp.begin(), sharp.end(), [](float x) { return std::abs(x) < 1.01e6F; }));

  // Every byte and every probability is at its limit.
  std::fill(test.keys.begin(), test.keys.end(), -1.0F);
  std::fill(test.queries.begin(), test.queries.end(), -1.0F);
  std::fill(test.values.begin(), test.values.end(), -2.0F);
  CHECK(std::abs(same_on_all_backends(run).back() + 2) < 1e-5);

  std::fill(test.values.begin(), test.values.end(), 0.0F);
  CHECK(same_on_all_backends(run).back() == 0.0F);
}

TEST_CASE("sequences that share pages get the bits that they would get alone") {
  Random random(4);
  for (int trial = 0; trial < 12; ++trial) {
    const codec::KvBlock block{trial % 3 == 2 ? KvType::f16 : KvType::int8, 16};
    const std::size_t heads = 1 + random.below(5);
    const std::size_t window = trial % 2 == 0 ? 0 : 1 + random.below(700);
    // Each sequence forks from an earlier one at a page boundary, and has some rows at its end.
    std::vector<Buffer> buffers;
    std::vector<std::vector<std::byte*>> tables(5);
    std::vector<KvRow> written;
    std::vector<KvRow> rows;
    for (std::size_t s = 0; s < tables.size(); ++s) {
      std::vector<std::byte*>& pages = tables[s];
      if (s > 0) pages = tables[random.below(s)];
      pages.resize(pages.size() - std::min(pages.size(), 1 + random.below(10)));
      const std::size_t shared = pages.size() * codec::block_size;
      const std::size_t length = shared + 6 + (s == 0 ? 800 : random.below(300));
      while (pages.size() < ceil_div(length, codec::block_size)) {
        pages.push_back(buffers.emplace_back(block.bytes()).data());
        std::memset(pages.back(), 0xFF, block.bytes());
      }
      for (std::size_t p = shared; p < length; ++p) written.push_back({pages.data(), p});
      for (std::size_t p = length - 1 - random.below(5); p < length; ++p) {
        rows.push_back({pages.data(), p});
      }
    }
    const std::vector<float> keys = random.reals(written.size() * 32);
    const std::vector<float> queries = random.reals(rows.size() * heads * 16, 3);
    CAPTURE(trial, heads, window);
    same_on_all_backends([&](Backend& backend) {
      KvLayer cache{block.type, 1, 16, codec::block_size, 0, block.bytes(), written, window};
      unwrap(backend.reserve({256, 512}));
      unwrap(backend.kv_write({cache, keys.data(), &keys[written.size() * 16]}));
      cache.rows = rows;
      std::vector<float> out(queries.size());
      unwrap(backend.attention({cache, heads, 0.25F, queries.data(), out.data()}));
      return out;
    });
  }
}
