
#include <array>
#include <cmath>

#include "backend/each_backend.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;
using kernels::KernelSet;
using kernels::portable_kernels;

namespace {

void nudge(float& value) { value = std::nextafter(value, INFINITY); }

/// The portable kernels, one of which is slightly wrong. There are ten faults.
KernelSet with_fault(int fault) {
  KernelSet set = portable_kernels;
  set.name = "faulty";
  const auto write = [](const codec::KvBlock&, std::byte*, std::size_t, const float*) {};
  switch (fault) {
    case 0:
      set.matmul = [](const kernels::MatmulTask& task, const kernels::MatmulTask* other) {
        portable_kernels.matmul(task, other);
        if (task.rows > 8 && task.weights->format == WeightFormat::int6) nudge(*task.out);
      };
      break;
    case 1:
      set.quantize = [](auto in, auto size, auto span, auto factors, auto out) {
        portable_kernels.quantize(in, size, span, factors, out);
        if (factors != nullptr) out->values[5] ^= 1;
      };
      break;
    case 2:
      set.norm = [](auto in, auto gain, auto size, auto epsilon, auto out) {
        portable_kernels.norm(in, gain, size, epsilon, out);
        nudge(out[size - 1]);
      };
      break;
    case 3:
      set.layer_norm = [](auto in, auto gain, auto bias, auto size, auto epsilon, auto out) {
        portable_kernels.layer_norm(in, gain, bias, size, epsilon, out);
        nudge(*out);
      };
      break;
    case 4: set.rope = [](float*, const float*, std::size_t) {}; break;
    case 5:
      set.gate = [](auto gate, auto up, auto size, Activation) {
        portable_kernels.gate(gate, up, size, Activation::silu);
      };
      break;
    case 6: set.write_key = write; break;
    case 7: set.write_value = write; break;
    case 8:
      set.attend = [](const kernels::AttentionTask& task) {
        kernels::AttentionTask shorter = task;
        if (task.block.type == KvType::f16) --shorter.visible[0];
        portable_kernels.attend(shorter);
      };
      break;
    default:
      set.merge_segments = [](auto partials, auto count, auto size, auto sink, auto out) {
        portable_kernels.merge_segments(partials, count, size, sink, out);
        nudge(*out);
      };
  }
  return set;
}

}  // namespace

TEST_CASE("the known answers are the reference backend's, and every set's, emulated ones too") {
  same_on_all_backends([](Backend& backend) {
    if (const std::optional<std::string> wrong = run_self_test(backend)) FAIL(*wrong);
    return std::vector<float>();
  });
}

TEST_CASE("sound kernels are chosen fastest first, without a word") {
  int lines = 0;
  const auto backend = unwrap(make_backend({.threads = 1, .log = [&](auto, auto) { ++lines; }}));
  CHECK(backend->name() == unwrap(available_isas()).front());
  CHECK(lines == 0);
  for (const std::string& isa : unwrap(available_isas())) {
    CHECK(unwrap(make_backend({.isa = isa, .threads = 1}))->name() == isa);
  }
}

TEST_CASE("a set with any wrong kernel gives way to the next, and is logged") {
  const int fault = GENERATE(range(0, 10));
  CAPTURE(fault);
  const KernelSet faulty = with_fault(fault);
  const std::array sets{&faulty, &portable_kernels};
  std::vector<std::string> lines;
  const LogSink log = [&](LogLevel level, std::string_view line) {
    CHECK(level == LogLevel::warning);
    lines.emplace_back(line);
  };
  CHECK(make_backend_from(sets, {.threads = 1, .log = log})->name() == "portable");
  REQUIRE(lines.size() == 1);
  CHECK(lines[0].starts_with("the faulty kernels failed their self-test ("));
  CHECK(lines[0].ends_with("); trying portable"));
}

TEST_CASE("a wrong set is an error if it was asked for, or is the last") {
  const KernelSet faulty = with_fault(0);
  const std::array sets{&faulty, &portable_kernels};
  const auto require_failure = [&](std::size_t count, const std::string& isa) {
    require_error(guard([&] { make_backend_from(std::span(sets).first(count), {.isa = isa}); }),
                  ErrorCode::internal, "faulty kernels failed their self-test (6-bit products");
  };
  require_failure(2, "faulty");
  require_failure(1, "");
  CHECK(make_backend_from(sets, {.threads = 1})->name() == "portable");
}
