// Questions that are made from templates, with answers of one word or number.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace drywood::bench {

struct Question {
  std::string text;
  std::string answer;

  /// Worked examples, and then the question. The answer ends with its line.
  std::string prompt() const;
  /// Whether the reply begins or ends with the answer, in any case.
  bool accepts(std::string_view reply) const;
};

/// All differ. The tuning questions have a seed of their own, and a hash of its text puts each
/// question in the tuning half or in the other, so none is in both.
std::vector<Question> make_questions(std::size_t count, bool tuning);

}  // namespace drywood::bench
