#include "tokenizer/table_layout.hpp"

#include "base/compiler.hpp"
#include "base/error.hpp"

namespace drywood::tables {

void fail_damaged(std::string_view name, std::string_view what) {
  fail(ErrorCode::corrupt,
       "{}: the tokenizer tables are damaged ({}); make or fetch the file again", name, what);
}

void fail_without_unknown(std::string_view name, std::string_view text) {
  fail(ErrorCode::corrupt, "{}: the vocabulary has neither {} nor its own unk_token", name,
       quote(text));
}

View::View(std::span<const std::byte> bytes, std::string_view name) {
  if (bytes.size() < header_bytes || !as_text(bytes).starts_with(magic)) {
    fail_damaged(name, "no signature");
  }
  const std::uint32_t version = load_u32(&bytes[4]);
  if (version < 1 || version > newest_version) {
    fail(ErrorCode::unsupported,
         "{}: expected tokenizer tables of version 1 to {}, found {}; use a newer drywood", name,
         newest_version, version);
  }
  const std::size_t columns = columns_of(version);
  if (load_u32(&bytes[8]) < columns || bytes.size() < header_bytes + columns * directory_bytes) {
    fail_damaged(name, "columns are missing");
  }
  for (std::size_t i = 0; i < columns; ++i) {
    const std::byte* entry = &bytes[header_bytes + i * directory_bytes];
    const std::uint32_t offset = load_u32(entry);
    const std::uint32_t count = load_u32(entry + 4);
    const std::uint32_t width = load_u32(entry + 8);
    if (width < 1 || width > 4 ||
        offset + std::uint64_t{count} * width + column_slack > bytes.size()) {
      fail_damaged(name, format_text("column {} does not fit", i));
    }
    columns_[i] = Column(&bytes[offset], count, width);
  }
  if (token_count() == 0 || token_count() > max_token_ids) {
    fail_damaged(name, format_text("{} tokens", token_count()));
  }
  if (model() > TokenizerModel::unigram) fail_damaged(name, "an unknown model");
}

std::string_view View::decoded_spelling(Token id) const noexcept {
  const Column& entries = columns_[respelled_entries];
  for (std::size_t begin = 0, end = entries.size(); begin < end;) {
    const std::size_t middle = begin + (end - begin) / 2;
    const Token found = token(columns_[added_ids][entries[middle]]);
    if (found == id) return string(added_ends, entries[middle]);
    if (found < id) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return spelling(id);
}

DRYWOOD_FLATTEN Token View::find(std::string_view wanted) const noexcept {
  const Column& slots = columns_[spelling_slots];
  std::size_t slot = first_slot(wanted, slots.size());
  for (std::size_t probe = 0; probe < max_probes && slots[slot] != 0; ++probe) {
    const Token id = token(slots[slot] - 1);
    if (spelling(id) == wanted) return id;
    if (++slot == slots.size()) slot = 0;
  }
  return no_token;
}

}  // namespace drywood::tables
