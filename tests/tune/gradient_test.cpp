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
#include "tune/matrix_math.hpp"
#include "tune/routing.hpp"
#include "tune/row_math.hpp"
#include "tune/training_pass.hpp"

using namespace drywood;
using namespace drywood::test;
using namespace drywood::tune;

namespace {

using ByMatrix = std::map<const std::byte*, std::vector<float>>;

/// Multiplies with the decoded weights: in float, so that the loss is smooth, or packed.
class DecodedProducts final : public Products {
 public:
  DecodedProducts(const ModelImpl& model, Executor& executor)
      : packed_(Precision::bits7, executor) {
    for (const auto& [id, matrix, stored] : model.matrices) {
      std::vector<float>& values = weights[matrix.data];
      values.resize(matrix.rows * matrix.columns);
      for (std::size_t r = 0; r < matrix.rows; ++r) {
        codec::decode_row(matrix, r, &values[r * matrix.columns]);
      }
    }
  }

  void forward(const LinearOp& op) override {
    if (backend != nullptr) return unwrap(backend->linear(op));
    const Matrix m = decoded(*op.weights);
    if (packs) return packed_.forward({&m, op.rows, op.in, op.out, op.accumulate});
    multiply_dense({{op.in, op.rows, m.columns, m.columns},
                    transpose(view_of(m)),
                    op.out,
                    m.rows,
                    op.accumulate});
    for (std::size_t i = 0; m.bias != nullptr && i < op.rows * m.rows; ++i)
      op.out[i] += m.bias[i % m.rows];
  }

  void backward(const LinearOp& op) override {
    const Matrix m = decoded(*op.weights);
    if (packs) return packed_.backward({&m, op.rows, op.in, op.out, op.accumulate});
    multiply_dense(
        {{op.in, op.rows, m.rows, m.rows}, view_of(m), op.out, m.columns, op.accumulate});
  }

  ByMatrix weights;
  bool packs = false;
  Backend* backend = nullptr;  ///< If set, it runs the forward products as inference does.

 private:
  Matrix decoded(const Matrix& m) const {
    return {.rows = m.rows,
            .columns = m.columns,
            .data = reinterpret_cast<const std::byte*>(weights.at(m.data).data()),
            .bias = m.bias};
  }
  static DenseView view_of(const Matrix& m) {
    return {reinterpret_cast<const float*>(m.data), m.rows, m.columns, m.columns};
  }

  PackedProducts packed_;
};

/// A change of experts is a step in the loss. This lowers the router's logits of the experts that
/// a row did not choose the first time, so that a small change of the weights leaves its choice.
class SteadyRouting final : public ForwardingBackend {
 public:
  SteadyRouting(const ModelImpl& model, std::shared_ptr<Backend> backend)
      : ForwardingBackend(std::move(backend)), model_(model) {}

  std::string_view name() const noexcept override { return "steady routing"; }

  Status dense(const DenseOp& op) override {
    unwrap(inner().dense(op));
    for (std::size_t i = 0; i < model_.weights.layers.size(); ++i) {
      const LayerWeights& weights = model_.weights.layers[i];
      if (weights.router.values.data() != op.weights.data()) continue;
      const ExpertsSpec& spec = model_.config.layers[i].experts;
      const std::span logits(op.out, op.rows * spec.count);
      const auto [found, added] = shifts_.try_emplace(i, logits.size(), spec.own_norms ? 10 : 1);
      if (added) {
        ExpertRouter router(model_.config, op.rows);
        for (const ExpertRows& expert : router.route(spec, weights, logits)) {
          const std::size_t number = number_of(expert, weights.experts);
          for (const auto& row : expert.rows) found->second[row.index * spec.count + number] = 0;
        }
      }
      add_multiple(-1, found->second.data(), logits.size(), op.out);
    }
    return {};
  }

 private:
  const ModelImpl& model_;
  std::map<std::size_t, std::vector<float>> shifts_;  ///< By layer.
};

struct Rig {
  Rig(const std::string& variant, std::size_t length, std::size_t threads = 1)
      : original(variant == "mixed" ? tiny_mixed_model()
                                    : tiny_model(tiny_variant(variant), 4, 300)),
        model(*Access::impl(original)),
        executor(choose_executor(nullptr, threads)),
        backend(unwrap(make_backend({.executor = executor}))),
        products(model, *executor),
        tokens(Random(3).tokens(length, original.info().vocabulary)),
        teacher(Random(4).reals(length * original.info().vocabulary, 3)) {}

  /// Returns the loss, and leaves the gradient by each matrix's weights in `gradients`.
  double run() {
    const std::size_t size = original.info().vocabulary;
    const auto teach = [&](std::size_t first, std::size_t count, float* logits) {
      std::copy_n(&teacher[first * size], count * size, logits);
    };
    gradients.clear();
    const auto add = [&](const Matrix& m, std::size_t rows, const float* in, const float* d_out) {
      std::vector<float>& sums = gradients[m.data];
      sums.resize(m.rows * m.columns);
      tune::multiply({{d_out, m.rows, rows, m.rows, true},
                      {in, rows, m.columns, m.columns},
                      sums.data(),
                      m.columns,
                      true});
    };
    return TrainingPass(model, products, backend, *executor, tokens.size()).run(tokens, teach, add);
  }

  Model original;
  const ModelImpl& model;
  std::shared_ptr<Executor> executor;
  std::shared_ptr<Backend> backend;
  DecodedProducts products;
  std::vector<Token> tokens;
  std::vector<float> teacher;
  ByMatrix gradients;
};

/// Along one random direction for each matrix that multiplies.
void require_finite_differences(Rig& rig, float step = 0.01F) {
  rig.backend = std::make_shared<SteadyRouting>(rig.model, rig.backend);
  rig.run();
  const ByMatrix gradients = rig.gradients;
  REQUIRE(gradients.size() > 6 * rig.model.config.layers.size());
  Random random(6);
  for (const NamedMatrix& named : rig.model.matrices) {
    if (!gradients.contains(named.matrix.data)) continue;
    std::vector<float>& weights = rig.products.weights.at(named.matrix.data);
    const std::vector<float> start = weights;
    const std::vector<float> direction = random.reals(start.size());
    double slope = 0;
    double squares = 0;
    for (std::size_t i = 0; i < start.size(); ++i) {
      const double term = gradients.at(named.matrix.data)[i] * direction[i] * start[i];
      slope += term;
      squares += term * term;
    }
    const auto loss_at = [&](float distance) {
      for (std::size_t i = 0; i < start.size(); ++i)
        weights[i] = start[i] * (1 + distance * direction[i]);
      return rig.run();
    };
    const double measured = (loss_at(step) - loss_at(-step)) / (2 * step);
    weights = start;
    CAPTURE(named.id.name(), slope, measured, std::sqrt(squares));
    REQUIRE(std::abs(measured - slope) < 0.01 * std::sqrt(squares));
  }
}

}  // namespace

TEST_CASE("the training pass computes what the decoder does, for every family") {
  const std::string variant = GENERATE(from_range(tiny_variant_names()), std::string("mixed"));
  CAPTURE(variant);
  Rig rig(variant, 140);
  rig.products.backend = rig.backend.get();
  const double from_noise = rig.run();
  rig.teacher = all_logits(rig.original, rig.tokens,
                           {unwrap(make_backend({.isa = "reference", .threads = 1}))}, KvType::f32);
  // Gemma 4 does not scale its scores down, so an input that rounds the other way moves them more.
  REQUIRE(std::abs(rig.run()) < (variant == "gemma4" ? 3e-4 : 1e-4) * from_noise);
}

TEST_CASE("gradients match finite differences, for every family") {
  const std::string variant = GENERATE(from_range(tiny_variant_names()), std::string("mixed"));
  CAPTURE(variant);
  Rig rig(variant, 45);  // Longer than most windows.
  // A long step takes some of gpt-oss's activations across the corners of their clamps.
  require_finite_differences(rig, variant == "gpt-oss" ? 0.002F : 0.01F);
}

TEST_CASE("so they do across blocks of attention and of the head") {
  Rig rig(GENERATE("mistral", "qwen3"), 135);
  require_finite_differences(rig);
}

TEST_CASE("gradients from int8 products are close to those in float") {
  const std::string variant = GENERATE("tied-bf16-llama3", "gemma3", "gpt2", "granite");
  Rig rig(variant, 70);
  rig.run();
  const ByMatrix wanted = rig.gradients;
  rig.products.packs = true;
  rig.products.backend = rig.backend.get();
  rig.run();
  for (const auto& [matrix, values] : wanted) {
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      error += std::pow(rig.gradients.at(matrix)[i] - values[i], 2);
      size += std::pow(values[i], 2);
    }
    CAPTURE(variant);
    REQUIRE(std::sqrt(error / size) < 0.12);
  }
}

TEST_CASE("gradients do not depend on the number of threads") {
  const std::string variant = GENERATE("gemma3", "gemma4", "qwen3.5-moe", "granite-mamba");
  Rig one(variant, 70, 1);
  Rig three(variant, 70, 3);
  one.products.packs = three.products.packs = true;
  REQUIRE(one.run() == three.run());
  for (std::size_t i = 0; i < one.model.matrices.size(); ++i) {
    REQUIRE(same_bits(one.gradients[one.model.matrices[i].matrix.data],
                      three.gradients[three.model.matrices[i].matrix.data]));
  }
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
  Rig rig("plain", 4);
  TrainingPass pass(rig.model, rig.products, rig.backend, *rig.executor, 4);
  for (const std::vector<Token>& tokens : {std::vector<Token>{}, {1, 2, 3, 4, 5}, {259}, {-1}}) {
    require_error(guard([&] { return pass.run(tokens, {}, {}); }), ErrorCode::invalid_argument,
                  "1 to 4 tokens, each below 259");
  }
}
