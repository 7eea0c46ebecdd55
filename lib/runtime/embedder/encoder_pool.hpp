// Shares texts out among threads.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/fair_mutex.hpp"
#include "drywood/embedder.hpp"
#include "model/encoder.hpp"

namespace drywood {

/// An encoder's operations are so short that threads which share each one wait much of the time. So
/// with enough texts each thread runs whole batches alone. Otherwise all threads run one together.
class EncoderPool {
 public:
  /// The model must outlive the pool.
  EncoderPool(const ModelImpl& model, const EmbedderOptions& options);

  /// How many tokens a call should bring to keep all threads busy, and yet end soon.
  std::size_t round_tokens() const noexcept { return round_tokens_; }

  /// Writes the first `width` values of each input's vector to `out`. Callers take turns.
  /// Between the layers of a long text, it lets the others pass and calls `poll`, which may throw.
  void encode(std::span<const EncoderInput> inputs, std::size_t width, float* out,
              const std::function<void()>& poll);

 private:
  struct Worker {
    std::shared_ptr<Backend> backend;
    std::optional<Encoder> encoder;  ///< It grows with the longest batch.
  };

  struct Batch {
    std::size_t first = 0;
    std::size_t count = 0;
    std::size_t rows = 0;
  };

  static std::vector<Batch> pack(std::span<const EncoderInput> inputs, std::size_t rows);

  const ModelImpl& model_;
  std::shared_ptr<Executor> executor_;
  std::size_t round_tokens_;
  FairMutex long_turn_;  ///< Taken before `turn_`, so that only one long text has memory.
  FairMutex turn_;
  Worker together_;
  std::vector<Worker> alone_;  ///< One for each thread.
};

}  // namespace drywood
