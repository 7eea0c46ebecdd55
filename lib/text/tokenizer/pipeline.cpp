#include "tokenizer/pipeline.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

constexpr std::size_t max_text_growth = 1024;
/// The worst cases of decomposition, lower case and a charsmap never meet in one character, so
/// their product would refuse real files. Together they get this factor, checked for each text.
constexpr std::size_t max_unicode_growth = 32;

bool is_split(const TextStep& step) noexcept {
  return step.kind == TextStep::Kind::split_literal || step.kind == TextStep::Kind::split_regex;
}

bool splits_by_class(const TextStep& step) noexcept {
  return step.kind >= TextStep::Kind::split_spaces && step.kind <= TextStep::Kind::split_symbols;
}

bool fits_stage(const TextStep& step, bool normalizer) noexcept {
  using Kind = TextStep::Kind;
  if (step.kind <= Kind::prepend) return true;
  return normalizer ? step.kind >= Kind::nfd && step.kind <= Kind::replace_regex
                    : step.kind <= Kind::split_regex || splits_by_class(step);
}

/// At most how many bytes the step makes of one, apart from `max_unicode_growth`.
std::size_t step_growth(const TextStep& step) noexcept {
  if (is_split(step) || step.kind == TextStep::Kind::charsmap) return 1;
  if (step.kind == TextStep::Kind::nfc) return 3;
  if (step.kind == TextStep::Kind::spell_bytes) return 2;
  if (step.kind != TextStep::Kind::replace) return 1 + step.content.size();
  return std::max<std::size_t>(1, ceil_div(step.content.size(), step.pattern.size()));
}

/// Nothing unless the step makes a word of each match of a known pattern.
std::optional<WordScanner> scanner_for(const TextStep& step) noexcept {
  const bool keeps_matches = step.matches == TextStep::Matches::isolated ||
                             (step.matches == TextStep::Matches::removed && step.invert);
  if (step.kind != TextStep::Kind::split_regex || !keeps_matches) return std::nullopt;
  return WordScanner::of(step.pattern);
}

/// Checks the steps of a stage, and compiles the regular expressions that have no scanner.
std::vector<std::optional<SplitPattern>> prepare_steps(const std::vector<TextStep>& steps,
                                                       bool normalizer, std::size_t& growth,
                                                       std::string_view name) {
  if (steps.size() > max_text_steps) {
    fail(ErrorCode::limit_exceeded, "{}: expected at most {} steps in a stage, found {}", name,
         max_text_steps, steps.size());
  }
  std::vector<std::optional<SplitPattern>> patterns(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const TextStep& step = steps[i];
    const bool regex =
        step.kind == TextStep::Kind::split_regex || step.kind == TextStep::Kind::replace_regex;
    const bool searches = regex || is_split(step) || step.kind == TextStep::Kind::replace;
    if (!fits_stage(step, normalizer) || (searches && step.pattern.empty())) {
      fail(ErrorCode::corrupt, "{}: a tokenizer step is out of place or has an empty pattern",
           name);
    }
    growth = checked_mul(growth, step_growth(step));
    if (growth > max_text_growth) {
      fail(ErrorCode::limit_exceeded, "{}: the tokenizer could make a text over {} times longer",
           name, max_text_growth);
    }
    if (regex && !scanner_for(step)) patterns[i].emplace(step.pattern, name);
  }
  return patterns;
}

void replace_matches(const SplitPattern& pattern, std::string_view content, MarkedText text,
                     MarkedBuffer& out) {
  TextEditor editor(text, out);
  SplitPattern::Scratch scratch;
  for (std::size_t base = 0; base < text.bytes.size();) {
    const std::string_view rest = text.bytes.substr(base);
    const std::string_view valid = rest.substr(0, well_formed_prefix(rest));
    // As in a split, an empty match counts unless it touches the match before it.
    std::optional<std::size_t> last_end;
    for (std::size_t from = 0; from <= valid.size();) {
      const std::optional<TextRange> match = pattern.find(valid, from, scratch);
      if (!match) break;
      if (match->end != last_end) editor.replace(base + match->begin, base + match->end, content);
      last_end = match->end;
      if (from == valid.size()) break;
      from = match->end > from ? match->end : from + read_utf8(valid.substr(from)).size;
    }
    base += valid.size();
    if (valid.size() < rest.size()) base += read_utf8(rest.substr(valid.size())).size;
  }
  editor.copy_until(text.bytes.size());
}

enum class CharacterClass : std::uint8_t { space, word, symbol, punctuation };

CharacterClass classify(TextStep::Kind split, char32_t code) noexcept {
  if (is_white_space(code)) return CharacterClass::space;
  if (split == TextStep::Kind::split_punctuation && is_punctuation(code)) {
    return CharacterClass::punctuation;
  }
  const bool symbol = split == TextStep::Kind::split_symbols && !is_word_character(code);
  return symbol ? CharacterClass::symbol : CharacterClass::word;
}

/// Whether two neighbouring segments stay in one piece, given which of them are matches.
bool stay_together(TextStep::Matches matches, bool before, bool after) noexcept {
  return (matches == TextStep::Matches::merged_with_previous && !before && after) ||
         (matches == TextStep::Matches::merged_with_next && before && !after) ||
         (matches == TextStep::Matches::contiguous && before == after);
}

}  // namespace

TextPipeline::TextPipeline(std::vector<TextStep> normalizer, std::vector<TextStep> pre_tokenizer,
                           std::string_view name)
    : normalizer_(std::move(normalizer)), pre_tokenizer_(std::move(pre_tokenizer)) {
  normalizer_patterns_ = prepare_steps(normalizer_, true, normalizer_growth_, name);
  std::size_t growth = normalizer_growth_;
  const auto isolates_digits = [](const TextStep& step) {
    return step.kind == TextStep::Kind::split_regex && step.pattern == digit_pattern &&
           step.matches == TextStep::Matches::isolated;
  };
  // SmolLM's and StarCoder's two splits take one pass.
  const bool digits_apart = pre_tokenizer_.size() >= 2 && isolates_digits(pre_tokenizer_[0]) &&
                            scanner_for(pre_tokenizer_[1]) &&
                            pre_tokenizer_[1].pattern == byte_level_pattern;
  if (digits_apart) pre_tokenizer_.erase(pre_tokenizer_.begin());
  patterns_ = prepare_steps(pre_tokenizer_, false, growth, name);
  spells_bytes_ =
      !pre_tokenizer_.empty() && pre_tokenizer_.back().kind == TextStep::Kind::spell_bytes;
  if (spells_bytes_) pre_tokenizer_.pop_back();
  for (const TextStep& step : pre_tokenizer_) scanners_.push_back(scanner_for(step));
  if (digits_apart) scanners_[0]->digits = 1;
}

MarkedText TextPipeline::normalize(MarkedText text, MarkedBuffer& buffer) const {
  const std::size_t growth = normalizer_growth_ * max_unicode_growth;
  const std::size_t size = text.bytes.size();
  MarkedBuffer next;
  for (std::size_t i = 0; i < normalizer_.size(); ++i) {
    if (const auto& pattern = normalizer_patterns_[i]) {
      replace_matches(*pattern, normalizer_[i].content, text, next);
    } else {
      rewrite_text(normalizer_[i], text, false, next);
    }
    if (next.bytes.size() / growth > size) {
      fail(ErrorCode::limit_exceeded, "the tokenizer made a text over {} times longer", growth);
    }
    std::swap(buffer, next);
    text = buffer.view();
  }
  return text;
}

WordSplitter::WordSplitter(const TextPipeline& pipeline, OnWords on_words)
    : pipeline_(pipeline),
      on_words_(std::move(on_words)),
      buffers_(pipeline.pre_tokenizer_.size()) {}

void WordSplitter::run(std::size_t step, std::string_view text, bool at_start) {
  if (text.empty()) return;
  if (step == buffers_.size()) return on_words_(text, std::array{text.size()});
  if (splits_by_class(pipeline_.pre_tokenizer_[step])) return cut_by_class(step, text, at_start);
  if (!is_split(pipeline_.pre_tokenizer_[step])) {
    rewrite_text(pipeline_.pre_tokenizer_[step], {text}, at_start, buffers_[step]);
    return run(step + 1, buffers_[step].bytes, at_start);
  }
  const bool scans = pipeline_.scanners_[step].has_value();
  if (!scans && !pipeline_.patterns_[step]) return cut(step, text, at_start);
  // A pattern never sees bytes that are not UTF-8: they pass by as pieces of their own.
  for (; !text.empty(); at_start = false) {
    std::size_t size = well_formed_prefix(text);
    if (size > 0) {
      scans ? cut_by_scanner(step, text.substr(0, size), at_start)
            : cut(step, text.substr(0, size), at_start);
    } else {
      size = read_utf8(text).size;
      run(step + 1, text.substr(0, size), at_start);
    }
    text.remove_prefix(size);
  }
}

void WordSplitter::cut_by_scanner(std::size_t step, std::string_view text, bool at_start) {
  WordBatch batch;
  for (; !text.empty(); at_start = false) {
    const WordEnds ends = pipeline_.scanners_[step]->scan(text, batch);
    if (step + 1 == buffers_.size()) {
      on_words_(text, ends);
    } else {
      for (std::size_t begin = 0; const std::size_t end : ends) {
        run(step + 1, text.substr(begin, end - begin), at_start && begin == 0);
        begin = end;
      }
    }
    text.remove_prefix(ends.back());
  }
}

void WordSplitter::cut_by_class(std::size_t step, std::string_view text, bool at_start) {
  const TextStep::Kind split = pipeline_.pre_tokenizer_[step].kind;
  CharacterClass open = CharacterClass::space;
  for (std::size_t begin = 0, at = 0; begin < text.size();) {
    const Utf8Char next = at < text.size() ? read_utf8(text.substr(at)) : Utf8Char{};
    const CharacterClass found = classify(split, next.code);
    if (found != open || found == CharacterClass::punctuation || at == text.size()) {
      if (open != CharacterClass::space) {
        run(step + 1, text.substr(begin, at - begin), at_start && begin == 0);
      }
      begin = at;
      open = found;
    }
    at += next.size;
  }
}

std::optional<TextRange> WordSplitter::find(std::size_t step, std::string_view text,
                                            std::size_t from) {
  if (const auto& pattern = pipeline_.patterns_[step]) {
    return pattern->find(text, from, scratch_ ? *scratch_ : scratch_.emplace());
  }
  const std::string& literal = pipeline_.pre_tokenizer_[step].pattern;
  const std::size_t at = text.find(literal, from);
  if (at == std::string_view::npos) return std::nullopt;
  return TextRange{at, at + literal.size()};
}

void WordSplitter::cut(std::size_t step, std::string_view text, bool at_start) {
  const TextStep& rule = pipeline_.pre_tokenizer_[step];
  TextRange piece{0, 0};  // Not yet passed on.
  std::optional<bool> ends_in_match;
  const auto pass_on = [&] {
    if (rule.matches != TextStep::Matches::removed || ends_in_match == false) {
      run(step + 1, text.substr(piece.begin, piece.end - piece.begin),
          at_start && piece.begin == 0);
    }
    piece.begin = piece.end;
  };
  const auto add_segment = [&](std::size_t end, bool match) {
    if (ends_in_match && !stay_together(rule.matches, *ends_in_match, match)) pass_on();
    piece.end = end;
    ends_in_match = match;
  };
  for (std::size_t from = 0; from < text.size();) {
    const std::optional<TextRange> match = find(step, text, from);
    if (!match) break;
    // An empty match cuts too, unless it touches the match before it.
    if (match->end > piece.end || !ends_in_match) {
      if (match->begin > piece.end) add_segment(match->begin, rule.invert);
      add_segment(match->end, !rule.invert);
    }
    from = match->end > from ? match->end : from + read_utf8(text.substr(from)).size;
  }
  if (piece.end < text.size()) add_segment(text.size(), rule.invert);
  pass_on();
}

}  // namespace drywood
