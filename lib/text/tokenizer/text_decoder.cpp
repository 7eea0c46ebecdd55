// Tokens back to text. Decoding a whole list runs the same stream, so the two always agree.
#include <array>
#include <charconv>

#include "base/access.hpp"
#include "base/error.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood {
namespace {

/// The byte that a spelling such as "<0x0A>" stands for.
std::optional<char> fallback_byte(std::string_view spelling) noexcept {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling[5] != '>') return {};
  unsigned char byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return static_cast<char>(byte);
}

/// What WordPiece's decoder does to each token.
void clean_up_spaces(std::string& text) {
  using Rule = std::pair<std::string_view, std::string_view>;
  static constexpr std::array<Rule, 11> rules = {{{" .", "."},
                                                  {" ?", "?"},
                                                  {" !", "!"},
                                                  {" ,", ","},
                                                  {" ' ", "'"},
                                                  {" n't", "n't"},
                                                  {" 'm", "'m"},
                                                  {" do not", " don't"},
                                                  {" 's", "'s"},
                                                  {" 've", "'ve"},
                                                  {" 're", "'re"}}};
  for (const auto& [spaced, tight] : rules) {
    for (std::size_t at = 0; (at = text.find(spaced, at)) != std::string::npos;
         at += tight.size()) {
      text.replace(at, spaced.size(), tight);
    }
  }
}

}  // namespace

struct detail::TextDecoderImpl {
 public:
  TextDecoderImpl(Tokenizer tokenizer, const DecodeOptions& options)
      : tokenizer_(std::move(tokenizer)),
        view_(TokenizerImpl::of(tokenizer_).view),
        rules_(TokenizerImpl::of(tokenizer_).decoder),
        options_(options) {
    for (std::string* buffer : {&replaced_, &held_, &text_}) buffer->reserve(reserved_token_bytes);
    restart();
  }

  static TextDecoderImpl& of(TextDecoder& decoder) {
    const auto& impl = Access::impl(decoder);
    if (!impl) fail(ErrorCode::invalid_argument, "this TextDecoder has been moved from");
    return *impl;
  }

  std::string_view push(Token token) {
    std::string_view spelling = view_.decoded_spelling(token);
    if (spelling.empty() || (!options_.keep_special && view_.is_special(token))) return {};
    if (!rules_.pattern.empty()) spelling = replace_in(spelling);
    text_.clear();
    if (rules_.byte_level) {
      append_spelled_bytes(held_, spelling);
      release(held_.size() - unfinished_tail(held_));
    } else if (const auto byte = rules_.byte_fallback ? fallback_byte(spelling) : std::nullopt) {
      held_ += *byte;
    } else {
      end_byte_run();
      append_repaired(text_, rules_.join_with_spaces ? joined(spelling) : spelling);
    }
    first_ = false;
    return stripped();
  }

  std::string_view finish() {
    text_.clear();
    if (!rules_.byte_level) end_byte_run();
    release(held_.size());
    const std::string_view rest = stripped();
    restart();
    return rest;
  }

  /// Requires a decoder that continues a text and holds nothing back.
  std::string bytes_of(Token token) {
    std::string_view spelling = view_.decoded_spelling(token);
    if (spelling.empty() || view_.is_special(token)) return std::string(spelling);
    if (!rules_.pattern.empty()) spelling = replace_in(spelling);
    std::string bytes;
    if (rules_.byte_level) {
      append_spelled_bytes(bytes, spelling);
    } else if (const auto byte = rules_.byte_fallback ? fallback_byte(spelling) : std::nullopt) {
      bytes = *byte;
    } else {
      bytes = rules_.join_with_spaces ? joined(spelling) : spelling;
    }
    return bytes;
  }

 private:
  void restart() noexcept {
    first_ = !options_.continuation;
    strip_left_ = first_ ? rules_.strip_count : 0;
  }

  std::string_view replace_in(std::string_view spelling) {
    replaced_.clear();
    for (std::size_t at = 0; (at = spelling.find(rules_.pattern)) != std::string_view::npos;) {
      replaced_ += spelling.substr(0, at);
      if (!first_ || !rules_.drop_in_first) replaced_ += rules_.content;
      spelling.remove_prefix(at + rules_.pattern.size());
    }
    return replaced_ += spelling;
  }

  /// The token with the space that parts it from the one before. A decoder that joins with spaces
  /// has no pattern, so the buffer is free.
  std::string_view joined(std::string_view spelling) {
    const auto& prefix = rules_.subword_prefix;
    const bool continues = !first_ && prefix && spelling.starts_with(*prefix);
    replaced_ = spelling.substr(continues ? prefix->size() : 0);
    if (!first_ && !continues) replaced_.insert(0, 1, ' ');
    if (rules_.clean_up) clean_up_spaces(replaced_);
    return replaced_;
  }

  void release(std::size_t size) {
    append_repaired(text_, std::string_view(held_).substr(0, size));
    held_.erase(0, size);
  }

  /// As in the `tokenizers` library, one invalid byte makes every byte token of a run U+FFFD, so a
  /// run is held back until it ends.
  void end_byte_run() {
    if (is_well_formed(held_)) {
      text_ += held_;
    } else {
      for (std::size_t i = 0; i < held_.size(); ++i) append_utf8(text_, replacement_character);
    }
    held_.clear();
  }

  std::string_view stripped() noexcept {
    std::string_view text = text_;
    for (; strip_left_ > 0 && text.starts_with(rules_.strip); --strip_left_) {
      text.remove_prefix(rules_.strip.size());
    }
    if (!text.empty()) strip_left_ = 0;
    return text;
  }

  Tokenizer tokenizer_;
  const tables::View& view_;
  const DecoderRules& rules_;
  DecodeOptions options_;
  std::string replaced_;
  std::string held_;  ///< Bytes whose meaning depends on later tokens.
  std::string text_;
  bool first_ = true;
  std::uint32_t strip_left_ = 0;
};

Result<std::string> Tokenizer::decode(std::span<const Token> tokens,
                                      const DecodeOptions& options) const {
  return guard([&] {
    detail::TextDecoderImpl decoder(*this, options);
    std::string text;
    for (const Token token : tokens) text += decoder.push(token);
    text += decoder.finish();
    return text;
  });
}

Result<std::string> Tokenizer::token_bytes(Token token) const {
  return guard(
      [&] { return detail::TextDecoderImpl(*this, {.continuation = true}).bytes_of(token); });
}

TextDecoder::TextDecoder(std::unique_ptr<detail::TextDecoderImpl> impl) noexcept
    : impl_(std::move(impl)) {}
TextDecoder::TextDecoder(TextDecoder&&) noexcept = default;
TextDecoder& TextDecoder::operator=(TextDecoder&&) noexcept = default;
TextDecoder::~TextDecoder() = default;

Result<TextDecoder> TextDecoder::create(const Tokenizer& tokenizer, const DecodeOptions& options) {
  return guard(
      [&] { return TextDecoder(std::make_unique<detail::TextDecoderImpl>(tokenizer, options)); });
}

Result<std::string_view> TextDecoder::push(Token token) {
  return guard([&] { return detail::TextDecoderImpl::of(*this).push(token); });
}

Result<std::string_view> TextDecoder::finish() {
  return guard([&] { return detail::TextDecoderImpl::of(*this).finish(); });
}

}  // namespace drywood
