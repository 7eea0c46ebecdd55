#include "questions.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "facts.hpp"
#include "support/random.hpp"

namespace drywood::bench {
namespace {

using test::Random;

constexpr std::array names{"Ann", "Ben", "Carl", "Dora", "Emma", "Fred", "Gina", "Hugo"};
constexpr std::array colours{"red", "blue", "green", "black", "white", "yellow", "brown", "pink"};
constexpr std::array things{"hat", "car", "cup", "bag", "coat", "door", "boat", "pen"};
constexpr std::array months{"January", "February", "March",     "April",   "May",      "June",
                            "July",    "August",   "September", "October", "November", "December"};

template <class List>
List shuffled(List list, Random& random) {
  for (std::size_t i = list.size(); i > 1; --i) std::swap(list[i - 1], list[random.below(i)]);
  return list;
}

Question sum(Random& random) {
  const auto a = 2 + random.below(48);
  const auto b = 2 + random.below(18);
  return {format_text("What is {} + {}?", a, b), std::to_string(a + b)};
}

Question product(Random& random) {
  const auto a = 2 + random.below(14);
  const auto b = 2 + random.below(11);
  return {format_text("What is {} times {}?", a, b), std::to_string(a * b)};
}

Question successor(Random& random) {
  const auto a = 10 + random.below(990);
  return {format_text("Which number comes after {}?", a), std::to_string(a + 1)};
}

Question larger(Random& random) {
  const auto a = 10 + random.below(90);
  const auto b = 10 + (a - 9 + random.below(89)) % 90;
  return {format_text("Which is larger, {} or {}?", a, b), std::to_string(std::max(a, b))};
}

Question colour(Random& random) {
  const auto who = shuffled(names, random);
  const auto hue = shuffled(colours, random);
  const char* thing = things[random.below(things.size())];
  const auto asked = random.below(2);
  return {format_text("{0} has a {1} {4} and {2} has a {3} {4}. What color is {5}'s {4}?", who[0],
                      hue[0], who[1], hue[1], thing, who[asked]),
          hue[asked]};
}

Question birthday(Random& random) {
  const auto who = shuffled(names, random);
  const auto when = shuffled(months, random);
  const auto asked = random.below(2);
  return {format_text("{} was born in {} and {} in {}. Who was born in {}?", who[0], when[0],
                      who[1], when[1], when[asked]),
          who[asked]};
}

Question fact(std::string_view relation, std::string_view pairs, Random& random) {
  for (auto skipped = random.below(std::ranges::count(pairs, ' ')); skipped > 0; --skipped) {
    pairs.remove_prefix(pairs.find(' ') + 1);
  }
  const std::string_view pair = pairs.substr(0, pairs.find(' '));
  const std::size_t colon = pair.find(':');
  return {format_text("What is the {} of {}?", relation, pair.substr(0, colon)),
          std::string(pair.substr(colon + 1))};
}

Question capital(Random& random) { return fact("capital", capitals, random); }
Question opposite(Random& random) { return fact("opposite", opposites, random); }
Question plural(Random& random) { return fact("plural", plurals, random); }
Question past(Random& random) { return fact("past tense", pasts, random); }

/// In lower case. Numbers count as words.
std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  bool inside = false;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool was_inside = std::exchange(inside, std::isalnum(byte) != 0);
    if (inside && !was_inside) words.emplace_back();
    if (inside) words.back() += static_cast<char>(std::tolower(byte));
  }
  return words;
}

}  // namespace

std::string Question::prompt() const {
  return "Q: What is the capital of Iceland?\nA: Reykjavik\n"
         "Q: What is 61 + 7?\nA: 68\n"
         "Q: Max was born in spring and Joe in fall. Who was born in spring?\nA: Max\n"
         "Q: What is the plural of elf?\nA: elves\n"
         "Q: Which number comes after 4?\nA: 5\n"
         "Q: Ivy has a gray cat. What color is Ivy's cat?\nA: gray\n"
         "Q: What is the past tense of dig?\nA: dug\n"
         "Q: What is 20 times 3?\nA: 60\n"
         "Q: Which is larger, 8 or 5?\nA: 8\n"
         "Q: What is the opposite of near?\nA: far\n"
         "Q: " +
         text + "\nA:";
}

bool Question::accepts(std::string_view reply) const {
  const std::vector<std::string> words = words_of(reply);
  const std::string wanted = words_of(answer).at(0);
  return !words.empty() && (words.front() == wanted || words.back() == wanted);
}

std::vector<Question> make_questions(std::size_t count, bool tuning) {
  constexpr std::array kinds{sum,      product, successor, larger, colour,
                             birthday, capital, opposite,  plural, past};
  Random random(tuning ? 1 : 2);
  std::vector<Question> questions;
  while (questions.size() < count) {
    Question question = kinds[random.below(kinds.size())](random);
    const bool for_tuning = hash64(text_bytes(question.text)) % 2 == 0;
    if (for_tuning == tuning &&
        std::ranges::count(questions, question.text, &Question::text) == 0) {
      questions.push_back(std::move(question));
    }
  }
  return shuffled(std::move(questions), random);  // Or the few facts would all come early.
}

}  // namespace drywood::bench
