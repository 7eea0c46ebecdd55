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

struct Lesson {
  explicit Lesson(const TinyConfig& student = {})
      : job{.teacher = float_teacher(), .student = tiny_model(student)},
        held_out(Random(0).tokens(128, tiny_vocabulary)),
        wanted(all_logits(job.teacher, held_out)) {
    job.longest = 32;
    job.text = [this](std::uint64_t step, const tune::Pulse& pulse) {
      pulse();
      ++steps_begun;
      tokens = Random(1000 + step).tokens(job.longest - step % 3, tiny_vocabulary);
      return std::span<const Token>(tokens);
    };
    job.judge = [this](const Model& model, const tune::Pulse& pulse) {
      pulse();
      return tune::Divergence{divergence(model)};
    };
    job.first_verdict = {divergence(job.student)};
    job.seconds = 1e6;
    job.steps = 50;
  }

  Model float_teacher() const {
    write_tiny_model(folder / "float");
    return unwrap(Model::open(folder / "float"));
  }

  double divergence(const Model& model) const {
    const std::vector<float> found =
        all_logits(model, held_out, {unwrap(make_backend({.threads = 1}))});
    std::vector<float> teacher = wanted;
    std::vector<float> scratch(2 * tiny_vocabulary);
    double sum = 0;
    for (std::size_t at = 0; at < found.size(); at += tiny_vocabulary) {
      sum += tune::divergence(&found[at], &teacher[at], tiny_vocabulary, 0, 1, scratch.data());
    }
    return sum / static_cast<double>(held_out.size());
  }

  Result<tune::Outcome> run(std::string_view name, std::size_t threads = 1) const {
    return guard([&] { return tune::tune(job, folder / name, choose_executor(nullptr, threads)); });
  }

  TempDir folder;
  tune::Job job;
  std::vector<Token> held_out;
  std::vector<float> wanted;
  std::vector<Token> tokens;
  std::size_t steps_begun = 0;
};

}  // namespace

TEST_CASE("tuning lowers the divergence, and the file is the model that was judged") {
  // A student may have fewer layers than its teacher.
  Lesson lesson({.layers = GENERATE(2U, 1U)});
  lesson.job.steps = 150;
  const tune::Outcome outcome = unwrap(lesson.run("tuned.dw"));
  const Model tuned = unwrap(Model::open(lesson.folder / "tuned.dw"));
  unwrap(tuned.verify());
  REQUIRE(outcome.verdict.nats == lesson.divergence(tuned));
  REQUIRE(outcome.verdict.nats < 0.99 * lesson.divergence(lesson.job.student));
  REQUIRE(tuned.info().weight_bytes == lesson.job.student.info().weight_bytes);
}

TEST_CASE("a run that only gets worse ends early, and returns the student") {
  Lesson lesson;
  lesson.job.steps = 10000;
  lesson.job.first_verdict = {1};
  lesson.job.judge = [nats = 1.0](const Model&, const tune::Pulse&) mutable {
    return tune::Divergence{++nats};
  };
  const tune::Outcome outcome = unwrap(lesson.run("tuned.dw"));
  REQUIRE(outcome.tokens < 100 * lesson.job.longest);
  REQUIRE(unwrap(Model::open(lesson.folder / "tuned.dw")).info().fingerprint ==
          lesson.job.student.info().fingerprint);
}

TEST_CASE("a run that is worse than the student goes on while it gains") {
  Lesson lesson({.layers = 1});
  lesson.job.steps = 120;
  lesson.job.first_verdict = {1.5};
  lesson.job.judge = [nats = 6.0](const Model&, const tune::Pulse&) mutable {
    return tune::Divergence{--nats};
  };
  REQUIRE(unwrap(lesson.run("tuned.dw")).verdict.nats == 1);
}

TEST_CASE("the best judged model is kept, not the last") {
  Lesson lesson;
  const std::vector<double> verdicts{3, NAN, 4};
  lesson.job.first_verdict = {5};
  std::vector<std::vector<float>> judged;
  lesson.job.judge = [&](const Model& model, const tune::Pulse&) {
    judged.push_back(all_logits(model, lesson.held_out));
    return tune::Divergence{verdicts.at(judged.size() - 1)};
  };
  REQUIRE(unwrap(lesson.run("tuned.dw")).verdict.nats == 3);
  REQUIRE(judged.size() == verdicts.size());
  const Model tuned = unwrap(Model::open(lesson.folder / "tuned.dw"));
  REQUIRE(same_bits(all_logits(tuned, lesson.held_out), judged[0]));
  REQUIRE_FALSE(same_bits(judged[0], judged[2]));
}

TEST_CASE("a cancelled run resumes to the same bytes, on any number of threads") {
  Lesson lesson({.layers = 1});
  const tune::Outcome whole = unwrap(lesson.run("whole.dw"));
  REQUIRE(whole.verdict.nats < lesson.job.first_verdict.nats);

  lesson.job.checkpoint = lesson.folder / "state";
  lesson.steps_begun = 0;
  // Every third report cancels, from just before the first judgement until just after it.
  std::size_t calls = 0;
  Progress last;
  lesson.job.progress = [&](const Progress& now) {
    REQUIRE(now.done >= last.done);
    last = now;
    return lesson.steps_begun < 30 || lesson.steps_begun > 34 || ++calls % 3 != 0;
  };
  Result<tune::Outcome> parts = lesson.run("parts.dw", 2);
  for (; !parts; parts = lesson.run("parts.dw", 3)) {
    require_error(parts, ErrorCode::cancelled, "cancelled");
    REQUIRE_FALSE(std::filesystem::exists(lesson.folder / "parts.dw"));
    last = {};
  }
  REQUIRE(calls >= 9);
  REQUIRE(parts->tokens == whole.tokens);
  REQUIRE(lesson.steps_begun == lesson.job.steps);  // None was taken twice.
  REQUIRE(last.done == last.total);
  REQUIRE(read_file(lesson.folder / "parts.dw") == read_file(lesson.folder / "whole.dw"));
}

TEST_CASE("the time budget counts the runs before") {
  Lesson lesson;
  lesson.job.checkpoint = lesson.folder / "state";
  lesson.job.steps = 5;
  const tune::Outcome first = unwrap(lesson.run("tuned.dw"));
  lesson.job.steps = 10000;
  lesson.job.seconds = first.seconds;
  REQUIRE(unwrap(lesson.run("tuned.dw")).tokens == first.tokens);
}

TEST_CASE("a checkpoint that is damaged or from other work is refused and left alone") {
  Lesson lesson;
  lesson.job.checkpoint = lesson.folder / "state";
  lesson.job.steps = 1;
  unwrap(lesson.run("tuned.dw"));
  std::string bytes = read_file(lesson.job.checkpoint);

  SECTION("another student") {
    lesson.job.student = tiny_model({}, 6);
    require_error(lesson.run("tuned.dw"), ErrorCode::invalid_argument, "another model");
  }
  SECTION("damage") {
    bytes[GENERATE(20U, 9000U)] ^= 1;
    write_file(lesson.job.checkpoint, bytes);
    require_error(lesson.run("tuned.dw"), ErrorCode::corrupt, "not a whole tuning checkpoint");
  }
  REQUIRE(read_file(lesson.job.checkpoint) == bytes);
}

TEST_CASE("a float student and a teacher with another vocabulary are refused") {
  Lesson lesson;
  lesson.job.student = lesson.job.teacher;
  require_error(lesson.run("tuned.dw"), ErrorCode::invalid_argument, "only a quantized model");
  lesson.job.student = tiny_model({.vocabulary = 300});
  require_error(lesson.run("tuned.dw"), ErrorCode::invalid_argument, "259 tokens");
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
