// Makes a `.dw` file from a Hugging Face folder or a GGUF file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "drywood/host.hpp"
#include "drywood/model.hpp"
#include "drywood/result.hpp"

namespace drywood {

/// From least to most: `fast`, `balanced`, `calibrated`, `tuned`.
enum class Effort {
  fast,  ///< Searches each group's scale. Needs no text.
  /// Fits each matrix to the float model's output on some text.
  calibrated,
  /// Then spends a set time on a second fit: to more text or, if the model is pruned, after
  /// training its weights. On held-out text the result is never worse than `calibrated`.
  tuned,
  /// As `calibrated`, with less text, a form that multiplies faster, and up to 32 MB more. A
  /// quantized GGUF file is imported as at `fast`, unless an option gives the text, its length, a
  /// size or pruning.
  balanced,
};

struct QuantizeOptions {
  /// 3, 4, 5, 6 or 8, for the layers. At effort `fast`, 0 is 4 for a float model, and gives each
  /// tensor of a quantized GGUF file the narrowest width that keeps the file's quality. At other
  /// efforts, 0 leaves the widths to `size`, whatever the source.
  int bits = 0;
  /// The same for the embedding and output head. 0 follows `bits`, but gives a tensor less than 6
  /// bits only if that keeps a GGUF file's quality, or if `size` has a better use for the bytes.
  int head_bits = 0;
  Effort effort = Effort::balanced;
  std::size_t threads = 0;               ///< As in `BackendOptions`.
  std::shared_ptr<Executor> executor{};  ///< As in `BackendOptions`.
  bool low_priority = false;             ///< As in `BackendOptions`.
  ProgressCallback progress{};

  // The rest need more effort than `fast`.

  /// Plain UTF-8, or JSONL with an object of "messages" or "text" on each line.
  /// By default it is a built-in text, followed by as much as the model must write to fill it up.
  std::filesystem::path text{};
  /// How many to fit to; 0 is 4,096 at `balanced`, or 8,192 with experts, and otherwise 10,240.
  /// Some more are held out.
  std::size_t text_tokens = 0;
  /// The most bytes in the file. They go where they save the most divergence, and `bits` is then
  /// the narrowest width. If neither is set, it is the size with 4 bits in every layer, plus
  /// what `balanced` adds.
  std::uint64_t size = 0;
  double prune_ffn = 0;  ///< The share of each layer's FFN channels to remove.
  std::size_t drop_layers = 0;
  /// A folder, made if it is missing and never removed, that keeps each finished layer, the
  /// calibrated model and, each minute, the state of tuning. A run with the same source, text and
  /// options goes on from there; only `tune_time`, and `tuned` for `calibrated`, may differ. Its
  /// files are named `drywood-checkpoint.*`.
  std::filesystem::path checkpoint{};
  /// For effort `tuned`; 0 is half an hour. It counts the runs that this one resumes.
  Milliseconds tune_time{};

  /// At any effort: a PEFT folder, whose LoRA adapter is merged into the weights before they are
  /// rounded. A GGUF file then counts as a float model.
  std::filesystem::path adapter{};
};

/// What became of those matrices of a GGUF file that had one type and got one width.
struct Conversion {
  std::string source_type{};  ///< Such as "Q4_K".
  int bits = 0;
  bool codes_kept = false;  ///< Only the scales and the codebook were rounded.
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

/// One matrix of a calibrated model.
struct TensorLoss {
  std::string name{};
  int bits = 0;
  std::uint64_t bytes = 0;
  double divergence = 0;  ///< An estimate of what its rounding adds, in nats.
};

/// Divergences are the mean KL divergence of the next token from the source's, in nats.
struct CalibrationReport {
  std::size_t tokens = 0;  ///< The number of tokens that the model was fitted to.
  /// Tokens left out of the fit, on which the next three fields are measured.
  std::size_t held_out_tokens = 0;
  double divergence = 0;
  double top1 = 0;  ///< The share of positions at which the likeliest token is the float model's.
  double int8_kv_divergence = 0;              ///< What int8 pages add to that with f16 pages.
  std::vector<TensorLoss> tensors{};          ///< The worst first.
  std::vector<std::size_t> dropped_layers{};  ///< By their numbers in the source.
};

struct TuningReport {
  double divergence_before = 0;  ///< `CalibrationReport` has the value after tuning.
  std::uint64_t tokens = 0;      ///< That it trained on, or that the second fit took.
  Milliseconds time{};
};

struct QuantizeReport {
  std::uint64_t bytes = 0;  ///< The size of the whole file.
  std::uint64_t parameters = 0;
  double bits_per_weight = 0;  ///< Scales and norms count; the tokenizer and header do not.
  std::vector<Conversion> conversions{};  ///< For a GGUF file that was not calibrated.
  KvType kv_type = KvType::int8;  ///< The file's default. Calibration measures which is fit.
  std::optional<CalibrationReport> calibration{};
  std::optional<TuningReport> tuning{};
};

/// About how much memory a model takes once it is quantized with the default options.
struct SizeEstimate {
  std::uint64_t weight_bytes = 0;
  std::uint64_t active_bytes = 0;  ///< The part of those that one token reads.
  std::size_t context = 0;         ///< 4,096 tokens, or the model's context if that is shorter.
  std::uint64_t kv_bytes = 0;      ///< For one sequence of that length, with any recurrent state.
};

/// Holds only its options, so threads may share one.
class Quantizer {
 public:
  explicit Quantizer(QuantizeOptions options = {}) noexcept;

  /// Quantizes `source`, a Hugging Face folder or a GGUF file. The bytes written depend neither
  /// on the machine nor on the thread count, except through the time budget of `tuned`. After a
  /// failure or a cancellation `output` is as it was, and no other file is left outside the
  /// checkpoint.
  Result<QuantizeReport> run(const std::filesystem::path& source,
                             const std::filesystem::path& output) const;

  /// Fails as `run` and `Model::open` would on a folder with this config.json, such as for an
  /// architecture that is not supported. It lets a host refuse a model before it fetches weights.
  static Result<SizeEstimate> check_config(const std::filesystem::path& config_json);
  /// The same from the first bytes of a GGUF file whose parts have `file_bytes` in all. 256 KiB are
  /// enough. It refuses only a kind of model, and leaves out what those bytes do not tell.
  static Result<SizeEstimate> check_gguf_start(std::span<const std::byte> start,
                                               std::uint64_t file_bytes);
  /// Fails as `Model::open` would on a folder or a GGUF file, but decodes none of its matrices.
  static Status check_source(const std::filesystem::path& source, const ModelOptions& options = {});

 private:
  QuantizeOptions options_;
};

}  // namespace drywood
