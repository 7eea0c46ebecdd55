#include "engine/auditor.hpp"

#include <algorithm>
#include <cstring>

#include "base/checked.hpp"

namespace drywood::engine {
namespace {

// Larger pieces are no faster, and would need more scratch pages.
constexpr std::size_t most_piece_rows = 128;

bool has_logits(const scheduler::Job& job, std::size_t position, std::size_t first) noexcept {
  return position >= first && job.output_at(position) != nullptr;
}

}  // namespace

Auditor::Auditor(detail::RunnerImpl& runner, const detail::KvCacheImpl& cache,
                 std::span<float> logits)
    : decoder_(runner.decoder),
      layout_(cache.layout),
      logits_(logits),
      vocabulary_(cache.model.info().vocabulary),
      piece_rows_(std::min(decoder_.max_rows(), most_piece_rows)),
      table_size_(ceil_div(cache.context, kv::page_tokens)),
      tables_(checked_mul(layout_.groups.size() * sizeof(std::byte*), table_size_)),
      pages_(checked_mul(layout_.groups.size() * (ceil_div(piece_rows_, kv::page_tokens) + 1),
                         layout_.page_bytes)) {}

// Each piece reads the job's own pages before it, which the pieces so far have confirmed.
bool Auditor::agrees(scheduler::Job& job, std::size_t first, std::size_t first_logits) {
  const kv::PageSequence& sequence = *job.sequence;
  for (std::size_t end = 0; first < sequence.size(); first = end) {
    end = piece_end(job, first, first_logits);
    const kv::PageTables copies = shadow(sequence, first, end);
    try {
      for (std::size_t at = first; at < end; ++at) {
        decoder_.add(job.tokens[at], copies, at, has_logits(job, at, first_logits));
      }
      decoder_.run(layout_, logits_.data());
    } catch (...) {
      decoder_.clear();
      throw;
    }
    if (!same_pages(sequence, copies, first, end)) return false;
    std::span<const float> rows = logits_;
    for (std::size_t at = first; at < end; ++at) {
      if (!has_logits(job, at, first_logits)) continue;
      if (!job.confirms(at, rows.first(vocabulary_))) return false;
      rows = rows.subspan(vocabulary_);
    }
  }
  return true;
}

std::size_t Auditor::piece_end(const scheduler::Job& job, std::size_t first,
                               std::size_t first_logits) const noexcept {
  // Equal pieces, so that the last is not a few rows.
  const std::size_t left = job.sequence->size() - first;
  const std::size_t limit = first + ceil_div(left, ceil_div(left, piece_rows_));
  std::size_t end = first;
  for (std::size_t room = logits_.size() / vocabulary_; end < limit && room > 0; ++end) {
    room -= has_logits(job, end, first_logits) ? 1 : 0;
  }
  return end;
}

// The sequence's tables, with copies in place of the pages that hold these positions.
kv::PageTables Auditor::shadow(const kv::PageSequence& sequence, std::size_t first,
                               std::size_t end) noexcept {
  std::byte* copy = pages_.data();
  const std::size_t blocks = ceil_div(end, kv::page_tokens);
  for (std::size_t group = 0; group < layout_.groups.size(); ++group) {
    std::byte** table = tables_.as<std::byte*>() + group * table_size_;
    std::copy_n(sequence.pages(group), blocks, table);
    for (std::size_t block = first / kv::page_tokens; block < blocks; ++block) {
      std::memcpy(copy, table[block], layout_.page_bytes);
      table[block] = std::exchange(copy, copy + layout_.page_bytes);
    }
  }
  return {tables_.as<std::byte*>(), table_size_};
}

bool Auditor::same_pages(const kv::PageSequence& sequence, kv::PageTables copies, std::size_t first,
                         std::size_t end) const noexcept {
  for (std::size_t group = 0; group < layout_.groups.size(); ++group) {
    for (std::size_t block = first / kv::page_tokens; block * kv::page_tokens < end; ++block) {
      const std::byte* own = sequence.pages(group)[block];
      if (std::memcmp(own, copies[group][block], layout_.page_bytes) != 0) return false;
    }
  }
  return true;
}

}  // namespace drywood::engine
