#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "base/checked.hpp"
#include "kv/page_sequence.hpp"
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

// The "keys and values" of a position are its token.
std::byte* cell(const PageSequence& sequence, std::size_t position) {
  return sequence.pages()[position / page_tokens] + position % page_tokens * sizeof(Token);
}

void append(PageSequence& sequence, std::span<const Token> tokens) {
  sequence.reserve(tokens.size());
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    std::memcpy(cell(sequence, sequence.size() + i), &tokens[i], sizeof(Token));
  }
  sequence.commit(tokens);
}

Tokens stored(const PageSequence& sequence) {
  Tokens tokens(sequence.size());
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    std::memcpy(&tokens[i], cell(sequence, i), sizeof(Token));
  }
  return tokens;
}

void cache(PagePool& pool, const Tokens& tokens) {
  PageSequence sequence(pool, tokens.size());
  append(sequence, tokens);
  sequence.publish_all(root);
}

std::size_t reusable(PagePool& pool, const Tokens& tokens, const Hash128& from = root) {
  return PageSequence(pool, tokens.size()).reuse(from, tokens);
}

TEST_CASE("a refused reservation changes nothing, and truncating gives one back") {
  PagePool pool(test_page_bytes, 3);
  PageSequence sequence(pool, 200);
  append(sequence, counting(0, 40));
  test::require_error(guard([&] { sequence.reserve(57); }), ErrorCode::out_of_memory, "2 more");
  test::require_error(guard([&] { sequence.reserve(161); }), ErrorCode::context_full, "200");
  CHECK(pool.used() == 2);
  sequence.reserve(56);
  CHECK(pool.available() == 0);
  CHECK(sequence.pages_needed(56) == 0);
  CHECK(sequence.truncate(1000) == 40);
  CHECK(pool.used() == 2);
}

TEST_CASE("forks share pages until one writes") {
  PagePool pool(test_page_bytes, 4);
  PageSequence first(pool, 100);
  append(first, counting(0, 40));
  PageSequence second = first.fork();
  CHECK(pool.used() == 2);
  CHECK(second.pages_needed(1) == 1);
  append(second, Tokens{-1});
  CHECK(first.pages_needed(1) == 0);
  append(first, Tokens{40});
  CHECK(pool.used() == 3);
  CHECK(stored(first) == counting(0, 41));
  CHECK(stored(second).back() == -1);
}

TEST_CASE("a huge budget is only address space, and freed pages are used before fresh ones") {
  PagePool pool(test_page_bytes, std::size_t{1} << 22);
  PageSequence sequence(pool, 100);
  append(sequence, counting(0, 1));
  const std::byte* page = sequence.pages()[0];
  sequence.truncate(0);
  append(sequence, counting(0, 1));
  CHECK(sequence.pages()[0] == page);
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
  PageSequence first(pool, 64);
  PageSequence second(pool, 64);
  for (PageSequence* sequence : {&first, &second}) append(*sequence, counting(0, 64));
  for (PageSequence* sequence : {&first, &second}) sequence->publish(root);
  CHECK(pool.used() == 2);
}

TEST_CASE("random operations agree with plain vectors") {
  std::mt19937 random(7);
  PagePool pool(test_page_bytes, 12);
  std::vector<PageSequence> sequences;
  std::vector<Tokens> expected(4);
  while (sequences.size() < expected.size()) sequences.emplace_back(pool, 150);
  std::size_t reused = 0;
  for (int round = 0; round < 10000; ++round) {
    const std::size_t which = random() % expected.size();
    PageSequence& sequence = sequences[which];
    Tokens& tokens = expected[which];
    const std::size_t before = tokens.size();
    // Mostly zeros, so that runs often share a prefix.
    Tokens longer = tokens;
    for (auto n = random() % 70; n > 0; --n) longer.push_back(random() % 40 == 0 ? 1 : 0);
    switch (random() % 6) {
      case 0:
        if (guard([&] { append(sequence, std::span(longer).subspan(before)); })) tokens = longer;
        break;
      case 1: tokens.resize(sequence.truncate(random() % (before + 1))); break;
      case 2:
        sequence = sequences[(which + 1) % expected.size()].fork();
        tokens = expected[(which + 1) % expected.size()];
        break;
      case 3: sequence.publish(root); break;
      case 4: sequence.publish_all(root); break;
      default:
        longer.resize(sequence.reuse(root, longer));
        tokens = longer;
        reused += tokens.size() - before;
    }
    std::set<const std::byte*> held;
    bool same = true;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const auto listed = sequences[i].tokens();
      same = same && stored(sequences[i]) == expected[i] &&
             Tokens(listed.begin(), listed.end()) == expected[i];
      held.insert(sequences[i].pages(),
                  sequences[i].pages() + ceil_div(listed.size(), page_tokens));
    }
    REQUIRE(same);
    REQUIRE(pool.used() == held.size());
  }
  CHECK(reused > 1000);
  sequences.clear();
  CHECK(pool.used() == 0);
}

}  // namespace
}  // namespace drywood::kv
