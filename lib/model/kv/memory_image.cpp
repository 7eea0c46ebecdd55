#include "kv/memory_image.hpp"

#include <cstdint>
#include <cstring>

#include "base/checked.hpp"
#include "kv/prefix_index.hpp"

namespace drywood::kv {
namespace {

void append_count(std::vector<std::byte>& out, std::uint64_t count) {
  out.resize(out.size() + sizeof count);
  std::memcpy(out.data() + out.size() - sizeof count, &count, sizeof count);
}

// Zeroes the unused part of a page. It holds what the page's last owner wrote, and that may have
// been another tenant.
void clear_unused(std::span<std::byte> page, const codec::KvBlock& block, std::size_t used) {
  const std::size_t width = block.values_at() / (page_tokens * block.head_size);
  for (std::size_t at = 0; at + block.bytes() <= page.size(); at += block.bytes()) {
    std::byte* const head = page.data() + at;
    for (std::size_t slot = used; slot < page_tokens; ++slot) {
      for (std::size_t channel = 0; channel < block.head_size; ++channel) {
        std::memset(head + block.key_index(slot, channel) * width, 0, width);
        std::memset(head + block.values_at() + block.value_index(slot, channel) * width, 0, width);
      }
      if (block.type != KvType::int8) continue;
      for (const std::size_t scales : {block.key_scales_at(), block.value_scales_at()}) {
        std::memset(head + scales + slot * sizeof(float), 0, sizeof(float));
      }
    }
  }
}

}  // namespace

void write_image(std::vector<std::byte>& out, const ImageFormat& format, PageTables tables,
                 std::span<const std::size_t> first_blocks, std::size_t tokens,
                 const RecurrentMemory* states) {
  const std::size_t blocks = ceil_div(tokens, page_tokens);
  const std::size_t tail = tokens % page_tokens;
  append_count(out, format.page_bytes);
  append_count(out, first_blocks.size());
  std::size_t pages = 0;
  for (const std::size_t first : first_blocks) {
    append_count(out, first);
    pages += blocks - first;
  }
  const bool recurrent = states != nullptr && states->in_use();
  const std::size_t base = recurrent ? states->base_position() : 0;
  if (recurrent) append_count(out, base);
  // Leave room for the snapshot's checksum too, so that adding it does not copy all the pages.
  out.reserve(out.size() + pages * format.page_bytes +
              RecurrentMemory::image_bytes(format.states, base, tokens) + sizeof(Hash128));
  for (std::size_t group = 0; group < first_blocks.size(); ++group) {
    for (std::size_t block = first_blocks[group]; block < blocks; ++block) {
      out.insert(out.end(), tables[group][block], tables[group][block] + format.page_bytes);
    }
    if (tail != 0) clear_unused(std::span(out).last(format.page_bytes), format.blocks[group], tail);
  }
  if (recurrent) states->write_image(out, tokens);
}

void write_empty_image(std::vector<std::byte>& out, const ImageFormat& format) {
  write_image(out, format, {}, {}, 0, nullptr);
}

std::optional<MemoryImage> parse_image(std::span<const std::byte> bytes, const ImageFormat& format,
                                       std::size_t tokens, std::string_view name) {
  const auto expect = [&](bool holds, std::string_view problem) {
    if (!holds) fail(ErrorCode::corrupt, "{}: the snapshot is damaged: {}", name, problem);
  };
  const auto take_count = [&] {
    std::uint64_t count = 0;
    expect(bytes.size() >= sizeof count, "it ends early");
    std::memcpy(&count, bytes.data(), sizeof count);
    bytes = bytes.subspan(sizeof count);
    return count;
  };
  if (take_count() != format.page_bytes || take_count() != format.groups.size())
    return std::nullopt;
  MemoryImage image;
  std::size_t pages = 0;
  for (std::size_t group = 0; group < format.groups.size(); ++group) {
    const std::uint64_t first = take_count();
    expect(first <= format.groups.first_block(group, tokens), "a window lacks its first page");
    image.first_blocks.push_back(static_cast<std::size_t>(first));
    pages += ceil_div(tokens, page_tokens) - image.first_blocks.back();
  }
  if (format.states.state_pages() != 0) {
    const std::uint64_t base = take_count();
    expect(base % page_tokens == 0 && base <= tokens && tokens - base <= max_replay,
           "its recurrent state does not match its tokens");
    image.state_position = static_cast<std::size_t>(base);
  }
  const std::size_t state_bytes =
      RecurrentMemory::image_bytes(format.states, image.state_position, tokens);
  expect(bytes.size() == checked_mul(pages, format.page_bytes) + state_bytes,
         "its pages do not match its tokens");
  image.pages = bytes.first(bytes.size() - state_bytes);
  image.states = bytes.last(state_bytes);
  return image;
}

}  // namespace drywood::kv
