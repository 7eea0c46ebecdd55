// The default bodies of `Backend`, and the choice of a built-in one.
#include <algorithm>

#include "backend/backends.hpp"
#include "base/cpu.hpp"
#include "base/error.hpp"
#include "base/thread_pool.hpp"
#include "codec/weights.hpp"

namespace drywood {
namespace {

/// Returns the normalized rows, which are the input itself if there is no norm.
const float* normalize(Backend& backend, const NormOp& op) {
  if (op.norm.gain.empty()) return op.in;
  unwrap(backend.norm(op));
  return op.out;
}

}  // namespace

Result<std::size_t> Backend::reserve(const BackendLimits& /*limits*/) { return std::size_t{0}; }

Status Backend::qkv(const QkvOp& op) {
  return guard([&] {
    const std::size_t rows = op.cache.rows.size();
    const std::size_t size = op.cache.head_size;
    const float* normed = normalize(*this, {op.norm, rows, op.in, op.scratch});
    float* keys = op.scratch + rows * op.query->columns;
    float* values = keys + rows * op.key->rows;
    unwrap(linear({op.query, rows, normed, op.queries, false, op.updates}));
    unwrap(linear({op.key, rows, normed, keys, false, op.updates}));
    unwrap(linear({op.value, rows, normed, values, false, op.updates}));
    const auto rotate = [&](const Norm& head_norm, std::size_t heads, float* data) {
      if (!head_norm.gain.empty()) unwrap(norm({head_norm, rows * heads, data, data}));
      if (op.pairs > 0) unwrap(rope({rows, heads, size, op.pairs, op.turns, data}));
    };
    rotate(op.query_norm, op.query->rows / size, op.queries);
    rotate(op.key_norm, op.cache.heads, keys);
    unwrap(kv_write({op.cache, keys, values}));
  });
}

Status Backend::ffn(const FfnOp& op) {
  return guard([&] {
    const float* normed = normalize(*this, {op.norm, op.rows, op.state, op.scratch});
    float* gated = op.scratch + op.rows * op.up->columns;
    const std::size_t count = op.rows * op.up->rows;
    float* up = op.gate != nullptr ? gated + count : nullptr;
    if (op.gate != nullptr) unwrap(linear({op.gate, op.rows, normed, gated, false, op.updates}));
    unwrap(linear({op.up, op.rows, normed, up != nullptr ? up : gated, false, op.updates}));
    unwrap(gate({count, gated, up, op.activation}));
    unwrap(linear({op.down, op.rows, gated, op.out != nullptr ? op.out : op.state,
                   op.out == nullptr, op.updates}));
  });
}

Status Backend::experts(const ExpertsOp& op) {
  return guard([&] {
    const FloatMode mode;
    const std::size_t hidden = op.experts.front().up->columns;
    const std::size_t width = op.experts.front().up->rows;
    float* in = op.scratch;
    float* out = in + op.rows * hidden;
    float* gated = out + op.rows * hidden;
    float* up = gated + op.rows * width;
    std::fill_n(op.out, op.rows * hidden, 0.0F);
    for (const ExpertRows& expert : op.experts) {
      const std::size_t rows = expert.rows.size();
      for (std::size_t r = 0; r < rows; ++r) {
        std::copy_n(op.in + expert.rows[r].index * hidden, hidden, in + r * hidden);
      }
      unwrap(linear({expert.gate, rows, in, gated}));
      unwrap(linear({expert.up, rows, in, up}));
      unwrap(gate({rows * width, gated, up, op.activation}));
      unwrap(linear({expert.down, rows, gated, out}));
      for (std::size_t r = 0; r < rows; ++r) {
        add_weighted(expert.rows[r], out + r * hidden, hidden, op.out);
      }
    }
  });
}

Status Backend::logits(const LogitsOp& op) {
  return guard([&] {
    const float* normed = normalize(*this, {op.norm, op.rows, op.in, op.scratch});
    unwrap(linear({op.head, op.rows, normed, op.out}));
  });
}

// Do not add new features to this list: a host's overrides that predate a feature cannot handle it.
BackendFeatures ForwardingBackend::features() const noexcept {
  using F = BackendFeatures;
  const F offered = inner_->features();
  F known;
  for (const auto feature :
       {&F::float_weights, &F::quantized_weights, &F::long_spans, &F::conditioning, &F::int8_kv,
        &F::f16_kv, &F::f32_kv, &F::column_strides, &F::windows, &F::layer_norm, &F::head_norms,
        &F::gelu, &F::ungated_ffn, &F::ffn_out, &F::int5}) {
    known.*feature = offered.*feature;
  }
  return known;
}

void embed_rows(const EmbedOp& op) noexcept {
  const FloatMode mode;
  for (std::size_t r = 0; r < op.tokens.size(); ++r) {
    codec::decode_row(*op.table, static_cast<std::size_t>(op.tokens[r]),
                      op.out + r * op.table->columns);
  }
}

std::shared_ptr<Backend> make_backend_from(std::span<const kernels::KernelSet* const> sets,
                                           const BackendOptions& options) {
  // Null stands for the reference backend.
  std::vector<const kernels::KernelSet*> candidates;
  std::string names;
  for (const kernels::KernelSet* set : sets) {
    if (options.isa.empty() || options.isa == set->name) candidates.push_back(set);
    names += format_text("{}, ", set->name);
  }
  if (options.isa == "reference") candidates.push_back(nullptr);
  if (candidates.empty()) {
    fail(ErrorCode::unsupported, "isa: {} does not run here. Choose from {}reference",
         quote(options.isa), names);
  }
  for (std::size_t i = 0;; ++i) {
    const auto make = [set = candidates[i]](std::shared_ptr<Executor> executor) {
      return set != nullptr ? make_cpu_backend(*set, std::move(executor))
                            : make_reference_backend(std::move(executor));
    };
    // The self-test runs on a separate backend, so that it neither uses the host's executor nor
    // leaves scratch memory behind.
    const std::shared_ptr<Backend> trial = make(choose_executor(nullptr, 1));
    const std::optional<std::string> wrong = run_self_test(*trial);
    if (!wrong) {
      return make(choose_executor(options.executor, options.threads, options.low_priority));
    }
    const std::string cause =
        format_text("the {} kernels failed their self-test ({})", trial->name(), *wrong);
    if (i + 1 == candidates.size()) {
      fail(ErrorCode::internal,
           "{}. Check the CPU's cooling, power and clock speed, and the compiler's flags", cause);
    }
    if (options.log) {
      options.log(LogLevel::warning, format_text("{}; trying {}", cause, candidates[i + 1]->name));
    }
  }
}

Result<std::shared_ptr<Backend>> make_backend(const BackendOptions& options) {
  return guard([&] {
    if (options.isa == "amx" && cpu_features().amx && !request_amx()) {
      fail(ErrorCode::unsupported,
           "isa: the system refuses amx. Linux needs version 5.16, and no thread with a signal "
           "stack below AT_MINSIGSTKSZ. Choose avx512-vnni");
    }
    return make_backend_from(kernels::runnable_kernels(), options);
  });
}

Result<std::vector<std::string>> available_isas() {
  return guard([] {
    std::vector<std::string> names;
    for (const kernels::KernelSet* set : kernels::runnable_kernels()) names.emplace_back(set->name);
    return names;
  });
}

}  // namespace drywood
