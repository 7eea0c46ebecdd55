#include "quantize/layer_fitter.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "quantize/pruning.hpp"

namespace drywood {
namespace {

/// Following all of the pull also fits noise, which more text lessens. Pruning leaves far more to
/// repair than noise can spoil.
float drift_share(const Description& source, const Description& draft, std::size_t tokens) {
  if (draft.ffn < source.ffn || draft.layers < source.layers) return 1;
  return std::max(0.5F, static_cast<float>(tokens) / static_cast<float>(tokens + 16384));
}

std::vector<float> pick_values(const float* values, std::span<const std::size_t> indices) {
  std::vector<float> picked;
  picked.reserve(indices.size());
  for (const std::size_t index : indices) picked.push_back(values[index]);
  return picked;
}

/// sum += leftᵀ right, which sums the outer products of their rows.
void add_outer_products(const DenseView& left, const DenseView& right, Grid& sum,
                        Executor& executor) {
  multiply_dense({transpose(left), right, sum[0], sum.columns, true}, executor);
}

}  // namespace

LayerFitter::LayerFitter(const FloatModel& source, const Sensitivities& sensitivities,
                         const Sequences& text, Draft& draft,
                         const std::shared_ptr<Executor>& executor)
    : source_(source),
      sensitivities_(sensitivities),
      draft_(draft),
      executor_(executor),
      length_(text.front().size()),
      float_state_(source.embed(text)),
      state_(float_state_),
      float_steps_(source.description(), length_, executor),
      steps_(draft.model().description, length_, executor),
      fitter_(draft, state_.rows,
              drift_share(source.description(), draft.model().description, state_.rows),
              *executor) {}

/// Calls `body` with the first row of each.
template <class Body>
void LayerFitter::for_sequences(const ProgressMeter& meter, const Body& body) {
  for (std::size_t first = 0; first < state_.rows; first += length_) {
    body(first);
    meter.report(stage_, first + length_, state_.rows);
  }
}

/// A token counts more where these matrices' errors cost more. Their gradients are single draws,
/// and following those fully would let a few tokens decide, so the weight is the cost's root.
void LayerFitter::weigh_tokens(std::size_t layer, std::initializer_list<std::string_view> roles) {
  const auto count = static_cast<double>(state_.rows);
  std::vector<double> weights(state_.rows, 1e-6);
  for (const std::string_view role : roles) {
    const std::vector<float>& traces =
        sensitivities_[matrix_index(source_.model(), {layer, role})].tokens;
    const double total = std::accumulate(traces.begin(), traces.end(), 1e-30);
    for (std::size_t t = 0; t < weights.size(); ++t) weights[t] += traces[t] / total * count;
  }
  double total = 0;
  for (double& weight : weights) total += weight = std::sqrt(weight);
  token_roots_.clear();
  for (const double weight : weights) {
    token_roots_.push_back(static_cast<float>(std::sqrt(weight / total * count)));
  }
}

/// Copies the rows of the sequence that starts at `first`, with their tokens' roots as factors.
void LayerFitter::weigh(std::size_t first, const float* in, Grid& out) const {
  for (std::size_t r = 0; r < length_; ++r, in += out.columns) {
    std::transform(in, in + out.columns, out[r],
                   [root = token_roots_[first + r]](float x) { return x * root; });
  }
}

void LayerFitter::drop_layer(std::size_t index, const ProgressMeter& meter) {
  stage_ = format_text("layers.{}", fitted_);
  const FloatLayer layer = source_.read_layer(index);
  for_sequences(meter, [&](std::size_t first) {
    float_steps_.run_layer(layer.weights, index, float_state_[first]);
  });
}

void LayerFitter::fit_layer(std::size_t index, const ProgressMeter& meter) {
  stage_ = format_text("layers.{}", fitted_);
  Layer layer{index, source_.read_layer(index), source_.model().weights.layers[index], {}};
  fit_half(layer, Half::attention, meter.part(0, 0.35));
  fit_half(layer, Half::ffn, meter.part(0.35, 1));
  ++fitted_;
}

void LayerFitter::fit_half(Layer& layer, Half half, const ProgressMeter& meter) {
  if (half == Half::attention) {
    weigh_tokens(layer.source_index, {"query", "key", "value"});
  } else {
    weigh_tokens(layer.source_index, {"up"});
  }
  const InputSums sums = sum_inputs(norm_of(layer.rounded, half), true, meter.part(0, 0.15));
  weigh_tokens(layer.source_index, {half == Half::ffn ? "down" : "output"});
  const Grid wanted = advance_float(layer, half, meter.part(0.15, 0.5));
  const std::vector<Buffer> tiles =
      fitter_.fit(sums.squares, readers_of(layer, half, sums.drift), meter.part(0.5, 0.55));
  fit_writer(layer, half, wanted, meter.part(0.55, 1));
}

LayerFitter::InputSums LayerFitter::sum_inputs(const Norm& norm, bool with_drift,
                                               const ProgressMeter& meter) {
  const std::size_t hidden = state_.columns;
  InputSums sums{Grid(hidden, hidden), with_drift ? Grid(hidden, hidden) : Grid()};
  Grid x(length_, hidden);
  Grid z(length_, hidden);
  for_sequences(meter, [&](std::size_t first) {
    steps_.norm(norm, state_[first], z[0]);
    weigh(first, z[0], z);
    add_outer_squares(z.view(), sums.squares, *executor_);
    if (!with_drift) return;
    steps_.norm(norm, float_state_[first], x[0]);
    weigh(first, x[0], x);
    for (std::size_t i = 0; i < x.values.size(); ++i) x.values[i] -= z.values[i];
    add_outer_products(x.view(), z.view(), sums.drift, *executor_);
  });
  mirror(sums.squares);
  return sums;
}

/// Takes the float state through this half, and chooses the channels to keep. Returns what the
/// writer should give, without its bias, to bring the quantized state to the same place.
Grid LayerFitter::advance_float(Layer& layer, Half half, const ProgressMeter& meter) {
  const LayerWeights& weights = layer.floats.weights;
  const Matrix& writer = writer_of(weights, half);
  const std::size_t ffn = draft_.model().description.ffn;
  const bool prunes = half == Half::ffn && ffn < writer.columns;
  Grid squares = prunes ? Grid(writer.columns, writer.columns) : Grid();
  Grid normed(length_, state_.columns);
  Grid mixed(length_, writer.columns);
  Grid wanted(state_.rows, state_.columns);
  for_sequences(meter, [&](std::size_t first) {
    float_steps_.norm(norm_of(weights, half), float_state_[first], normed[0]);
    float_steps_.mix(weights, layer.source_index, half, normed[0], mixed[0]);
    float_steps_.linear(writer, mixed[0], wanted[first]);
    if (prunes) {
      weigh(first, mixed[0], mixed);
      add_outer_squares(mixed.view(), squares, *executor_);
    }
    // A norm after the writer would distort any amends for the state's error.
    const float amends = source_.description().post_norms ? 0 : 1;
    std::copy_n(float_state_[first], normed.values.size(), normed[0]);
    float_steps_.join(weights, half, wanted[first], float_state_[first]);
    for (std::size_t r = 0; r < length_; ++r) {
      float* row = wanted[first + r];
      const float* state = state_[first + r];
      for (std::size_t c = 0; c < writer.rows; ++c) row[c] += amends * (normed[r][c] - state[c]);
      for (std::size_t c = 0; writer.bias != nullptr && c < writer.rows; ++c) {
        row[c] -= writer.bias[c];
      }
    }
  });
  if (prunes) {
    mirror(squares);
    const Sensitivity& down =
        sensitivities_[matrix_index(source_.model(), {layer.source_index, "down"})];
    layer.channels = choose_channels(layer.floats.down, squares, down.prices, ffn, *executor_);
  }
  return wanted;
}

Reader LayerFitter::make_reader(const TensorId& id, Grid weights, Matrix& rounded) const {
  const std::size_t index = matrix_index(draft_.model(), id);
  const Sensitivity& sensitivity = sensitivities_[draft_.source_index(index)];
  double all = 1e-30;
  double later = 0;
  for (std::size_t t = 0; t < sensitivity.tokens.size(); ++t) {
    all += sensitivity.tokens[t];
    if (t % length_ != 0) later += sensitivity.tokens[t];
  }
  return {index,
          std::move(weights),
          {},
          sensitivity.prices,
          sensitivities_.blocks(draft_.source_index(index)),
          later / all,
          &rounded};
}

void LayerFitter::add_pull(Reader& reader, const Grid& drift) const {
  Grid& pull = reader.pull = Grid(reader.weights.rows, reader.weights.columns);
  multiply_dense({reader.weights.view(), drift.view(), pull[0], pull.columns}, *executor_);
}

std::vector<Reader> LayerFitter::readers_of(Layer& layer, Half half, const Grid& drift) {
  std::vector<Reader> readers;
  const auto add = [&](std::string_view role, Grid& weights, Matrix& rounded) {
    readers.push_back(make_reader({fitted_, role}, std::move(weights), rounded));
  };
  const auto replace_bias = [&](Reader& reader, const auto& make) {
    if (reader.rounded->bias == nullptr) return;
    TensorId id = draft_.model().matrices[reader.index].id;
    id.bias = true;
    reader.rounded->bias = draft_.replace_vector(id, make(reader.rounded->bias));
  };
  if (half == Half::attention) {
    add("query", layer.floats.query, layer.rounded.query);
    add("key", layer.floats.key, layer.rounded.key);
    add("value", layer.floats.value, layer.rounded.value);
  } else {
    if (!source_.description().ungated_ffn) add("gate", layer.floats.gate, layer.rounded.gate);
    add("up", layer.floats.up, layer.rounded.up);
  }
  if (half == Half::attention && source_.description().scale_by_layer) {
    // The attention scale goes by the layer's number, which falls when earlier layers are dropped.
    const float factor =
        static_cast<float>(fitted_ + 1) / static_cast<float>(layer.source_index + 1);
    Reader& query = readers.front();
    for (float& weight : query.weights.values) weight *= factor;
    replace_bias(query, [&](const float* bias) {
      std::vector<float> scaled(bias, bias + query.weights.rows);
      for (float& value : scaled) value *= factor;
      return scaled;
    });
  }
  for (Reader& reader : readers) {
    if (!layer.channels.empty()) {
      reader.weights = pick_rows(reader.weights, layer.channels);
      reader.blocks = {};
      reader.prices = pick_values(reader.prices.data(), layer.channels);
      replace_bias(reader, [&](const float* bias) { return pick_values(bias, layer.channels); });
    }
    add_pull(reader, drift);
  }
  return readers;
}

/// Also takes the quantized state through this half.
void LayerFitter::fit_writer(Layer& layer, Half half, const Grid& wanted,
                             const ProgressMeter& meter) {
  const bool ffn = half == Half::ffn;
  Grid weights = std::move(ffn ? layer.floats.down : layer.floats.output);
  if (!layer.channels.empty()) weights = pick_columns(weights, layer.channels);
  Matrix& rounded = ffn ? layer.rounded.down : layer.rounded.output;
  std::vector<Reader> readers;
  Reader& writer = readers.emplace_back(
      make_reader({fitted_, ffn ? "down" : "output"}, std::move(weights), rounded));

  const std::size_t width = writer.weights.columns;
  Grid mixed(state_.rows, width);
  Grid squares(width, width);
  Grid& pull = writer.pull = Grid(state_.columns, width);
  Grid rows(length_, state_.columns);
  Grid z(length_, width);
  for_sequences(meter.part(0, 0.8), [&](std::size_t first) {
    steps_.norm(norm_of(layer.rounded, half), state_[first], rows[0]);
    steps_.mix(layer.rounded, fitted_, half, rows[0], mixed[first]);
    weigh(first, mixed[first], z);
    weigh(first, wanted[first], rows);
    add_outer_squares(z.view(), squares, *executor_);
    add_outer_products(rows.view(), z.view(), pull, *executor_);
  });
  mirror(squares);
  multiply_dense({writer.weights.view(), squares.view(), pull[0], width, true, -1}, *executor_);

  const std::vector<Buffer> tiles = fitter_.fit(squares, std::move(readers), meter.part(0.8, 0.9));
  for_sequences(meter.part(0.9, 1), [&](std::size_t first) {
    steps_.linear(rounded, mixed[first], rows[0]);
    steps_.join(layer.rounded, half, rows[0], state_[first]);
  });
}

void LayerFitter::fit_head(const ProgressMeter& meter) {
  const bool tied = source_.description().tied_head;
  stage_ = source_.head().name();
  token_roots_.assign(state_.rows, 1);
  InputSums sums = sum_inputs(source_.model().weights.final_norm, !tied, meter.part(0, 0.1));
  float_state_ = state_ = {};
  Matrix rounded;
  std::vector<Reader> readers;
  Reader& head =
      readers.emplace_back(make_reader(source_.head(), source_.read(source_.head()), rounded));
  if (tied) {
    // A row is looked up about as often as it is predicted, which is about what its price says.
    const Grid& lookups = sensitivities_[draft_.source_index(head.index)].lookups;
    const float factor = static_cast<float>(token_roots_.size()) /
                         std::accumulate(head.prices.begin(), head.prices.end(), 0.0F);
    for (std::size_t i = 0; i < lookups.values.size(); ++i) {
      sums.squares.values[i] += factor * lookups.values[i];
    }
  } else {
    add_pull(head, sums.drift);
  }
  fitter_.fit(sums.squares, std::move(readers), meter.part(0.1, 1));
}

}  // namespace drywood
