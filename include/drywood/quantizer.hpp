// Makes a `.dw` file from a Hugging Face folder or a GGUF file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "drywood/host.hpp"
#include "drywood/result.hpp"

namespace drywood {

enum class Effort {
  fast,  ///< Searches each group's scale. Needs no text.
};

struct QuantizeOptions {
  /// 4, 6 or 8, for the layers. 0 is 4 for a float model; in a quantized GGUF file it gives each
  /// tensor the narrowest width that keeps the file's quality.
  int bits = 0;
  /// The same for the embedding and output head. 0 follows `bits`, but gives a tensor less than 6
  /// bits only if that keeps its quality.
  int head_bits = 0;
  Effort effort = Effort::fast;
  std::size_t threads = 0;               ///< 0: one for each CPU that the process may use.
  std::shared_ptr<Executor> executor{};  ///< Used instead of threads of our own.
  ProgressCallback progress{};
};

/// What became of those matrices of a GGUF file that had one type and got one width.
struct Conversion {
  std::string source_type{};  ///< Such as "Q4_K".
  int bits = 0;
  bool codes_kept = false;  ///< Only the scales and levels were rounded.
  /// The width is too narrow for the quality that the file had. True for all float tensors that
  /// get less than 8 bits.
  bool lossy = false;
  std::size_t matrices = 0;
  std::uint64_t source_bytes = 0;
  std::uint64_t bytes = 0;
  /// Root mean squares, as shares of that of the weights, in 32 rows of each matrix: the error
  /// that importing added, and the one that the file's step sizes imply it already had.
  double added_error = 0;
  double source_error = 0;
};

struct QuantizeReport {
  std::uint64_t bytes = 0;  ///< Of the whole file.
  std::uint64_t parameters = 0;
  double bits_per_weight = 0;  ///< Scales and norms count; the tokenizer and header do not.
  std::vector<Conversion> conversions{};  ///< Empty unless the source is a GGUF file.
};

/// Holds only its options, so threads may share one.
class Quantizer {
 public:
  explicit Quantizer(QuantizeOptions options = {}) noexcept;

  /// Quantizes `source`, a Hugging Face folder or a GGUF file, one tensor in memory at a time. The
  /// bytes written do not depend on the machine or the thread count. After a failure or a
  /// cancellation `output` is as it was, and no other file is left.
  Result<QuantizeReport> run(const std::filesystem::path& source,
                             const std::filesystem::path& output) const;

 private:
  QuantizeOptions options_;
};

}  // namespace drywood
