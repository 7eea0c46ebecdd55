#include "tokenizer/split_pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

#include "base/error.hpp"

namespace drywood {
namespace {

// PCRE2's own \s also takes U+180E, which Unicode and Oniguruma no longer count as a space.
constexpr std::string_view space_members =
    R"(\t-\r\x20\x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000})";

/// Rewrites a pattern for PCRE2, one construct at a time.
class PatternTranslator {
 public:
  PatternTranslator(std::string_view pattern, std::string_view subject)
      : rest_(pattern), subject_(subject) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        escape();
      } else if (in_class_) {
        class_member();
      } else {
        operator_or_literal();
      }
    }
    return out_;
  }

 private:
  void copy(std::size_t size) {
    out_ += rest_.substr(0, size);
    rest_.remove_prefix(std::min(size, rest_.size()));
  }

  bool copy_any(std::initializer_list<std::string_view> starts) {
    const auto found = std::find_if(starts.begin(), starts.end(),
                                    [&](auto start) { return rest_.starts_with(start); });
    if (found != starts.end()) copy(found->size());
    return found != starts.end();
  }

  [[noreturn]] void refuse(std::size_t size) const {
    fail(ErrorCode::unsupported, "{} uses {}, which is not supported", subject_,
         quote(rest_.substr(0, size)));
  }

  void escape() {
    const char letter = rest_.size() > 1 ? rest_[1] : '\\';
    const bool alphanumeric =
        (letter >= '0' && letter <= '9') || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
    if (letter == 's' || (letter == 'S' && !in_class_)) {
      out_ += in_class_ ? std::string(space_members)
                        : format_text("[{}{}]", letter == 'S' ? "^" : "", space_members);
      rest_.remove_prefix(2);
    } else if (rest_.starts_with("\\p{") || rest_.starts_with("\\P{") ||
               rest_.starts_with("\\x{")) {
      copy(std::min(rest_.find('}'), rest_.size() - 1) + 1);
    } else if (!alphanumeric || std::string_view("dDfnrt").find(letter) != std::string_view::npos) {
      copy(2);
    } else {
      refuse(2);
    }
  }

  void class_member() {
    // Oniguruma nests and intersects classes.
    if (rest_[0] == '[' || rest_.starts_with("&&")) refuse(2);
    in_class_ = rest_[0] != ']';
    copy(1);
  }

  void operator_or_literal() {
    if (copy_any({"[^]", "[]", "[^", "["})) {
      in_class_ = true;
    } else if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
      if (!copy_any({"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"})) refuse(3);
    } else if (rest_[0] == '{') {
      // The engines disagree about {,n}, {n}? and {n,m}+.
      const std::size_t close = rest_.find_first_not_of("0123456789,", 1);
      if (close == std::string_view::npos || rest_[close] != '}') return copy(1);
      const std::string_view after = rest_.substr(close + 1, 1);
      if (rest_[1] == ',' || after == "+" || (after == "?" && rest_.find(',') > close)) {
        refuse(close + 2);
      }
      copy(close + 1);
    } else {
      copy(1);
    }
  }

  std::string_view rest_;
  std::string_view subject_;
  std::string out_;
  bool in_class_ = false;
};

std::string pcre_message(int error) {
  std::array<PCRE2_UCHAR, 160> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

void SplitPattern::Free::operator()(pcre2_code* code) const noexcept { pcre2_code_free(code); }

void SplitPattern::Free::operator()(pcre2_match_context* context) const noexcept {
  pcre2_match_context_free(context);
}

void SplitPattern::Free::operator()(pcre2_match_data* data) const noexcept {
  pcre2_match_data_free(data);
}

SplitPattern::Scratch::Scratch()
    : context_(pcre2_match_context_create(nullptr)), data_(pcre2_match_data_create(1, nullptr)) {
  if (!context_ || !data_) throw std::bad_alloc();
  pcre2_set_heap_limit(context_.get(), 64 * 1024);  // KiB
}

SplitPattern::SplitPattern(std::string_view pattern, std::string_view name)
    : subject_(format_text("{}: the split pattern {}", name, quote(pattern))) {
  const std::string source = "(*LF)" + PatternTranslator(pattern, subject_).translate();
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE, &error,
                            &offset, nullptr));
  if (!code_) fail(ErrorCode::unsupported, "{} is not usable: {}", subject_, pcre_message(error));
  // Where the system forbids generated code this fails, and matching is interpreted.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::optional<TextRange> SplitPattern::find(std::string_view text, std::size_t from,
                                            Scratch& scratch) const {
  // Published patterns scan a run of characters a few times, so the limit grows with the text.
  const std::uint64_t steps = 100'000 + std::uint64_t{32} * (text.size() - from);
  pcre2_set_match_limit(scratch.context_.get(),
                        static_cast<std::uint32_t>(std::min<std::uint64_t>(steps, UINT32_MAX)));
  const auto match = [&](std::uint32_t options) {
    // The text is valid already. PCRE2's UTF check would read the rest of it for every match.
    return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       options | PCRE2_NO_UTF_CHECK, scratch.data_.get(), scratch.context_.get());
  };
  int outcome = match(0);
  if (outcome == PCRE2_ERROR_JIT_STACKLIMIT) outcome = match(PCRE2_NO_JIT);
  if (outcome == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (outcome == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
  if (outcome < 0) {
    fail(ErrorCode::limit_exceeded, "{} takes too much work on this text: {}", subject_,
         pcre_message(outcome));
  }
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(scratch.data_.get());
  return TextRange{found[0], found[1]};
}

}  // namespace drywood
