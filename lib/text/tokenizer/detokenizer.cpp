#include "tokenizer/detokenizer.hpp"

#include <utility>

#include "base/error.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::vector<std::string> stops,
                         bool continuation)
    : tokenizer_(tokenizer),
      decoder_(unwrap(TextDecoder::create(tokenizer, {.continuation = continuation}))),
      filter_(std::move(stops)) {}

std::string_view Detokenizer::push(Token token) {
  const tables::View& view = detail::TokenizerImpl::of(tokenizer_).view;
  const std::string_view spelling = view.decoded_spelling(token);
  if (spelling.empty()) return {};
  if (!view.is_special(token)) {
    began_ = true;
    return filter_.push(unwrap(decoder_.push(token)));
  }
  if (!filter_.spells(spelling)) return {};
  // The decoder may be holding bytes back, which must reach the filter before this token does.
  joined_ = filter_.push(unwrap(decoder_.finish()));
  if (began_) decoder_ = unwrap(TextDecoder::create(tokenizer_, {.continuation = true}));
  return joined_ += filter_.push_control(spelling);
}

std::string_view Detokenizer::finish() {
  joined_ = filter_.push(unwrap(decoder_.finish()));
  return joined_ += filter_.finish();
}

}  // namespace drywood
