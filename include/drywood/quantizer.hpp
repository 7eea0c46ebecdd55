// Makes a `.dw` file from a float model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "drywood/host.hpp"
#include "drywood/result.hpp"

namespace drywood {

enum class Effort {
  fast,  ///< Searches each group's scale. Needs no text.
};

struct QuantizeOptions {
  int bits = 4;       ///< 4, 6 or 8, for the layers.
  int head_bits = 0;  ///< The same for the embedding and output head; 0 is `bits`, but at least 6.
  Effort effort = Effort::fast;
  std::size_t threads = 0;               ///< 0: one for each CPU that the process may use.
  std::shared_ptr<Executor> executor{};  ///< Used instead of threads of our own.
  ProgressCallback progress{};
};

struct QuantizeReport {
  std::uint64_t bytes = 0;  ///< Of the whole file.
  std::uint64_t parameters = 0;
  double bits_per_weight = 0;  ///< Scales and norms count; the tokenizer and header do not.
};

/// Holds only its options, so threads may share one.
class Quantizer {
 public:
  explicit Quantizer(QuantizeOptions options = {}) noexcept;

  /// Quantizes the Hugging Face folder `source`, one tensor in memory at a time. The bytes written
  /// do not depend on the machine or the thread count. After a failure or a cancellation `output`
  /// is as it was, and no other file is left.
  Result<QuantizeReport> run(const std::filesystem::path& source,
                             const std::filesystem::path& output) const;

 private:
  QuantizeOptions options_;
};

}  // namespace drywood
