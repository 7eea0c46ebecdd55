// Whole tuning runs on tiny models.
#include "tune/tuner.hpp"

#include <cmath>

#include "base/thread_pool.hpp"
#include "support/bits.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"
#include "tune/optimizer.hpp"
#include "tune/row_math.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

constexpr std::size_t tiny_vocabulary = 259;

struct TuningRig {
  explicit TuningRig(const TinyConfig& student = {})
      : job{.teacher = tiny_model({}, 8), .student = tiny_model(student)},
        held_out(Random(0).tokens(128, tiny_vocabulary)),
        wanted(all_logits(job.teacher, held_out)) {
    job.max_tokens = 32;
    job.text = [this](std::uint64_t step, const tune::CancelCheck& check) {
      check();
      ++steps_begun;
      tokens = Random(1000 + step).tokens(job.max_tokens - step % 3, tiny_vocabulary);
      return std::span<const Token>(tokens);
    };
    job.evaluate = [this](const Model& model, const tune::CancelCheck& check) {
      check();
      return tune::Divergence{divergence(model)};
    };
    job.initial = {divergence(job.student)};
    job.seconds = 1e6;
    job.steps = 50;
  }

  double divergence(const Model& model) const {
    const std::vector<float> found =
        all_logits(model, held_out, {unwrap(make_backend({.threads = 1}))});
    std::vector<float> teacher = wanted;
    std::vector<float> scratch(tiny_vocabulary);
    double sum = 0;
    for (std::size_t at = 0; at < found.size(); at += tiny_vocabulary) {
      sum += tune::divergence(&found[at], &teacher[at], tiny_vocabulary, 1, scratch.data());
    }
    return sum / static_cast<double>(held_out.size());
  }

  Result<tune::TuningResult> run(std::string_view name, std::size_t threads = 1) const {
    return guard([&] { return tune::tune(job, folder / name, choose_executor(nullptr, threads)); });
  }

  TempDir folder;
  tune::TuningJob job;
  std::vector<Token> held_out;
  std::vector<float> wanted;
  std::vector<Token> tokens;
  std::size_t steps_begun = 0;
};

}  // namespace

TEST_CASE("tuning lowers the divergence, and the file is the model that was evaluated") {
  // A student may have fewer layers than its teacher.
  TuningRig rig({.layers = GENERATE(2U, 1U)});
  rig.job.steps = 150;
  const tune::TuningResult result = unwrap(rig.run("tuned.dw"));
  const Model tuned = unwrap(Model::open(rig.folder / "tuned.dw"));
  unwrap(tuned.verify());
  REQUIRE(result.best.nats == rig.divergence(tuned));
  REQUIRE(result.best.nats < 0.99 * rig.divergence(rig.job.student));
  REQUIRE(tuned.info().weight_bytes == rig.job.student.info().weight_bytes);
}

TEST_CASE("a run that only gets worse ends early, and returns the student") {
  TuningRig rig;
  rig.job.steps = 10000;
  rig.job.initial = {1};
  rig.job.evaluate = [nats = 1.0](const Model&, const tune::CancelCheck&) mutable {
    return tune::Divergence{++nats};
  };
  const tune::TuningResult result = unwrap(rig.run("tuned.dw"));
  REQUIRE(result.tokens < 100 * rig.job.max_tokens);
  REQUIRE(unwrap(Model::open(rig.folder / "tuned.dw")).info().fingerprint ==
          rig.job.student.info().fingerprint);
}

TEST_CASE("a run that is worse than the student goes on while it gains") {
  TuningRig rig({.layers = 1});
  rig.job.steps = 120;
  rig.job.initial = {1.5};
  rig.job.evaluate = [nats = 6.0](const Model&, const tune::CancelCheck&) mutable {
    return tune::Divergence{--nats};
  };
  REQUIRE(unwrap(rig.run("tuned.dw")).best.nats == 1);
}

TEST_CASE("the best evaluated model is kept, not the last") {
  TuningRig rig;
  const std::vector<double> divergences{3, NAN, 4};
  rig.job.initial = {5};
  std::vector<std::vector<float>> evaluated;
  rig.job.evaluate = [&](const Model& model, const tune::CancelCheck&) {
    evaluated.push_back(all_logits(model, rig.held_out));
    return tune::Divergence{divergences.at(evaluated.size() - 1)};
  };
  REQUIRE(unwrap(rig.run("tuned.dw")).best.nats == 3);
  REQUIRE(evaluated.size() == divergences.size());
  const Model tuned = unwrap(Model::open(rig.folder / "tuned.dw"));
  REQUIRE(same_bits(all_logits(tuned, rig.held_out), evaluated[0]));
  REQUIRE_FALSE(same_bits(evaluated[0], evaluated[2]));
}

TEST_CASE("a cancelled run resumes to the same bytes, on any number of threads") {
  TuningRig rig({.layers = 1});
  const tune::TuningResult whole = unwrap(rig.run("whole.dw"));
  REQUIRE(whole.best.nats < rig.job.initial.nats);

  rig.job.checkpoint = rig.folder / "state";
  rig.steps_begun = 0;
  // Every third report cancels, from just before the first evaluation until just after it.
  std::size_t calls = 0;
  Progress last;
  rig.job.progress = [&](const Progress& now) {
    REQUIRE(now.done >= last.done);
    last = now;
    return rig.steps_begun < 30 || rig.steps_begun > 34 || ++calls % 3 != 0;
  };
  Result<tune::TuningResult> parts = rig.run("parts.dw", 2);
  for (; !parts; parts = rig.run("parts.dw", 3)) {
    require_error(parts, ErrorCode::cancelled, "cancelled");
    REQUIRE_FALSE(std::filesystem::exists(rig.folder / "parts.dw"));
    last = {};
  }
  REQUIRE(calls >= 9);
  REQUIRE(parts->tokens == whole.tokens);
  REQUIRE(rig.steps_begun == rig.job.steps);  // None was taken twice.
  REQUIRE(last.done == last.total);
  REQUIRE(read_file(rig.folder / "parts.dw") == read_file(rig.folder / "whole.dw"));
}

TEST_CASE("the time budget counts the runs before") {
  TuningRig rig;
  rig.job.checkpoint = rig.folder / "state";
  rig.job.steps = 5;
  const tune::TuningResult first = unwrap(rig.run("tuned.dw"));
  rig.job.steps = 10000;
  rig.job.seconds = first.seconds;
  REQUIRE(unwrap(rig.run("tuned.dw")).tokens == first.tokens);
}

TEST_CASE("a checkpoint that is damaged or from other work is refused and left alone") {
  TuningRig rig;
  rig.job.checkpoint = rig.folder / "state";
  rig.job.steps = 1;
  unwrap(rig.run("tuned.dw"));
  std::string bytes = read_file(rig.job.checkpoint);

  SECTION("another student") {
    rig.job.student = tiny_model({}, 6);
    require_error(rig.run("tuned.dw"), ErrorCode::invalid_argument, "another model");
  }
  SECTION("damage") {
    bytes[GENERATE(20U, 9000U)] ^= 1;
    write_file(rig.job.checkpoint, bytes);
    require_error(rig.run("tuned.dw"), ErrorCode::corrupt, "not a whole tuning checkpoint");
  }
  REQUIRE(read_file(rig.job.checkpoint) == bytes);
}

TEST_CASE("a float student and a teacher with another vocabulary are refused") {
  TuningRig rig;
  write_tiny_model(rig.folder / "float");
  rig.job.student = unwrap(Model::open(rig.folder / "float"));
  require_error(rig.run("tuned.dw"), ErrorCode::invalid_argument, "only a quantized model");
  rig.job.student = tiny_model({.vocabulary = 300});
  require_error(rig.run("tuned.dw"), ErrorCode::invalid_argument, "259 tokens");
}

TEST_CASE("descent finds a noisy linear fit, whatever the units of its parameters") {
  constexpr std::size_t size = 40;
  const float unit = GENERATE(1e-3F, 1.0F, 100.0F);
  Random random(7);
  const std::vector<float> truth = random.reals(size, 1 / unit);
  tune::OptimizerState state(size);
  for (int step = 0; step < 20000; ++step) {
    std::vector<float> input = random.reals(size, unit);
    float error = random.real();
    for (std::size_t i = 0; i < size; ++i) error += input[i] * (state.current[i] - truth[i]);
    for (float& x : input) x *= error;
    if (step == 100) input[3] = INFINITY;
    tune::descend(state, input, error * error / 2);
  }
  for (std::size_t i = 0; i < size; ++i) {
    REQUIRE(std::abs(state.average[i] - truth[i]) * unit < 0.15);
  }
}
