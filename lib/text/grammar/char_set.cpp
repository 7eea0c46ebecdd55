#include "grammar/char_set.hpp"

namespace drywood::grammar {

CharSet::CharSet(std::vector<CharRange> ranges) {
  std::sort(ranges.begin(), ranges.end(),
            [](CharRange a, CharRange b) { return a.first < b.first; });
  for (const CharRange given : ranges) {
    const CharRange range = given.without_surrogates();
    if (range.empty()) continue;
    if (!ranges_.empty() && range.first <= char_after(ranges_.back().last)) {
      ranges_.back().last = std::max(ranges_.back().last, range.last);
    } else {
      ranges_.push_back(range);
    }
  }
}

CharSet CharSet::complement() const {
  CharSet result;
  char32_t next = 0;
  for (const CharRange range : ranges_) {
    if (range.first > next) result.ranges_.push_back({next, char_before(range.first)});
    next = char_after(range.last);
  }
  if (next <= last_char) result.ranges_.push_back({next, last_char});
  return result;
}

void partition(std::span<const CharSet* const> sets, Budget& budget,
               const std::function<void(CharRange, const std::vector<std::uint32_t>&)>& visit) {
  std::vector<std::size_t> reached(sets.size());
  std::vector<std::uint32_t> members;
  for (char32_t first = 0; first <= last_char;) {
    budget.spend(sets.size() + 4);
    char32_t last = last_char;
    members.clear();
    for (std::uint32_t i = 0; i < sets.size(); ++i) {
      const std::vector<CharRange>& ranges = sets[i]->ranges();
      if (reached[i] < ranges.size() && ranges[reached[i]].last < first) ++reached[i];
      if (reached[i] == ranges.size()) continue;
      const CharRange range = ranges[reached[i]];
      if (range.first <= first) members.push_back(i);
      last = std::min(last, range.first <= first ? range.last : char_before(range.first));
    }
    if (!members.empty()) visit({first, last}, members);
    first = char_after(last);
  }
}

}  // namespace drywood::grammar
