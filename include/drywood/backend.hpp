// The arithmetic of a decoder, as eager calls on host memory. Most hosts need only `make_backend`.
// docs/formats.md defines each result to the bit, and the layouts of weights and pages.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "drywood/host.hpp"
#include "drywood/model.hpp"
#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct LowRankUpdates;
}

enum class WeightFormat { f32, f16, bf16, int4, int5, int6, int8, int3 };

/// How the integer scale of each 32 columns of a row is stored.
enum class GroupScales {
  bytes,
  /// An index into `Matrix::scale_levels`. Every codebook value times every scale fits int8.
  nibbles,
  half_groups  ///< A byte for each 16 columns.
};

/// A view of stored weights: `rows` outputs by `columns` inputs.
struct Matrix {
  WeightFormat format = WeightFormat::f32;
  std::size_t rows = 0;
  std::size_t columns = 0;
  const std::byte* data = nullptr;  ///< Tiles of codes; or floats by row, perhaps unaligned.
  const std::int8_t* group_scales = nullptr;
  const float* row_scales = nullptr;
  std::array<std::int8_t, 16> levels{};  ///< The codebook: the value of each `int3` or `int4` code.
  const float* bias = nullptr;           ///< One for each row, or none.
  std::size_t span = 32;                 ///< Inputs that share an int8 scale.
  /// If set, the input is multiplied by these and then gets a 32-point Hadamard rotation. A row of
  /// an embedding table is rotated first, and then multiplied by them.
  const float* column_factors = nullptr;
  /// If not 0, the floats are column-major, and the columns start this many floats apart.
  std::size_t column_stride = 0;
  GroupScales scaling = GroupScales::bytes;
  std::array<std::int8_t, 16> scale_levels{};
  bool superblocks = false;    ///< Each 256 columns of a row have an f16 scale too.
  bool group_offsets = false;  ///< Each group scale has an offset, which has its own f16 scales.
  const std::uint16_t* superblock_scales = nullptr;
};

/// RMS normalization. In a fused operation, one without gains leaves the input as it is.
struct Norm {
  std::span<const float> gain{};
  float epsilon = 0;
  /// If set, this is LayerNorm: the mean is subtracted first, and these are added last.
  const float* bias = nullptr;
};

enum class Activation {
  silu,
  gelu,  ///< In its tanh form.
  gelu_erf,
  /// gpt-oss's: g * sigmoid(1.702 g) * (up + 1), with the gate g at most 7 and up within ±7.
  clamped_silu,
  sigmoid,
  identity
};

/// The position of a row's token, and the page table of its sequence up to that position.
struct KvRow {
  std::byte* const* pages = nullptr;
  std::size_t position = 0;
  std::size_t lookahead = 0;  ///< In an encoder, how many later positions the row sees too.
};

/// One layer's part of the cache. In every page, KV head `h` has the `head_bytes` bytes from
/// `offset + h * head_bytes`, on a 64-byte boundary. Rows of one sequence are adjacent and ascend.
struct KvLayer {
  KvType type = KvType::int8;
  std::size_t heads = 0;
  std::size_t head_size = 0;
  std::size_t page_tokens = 0;
  std::size_t offset = 0;
  std::size_t head_bytes = 0;
  std::span<const KvRow> rows{};
  /// A row sees only the last `window` positions, its own included; 0 is no limit. The pointer to
  /// a page that lies wholly before the window may be null.
  std::size_t window = 0;
};

// In the operations, activations are packed rows of floats, and buffers do not overlap.

struct EmbedOp {
  const Matrix* table = nullptr;
  std::span<const Token> tokens{};
  float* out = nullptr;
};

struct NormOp {
  Norm norm{};
  std::size_t rows = 0;
  const float* in = nullptr;
  float* out = nullptr;
};

struct LinearOp {
  const Matrix* weights = nullptr;
  std::size_t rows = 0;
  const float* in = nullptr;
  float* out = nullptr;
  bool accumulate = false;                          ///< Add to `out` instead of overwriting it.
  const detail::LowRankUpdates* updates = nullptr;  ///< See `BackendFeatures::low_rank`.
};

/// Rotary position embedding: rotates each head's channel pairs (i, i + pairs) in place.
struct RopeOp {
  std::size_t rows = 0;
  std::size_t heads = 0;
  std::size_t head_size = 0;
  std::size_t pairs = 0;
  const float* turns = nullptr;  ///< For each row, `pairs` cosines and then `pairs` sines.
  float* data = nullptr;
};

/// gate = activation(gate) * up.
struct GateOp {
  std::size_t count = 0;
  float* gate = nullptr;
  const float* up = nullptr;  ///< If null, there is no multiplication.
  Activation activation = Activation::silu;
};

struct KvWriteOp {
  KvLayer cache{};
  const float* keys = nullptr;
  const float* values = nullptr;
};

/// Each row attends to the positions of its window up to its own, all of which are in the pages.
struct AttentionOp {
  KvLayer cache{};
  std::size_t heads = 0;
  float scale = 0;
  const float* queries = nullptr;
  float* out = nullptr;
  /// If set, each head has one more score in its softmax, which stands for a value of zero.
  const float* sinks = nullptr;
};

/// An exact product with a few f32 weights, such as a router's: [outputs][inputs].
struct DenseOp {
  std::span<const float> weights{};
  std::size_t inputs = 0;
  const float* bias = nullptr;  ///< One for each output, or none.
  std::size_t rows = 0;
  const float* in = nullptr;
  float* out = nullptr;
};

/// A depthwise convolution over time, and then an activation.
struct ConvolutionOp {
  std::size_t rows = 0;
  std::size_t taps = 0;
  const float* const* inputs = nullptr;  ///< For each row, the `taps` rows that it reads, in order.
  std::size_t width = 0;                 ///< The channels of an input row.
  const float* weights = nullptr;        ///< [taps][width]
  const float* bias = nullptr;           ///< [width], or none.
  std::size_t first = 0;  ///< Only `channels` of them are computed, from this one on.
  std::size_t channels = 0;
  Activation activation = Activation::identity;
  float* out = nullptr;  ///< [rows][channels]
};

/// Where something lies among the pages of a recurrent state, in bytes.
struct StatePlace {
  std::size_t page = 0;
  std::size_t offset = 0;
};

/// Consecutive rows of one sequence, and the state that they start from.
struct StateRun {
  /// A state to write, once `rows` of the run have passed. It may be the one that was read.
  struct Save {
    std::size_t rows = 0;
    std::byte* const* pages = nullptr;
  };

  std::size_t rows = 0;
  std::size_t replayed = 0;           ///< This many of the first rows have no output.
  std::byte* const* pages = nullptr;  ///< If null, the state is zero.
  std::span<const Save> saves{};      ///< In ascending order.
};

/// Linear attention, token by token. Each value head has a state S of [key_size][value_size]. A row
/// makes it decay * S + key * (strength * value)^T, and gives S^T * query + skip * value.
struct RecurrenceOp {
  bool delta_rule = false;  ///< What the decayed state recalls for the key is taken off the value.
  std::size_t key_heads = 0;
  std::size_t key_size = 0;
  std::size_t value_heads = 0;
  std::size_t value_size = 0;
  bool tiled_heads = false;  ///< Value head h reads key head h mod `key_heads`, not its group's.
  /// Each 16 value channels have their own slice of the state: [key_size][16] floats.
  std::span<const StatePlace> slices{};
  std::span<const StateRun> runs{};  ///< The inputs have their rows one after another.
  const float* queries = nullptr;
  const float* keys = nullptr;
  std::size_t key_stride = 0;  ///< From one row of those two to the next.
  const float* values = nullptr;
  const float* decays = nullptr;     ///< [rows][value_heads]
  const float* strengths = nullptr;  ///< [rows][value_heads]
  const float* skip = nullptr;       ///< [value_heads], or none.
  float* out = nullptr;
};

/// Norm, three projections, RoPE and the KV write.
struct QkvOp {
  Norm norm{};
  const Matrix* query = nullptr;
  const Matrix* key = nullptr;
  const Matrix* value = nullptr;
  std::size_t pairs = 0;
  const float* turns = nullptr;
  KvLayer cache{};
  const float* in = nullptr;
  float* queries = nullptr;
  float* scratch = nullptr;  ///< Room for the normed input, the keys and the values.
  /// If they have gains, these normalize each head before RoPE.
  Norm query_norm{};
  Norm key_norm{};
  const detail::LowRankUpdates* updates = nullptr;
};

/// state += down(activation(gate(n)) * up(n)), where n is the normed state.
struct FfnOp {
  Norm norm{};
  const Matrix* gate = nullptr;  ///< If null, the input of down is activation(up(n)).
  const Matrix* up = nullptr;
  const Matrix* down = nullptr;
  std::size_t rows = 0;
  float* state = nullptr;
  float* scratch = nullptr;  ///< Room for the normed state and the outputs of gate and up.
  Activation activation = Activation::silu;
  float* out = nullptr;  ///< If set, the output of down goes here, and the state stays as it is.
  const detail::LowRankUpdates* updates = nullptr;
};

/// A gated feed-forward network of a mixture, and the rows that chose it.
struct ExpertRows {
  struct Row {
    std::uint32_t index = 0;
    float weight = 0;
  };

  const Matrix* gate = nullptr;
  const Matrix* up = nullptr;
  const Matrix* down = nullptr;
  std::span<const Row> rows{};  ///< Not empty. In memory they follow those of the expert before.
};

/// Each row's output is the weighted sum of its experts' outputs, added in their order.
struct ExpertsOp {
  std::span<const ExpertRows> experts{};  ///< All of one shape.
  Activation activation = Activation::silu;
  std::size_t rows = 0;
  const float* in = nullptr;
  float* out = nullptr;
  float* scratch = nullptr;  ///< Room for two inputs and the outputs of gate and up, for each row.
};

/// The final norm and the output head.
struct LogitsOp {
  Norm norm{};
  const Matrix* head = nullptr;
  std::size_t rows = 0;
  const float* in = nullptr;
  float* out = nullptr;
  float* scratch = nullptr;  ///< Room for the normed input.
};

/// What a backend can do. A model or cache that needs more is refused, never computed wrongly.
/// Only those from `version_2_weights` on have a fallback.
struct BackendFeatures {
  bool exact = false;  ///< Gives the reference backend's bits for quantized weights.
  bool float_weights = false;
  bool quantized_weights = false;
  bool long_spans = false;    ///< `Matrix::span` above 32.
  bool conditioning = false;  ///< `Matrix::column_factors`.
  bool int8_kv = false;
  bool f16_kv = false;
  bool f32_kv = false;
  bool column_strides = false;  ///< `Matrix::column_stride`.
  bool windows = false;         ///< `KvLayer::window`.
  bool layer_norm = false;      ///< `Norm::bias`.
  /// `QkvOp`'s norms of each head, and a `NormOp` that works in place.
  bool head_norms = false;
  bool gelu = false;
  bool ungated_ffn = false;  ///< A null `FfnOp::gate` or `GateOp::up`.
  bool ffn_out = false;      ///< `FfnOp::out`.
  bool int5 = false;         ///< `WeightFormat::int5`.
  /// `WeightFormat::int3`, and the members of `Matrix` from `scaling` on. Without it, the built-in
  /// kernels compute what needs such a matrix, on the threads of `shared_executor`.
  bool version_2_weights = false;
  /// Heads above 256, `AttentionOp::sinks`, `KvRow::lookahead`, the activations from `gelu_erf` on,
  /// and fused operations without a norm. It has the same fallback.
  bool version_2_operations = false;
  /// The built-in backend that reads an operation's `updates`. Any other never gets them, even if
  /// it copies these features: it computes adapters through its primitives, with the same result.
  const void* low_rank = nullptr;
};

/// The largest operation that will follow.
struct BackendLimits {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t experts = 0;  ///< How many a row may choose.
};

/// Calls come from one thread at a time, and each has finished when it returns.
/// Later releases add virtual functions only with a default body.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const noexcept = 0;
  virtual BackendFeatures features() const noexcept = 0;

  /// Allocates what operations within `limits` need, and returns its size in bytes. It may be
  /// called several times, as for a draft model; operations then keep within any one call's limits.
  virtual Result<std::size_t> reserve(const BackendLimits& limits);

  virtual Status embed(const EmbedOp& op) = 0;
  virtual Status norm(const NormOp& op) = 0;
  virtual Status linear(const LinearOp& op) = 0;
  virtual Status rope(const RopeOp& op) = 0;
  virtual Status gate(const GateOp& op) = 0;
  virtual Status kv_write(const KvWriteOp& op) = 0;
  virtual Status attention(const AttentionOp& op) = 0;

  /// Primitives that few models need. By default they run as plain loops on the calling thread.
  virtual Status dense(const DenseOp& op);
  virtual Status convolve(const ConvolutionOp& op);
  /// If this fails after it has written a state, the sequence may lose its tokens.
  virtual Status recur(const RecurrenceOp& op);

  /// The fused operations. By default they are made of the primitives above.
  virtual Status qkv(const QkvOp& op);
  virtual Status ffn(const FfnOp& op);
  virtual Status experts(const ExpertsOp& op);
  virtual Status logits(const LogitsOp& op);

  /// Threads that the library may borrow between operations, as to verify weights. With none, which
  /// is the default, it does such work on the calling thread.
  virtual Executor* shared_executor() const noexcept { return nullptr; }
};

/// A base for a backend that changes a few operations of another. It hands on only the primitives,
/// so the fused operations keep their default bodies and reach what is overridden.
class ForwardingBackend : public Backend {
 public:
  /// `inner` must not be null.
  explicit ForwardingBackend(std::shared_ptr<Backend> inner) noexcept : inner_(std::move(inner)) {}

  /// Returns the inner backend's features, so an override must handle or forward everything that
  /// they allow. `exact` is off, and so is any feature that a later release adds.
  BackendFeatures features() const noexcept override;
  Result<std::size_t> reserve(const BackendLimits& limits) override {
    return inner_->reserve(limits);
  }
  Executor* shared_executor() const noexcept override { return inner_->shared_executor(); }

  Status embed(const EmbedOp& op) override { return inner_->embed(op); }
  Status norm(const NormOp& op) override { return inner_->norm(op); }
  Status linear(const LinearOp& op) override { return inner_->linear(op); }
  Status rope(const RopeOp& op) override { return inner_->rope(op); }
  Status gate(const GateOp& op) override { return inner_->gate(op); }
  Status kv_write(const KvWriteOp& op) override { return inner_->kv_write(op); }
  Status attention(const AttentionOp& op) override { return inner_->attention(op); }
  Status dense(const DenseOp& op) override { return inner_->dense(op); }
  Status convolve(const ConvolutionOp& op) override { return inner_->convolve(op); }
  Status recur(const RecurrenceOp& op) override { return inner_->recur(op); }

 protected:
  Backend& inner() const noexcept { return *inner_; }

 private:
  std::shared_ptr<Backend> inner_;
};

struct BackendOptions {
  /// One of `available_isas()`, or "reference" for the plain backend that defines every result and
  /// also runs float models. By default the fastest.
  std::string isa{};
  std::size_t threads = 0;               ///< Includes the calling thread; 0 is `default_threads()`.
  std::shared_ptr<Executor> executor{};  ///< Used instead of threads of our own.
  bool low_priority = false;  ///< Its own threads give way to those of ordinary priority.
  LogSink log{};  ///< Warned of each kernel set that is passed over. Used during the call only.
};

/// One of the built-in backends. Its threads sleep while there is no work, and end with it.
/// Its kernels first compute some known answers. A set that gets one wrong gives way to the next;
/// if `isa` named it, or none is left, the call fails with `internal`.
Result<std::shared_ptr<Backend>> make_backend(const BackendOptions& options = {});

/// The kernel sets that this build has and this CPU runs, fastest first: "amx", "avx512-vnni",
/// "avx-vnni", "avx2" on x86; "neon-i8mm", "neon-dot", "neon" on Arm; "portable". On Linux, "amx"
/// needs a permission for the whole process, which the library requests only when `isa` names it.
Result<std::vector<std::string>> available_isas();

}  // namespace drywood
