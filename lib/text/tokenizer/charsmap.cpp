#include "tokenizer/charsmap.hpp"

#include "tokenizer/table_layout.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {

Charsmap::Charsmap(std::string_view bytes) noexcept {
  if (bytes.size() < 4) return;
  const std::size_t size = tables::load_u32(text_bytes(bytes).data());
  if (size > bytes.size() - 4) return;
  units_ = bytes.substr(4, size);
  replacements_ = bytes.substr(4 + size);
}

std::uint32_t Charsmap::unit(std::size_t index) const noexcept {
  return index < units_.size() / 4 ? tables::load_u32(&text_bytes(units_)[4 * index]) : 0;
}

// A node's unit has its byte in bits 0 to 7, bit 8 if a key ends there, and from bit 10 on the
// number to XOR with its index to reach its children, which bit 9 scales by 256. The child for the
// byte 0 has bit 31, and the offset of the replacement below it.
std::optional<std::string_view> Charsmap::find(std::string_view text) const noexcept {
  constexpr std::uint32_t value_flag = 1U << 31;
  constexpr std::size_t max_replacement_bytes = 256;
  const auto offset = [](std::uint32_t node) {
    return node >> 10 << ((node & 0x200) != 0 ? 8 : 0);
  };
  std::size_t children = offset(unit(0));
  for (const char next : text) {
    const auto byte = static_cast<unsigned char>(next);
    const std::uint32_t node = unit(children ^ byte);
    if (byte == 0 || (node & (value_flag | 0xFF)) != byte) break;
    children ^= byte ^ offset(node);
    if ((node & 0x100) == 0) continue;
    const std::size_t begin = unit(children) & ~value_flag;
    if (begin >= replacements_.size()) break;
    const std::string_view rest = replacements_.substr(begin, max_replacement_bytes);
    return rest.substr(0, rest.find('\0'));
  }
  return std::nullopt;
}

void Charsmap::rewrite(std::string_view text, TextEditor& editor) const {
  // A short grapheme is replaced whole, even by a rule for its start. Others go by character.
  constexpr std::size_t max_grapheme_bytes = 5;
  for (std::size_t at = 0, end = 0; at < text.size();) {
    std::size_t size = 0;
    std::optional<std::string_view> replacement;
    if (at == end) {
      size = grapheme_size(text.substr(at));
      end += size;
      if (size <= max_grapheme_bytes) replacement = find(text.substr(at, size));
    }
    if (const std::size_t first = read_utf8(text.substr(at)).size; !replacement && first != size) {
      size = first;
      replacement = find(text.substr(at, size));
    }
    if (replacement) editor.replace(at, at + size, *replacement);
    at += size;
  }
}

}  // namespace drywood
