#include "drywood/quantizer.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "base/memory.hpp"
#include "quantize/rounding.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

double relative_error(const std::vector<float>& found, const std::vector<float>& wanted) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(double{found[i]} - wanted[i], 2);
    size += std::pow(double{wanted[i]}, 2);
  }
  return std::sqrt(error / size);
}

std::vector<float> round_trip(const std::vector<float>& weights, std::size_t columns, int bits) {
  const WeightFormat format = codec::quantized_format(bits);
  Matrix target{.format = format,
                .rows = weights.size() / columns,
                .columns = columns,
                .levels = default_codebook_for(format)};
  const Buffer bytes(codec::tile_bytes(target));
  std::vector<float> padded((columns + 31) / 32 * 32);
  for (std::size_t row = 0; row < target.rows; ++row) {
    std::copy_n(&weights[row * columns], columns, padded.begin());
    Rounder(target).round_row(padded, row, {target, bytes.data()});
  }
  codec::attach_tiles(target, bytes.data());
  std::vector<float> result(weights.size());
  for (std::size_t row = 0; row < target.rows; ++row) {
    codec::decode_row(target, row, &result[row * columns]);
  }
  return result;
}

/// The usual baseline: a float scale for each 32 puts the largest weight at the lowest level.
std::vector<float> plain_rounding(std::vector<float> weights, int bits) {
  const auto half = static_cast<float>(1 << (bits - 1));
  for (auto group = weights.begin(); group != weights.end(); group += 32) {
    const float scale = *std::max_element(group, group + 32, [](float a, float b) {
      return std::abs(a) < std::abs(b);
    }) / -half;
    std::transform(group, group + 32, group,
                   [&](float w) { return std::min(std::round(w / scale), half - 1) * scale; });
  }
  return weights;
}

}  // namespace

TEST_CASE("the scale search beats plain rounding on bell-shaped weights") {
  Random random(1);
  std::vector<float> weights(std::size_t{37} * 256);
  for (float& weight : weights) {
    for (int i = 0; i < 12; ++i) weight += random.real();
  }
  const auto ratio = [&](int bits) {
    return relative_error(round_trip(weights, 256, bits), weights) /
           relative_error(plain_rounding(weights, bits), weights);
  };
  CHECK(ratio(3) < 0.9);
  CHECK(ratio(4) < 0.9);
  CHECK(ratio(6) < 0.97);
  CHECK(ratio(8) < 1.03);
}

TEST_CASE("zero, tiny, huge and lopsided rows round safely") {
  const int bits = GENERATE(4, 5, 6, 8);
  Random random(2);
  for (const float size : {0.0F, 1e-42F}) {
    CHECK(round_trip(random.reals(70, size), 70, bits) == std::vector<float>(70));
  }
  for (const float size : {1e-20F, 9e29F}) {
    std::vector<float> weights = random.reals(70, size);
    CHECK(relative_error(round_trip(weights, 70, bits), weights) < 0.12);
    for (std::size_t i = 1; i < weights.size(); ++i) weights[i] *= 1e-5F;
    CHECK(relative_error(round_trip(weights, 70, bits), weights) < 0.01);
  }
}

TEST_CASE("more bits bring the logits closer to the float model's") {
  const TempDir dir;
  const TinyConfig config = tiny_variant("biased-f16-sharded-linear");
  write_tiny_model(dir.path(), config);
  const std::vector<Token> tokens = Random(3).tokens(40, 259);
  const std::vector<float> wanted = all_logits(unwrap(Model::open(dir.path())), tokens);
  const auto error = [&](int bits) {
    return relative_error(all_logits(tiny_model(config, bits), tokens), wanted);
  };
  CHECK(error(8) < 0.05);
  CHECK(error(6) > error(8));
  CHECK(error(5) > error(6));
  CHECK(error(4) > error(5));
  CHECK(error(4) > 2 * error(6));
  CHECK(error(4) < 0.4);
}

TEST_CASE("the file does not depend on the thread count, and progress ends at its total") {
  const TempDir dir;
  write_tiny_model(dir / "hf");
  Progress last;
  const auto watch = [&](const Progress& now) {
    CHECK(now.done > last.done);
    last = now;
    return true;
  };
  const QuantizeReport report =
      unwrap(Quantizer({.effort = Effort::fast, .threads = 3, .progress = watch})
                 .run(dir / "hf", dir / "a.dw"));
  unwrap(Quantizer({.effort = Effort::fast, .threads = 1}).run(dir / "hf", dir / "b.dw"));
  CHECK((read_file(dir / "a.dw") == read_file(dir / "b.dw")));
  CHECK((last.total > 0 && last.done == last.total));
  CHECK(report.bytes == std::filesystem::file_size(dir / "a.dw"));
  const Model model = unwrap(Model::open(dir / "a.dw"));
  CHECK(report.bits_per_weight == 8.0 * static_cast<double>(model.info().weight_bytes) /
                                      static_cast<double>(model.info().parameters));
}

TEST_CASE("a failure leaves the old file and nothing else, and the next run works") {
  const TempDir source;
  const TempDir out;
  write_tiny_model(source.path());
  write_file(out / "m.dw", "old");
  const auto run = [&](QuantizeOptions options = {}) {
    options.effort = Effort::fast;
    return Quantizer(options).run(source.path(), out / "m.dw");
  };

  require_error(run({.bits = 7}), ErrorCode::invalid_argument, "4, 5, 6 or 8");
  require_error(run({.progress = [](const Progress& p) { return p.done < p.total / 2; }}),
                ErrorCode::cancelled, "cancelled");
  require_error(Quantizer({.effort = Effort::fast}).run(source.path(), out / "absent/m.dw"),
                ErrorCode::not_found, "absent/m.dw");
  require_error(
      Quantizer({.effort = Effort::fast}).run(source.path(), source / "model.safetensors"),
      ErrorCode::invalid_argument, "belongs to the source");

  // The disk fills up after the work has begun.
  rlimit saved{};
  getrlimit(RLIMIT_FSIZE, &saved);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  const auto fill_disk = [&](const Progress&) {
    const rlimit small{1000, saved.rlim_max};
    return setrlimit(RLIMIT_FSIZE, &small) == 0;
  };
  const auto midway = run({.progress = fill_disk});
  std::signal(SIGXFSZ, handler);
  const auto at_start = run();
  setrlimit(RLIMIT_FSIZE, &saved);
  require_error(midway, ErrorCode::io, "Free some space");
  require_error(at_start, ErrorCode::io, "at most 1000");

  std::string weights = read_file(source / "model.safetensors");
  write_file(source / "model.safetensors",
             weights.replace(weights.size() - 4, 4, "\xFF\xFF\xFF\xFF"));
  require_error(run(), ErrorCode::corrupt, "\"head\" holds a weight that is not finite");

  CHECK(read_file(out / "m.dw") == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(out.path()), {}) == 1);
  write_tiny_model(source.path());
  unwrap(run());
  require_error(Quantizer({.effort = Effort::fast}).run(out / "m.dw", out / "again.dw"),
                ErrorCode::invalid_argument, "already quantized");
}
