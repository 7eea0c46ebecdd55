#include "quantize/encoder_quantizer.hpp"

#include <algorithm>
#include <cmath>

#include "base/cpu.hpp"
#include "codec/tile_writer.hpp"
#include "model/dw_model.hpp"
#include "model/encoder.hpp"
#include "quantize/encoder_texts.hpp"
#include "quantize/feedback_rounding.hpp"
#include "quantize/round_model.hpp"
#include "quantize/widths.hpp"
#include "tune/products.hpp"
#include "tune/row_math.hpp"

namespace drywood {
namespace {

/// A model with more weights in its layers gets 8 bits without a trial of 6, and less text.
constexpr std::uint64_t most_tried_weights = 128'000'000;
/// One with more than this is only rounded, because the fit holds all its results in memory.
constexpr std::uint64_t most_fitted_weights = 1'500'000'000;
/// For the worst held-out text. A user's worst is among more texts, and so may be worse.
constexpr float least_cosine = 0.9993F;
constexpr float damping = 0.1F;
constexpr std::size_t fitted_span = 128;

/// Runs a float model exactly, at 12 bits. Once it has a plan, it fits each matrix when the pass
/// first reaches it, to the inputs that the rounded matrices before it give, and then uses that.
class FittingBackend final : public ForwardingBackend {
 public:
  FittingBackend(const FloatModel& source, const std::shared_ptr<Executor>& executor)
      : ForwardingBackend(unwrap(make_backend({.executor = executor}))),
        source_(source),
        executor_(*executor) {
    const ModelImpl& model = source.model();
    for (std::size_t i = 0; i < model.weights.layers.size(); ++i) {
      const auto add = [&](const MatrixRole& role) {
        ids_.emplace(&(model.weights.layers[i].*role.member), TensorId{i, role.name});
      };
      for (const MatrixRole& role : input_roles) add(role);
      for (const Sublayer sublayer : sublayers) add(output_role(sublayer));
    }
  }

  std::string_view name() const noexcept override { return "fitting"; }

  /// The next pass gives data and column factors to the matrices of `plan` and of `narrow`, which
  /// may be empty. Those last as long as this.
  void start_fitting(ModelImpl& plan, std::span<NamedMatrix> narrow, const ProgressMeter& meter) {
    plan_ = &plan;
    narrow_ = narrow;
    meter_ = meter;
  }

  Status embed(const EmbedOp& op) override {
    const bool positions = op.table == &source_.model().weights.positions;
    const std::size_t table = source_.index_of({{}, positions ? "positions" : "embedding"});
    for (std::size_t r = 0; r < op.tokens.size(); ++r) {
      source_.read_row(table, static_cast<std::size_t>(op.tokens[r]),
                       op.out + r * op.table->columns);
    }
    return {};
  }

  Status linear(const LinearOp& op) override {
    const TensorId& id = ids_.at(op.weights);
    LinearOp own = op;
    if (plan_ == nullptr) {
      const FloatMatrix values = source_.read(id);
      const Matrix matrix = values.matrix(op.weights->bias);
      own.weights = &matrix;
      tune::PackedProducts(tune::Precision::bits12, executor_).forward(own);
      return {};
    }
    Matrix& target = plan_->matrices[source_.index_of(id)].matrix;
    if (target.data == nullptr) fit_readers(id, {op.in, op.rows, target.columns, target.columns});
    target.bias = op.weights->bias;
    own.weights = &target;
    return inner().linear(own);
  }

 private:
  /// Fits a matrix, and all others that read the same input.
  void fit_readers(const TensorId& first, const DenseView& in) {
    const std::optional<Sublayer> fed = sublayer_fed_by(first.role);
    std::vector<std::pair<std::size_t, FloatMatrix>> readers;
    std::vector<float> energies(in.columns);
    for (std::size_t i = 0; i < plan_->matrices.size(); ++i) {
      const TensorId& id = plan_->matrices[i].id;
      if (id != first && !(fed && id.layer == first.layer && sublayer_fed_by(id.role) == fed))
        continue;
      const FloatMatrix& weights = readers.emplace_back(i, source_.read(id)).second;
      for (std::size_t r = 0; r < weights.rows; ++r) {
        for (std::size_t c = 0; c < in.columns; ++c) {
          energies[c] += weights[r][c] * weights[r][c] / static_cast<float>(weights.rows);
        }
      }
    }
    FloatMatrix sums(in.columns, in.columns);
    add_gram_blocks(tune::PackedMatrix(transpose(in), tune::Precision::bits7, executor_),
                    in.columns, sums[0], executor_);
    symmetrize(sums);
    const Hessian hessian(sums, damping, energies, executor_);
    const Conditioning conditioning(hessian, energies, false, executor_);
    const float* factors = factors_.emplace_back(conditioning.column_factors).data();
    for (const auto& reader : readers) {
      const FloatMatrix& weights = reader.second;
      const RowOrder order(weights, std::vector<float>(weights.rows, 1), {}, executor_);
      const auto report = [&](std::size_t) {
        meter_.report(first.name(), reader.first, plan_->matrices.size());
      };
      const auto round = [&](Matrix& matrix) {
        matrix.span = fitted_span;
        matrix.column_factors = factors;
        std::byte* tiles = tiles_.emplace_back(codec::tile_bytes(matrix)).data();
        FeedbackRounder(matrix, hessian, conditioning)
            .round(weights, order, tiles, executor_, report);
        codec::attach_tiles(matrix, tiles);
      };
      round(plan_->matrices[reader.first].matrix);
      if (!narrow_.empty()) round(narrow_[reader.first].matrix);
    }
  }

  const FloatModel& source_;
  Executor& executor_;
  std::map<const Matrix*, TensorId> ids_;
  ModelImpl* plan_ = nullptr;
  std::span<NamedMatrix> narrow_;
  ProgressMeter meter_;
  std::vector<Buffer> tiles_;
  std::vector<std::vector<float>> factors_;
};

/// The vectors of texts, with the length 1.
std::vector<float> unit_vectors(const ModelImpl& model, Backend& backend, KvType kv_type,
                                const EncoderTexts& texts) {
  Encoder encoder(model, backend, kv_type, texts.rows());
  const std::span<const float> encoded = encoder.encode(texts.inputs());
  std::vector<float> vectors(encoded.begin(), encoded.end());
  const std::size_t width = vectors.size() / texts.inputs().size();
  for (std::size_t at = 0; at < vectors.size(); at += width)
    normalize_length({&vectors[at], width});
  return vectors;
}

float worst_cosine(std::span<const float> a, std::span<const float> b, std::size_t width) {
  float worst = 1;
  for (std::size_t at = 0; at < a.size(); at += width)
    worst = std::min(worst, tune::dot(&a[at], &b[at], width));
  return worst;
}

/// The matrices of the layers, those first whose rounding costs most for their size. Errors in the
/// last layers and in the values reach the vector most directly, and those in scores least.
std::vector<std::size_t> widening_order(const ModelImpl& model) {
  std::vector<std::pair<double, std::size_t>> costs;
  for (std::size_t i = 0; i < model.matrices.size(); ++i) {
    const TensorId& id = model.matrices[i].id;
    if (!id.layer) continue;
    const double depth = ProgressMeter::fraction(*id.layer + 1, model.config.layers.size());
    const double role = id.role == "value" || id.role == "output" ? 4
                        : id.role == "query" || id.role == "key"  ? 0.5
                        : id.role == "down"                       ? 1
                                                                  : 1.5;
    costs.emplace_back(-role * (1 + 4 * depth * depth * depth), i);
  }
  std::ranges::sort(costs);
  std::vector<std::size_t> order;
  order.reserve(costs.size());
  for (const auto& cost : costs) order.push_back(cost.second);
  return order;
}

/// Puts as many of the `narrow` matrices into the plan as leave `is_close` true, in eighths.
void choose_widths(ModelImpl& plan, std::span<const NamedMatrix> narrow,
                   const std::function<bool()>& is_close) {
  constexpr std::size_t steps = 8;
  const std::vector<NamedMatrix> wide = plan.matrices;
  const std::vector<std::size_t> order = widening_order(plan);
  for (std::size_t step = 0; step <= steps; ++step) {
    for (std::size_t i = 0; i < order.size(); ++i) {
      plan.matrices[order[i]] = i < order.size() * step / steps ? wide[order[i]] : narrow[order[i]];
    }
    if (is_close()) return;
  }
  plan.config.kv_type = KvType::f16;
}

/// Returns more than any limit for a model with experts or per-layer inputs, which cannot be
/// fitted.
std::uint64_t weights_to_fit(const ModelImpl& model) {
  std::uint64_t weights = 0;
  for (const auto& [id, matrix, stored] : model.matrices) {
    if (id.part) return UINT64_MAX;
    if (id.layer) weights += matrix.rows * matrix.columns;
  }
  return weights;
}

}  // namespace

QuantizeReport quantize_encoder(const FloatModel& source, const std::filesystem::path& output,
                                const QuantizeOptions& options,
                                const std::shared_ptr<Executor>& executor,
                                const ProgressCallback& progress) {
  const FloatMode mode;
  const ModelImpl& model = source.model();
  const PoolingSpec& spec = require_pooling(model);
  const ProgressMeter meter(progress);
  const std::uint64_t weights = weights_to_fit(model);
  const bool fits = options.effort != Effort::fast && weights <= most_fitted_weights;
  // The scores of documents that miss a query lie so close together that their order needs 8 bits.
  const bool tries_narrow =
      fits && options.bits == 0 && weights <= most_tried_weights && !spec.scores_pairs;
  ModelImpl plan =
      with_widths(model, {.bits = options.bits != 0 ? options.bits : 8,
                          .head_bits = options.head_bits != 0 ? options.head_bits : 8});
  if (!tries_narrow) plan.config.kv_type = KvType::f16;  // Nothing will show whether int8 would do.
  if (!fits) return report_on(plan, write_rounded(source, plan, output, *executor, meter));

  FittingBackend backend(source, executor);
  std::vector<NamedMatrix> narrow;
  const EncoderTexts held_out(model, 1024, true);
  std::vector<float> wanted;
  if (tries_narrow) {
    meter.report("measuring", 0, 1);
    wanted = unit_vectors(model, backend, KvType::f16, held_out);
    narrow = with_widths(model, {.bits = 6}).matrices;
  }
  const EncoderTexts texts(model, tries_narrow ? 4096 : 2048, false);
  backend.start_fitting(plan, narrow, meter.part(0, 0.9));
  Encoder(model, backend, KvType::f16, texts.rows()).run_all_rows(texts.inputs());
  if (tries_narrow) {
    choose_widths(plan, narrow, [&] {
      meter.part(0.9, 1).report("measuring", 0, 1);
      return worst_cosine(wanted, unit_vectors(model, backend, plan.config.kv_type, held_out),
                          spec.dimensions(model.config.hidden)) >= least_cosine;
    });
  }

  const auto write = [&](std::size_t index, std::span<std::byte> tiles) {
    const auto& [id, matrix, stored] = plan.matrices[index];
    const ProgressMeter part = meter.part(0.9, 1).step(index, plan.matrices.size());
    if (!id.layer)
      return round_matrix(source, index, matrix, tiles.data(), *executor, part, "writing");
    std::copy_n(matrix.data, tiles.size(), tiles.begin());
    part.report("writing", 1, 1);
  };
  return report_on(plan, write_dw(output, plan, write));
}

}  // namespace drywood
