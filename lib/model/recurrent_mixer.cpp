#include "model/recurrent_mixer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/backends.hpp"
#include "base/error.hpp"

namespace drywood {

RecurrentMixer::RecurrentMixer(const ModelConfig& config, Backend& backend,
                               ElementwiseOps& elementwise, const Buffers& buffers,
                               std::size_t max_rows)
    : backend_(backend),
      elementwise_(elementwise),
      buffers_(buffers),
      capacity_(capacity(max_rows)) {
  for (const LayerSpec& layer : config.layers) {
    if (!layer.is_recurrent()) continue;
    zeros_.resize(std::max(zeros_.size(), layer.recurrent.channels()));
    for (auto* list : {&rows_, &windows_, &decays_, &strengths_}) {
      list->reserve(capacity_ * layer.recurrent.taps);
    }
    runs_.reserve(max_rows);
  }
}

// Passes are taken together as long as their rows fit the buffers, which is nearly always.
void RecurrentMixer::mix(const Step& step, std::span<const kv::StatePass> passes) {
  const RecurrentSpec& spec = step.layer.recurrent;
  std::size_t first_row = 0;
  while (!passes.empty()) {
    for (auto* list : {&rows_, &windows_, &decays_, &strengths_}) list->clear();
    runs_.clear();
    std::size_t room = capacity_;
    std::size_t row = first_row;
    for (const kv::StatePass& pass : passes) {
      if (pass.end - pass.from > room) break;
      room -= pass.end - pass.from;
      list_rows(step, pass, std::exchange(row, row + pass.end - pass.first));
    }
    float* out = step.out + first_row * spec.value_width();
    step.layer.mixer == Mixer::convolution ? convolve(step, 0, spec.channels(), out)
                                           : recur(step, out);
    const float* const* rows = rows_.data();
    for (const kv::StatePass& pass : passes.first(runs_.size())) {
      save_history(step, pass, std::exchange(rows, rows + spec.taps - 1 + pass.end - pass.from));
      log(step, pass, std::exchange(first_row, first_row + pass.end - pass.first));
    }
    passes = passes.subspan(runs_.size());
  }
}

// A logged row holds the input of the convolution, then the decays, then the strengths.
void RecurrentMixer::list_rows(const Step& step, const kv::StatePass& pass, std::size_t first_row) {
  const RecurrentSpec& spec = step.layer.recurrent;
  const bool recurs = step.layer.mixer != Mixer::convolution;
  const std::size_t channels = spec.channels();
  const std::size_t heads = spec.value_heads;
  for (std::size_t i = 0; i + 1 < spec.taps; ++i) {
    rows_.push_back(pass.pages != nullptr ? floats_at(pass.pages, step.places->history[i])
                                          : zeros_.data());
  }
  for (std::size_t position = pass.from; position < pass.end; ++position) {
    const bool replayed = position < pass.first;
    const std::size_t row = first_row + position - pass.first;
    const float* in =
        replayed ? pass.memory->log_row(*step.places, position) : step.in + row * channels;
    rows_.push_back(in);
    if (replayed && !recurs) continue;
    windows_.insert(windows_.end(), rows_.end() - static_cast<std::ptrdiff_t>(spec.taps),
                    rows_.end());
    if (!recurs) continue;
    decays_.push_back(replayed ? in + channels : step.decays + row * heads);
    strengths_.push_back(replayed ? in + channels + heads : step.strengths + row * heads);
  }
  runs_.push_back({pass.end - pass.from, pass.first - pass.from, pass.pages,
                   std::span(pass.saves).first(pass.save_count)});
}

void RecurrentMixer::convolve(const Step& step, std::size_t first, std::size_t channels,
                              float* out) {
  if (windows_.empty()) return;
  const RecurrentSpec& spec = step.layer.recurrent;
  const bool plain = step.layer.mixer == Mixer::convolution;
  unwrap(backend_.convolve({.rows = windows_.size() / spec.taps,
                            .taps = spec.taps,
                            .inputs = windows_.data(),
                            .width = spec.channels(),
                            .weights = step.weights.convolution.values.data(),
                            .bias = step.weights.convolution.bias,
                            .first = first,
                            .channels = channels,
                            .activation = plain ? Activation::identity : Activation::silu,
                            .out = out}));
}

// The delta rule's channels are queries, keys and values. Mamba's are values, keys and queries.
void RecurrentMixer::recur(const Step& step, float* out) {
  const RecurrentSpec& spec = step.layer.recurrent;
  const bool delta = step.layer.mixer == Mixer::gated_delta;
  const std::size_t both = 2 * spec.key_width();
  float* const keys = buffers_.keys;
  convolve(step, delta ? 0 : spec.value_width(), both, keys);
  convolve(step, delta ? both : 0, spec.value_width(), buffers_.values);
  if (delta) {
    unwrap(backend_.norm({step.weights.key_norm, decays_.size() * 2 * spec.key_heads, keys, keys}));
  }
  elementwise_.gather(decays_, spec.value_heads, buffers_.decays);
  elementwise_.gather(strengths_, spec.value_heads, buffers_.strengths);
  unwrap(backend_.recur(
      {.delta_rule = delta,
       .key_heads = spec.key_heads,
       .key_size = spec.key_size,
       .value_heads = spec.value_heads,
       .value_size = spec.value_size,
       .tiled_heads = spec.tiled_heads,
       .slices = step.places != nullptr ? step.places->slices : std::span<const StatePlace>(),
       .runs = runs_,
       .queries = keys + (delta ? 0 : spec.key_width()),
       .keys = keys + (delta ? spec.key_width() : 0),
       .key_stride = both,
       .values = buffers_.values,
       .decays = buffers_.decays,
       .strengths = buffers_.strengths,
       .skip = delta ? nullptr : step.weights.skip.data(),
       .out = out}));
}

// The state that was read is written last, since `rows` may point into it.
void RecurrentMixer::save_history(const Step& step, const kv::StatePass& pass,
                                  const float* const* rows) {
  const RecurrentSpec& spec = step.layer.recurrent;
  for (const bool in_place : {false, true}) {
    for (const StateRun::Save& save : std::span(pass.saves).first(pass.save_count)) {
      for (std::size_t i = 0; i + 1 < spec.taps && in_place == (save.pages == pass.pages); ++i) {
        std::copy_n(rows[save.rows + i], spec.channels(),
                    floats_at(save.pages, step.places->history[i]));
      }
    }
  }
}

void RecurrentMixer::log(const Step& step, const kv::StatePass& pass, std::size_t first_row) {
  const RecurrentSpec& spec = step.layer.recurrent;
  for (std::size_t position = std::max(pass.first, pass.log_from); position < pass.end;
       ++position) {
    float* entry = pass.memory->log_row(*step.places, position);
    const auto put = [&](const float* rows, std::size_t width) {
      const float* row = rows + (first_row + position - pass.first) * width;
      if (pass.log_differs == nullptr) {
        std::copy_n(row, width, entry);
      } else if (std::memcmp(row, entry, width * sizeof(float)) != 0) {
        *pass.log_differs = true;
      }
      entry += width;
    };
    put(step.in, spec.channels());
    if (step.layer.mixer == Mixer::convolution) continue;
    put(step.decays, spec.value_heads);
    put(step.strengths, spec.value_heads);
  }
}

}  // namespace drywood
