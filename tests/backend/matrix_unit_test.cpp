// The shapes that matter to the matrix units. Every other set must give the same bits.
#include "backend/each_backend.hpp"
#include "support/random_matrix.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

std::vector<Matrix> forms_for_units() {
  std::vector<Matrix> forms = version_2_forms();
  std::erase_if(forms, [](const Matrix& form) {
    return form.superblocks || form.scaling == GroupScales::half_groups;
  });
  for (const int bits : {4, 5, 6, 8}) {
    forms.push_back({.format = codec::quantized_format(bits), .levels = default_codebook});
  }
  return forms;
}

std::vector<float> add_product(Backend& backend, const Matrix& matrix,
                               const std::vector<float>& in) {
  const std::size_t rows = in.size() / matrix.columns;
  std::vector<float> out(rows * matrix.rows, 0.5F);
  unwrap(backend.linear({&matrix, rows, in.data(), out.data(), true}));
  return out;
}

}  // namespace

TEST_CASE("matrix units give the same bits at the edges of their blocks, panels and bands") {
  Random random(10);
  const std::vector<Matrix> forms = forms_for_units();
  REQUIRE(forms.size() == 8);
  std::size_t turn = 0;
  for (const Matrix& form : forms) {
    for (const std::size_t rows : {4, 5, 7, 9, 16, 17, 32, 33, 49, 129}) {
      const bool many = rows > 17;
      RandomMatrix matrix(form, 1 + random.below(many ? 40 : 150),
                          1 + random.below(many ? 330 : 600), random);
      matrix.view.span = 64 * (1 + turn++ % 4);
      CAPTURE(form.format, form.scaling, rows, matrix.view.rows, matrix.view.columns,
              matrix.view.span);
      const std::vector<float> in = random.reals(rows * matrix.view.columns);
      same_on_all_backends([&](Backend& backend) { return add_product(backend, matrix.view, in); });
    }
    ++turn;
  }
}

TEST_CASE("matrix units hold the extreme products of weights and scales") {
  Random random(11);
  for (const Matrix& form : forms_for_units()) {
    RandomMatrix matrix(form, 16, 256, random);
    matrix.view.span = 256;
    std::vector<float> in(9 * matrix.view.columns, -1.0F);
    std::fill_n(in.begin(), matrix.view.columns, 1.0F);
    for (const int codes : {0, 0x11, 0x7F, 0x80, 0xFF}) {
      for (const int scales : {0, 0x7F, 0x80}) {
        CAPTURE(form.format, form.scaling, codes, scales);
        std::memset(matrix.bytes.data(), codes, matrix.layout.group_scales_at);
        std::memset(matrix.bytes.data() + matrix.layout.group_scales_at, scales,
                    matrix.layout.superblock_scales_at - matrix.layout.group_scales_at);
        same_on_all_backends([&](Backend& b) { return add_product(b, matrix.view, in); });
      }
    }
  }
}

#ifdef DRYWOOD_EMULATED_VNNI
TEST_CASE("AMX multiplies many rows of the forms that default files hold") {
  if (!cpu_features().avx2) return;
  Random random(12);
  const auto backend = make_cpu_backend(kernels::emulated_amx_kernels, choose_executor(nullptr, 1));
  for (const Matrix& form : forms_for_units()) {
    RandomMatrix matrix(form, 32, 128, random);
    matrix.view.span = 128;
    const auto instructions_for = [&](std::size_t rows) {
      const std::size_t before = modelled_amx_products();
      add_product(*backend, matrix.view, random.reals(rows * 128));
      return modelled_amx_products() - before;
    };
    CHECK(instructions_for(8) == 0);
    // Each takes 16 rows, 64 columns and 16 outputs, and byte scales need two.
    CHECK(instructions_for(48) == (form.scaling == GroupScales::nibbles ? 12 : 24));
  }
  const std::size_t before = modelled_amx_products();
  CHECK(run_self_test(*backend).value_or("").empty());
  CHECK(modelled_amx_products() > before);
}
#endif

TEST_CASE("amx is offered exactly when the process may use it") {
  const auto backend = make_backend({.isa = "amx", .threads = 1});
  CHECK((unwrap(available_isas()).front() == "amx") == may_use_amx());
  if (may_use_amx()) {
    CHECK(unwrap(make_backend({.threads = 1}))->name() == "amx");
  } else {
    require_error(backend, ErrorCode::unsupported, "Choose");
  }
}
