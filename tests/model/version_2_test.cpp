// Whole models whose matrices need weight format version 2.
#include "base/access.hpp"
#include "drywood/backend_check.hpp"
#include "model/dw_model.hpp"
#include "support/bits.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/random_matrix.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

/// A tiny model of random bytes with a matrix in each form of version 2. The rest are of version 1.
Model write_model_of_all_forms(const std::filesystem::path& path) {
  const Model plain = tiny_model({.layers = 4, .ffn = 300});
  ModelImpl plan = *Access::impl(plain);
  const std::vector<Matrix> forms = version_2_forms();
  REQUIRE(plan.matrices.size() > forms.size());
  Random random(1);
  std::vector<RandomMatrix> matrices;
  for (NamedMatrix& named : plan.matrices) {
    const Matrix& form = matrices.size() < forms.size() ? forms[matrices.size()] : named.matrix;
    named.matrix =
        matrices.emplace_back(form, named.matrix.rows, named.matrix.columns, random).view;
    named.matrix.span = 64;
  }
  write_dw(path, plan);
  Model model = unwrap(Model::open(path));
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const Matrix& read = Access::impl(model)->matrices[i].matrix;
    std::vector<float> found(read.columns);
    std::vector<float> written(read.columns);
    codec::decode_row(read, read.rows - 1, found.data());
    codec::decode_row(matrices[i].view, read.rows - 1, written.data());
    REQUIRE(same_bits(found, written));
  }
  return model;
}

/// A host's backend as release 0.1 documents it, which counts the operations that reach it.
class BackendOfRelease01 final : public ForwardingBackend {
 public:
  BackendOfRelease01() : ForwardingBackend(unwrap(make_backend({.threads = 2}))) {}

  std::string_view name() const noexcept override { return "host"; }
  Status embed(const EmbedOp& op) override {
    unknown_matrices += codec::needs_version_2(*op.table) ? 1 : 0;
    return inner().embed(op);
  }
  Status linear(const LinearOp& op) override {
    ++(codec::needs_version_2(*op.weights) ? unknown_matrices : known_matrices);
    return inner().linear(op);
  }
  Status gate(const GateOp& op) override {
    ++gates;
    return inner().gate(op);
  }

  int known_matrices = 0;
  int unknown_matrices = 0;
  int gates = 0;
};

}  // namespace

TEST_CASE("a file is of version 2 only if a matrix needs that") {
  const TempDir dir;
  write_model_of_all_forms(dir / "2.dw");
  CHECK(read_file(dir / "2.dw").find(R"("drywood.version":"2")") < 200);
  const Model plain = tiny_model();
  write_dw(dir / "1.dw", *Access::impl(plain));
  CHECK(read_file(dir / "1.dw").find(R"("drywood.version":"1")") < 200);
}

TEST_CASE("a model of version 2 gives the same logits on every backend, a host's old one too") {
  const TempDir dir;
  const Model model = write_model_of_all_forms(dir / "m.dw");
  const std::vector<Token> tokens = Random(2).tokens(12, 259);
  const std::vector<float> expected =
      all_logits(model, tokens, {unwrap(make_backend({.isa = "reference", .threads = 1}))});
  REQUIRE(std::ranges::all_of(expected, [](float x) { return std::isfinite(x) && x != 0; }));
  for (const std::string& isa : unwrap(available_isas())) {
    for (const std::size_t chunk : {1, 12}) {
      CAPTURE(isa, chunk);
      CHECK(same_bits(
          all_logits(model, tokens, {unwrap(make_backend({.isa = isa, .threads = 2})), chunk}),
          expected));
    }
  }
  const auto host = std::make_shared<BackendOfRelease01>();
  CHECK(same_bits(all_logits(model, tokens, {host}), expected));
  CHECK(host->unknown_matrices == 0);
  CHECK(host->known_matrices == 6);
  CHECK(host->gates == 4);
  unwrap(check_backend(model, host, {.depth = 40}));
}
