#include <sys/stat.h>

#include <atomic>
#include <cfenv>
#include <cmath>
#include <thread>

#include "base/checked.hpp"
#include "base/exact_math.hpp"
#include "base/file.hpp"
#include "base/thread_pool.hpp"
#include "base/utf8.hpp"
#include "support/files.hpp"
#include "support/random.hpp"
#include "support/test.hpp"

using namespace drywood;
using namespace drywood::test;

TEST_CASE("our elementary functions agree with libm") {
  Random random(1);
  double exp_error = 0;
  double log_error = 0;
  double turn_error = 0;
  for (int i = 0; i < 20000; ++i) {
    const double x = random.real();
    exp_error = std::max(exp_error, std::abs(exact::exp(700 * x) / std::exp(700 * x) - 1));
    const double y = std::exp(x * (i % 2 == 0 ? 700 : 0.01));
    log_error = std::max(log_error,
                         std::abs(exact::log(y) - std::log(y)) / (std::abs(std::log(y)) + 1e-300));
    const double angle = x * (i % 2 == 0 ? 0x1p26 : 7);
    const auto turn = exact::sine_cosine(angle);
    turn_error = std::max({turn_error, std::abs(turn.sine - std::sin(angle)),
                           std::abs(turn.cosine - std::cos(angle))});
  }
  CHECK(exp_error < 1e-15);
  CHECK(log_error < 1e-15);
  CHECK(turn_error < 1e-15);
  CHECK(exact::exp(-1000) == 0);
  for (const double extreme : {-708.0, -1000.0}) {
    std::array<double, 5> each{extreme, -3.5, 0, 1e-9, 707.25};
    const auto before = each;
    exact::exp_each(each);
    for (std::size_t i = 0; i < each.size(); ++i) CHECK(each[i] == exact::exp(before[i]));
  }
  CHECK(std::isinf(exact::exp(1000)));
}

TEST_CASE("halves round to nearest even") {
  CHECK(exact::from_half(0x3C00) == 1.0F);
  CHECK(exact::from_half(0x8001) == -0x1p-24F);
  CHECK(exact::from_half(0x7BFF) == 65504.0F);
  CHECK(std::isinf(exact::from_half(exact::to_half(65520.0F))));
  CHECK(std::isnan(exact::from_half(exact::to_half(std::nanf("")))));
  int wrong = 0;
  for (std::uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float middle = (exact::from_half(bits) + exact::from_half(bits + 1)) / 2;
    if (exact::to_half(-exact::from_half(bits)) != (bits | 0x8000) ||
        exact::to_half(middle) != bits + bits % 2 ||
        exact::to_half(std::nextafter(middle, 0.0F)) != bits ||
        exact::to_half(std::nextafter(middle, 1e9F)) != bits + 1) {
      ++wrong;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("UTF-8 round-trips, and bad sequences are cut as Unicode says") {
  for (const char32_t code : {0x7FU, 0x80U, 0x7FFU, 0x800U, 0xFFFFU, 0x10000U, 0x10FFFFU}) {
    std::string text;
    append_utf8(text, code);
    const Utf8Char read = read_utf8(text);
    CHECK((read.valid && read.code == code && read.size == text.size()));
  }
  for (const char* bad : {"\xC0\x80", "\xE0\x9F\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\x80"}) {
    CHECK((!read_utf8(bad).valid && read_utf8(bad).size == 1));
  }
  CHECK(read_utf8("\xF0\x9F\x98").truncated);
  CHECK(read_utf8("\xF0\x9F\x98!").size == 3);
}

TEST_CASE("quoted text stays on one short line") {
  CHECK(quote("a\n\x1B[31m\xFF\xC3\xA9") == "\"a\\n\\x1B[31m\\xFF\xC3\xA9\"");
  CHECK(quote(std::string(1000, 'x')).size() < 100);
}

TEST_CASE("every kind of exception becomes an error") {
  require_error(guard([] { checked_mul(SIZE_MAX / 2, 3); }), ErrorCode::limit_exceeded,
                "too large");
  require_error(guard([] { checked_add(SIZE_MAX, 1); }), ErrorCode::limit_exceeded, "too large");
  require_error(guard([] { throw std::bad_alloc(); }), ErrorCode::out_of_memory, "memory");
  require_error(guard([] { throw 3; }), ErrorCode::internal, "unknown");
}

TEST_CASE("parallel_for runs each task once, and no two threads share a worker number") {
  const std::size_t threads = GENERATE(1, 2, 9);
  const auto pool = choose_executor(nullptr, threads);
  std::atomic<bool> clash{false};
  for (std::size_t round = 0; round < 300; ++round) {
    if (round % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));  // They sleep.
    std::vector<int> runs(round % 40);
    std::vector<std::atomic<bool>> busy(threads);
    parallel_for(*pool, runs.size(), [&](std::size_t task, std::size_t worker) {
      if (busy.at(worker).exchange(true)) clash = true;
      ++runs[task];
      if (round % 16 == 0) std::this_thread::yield();
      busy[worker] = false;
    });
    REQUIRE(runs == std::vector<int>(runs.size(), 1));
  }
  CHECK_FALSE(clash);
  const auto failing = [](std::size_t task, std::size_t) {
    if (task == 17) fail(ErrorCode::corrupt, "task 17");
  };
  require_error(guard([&] { parallel_try(*pool, 40, failing); }), ErrorCode::corrupt, "task 17");
}

TEST_CASE("tasks round to nearest, and the host's mode comes back") {
  const volatile float one = 1;
  const volatile float tiny = 1e-20F;
  volatile float inside = 0;
  std::fesetround(FE_UPWARD);
  parallel_for(*choose_executor(nullptr, 1), 1,
               [&](std::size_t, std::size_t) { inside = one + tiny; });
  const volatile float outside = one + tiny;
  std::fesetround(FE_TONEAREST);
  CHECK(inside == 1.0F);
  CHECK(outside > 1.0F);
}

TEST_CASE("unreadable files are named with their cause") {
  const TempDir dir;
  const auto read = [&](const char* name) {
    return guard([&] { return read_text_file(dir / name, 8); });
  };
  write_file(dir / "bom", "\xEF\xBB\xBFhi");
  CHECK(unwrap(read("bom")) == "hi");
  write_file(dir / "wide", "\xFF\xFEh");
  require_error(read("wide"), ErrorCode::corrupt, "UTF-16");
  write_file(dir / "long", "123456789");
  require_error(read("long"), ErrorCode::limit_exceeded, "limit of 8");
  require_error(read("absent"), ErrorCode::not_found, "absent");
  std::filesystem::create_symlink("nowhere", dir / "link");
  require_error(read("link"), ErrorCode::not_found, "cp -rL");
  REQUIRE(mkfifo((dir / "pipe").c_str(), 0600) == 0);
  require_error(read("pipe"), ErrorCode::invalid_argument, "regular file");
}

TEST_CASE("an atomic file replaces the old one only on commit") {
  const TempDir dir;
  write_file(dir / "out", "old");
  const bool commit = GENERATE(false, true);
  {
    AtomicFile file(dir / "out", 4);
    file.write(2, text_bytes("cd"));
    file.write(0, text_bytes("ab"));
    CHECK(read_file(dir / "out") == "old");
    if (commit) file.commit();
  }
  CHECK(read_file(dir / "out") == (commit ? "abcd" : "old"));
  CHECK(std::distance(std::filesystem::directory_iterator(dir.path()), {}) == 1);
  require_error(guard([&] { const AtomicFile file(dir.path(), 1); }), ErrorCode::invalid_argument,
                "regular file");
}
