#include "backend/comparing_backend.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/backends.hpp"
#include "base/error.hpp"

namespace drywood {
namespace {

/// The layer's part of each page that holds one of the rows.
class WrittenPages {
 public:
  explicit WrittenPages(const KvLayer& cache) : size_(cache.heads * cache.head_bytes) {
    for (const KvRow& row : cache.rows) {
      std::byte* part = row.pages[row.position / cache.page_tokens] + cache.offset;
      if (parts_.empty() || parts_.back() != part) parts_.push_back(part);
    }
  }

  std::vector<std::byte> copy() const {
    std::vector<std::byte> bytes;
    for (const std::byte* part : parts_) bytes.insert(bytes.end(), part, part + size_);
    return bytes;
  }

  void restore(std::span<const std::byte> bytes) const noexcept {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      std::ranges::copy(bytes.subspan(i * size_, size_), parts_[i]);
    }
  }

 private:
  std::size_t size_;
  std::vector<std::byte*> parts_;
};

}  // namespace

ComparingBackend::ComparingBackend(std::shared_ptr<Backend> candidate,
                                   std::optional<double> tolerance)
    : ForwardingBackend(std::move(candidate)),
      reference_(unwrap(make_backend({.isa = "reference"}))),
      tolerance_(tolerance) {}

Result<std::size_t> ComparingBackend::reserve(const BackendLimits& limits) {
  const Result<std::size_t> reserved = reference_->reserve(limits);
  return reserved ? inner().reserve(limits) : reserved;
}

void ComparingBackend::compare(const Rows& found, std::span<const float> expected,
                               std::span<const float> before) const {
  for (std::size_t row = 0; row < found.count; ++row) {
    double error = 0;
    double length = 0;
    for (std::size_t i = row * found.width; i < (row + 1) * found.width; ++i) {
      const float value = found.data[i];
      if (!tolerance_ &&
          std::bit_cast<std::uint32_t>(value) != std::bit_cast<std::uint32_t>(expected[i])) {
        fail(ErrorCode::invalid_argument,
             "{}: expected {} at column {} of row {} of {}, found {}. A backend that gives other "
             "bits must not declare itself exact",
             found.operation, expected[i], i % found.width, row, found.count, value);
      }
      const double wanted = expected[i];
      const double change = wanted - (found.added_to ? before[i] : 0);
      error += (value - wanted) * (value - wanted);
      length += change * change;
    }
    if (tolerance_ && !(error <= *tolerance_ * *tolerance_ * length)) {
      fail(ErrorCode::invalid_argument,
           "{}: expected a relative error of at most {} in row {} of {}, found {:.3g}",
           found.operation, *tolerance_, row, found.count, std::sqrt(error / length));
    }
  }
}

template <class Op>
Status ComparingBackend::run_both(Status (Backend::*call)(const Op&), const Op& op,
                                  const Rows& out) {
  if (!should_compare()) return (inner().*call)(op);
  return guard([&] {
    const std::span<float> results(out.data, out.count * out.width);
    const std::vector<float> before(results.begin(), results.end());
    unwrap((*reference_.*call)(op));
    const std::vector<float> expected(results.begin(), results.end());
    std::ranges::copy(before, results.begin());
    unwrap((inner().*call)(op));
    compare(out, expected, before);
  });
}

Status ComparingBackend::embed(const EmbedOp& op) {
  return run_both(&Backend::embed, op, {"embed", op.out, op.tokens.size(), op.table->columns});
}

Status ComparingBackend::norm(const NormOp& op) {
  return run_both(&Backend::norm, op, {"norm", op.out, op.rows, op.norm.gain.size()});
}

Status ComparingBackend::linear(const LinearOp& op) {
  return run_both(&Backend::linear, op,
                  {"linear", op.out, op.rows, op.weights->rows, op.accumulate});
}

Status ComparingBackend::attention(const AttentionOp& op) {
  const Rows out{"attention", op.out, op.cache.rows.size(), op.heads * op.cache.head_size};
  // A real sliding window is longer than the check's context, so a short one is compared too.
  if (constexpr std::size_t short_window = 21; op.cache.window > short_window && to_compare_ != 0) {
    AttentionOp narrow = op;
    narrow.cache.window = short_window;
    if (Status status = run_both(&Backend::attention, narrow, out); !status) return status;
  }
  return run_both(&Backend::attention, op, out);
}

Status ComparingBackend::rope(const RopeOp& op) {
  return run_both(&Backend::rope, op, {"rope", op.data, op.rows, op.heads * op.head_size});
}

Status ComparingBackend::gate(const GateOp& op) {
  return run_both(&Backend::gate, op, {"gate", op.gate, 1, op.count});
}

Status ComparingBackend::dense(const DenseOp& op) {
  return run_both(&Backend::dense, op, {"dense", op.out, op.rows, op.weights.size() / op.inputs});
}

Status ComparingBackend::convolve(const ConvolutionOp& op) {
  return run_both(&Backend::convolve, op, {"convolve", op.out, op.rows, op.channels});
}

// A state may be saved over the one that is read, so it is put back between the two runs.
Status ComparingBackend::recur(const RecurrenceOp& op) {
  if (!should_compare()) return inner().recur(op);
  return guard([&] {
    std::size_t rows = 0;
    std::vector<std::span<float>> written;
    for (const StateRun& run : op.runs) {
      rows += run.rows - run.replayed;
      for (const StateRun::Save& save : run.saves) {
        for (const StatePlace& place : op.slices) {
          written.emplace_back(floats_at(save.pages, place), op.key_size * codec::lanes);
        }
      }
    }
    const std::size_t width = op.value_heads * op.value_size;
    written.emplace_back(op.out, rows * width);
    std::vector<std::vector<float>> kept;
    kept.reserve(written.size());
    for (const std::span<float> part : written) kept.emplace_back(part.begin(), part.end());
    unwrap(reference_->recur(op));
    for (std::size_t i = 0; i < kept.size(); ++i) std::ranges::swap_ranges(written[i], kept[i]);
    unwrap(inner().recur(op));
    compare({"recur", op.out, rows, width}, kept.back());
    for (std::size_t i = 0; i + 1 < kept.size(); ++i) {
      compare({"recur, in the state", written[i].data(), 1, written[i].size()}, kept[i]);
    }
  });
}

Status ComparingBackend::experts(const ExpertsOp& op) {
  return run_both(&Backend::experts, op,
                  {"experts", op.out, op.rows, op.experts.front().down->rows});
}

Status ComparingBackend::ffn(const FfnOp& op) {
  const bool adds = op.out == nullptr;
  return run_both(&Backend::ffn, op,
                  {"ffn", adds ? op.state : op.out, op.rows, op.down->rows, adds});
}

Status ComparingBackend::logits(const LogitsOp& op) {
  return run_both(&Backend::logits, op, {"logits", op.out, op.rows, op.head->rows});
}

// Quantized pages cannot be compared within a tolerance, so the attention output that the reference
// backend computes from them is compared instead.
std::vector<float> ComparingBackend::read_through_attention(const QkvOp& op, const float* queries) {
  const std::size_t size = op.cache.head_size;
  std::vector<float> out(op.cache.rows.size() * op.query->rows);
  unwrap(reference_->attention({op.cache, op.query->rows / size,
                                1 / std::sqrt(static_cast<float>(size)), queries, out.data()}));
  return out;
}

Status ComparingBackend::qkv(const QkvOp& op) {
  if (!should_compare()) return inner().qkv(op);
  return guard([&] {
    const std::size_t rows = op.cache.rows.size();
    const std::size_t width = op.query->rows;
    const WrittenPages pages(op.cache);
    const std::vector<std::byte> before = pages.copy();
    std::vector<float> queries(rows * width);
    QkvOp twin = op;
    twin.queries = queries.data();
    unwrap(reference_->qkv(twin));
    const std::vector<std::byte> written = pages.copy();
    const std::vector<float> attended = read_through_attention(op, queries.data());

    pages.restore(before);
    unwrap(inner().qkv(op));
    compare({"qkv, in the queries", op.queries, rows, width}, queries);
    if (!tolerance_ && pages.copy() != written) {
      fail(ErrorCode::invalid_argument, "qkv, in the pages: the bytes of {} rows differ", rows);
    }
    compare({"qkv, in the pages", read_through_attention(op, queries.data()).data(), rows, width},
            attended);
  });
}

}  // namespace drywood
