#include "tokenizer/pipeline.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

constexpr std::size_t max_text_growth = 1024;

bool is_split(const TextStep& step) noexcept {
  return step.kind == TextStep::Kind::split_literal || step.kind == TextStep::Kind::split_regex;
}

/// At most how many bytes the step makes of one.
std::size_t step_growth(const TextStep& step) noexcept {
  if (is_split(step)) return 1;
  if (step.kind == TextStep::Kind::nfc) return 3;
  if (step.kind == TextStep::Kind::spell_bytes) return 2;
  if (step.kind != TextStep::Kind::replace) return 1 + step.content.size();
  return std::max<std::size_t>(1, ceil_div(step.content.size(), step.pattern.size()));
}

void check_steps(const std::vector<TextStep>& steps, TextStep::Kind last_kind, std::size_t& growth,
                 std::string_view name) {
  if (steps.size() > max_text_steps) {
    fail(ErrorCode::limit_exceeded, "{}: expected at most {} steps in a stage, found {}", name,
         max_text_steps, steps.size());
  }
  for (const TextStep& step : steps) {
    const bool searches = is_split(step) || step.kind == TextStep::Kind::replace;
    if (step.kind > last_kind || (searches && step.pattern.empty())) {
      fail(ErrorCode::corrupt, "{}: a tokenizer step is out of place or has an empty pattern",
           name);
    }
    growth = checked_mul(growth, step_growth(step));
    if (growth > max_text_growth) {
      fail(ErrorCode::limit_exceeded, "{}: the tokenizer could make a text over {} times longer",
           name, max_text_growth);
    }
  }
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
  std::size_t growth = 1;
  check_steps(normalizer_, TextStep::Kind::prepend, growth, name);
  check_steps(pre_tokenizer_, TextStep::Kind::split_regex, growth, name);
  for (const TextStep& step : pre_tokenizer_) {
    patterns_.emplace_back();
    if (step.kind == TextStep::Kind::split_regex) patterns_.back().emplace(step.pattern, name);
  }
}

MarkedText TextPipeline::normalize(MarkedText text, MarkedBuffer& buffer) const {
  MarkedBuffer next;
  for (const TextStep& step : normalizer_) {
    rewrite_text(step, text, false, next);
    std::swap(buffer, next);
    text = buffer.view();
  }
  return text;
}

WordSplitter::WordSplitter(const TextPipeline& pipeline,
                           std::function<void(std::string_view)> on_word)
    : pipeline_(pipeline), on_word_(std::move(on_word)), buffers_(pipeline.pre_tokenizer_.size()) {}

void WordSplitter::run(std::size_t step, std::string_view text, bool at_start) {
  if (text.empty()) return;
  if (step == buffers_.size()) return on_word_(text);
  if (!is_split(pipeline_.pre_tokenizer_[step])) {
    rewrite_text(pipeline_.pre_tokenizer_[step], {text}, at_start, buffers_[step]);
    return run(step + 1, buffers_[step].bytes, at_start);
  }
  if (!pipeline_.patterns_[step]) return cut(step, text, at_start);
  // A pattern never sees bytes that are not UTF-8: they pass by as pieces of their own.
  for (; !text.empty(); at_start = false) {
    std::size_t size = well_formed_prefix(text);
    if (size > 0) {
      cut(step, text.substr(0, size), at_start);
    } else {
      size = read_utf8(text).size;
      run(step + 1, text.substr(0, size), at_start);
    }
    text.remove_prefix(size);
  }
}

std::optional<TextRange> WordSplitter::find(std::size_t step, std::string_view text,
                                            std::size_t from) {
  if (const auto& pattern = pipeline_.patterns_[step]) return pattern->find(text, from, scratch_);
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
