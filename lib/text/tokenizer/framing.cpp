#include "tokenizer/framing.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood {
namespace {

/// Appends tokens of one type.
void append_typed(std::span<const Token> ids, std::uint32_t type, FramedTokens& out) {
  out.ids.insert(out.ids.end(), ids.begin(), ids.end());
  out.types.resize(out.ids.size(), static_cast<std::uint8_t>(type));
}

constexpr std::uint32_t texts_in_pair = 2;

/// Its items are 0 and 1 for the texts, and otherwise ids plus 2.
const tables::Column& pair_frame_of(const detail::TokenizerImpl& impl) {
  const tables::Column& items = impl.view[tables::pair_items];
  if (items.size() == 0) {
    fail(ErrorCode::unsupported,
         "{}: the tokenizer has no template for a pair of texts; use a cross-encoder", impl.name);
  }
  // Callers size their buffers by `frame_size`, so each text must come exactly once.
  std::array<std::size_t, texts_in_pair> uses{};
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i] < texts_in_pair) ++uses[items[i]];
  }
  if (uses[0] != 1 || uses[1] != 1) tables::fail_damaged(impl.name, "impossible pair template");
  return items;
}

}  // namespace

std::size_t frame_size(const Tokenizer& tokenizer, bool pair) {
  const detail::TokenizerImpl& impl = detail::TokenizerImpl::of(tokenizer);
  if (pair) return pair_frame_of(impl).size() - texts_in_pair;
  return impl.view[tables::prefix_ids].size() + impl.view[tables::suffix_ids].size();
}

void append_framed(const Tokenizer& tokenizer, std::span<const Token> text, FramedTokens& out) {
  const tables::View& view = detail::TokenizerImpl::of(tokenizer).view;
  const tables::Column& types = view[tables::single_types];
  std::size_t item = 0;
  const auto append_column = [&](const tables::Column& ids) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      append_typed(std::array{view.token(ids[i])}, types[item++], out);
    }
  };
  append_column(view[tables::prefix_ids]);
  append_typed(text, types[item++], out);
  append_column(view[tables::suffix_ids]);
}

void append_framed(const Tokenizer& tokenizer, std::span<const Token> first,
                   std::span<const Token> second, FramedTokens& out) {
  const detail::TokenizerImpl& impl = detail::TokenizerImpl::of(tokenizer);
  const tables::Column& items = pair_frame_of(impl);
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::uint32_t type = impl.view[tables::pair_types][i];
    if (items[i] < texts_in_pair) {
      append_typed(items[i] == 0 ? first : second, type, out);
    } else {
      append_typed(std::array{impl.view.token(items[i] - texts_in_pair)}, type, out);
    }
  }
}

std::pair<std::size_t, std::size_t> cut_longest_first(std::size_t first, std::size_t second,
                                                      std::size_t room) noexcept {
  // The shorter text, or the first of two equal ones, has a right to half, rounded down.
  const std::size_t shorter = std::min({first, second, room / 2});
  const std::size_t longer = std::min(std::max(first, second), room - shorter);
  return first <= second ? std::pair(shorter, longer) : std::pair(longer, shorter);
}

}  // namespace drywood
