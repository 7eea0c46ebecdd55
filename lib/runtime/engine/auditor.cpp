#include "engine/auditor.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "base/checked.hpp"

namespace drywood::engine {
namespace {

// Larger chunks are no faster, and would need more scratch memory.
constexpr std::size_t max_chunk_rows = 128;

bool has_logits(const scheduler::Job& job, std::size_t position, std::size_t first) noexcept {
  return job.score_at(position) != nullptr ||
         (position >= first && job.output_at(position) != nullptr);
}

}  // namespace

Auditor::Auditor(detail::RunnerImpl& runner, const detail::KvCacheImpl& cache,
                 std::span<float> logits, bool strict)
    : decoder_(runner.decoder),
      layout_(cache.layout),
      logits_(logits),
      vocabulary_(cache.model.info().vocabulary),
      chunk_rows_(std::min(decoder_.max_rows(), strict ? max_chunk_rows : audit_rows)),
      scratch_(cache.pool, cache.context, chunk_rows_) {}

// Each chunk reads the job's own memory before it, which the earlier chunks have confirmed.
bool Auditor::agrees(scheduler::Job& job, std::size_t first, std::size_t first_logits) {
  const kv::SequenceMemory& sequence = *job.memory;
  for (std::size_t end = 0; first < sequence.size(); first = end) {
    const bool continues = end != 0;
    end = std::min(chunk_end(job, first, first_logits),
                   kv::ScratchMemory::next_state(sequence, first));
    const kv::PageTables copies = scratch_.prepare(sequence, first, end);
    try {
      for (std::size_t at = first; at < end; ++at) {
        decoder_.add(job.tokens[at], copies, at, has_logits(job, at, first_logits),
                     Access::impl(job.params.adapter).get());
      }
      if (sequence.states().in_use()) {
        decoder_.add_states(scratch_.prepare_states(sequence, first, end, continues));
      }
      decoder_.run(layout_, logits_.data());
    } catch (...) {
      decoder_.clear();
      throw;
    }
    if (!scratch_.matches(sequence, first, end)) return false;
    std::span<const float> rows = logits_;
    for (std::size_t at = first; at < end; ++at) {
      if (!has_logits(job, at, first_logits)) continue;
      if (!job.confirms(at, rows.first(vocabulary_))) return false;
      rows = rows.subspan(vocabulary_);
    }
  }
  return true;
}

std::size_t Auditor::chunk_end(const scheduler::Job& job, std::size_t first,
                               std::size_t first_logits) const noexcept {
  // Make the chunks equal, so that the last one is not just a few rows.
  const std::size_t left = job.memory->size() - first;
  const std::size_t limit = first + ceil_div(left, ceil_div(left, chunk_rows_));
  std::size_t end = first;
  for (std::size_t room = logits_.size() / vocabulary_; end < limit && room > 0; ++end) {
    room -= has_logits(job, end, first_logits) ? 1 : 0;
  }
  return end;
}

}  // namespace drywood::engine
