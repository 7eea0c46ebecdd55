#include "embedder/encoder_pool.hpp"

#include <algorithm>
#include <mutex>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "base/thread_pool.hpp"

namespace drywood {
namespace {

/// The kernels take this many rows for each reading of the weights. More would only push the
/// activations out of the core's cache.
constexpr std::size_t batch_rows = 144;
/// A longer batch runs on all threads, in memory that is freed after it.
constexpr std::size_t most_kept_rows = 1024;

/// About a third of a second of work for one core.
std::size_t round_tokens_for_thread(const ModelImpl& model) {
  std::uint64_t weights = 1;
  for (const auto& [id, matrix, stored] : model.matrices) {
    if (id.layer) weights += matrix.rows * matrix.columns;
  }
  return std::clamp<std::uint64_t>(40'000'000'000 / weights, 2 * batch_rows, 4096);
}

}  // namespace

EncoderPool::EncoderPool(const ModelImpl& model, const EmbedderOptions& options)
    : model_(model),
      executor_(choose_executor(options.executor, options.threads, options.low_priority)),
      round_tokens_(executor_->concurrency() * round_tokens_for_thread(model)),
      alone_(executor_->concurrency()) {
  if (!model.info.quantized && !options.isa.empty() && options.isa != "reference") {
    fail(ErrorCode::unsupported, "isa: only reference runs float weights. Quantize the model");
  }
  together_.backend = unwrap(make_backend(
      {.isa = model.info.quantized ? options.isa : "reference", .executor = executor_}));
}

/// Returns batches of neighbours, the largest first, so that the threads end together.
std::vector<EncoderPool::Batch> EncoderPool::pack(std::span<const EncoderInput> inputs,
                                                  std::size_t rows) {
  std::vector<Batch> batches;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t length = inputs[i].tokens.size();
    // A batch of a few rows would read all the weights for little, so it takes one more text.
    if (batches.empty() ||
        (batches.back().rows + length > rows && batches.back().rows > rows / 4)) {
      batches.push_back({i});
    }
    ++batches.back().count;
    batches.back().rows += length;
  }
  std::ranges::sort(batches, std::greater(), &Batch::rows);
  return batches;
}

void EncoderPool::encode(std::span<const EncoderInput> inputs, std::size_t width, float* out,
                         const std::function<void()>& poll) {
  const auto run = [&](Worker& worker, const Batch& batch,
                       const std::function<void()>& pause = {}) {
    if (!worker.backend) {
      worker.backend =
          unwrap(make_backend({.isa = std::string(together_.backend->name()), .threads = 1}));
    }
    if (!worker.encoder || worker.encoder->max_rows() < batch.rows) {
      worker.encoder.emplace(model_, *worker.backend, model_.kv_type,
                             round_up(batch.rows, batch_rows));
    }
    const std::span<const float> vectors =
        worker.encoder->encode(inputs.subspan(batch.first, batch.count), pause);
    for (std::size_t i = 0; i < batch.count; ++i) {
      std::copy_n(&vectors[i * (vectors.size() / batch.count)], width,
                  out + (batch.first + i) * width);
    }
  };
  const auto verify_weights = [&] {
    if (model_.file) model_.file->ensure_verified(executor_.get());
  };
  std::vector<Batch> batches = pack(inputs, batch_rows);
  for (; !batches.empty() && batches[0].rows > most_kept_rows; batches.erase(batches.begin())) {
    const std::lock_guard only_long(long_turn_);
    std::unique_lock lock(turn_);
    verify_weights();
    Worker own{unwrap(make_backend(
                   {.isa = std::string(together_.backend->name()), .executor = executor_})),
               {}};
    run(own, batches[0], [&] {
      lock.unlock();
      poll();
      lock.lock();
    });
  }

  std::size_t rows = 0;
  for (const Batch& batch : batches) rows += batch.rows;
  // A batch runs on all threads if it is more than a fair share of what is left.
  const std::size_t threads = alone_.size();
  std::size_t shared = 0;
  for (; shared < batches.size(); rows -= batches[shared++].rows) {
    const std::size_t own = batches[shared].rows;
    if (threads > 1 && own * threads <= rows) break;
  }

  const std::lock_guard lock(turn_);
  verify_weights();
  for (std::size_t i = 0; i < shared; ++i) run(together_, batches[i]);
  parallel_try(*executor_, batches.size() - shared, [&](std::size_t task, std::size_t worker) {
    run(alone_[worker], batches[shared + task]);
  });
  verify_weights();  // The file may have been written to during the pass.
}

}  // namespace drywood
