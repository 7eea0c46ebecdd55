// The training pass against the decoder, and its gradients against finite differences.
#include <array>
#include <cmath>
#include <map>

#include "backend/float_ops.hpp"
#include "base/access.hpp"
#include "base/thread_pool.hpp"
#include "codec/weights.hpp"
#include "support/bits.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"
#include "tune/row_math.hpp"
#include "tune/training_pass.hpp"

using namespace drywood;
using namespace drywood::test;
using namespace drywood::tune;

namespace {

/// Decodes the matrix and rounds nothing, so the loss is smooth.
class FloatProducts final : public Products {
 public:
  void forward(const LinearOp& op) override {
    const Matrix& m = *op.weights;
    for (std::size_t r = 0; m.bias != nullptr && r < op.rows; ++r) {
      std::copy_n(m.bias, m.rows, op.out + r * m.rows);
    }
    multiply_dense({{op.in, op.rows, m.columns, m.columns},
                    {decoded(m), m.columns, m.rows, m.columns, true},
                    op.out,
                    m.rows,
                    m.bias != nullptr});
  }

  void backward(const LinearOp& op) override {
    const Matrix& m = *op.weights;
    multiply_dense({{op.in, op.rows, m.rows, m.rows},
                    {decoded(m), m.rows, m.columns, m.columns},
                    op.out,
                    m.columns,
                    op.accumulate});
  }

 private:
  const float* decoded(const Matrix& m) {
    weights_.resize(m.rows * m.columns);
    for (std::size_t r = 0; r < m.rows; ++r) codec::decode_row(m, r, &weights_[r * m.columns]);
    return weights_.data();
  }

  std::vector<float> weights_;
};

/// Gives each input random column factors. That makes another model, which is as good for this.
Model with_factors(const Model& plain) {
  auto model = std::make_shared<ModelImpl>(*Access::impl(plain));
  Random random(2);
  const float* factors = nullptr;
  for (NamedMatrix& named : model->matrices) {
    const std::string_view role = named.id.role;
    if (role != "key" && role != "value" && (role != "up" || !model->config.layers[0].ffn.gated)) {
      auto& values = model->converted.emplace_back(random.reals(named.matrix.columns, 0.05F));
      for (float& value : values) value += 0.18F;  // The rotation multiplies lengths by √32.
      factors = values.data();
    }
    named.matrix.column_factors = factors;
  }
  return Access::make<Model>(std::move(model));
}

struct Rig {
  Rig(const std::string& variant, bool conditioned, std::size_t length, std::size_t threads = 1)
      : original(variant == "mixed" ? tiny_mixed_model()
                                    : tiny_model(tiny_variant(variant), 4, 300)),
        student(conditioned ? with_factors(original) : original),
        executor(choose_executor(nullptr, threads)),
        backend(unwrap(make_backend({.executor = executor}))),
        int8(*backend, *executor),
        tokens(Random(3).tokens(length, original.info().vocabulary)),
        teacher(Random(4).reals(length * original.info().vocabulary, 3)),
        parameters(Random(5).reals(student.size(), 0.1F)),
        gradient(student.size()) {
    student.set(parameters);
  }

  double run(Products& products) {
    const std::size_t size = original.info().vocabulary;
    const auto teach = [&](std::size_t first, std::size_t count, float* logits) {
      std::copy_n(&teacher[first * size], count * size, logits);
    };
    return TrainingPass(student.impl(), &student, products, backend, *executor, tokens.size())
        .run(tokens, teach, gradient);
  }

  /// The indices of each kind of parameter, such as the row scales of all layers' queries.
  std::map<std::string, std::vector<std::size_t>> kinds() const {
    std::map<std::string, std::vector<std::size_t>> all;
    const auto note = [&](const TensorId& id, const char* part, const float* at, std::size_t size) {
      auto& indices = all[std::string(id.role) + part];
      for (std::size_t i = 0; i < size; ++i) indices.push_back(student.index(at) + i);
    };
    for (const auto& [id, matrix, stored] : student.impl().matrices) {
      note(id, " rows", matrix.row_scales, matrix.rows);
      if (matrix.column_factors == nullptr || id.role == "key" || id.role == "value") continue;
      note(id, " columns", matrix.column_factors, matrix.columns);
    }
    for (const auto& [id, values] : student.impl().vectors) {
      if (!id.bias) note(id, "", values.data(), values.size());
    }
    return all;
  }

  Model original;
  Student student;
  std::shared_ptr<Executor> executor;
  std::shared_ptr<Backend> backend;
  Int8Products int8;
  FloatProducts floats;
  std::vector<Token> tokens;
  std::vector<float> teacher;
  std::vector<float> parameters;
  std::vector<float> gradient;
};

/// Along one random direction for each kind of parameter.
void require_finite_differences(Rig& rig) {
  constexpr float step = 0.004F;
  rig.run(rig.floats);
  const std::vector<float> gradient = rig.gradient;
  Random random(6);
  for (const auto& [kind, indices] : rig.kinds()) {
    const std::vector<float> direction = random.reals(indices.size());
    double slope = 0;
    double squares = 0;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const double term = gradient[indices[i]] * direction[i];
      slope += term;
      squares += term * term;
    }
    const auto loss_at = [&, &indices = indices](float distance) {
      std::vector<float> moved = rig.parameters;
      for (std::size_t i = 0; i < indices.size(); ++i) moved[indices[i]] += distance * direction[i];
      rig.student.set(moved);
      return rig.run(rig.floats);
    };
    const double measured = (loss_at(step) - loss_at(-step)) / (2 * step);
    CAPTURE(kind, slope, measured, std::sqrt(squares));
    REQUIRE(std::abs(measured - slope) < 0.01 * std::sqrt(squares));
  }
}

}  // namespace

TEST_CASE("the training pass computes what the decoder does, for every family") {
  const std::string variant = GENERATE(from_range(tiny_variant_names()), std::string("mixed"));
  CAPTURE(variant);
  Rig rig(variant, true, 140);
  const double from_noise = rig.run(rig.int8);
  rig.teacher = all_logits(rig.student.model(), rig.tokens,
                           {unwrap(make_backend({.isa = "reference", .threads = 1}))}, KvType::f32);
  REQUIRE(std::abs(rig.run(rig.int8)) < 1e-4 * from_noise);
}

TEST_CASE("gradients match finite differences, for every family") {
  const std::string variant = GENERATE(from_range(tiny_variant_names()), std::string("mixed"));
  CAPTURE(variant);
  Rig rig(variant, true, 45);  // Longer than most windows.
  require_finite_differences(rig);
}

TEST_CASE("so they do without conditioning, and across blocks of attention and of the head") {
  Rig rig(GENERATE("mistral", "qwen3"), false, 135);
  require_finite_differences(rig);
}

TEST_CASE("gradients from the int8 kernels are close to those in float") {
  const std::string variant = GENERATE("tied-bf16-llama3", "gemma3", "gpt2", "granite");
  Rig rig(variant, GENERATE(false, true), 70);
  rig.run(rig.floats);
  const std::vector<float> wanted = rig.gradient;
  rig.run(rig.int8);
  for (const auto& [kind, indices] : rig.kinds()) {
    double error = 0;
    double size = 0;
    for (const std::size_t i : indices) {
      error += std::pow(rig.gradient[i] - wanted[i], 2);
      size += std::pow(wanted[i], 2);
    }
    CAPTURE(variant, kind);
    REQUIRE(std::sqrt(error / size) < 0.12);
  }
}

TEST_CASE("gradients do not depend on the number of threads") {
  Rig one("gemma3", true, 70, 1);
  Rig three("gemma3", true, 70, 3);
  REQUIRE(one.run(one.int8) == three.run(three.int8));
  REQUIRE(same_bits(one.gradient, three.gradient));
}

TEST_CASE("the loss is the KL divergence from the teacher") {
  // (1/2, 1/4, 1/4) against (1/8, 1/8, 3/4), each shifted by a constant.
  std::vector<float> teacher{std::log(2.0F) + 90, 90, 90};
  const std::vector<float> student{-7, -7, std::log(6.0F) - 7};
  std::vector<float> scratch(3);
  const double found = divergence(student.data(), teacher.data(), 3, 2, scratch.data());
  REQUIRE(std::abs(found - (std::log(4) / 2 + std::log(2) / 4 - std::log(3) / 4)) < 1e-5);
  REQUIRE(std::abs(teacher[2] - 2 * (0.75 - 0.25)) < 1e-5);
}

TEST_CASE("drawn gradients have the Fisher information as their covariance") {
  const std::array logits{1.5F, 0.0F, -0.5F};
  std::array<double, 3> shares{};
  for (std::size_t i = 0; i < 3; ++i) shares[i] = std::exp(logits[i]);
  const double total = shares[0] + shares[1] + shares[2];
  for (double& share : shares) share /= total;

  constexpr std::uint64_t draws = 10000;
  std::array<double, 9> means{};
  for (std::uint64_t seed = 0; seed < draws; ++seed) {
    std::array<float, 3> drawn{};
    draw_fisher_gradient(logits.data(), 3, seed, drawn.data());
    for (std::size_t k = 0; k < 9; ++k) means[k] += double{drawn[k / 3]} * drawn[k % 3] / draws;
  }
  for (std::size_t k = 0; k < 9; ++k) {
    const std::size_t i = k / 3;
    const std::size_t j = k % 3;
    const double wanted = shares[i] * ((i == j ? 1 : 0) - shares[j]);
    REQUIRE(std::abs(means[k] - wanted) < 0.01);
  }
}

TEST_CASE("a sequence that is empty, too long or has an unknown token is refused") {
  Rig rig("plain", false, 4);
  TrainingPass pass(rig.student.impl(), &rig.student, rig.int8, rig.backend, *rig.executor, 4);
  for (const std::vector<Token>& tokens : {std::vector<Token>{}, {1, 2, 3, 4, 5}, {259}, {-1}}) {
    require_error(guard([&] { return pass.run(tokens, {}, rig.gradient); }),
                  ErrorCode::invalid_argument, "1 to 4 tokens, each below 259");
  }
}
