#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "base/checked.hpp"
#include "kv/sequence_memory.hpp"
#include "support/test.hpp"

namespace drywood::kv {
namespace {

using Tokens = std::vector<Token>;

constexpr std::size_t test_page_bytes = page_tokens * sizeof(Token);
constexpr Hash128 root{1, 2};

Tokens counting(Token first, std::size_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

// The "keys and values" of a position are its token, plus the group.
Token& cell(const SequenceMemory& sequence, std::size_t group, std::size_t position) {
  std::byte* page = sequence.tables()[group][position / page_tokens];
  if (page == nullptr) FAIL("a page in the window was given back");
  return reinterpret_cast<Token*>(page)[position % page_tokens];
}

// Whether the pages hold all that the tokens at `from` to `tokens.size()` read of `tokens`.
bool holds(const SequenceMemory& sequence, std::span<const Token> tokens, std::size_t from) {
  for (std::size_t group = 0; group < sequence.pool().groups().size(); ++group) {
    const std::size_t window = sequence.pool().groups().window(group);
    for (auto i = window == 0 || from < window ? 0 : from + 1 - window; i < tokens.size(); ++i) {
      if (cell(sequence, group, i) != tokens[i] + static_cast<Token>(group)) return false;
    }
  }
  return true;
}

// Writes `tokens` after the committed ones in passes of `step`, as a runner does.
void compute(SequenceMemory& sequence, std::span<const Token> tokens, std::size_t step) {
  sequence.reserve(tokens.size(), step);
  Tokens all(sequence.tokens().begin(), sequence.tokens().end());
  for (std::size_t done = 0; done < tokens.size(); done += step) {
    const std::size_t from = all.size();
    for (const Token token : tokens.subspan(done, std::min(step, tokens.size() - done))) {
      for (std::size_t group = 0; group < sequence.pool().groups().size(); ++group) {
        cell(sequence, group, all.size()) = token + static_cast<Token>(group);
      }
      all.push_back(token);
    }
    if (!holds(sequence, all, from)) FAIL("a pass wrote over its own window");
  }
}

void append(SequenceMemory& sequence, std::span<const Token> tokens, std::size_t step = 1000) {
  compute(sequence, tokens, step);
  sequence.commit(tokens);
}

void cache(PagePool& pool, const Tokens& tokens) {
  SequenceMemory sequence(pool, tokens.size());
  append(sequence, tokens);
  sequence.checkpoint_all(root);
}

std::size_t reusable(PagePool& pool, const Tokens& tokens, const Hash128& from = root) {
  return SequenceMemory(pool, tokens.size()).restore(from, tokens);
}

TEST_CASE("a refused reservation changes nothing, and truncating gives one back") {
  PagePool pool(test_page_bytes, 3);
  SequenceMemory sequence(pool, 200);
  append(sequence, counting(0, 40));
  test::require_error(guard([&] { sequence.reserve(57, 1); }), ErrorCode::out_of_memory, "2 more");
  test::require_error(guard([&] { sequence.reserve(161, 1); }), ErrorCode::context_full, "200");
  CHECK(pool.used() == 2);
  sequence.reserve(56, 1);
  CHECK(pool.available() == 0);
  CHECK(sequence.pages_needed(56, 1) == 0);
  CHECK(sequence.roll_back(1000) == 40);
  CHECK(pool.used() == 2);
}

TEST_CASE("forks share pages until one writes") {
  PagePool pool(test_page_bytes, 4);
  SequenceMemory first(pool, 100);
  append(first, counting(0, 40));
  SequenceMemory second = first.fork();
  CHECK(pool.used() == 2);
  CHECK(second.pages_needed(1, 1) == 1);
  append(second, Tokens{-1});
  CHECK(first.pages_needed(1, 1) == 0);
  append(first, Tokens{40});
  CHECK(pool.used() == 3);
  CHECK(holds(first, counting(0, 41), 0));
  CHECK(cell(second, 0, 40) == -1);
}

TEST_CASE("a huge budget is only address space, and freed pages are used before fresh ones") {
  PagePool pool(test_page_bytes, std::size_t{1} << 22);
  SequenceMemory sequence(pool, 100);
  append(sequence, counting(0, 1));
  const std::byte* page = sequence.tables()[0][0];
  sequence.roll_back(0);
  append(sequence, counting(0, 1));
  CHECK(sequence.tables()[0][0] == page);
}

TEST_CASE("a prefix is reused to the token, and only under its own root") {
  PagePool pool(test_page_bytes, 16);
  cache(pool, counting(0, 70));
  CHECK(pool.used() == 0);
  for (const std::size_t shared : {0U, 1U, 31U, 32U, 33U, 64U, 69U, 70U}) {
    Tokens tokens = counting(0, shared);
    tokens.resize(90, -1);
    CHECK(reusable(pool, tokens) == shared);
  }
  CHECK(reusable(pool, counting(32, 32)) == 0);  // The same tokens at other positions.
  CHECK(reusable(pool, counting(0, 70), salted_key(root, "")) == 0);
  CHECK(salted_key(root, "a") != salted_key(root, "b"));
}

TEST_CASE("eviction takes the least recently used run, from its tail") {
  PagePool pool(test_page_bytes, 6);
  const Tokens first = counting(0, 96);
  const Tokens second = counting(1000, 96);
  cache(pool, first);
  cache(pool, second);
  CHECK(reusable(pool, first) == 96);
  cache(pool, counting(2000, 64));
  CHECK(reusable(pool, first) == 96);
  CHECK(reusable(pool, second) == 32);
}

TEST_CASE("pages that were computed twice are kept once") {
  PagePool pool(test_page_bytes, 4);
  SequenceMemory first(pool, 64);
  SequenceMemory second(pool, 64);
  for (SequenceMemory* sequence : {&first, &second}) append(*sequence, counting(0, 64));
  for (SequenceMemory* sequence : {&first, &second}) sequence->checkpoint(root);
  CHECK(pool.used() == 2);
}

TEST_CASE("the budget for a length is the most pages that it ever takes") {
  for (const std::size_t step : {1U, 7U, 45U}) {
    const PageGroups groups({0, 33, 70});
    PagePool pool(test_page_bytes, groups.pages_for(1600, step), groups);
    SequenceMemory sequence(pool, 1600);
    std::size_t most = 0;
    while (sequence.size() + step <= 1600) {
      append(sequence, counting(0, step), step);
      most = std::max(most, pool.used());
      sequence.slide();
    }
    CHECK(most + 2 >= pool.capacity());  // The two windows need not be at their worst at once.
    CHECK(groups.tokens_in(pool.capacity(), step) == 1600);
  }
  CHECK(PageGroups({33}).tokens_in(3, 1) == SIZE_MAX);
  CHECK(PageGroups({33}).tokens_in(2, 1) == 64);
}

TEST_CASE("truncating keeps what was asked for if its window is held, and otherwise nothing") {
  PagePool pool(test_page_bytes, 20, PageGroups({0, 40}));
  SequenceMemory sequence(pool, 200);
  append(sequence, counting(0, 200));
  sequence.slide();
  CHECK(pool.used() == 7 + 3);  // The token at 200 - 32 reads from 129.
  CHECK(sequence.roll_back(167) == 167);
  CHECK(sequence.roll_back(166) == 0);
  CHECK(pool.used() == 0);
}

TEST_CASE(
    "pages that left a window serve until they are evicted, and the window alone after that") {
  const std::size_t full_groups = GENERATE(0U, 1U);
  PagePool pool(test_page_bytes, 10 + 10 * full_groups,
                full_groups == 0 ? PageGroups({40}) : PageGroups({0, 40}));
  SequenceMemory sequence(pool, 310);
  append(sequence, counting(0, 310));
  sequence.checkpoint_all(root);
  sequence.slide();
  CHECK(reusable(pool, counting(0, 96)) == 96);
  SequenceMemory(pool, 300).reserve(pool.available() / pool.groups().size() * page_tokens, 1000);
  sequence.roll_back(0);
  CHECK(reusable(pool, counting(0, 128)) < 128);
  CHECK(reusable(pool, counting(0, 400)) == 310);
  CHECK(reusable(pool, counting(0, 290)) == 290);
}

TEST_CASE("random operations agree with plain vectors") {
  using Windows = std::vector<std::size_t>;
  const PageGroups groups(GENERATE(Windows{0}, Windows{33}, Windows{0, 20, 20}, Windows{1, 64}));
  const bool windowed = groups.window(groups.size() - 1) != 0;
  std::mt19937 random(7);
  PagePool pool(test_page_bytes, (windowed ? 20 : 12) * groups.size(), groups);
  std::vector<SequenceMemory> sequences;
  std::vector<Tokens> expected(4);
  while (sequences.size() < expected.size()) sequences.emplace_back(pool, windowed ? 400 : 150);
  std::size_t reused = 0;
  for (int round = 0; round < (windowed ? 4000 : 10000); ++round) {
    const std::size_t which = random() % expected.size();
    SequenceMemory& sequence = sequences[which];
    Tokens& tokens = expected[which];
    const std::size_t before = tokens.size();
    // Mostly zeros, so that runs often share a prefix.
    Tokens longer = tokens;
    for (auto n = random() % (windowed ? 250 : 70); n > 0; --n) {
      longer.push_back(random() % (windowed ? 150 : 40) == 0 ? 10 : 0);
    }
    const auto added = std::span(longer).subspan(before);
    const std::size_t step = 1 + random() % 60;
    const bool fits = longer.size() <= (windowed ? 400 : 150) &&
                      sequence.pages_needed(added.size(), step) <= pool.available();
    switch (random() % 8) {
      case 0:
        if (!fits) break;
        append(sequence, added, step);
        tokens = longer;
        if (random() % 2 == 0) sequence.checkpoint(root);
        sequence.slide();
        if (const auto undone = tokens.size() - std::min(added.size(), undo_tokens); step < 20) {
          tokens.resize(undone);
          REQUIRE(sequence.roll_back(undone) == undone);
        }
        break;
      case 1: tokens.resize(sequence.roll_back(random() % (before + 1))); break;
      case 2:
        sequence = sequences[(which + 1) % expected.size()].fork();
        tokens = expected[(which + 1) % expected.size()];
        break;
      case 3: sequence.checkpoint(root); break;
      case 4: sequence.checkpoint_all(root); break;
      case 5:  // A forward pass that fails, at its start or its end.
        if (fits) {
          compute(sequence, counting(-1000, added.size()), step);
        } else {
          REQUIRE_FALSE(guard([&] { sequence.reserve(added.size(), step); }));
        }
        sequence.roll_back(before);
        break;
      default:
        longer.resize(sequence.restore(root, longer));
        tokens = longer;
        reused += tokens.size() - before;
    }
    std::set<const std::byte*> held;
    bool same = true;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const auto listed = sequences[i].tokens();
      same = same && Tokens(listed.begin(), listed.end()) == expected[i] &&
             holds(sequences[i], listed, listed.size());
      for (std::size_t group = 0; group < groups.size(); ++group) {
        std::byte* const* pages = sequences[i].tables()[group];
        held.insert(pages, pages + ceil_div(listed.size(), page_tokens));
      }
    }
    held.erase(nullptr);
    REQUIRE(same);
    REQUIRE(pool.used() == held.size());
  }
  CHECK(reused > 1000);
  sequences.clear();
  CHECK(pool.used() == 0);
}

}  // namespace
}  // namespace drywood::kv
