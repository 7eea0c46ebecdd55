// A host's locale, floating-point mode and paths change no result.
#include <cfenv>
#include <clocale>
#include <iostream>
#include <limits>
#include <locale>
#include <set>

#include "drywood/quantizer.hpp"
#include "host/fixture.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/// glibc leaks its copy of LOCPATH whenever a locale is made.
extern "C" const char* __lsan_default_suppressions() {  // NOLINT(bugprone-reserved-identifier)
  return "leak:__argz_add_sep";
}

namespace drywood::test {
namespace {

/// Runs `restore` when it goes, however a test ends.
template <class Restore>
struct AtExit {
  Restore restore;
  ~AtExit() { restore(); }
};
template <class Restore>
AtExit(Restore) -> AtExit<Restore>;

TEST_CASE("results are the same in German and Turkish") {
  const UsualTour& usual = UsualTour::get();
#ifdef _WIN32
  const char* name = GENERATE("German", "Turkish");
#else
  const char* name = GENERATE("de_DE.UTF-8", "tr_TR.UTF-8");
#endif
  const AtExit undo{[] {
    std::locale::global(std::locale::classic());
    std::setlocale(LC_ALL, "C");
  }};
  if (std::setlocale(LC_ALL, name) == nullptr) {
    std::cout << "skipped a test: the locale " << name << " is not installed\n";
    return;
  }
#ifdef __linux__  // Elsewhere libstdc++ knows no named locale.
  std::locale::global(std::locale(name));
#endif
  REQUIRE(std::to_string(0.5) == "0,500000");
  CHECK(usual.repeat() == usual.results());
}

TEST_CASE("results are the same under any rounding, which is left as it was") {
  const UsualTour& usual = UsualTour::get();
  const AtExit undo{[] { std::fesetround(FE_TONEAREST); }};
  const int rounding = GENERATE(FE_UPWARD, FE_TOWARDZERO);
  std::fesetround(rounding);
  CHECK(usual.repeat() == usual.results());
  CHECK(std::fegetround() == rounding);
}

TEST_CASE("the quantizer calls the host in the host's floating-point mode") {
  const TempDir folder;
  write_tiny_model(folder / "source");
  const AtExit undo{[] { std::fesetround(FE_TONEAREST); }};
  std::fesetround(FE_UPWARD);
  std::set<int> seen;
  const auto note = [&](const Progress&) { return seen.insert(std::fegetround()), true; };
  const Quantizer quantizer({.effort = Effort::calibrated, .progress = note, .text_tokens = 512});
  unwrap(quantizer.run(folder / "source", folder / "tiny.dw"));
  CHECK(seen == std::set{FE_UPWARD});
}

#ifdef __x86_64__
TEST_CASE("results are the same with flush-to-zero, which is left on") {
  const UsualTour& usual = UsualTour::get();
  const AtExit undo{[mode = _mm_getcsr()] { _mm_setcsr(mode); }};
  constexpr unsigned flush_results_and_inputs = 0x8040;
  _mm_setcsr(_mm_getcsr() | flush_results_and_inputs);
  CHECK(usual.repeat() == usual.results());
  const volatile float least = std::numeric_limits<float>::min();
  CHECK(least / 4 == 0);
}
#endif

TEST_CASE("paths may be in any script, and errors spell them in UTF-8") {
  const TempDir folder;
  const std::filesystem::path place = folder.path() / u8"模型 é ж";
  write_tiny_model(place / u8"源");
  CHECK(tour(place / u8"源", place / u8"作業", Tour::thorough) == UsualTour::get().results());
  require_error(Model::open(place / "missing.dw"), ErrorCode::not_found, "模型 é ж");
}

}  // namespace
}  // namespace drywood::test
