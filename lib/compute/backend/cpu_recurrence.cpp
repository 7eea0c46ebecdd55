// Splits a recurrence into tasks for one kernel set: one for each slice of each sequence's state.
#include <algorithm>
#include <utility>

#include "backend/backends.hpp"
#include "backend/ranges.hpp"

namespace drywood {
namespace {

/// Where a run's rows start in the inputs and in the output.
struct RunStart {
  std::size_t in = 0;
  std::size_t out = 0;
};

/// The kernel is called again at each save and at the first output. Rows that end at a save work in
/// its pages, so a state is never copied.
void run_slice(const RecurrenceOp& op, const kernels::KernelSet& kernels, const StateRun& run,
               RunStart start, std::size_t slice, bool has_next) {
  const std::size_t channel = slice * codec::lanes;
  const std::size_t head = channel / op.value_size;
  const std::size_t width = op.value_heads * op.value_size;
  alignas(64) float own[codec::max_head_size * codec::lanes];
  if (run.pages == nullptr) std::fill_n(own, op.key_size * codec::lanes, 0.0F);
  const float* from = run.pages != nullptr ? floats_at(run.pages, op.slices[slice]) : own;
  const float* next =
      run.pages != nullptr && has_next ? floats_at(run.pages, op.slices[slice + 1]) : nullptr;
  auto save = run.saves.begin();
  for (std::size_t done = 0; done < run.rows;) {
    const bool saves = save != run.saves.end();
    const std::size_t stop = saves ? save->rows : run.rows;
    const bool replays = done < run.replayed;
    const std::size_t end = replays ? std::min(stop, run.replayed) : stop;
    float* state = saves ? floats_at(save->pages, op.slices[slice]) : own;
    const std::size_t row = start.in + done;
    const std::size_t key = row * op.key_stride + key_head_of(op, head) * op.key_size;
    kernels.recur(
        {.delta_rule = op.delta_rule,
         .key_size = op.key_size,
         .rows = end - done,
         .from = std::exchange(from, state),
         .state = state,
         .next = std::exchange(next, nullptr),
         .queries = op.queries + key,
         .keys = op.keys + key,
         .key_stride = op.key_stride,
         .values = op.values + row * width + channel,
         .value_stride = width,
         .decays = op.decays + row * op.value_heads + head,
         .strengths = op.strengths + row * op.value_heads + head,
         .head_stride = op.value_heads,
         .skip = op.skip != nullptr ? op.skip + head : nullptr,
         .out = replays ? nullptr : op.out + (start.out + done - run.replayed) * width + channel});
    done = end;
    if (!saves || done != stop) continue;
    while (++save != run.saves.end() && save->rows == done) {
      std::copy_n(state, op.key_size * codec::lanes, floats_at(save->pages, op.slices[slice]));
    }
  }
}

}  // namespace

// Every thread takes the same slices of all runs, so long and short runs are shared evenly.
void cpu_recurrence(const RecurrenceOp& op, const kernels::KernelSet& kernels,
                    Executor& executor) noexcept {
  const std::size_t slices = op.value_heads * op.value_size / codec::lanes;
  for_ranges(executor, slices, [&](std::size_t first, std::size_t end, std::size_t) {
    RunStart start;
    for (const StateRun& run : op.runs) {
      for (std::size_t slice = first; slice < end; ++slice) {
        run_slice(op, kernels, run, start, slice, slice + 1 < slices);
      }
      start = {start.in + run.rows, start.out + run.rows - run.replayed};
    }
  });
}

}  // namespace drywood
