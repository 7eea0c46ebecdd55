#include "model/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.hpp"
#include "base/exact_math.hpp"

namespace drywood {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;
constexpr const char* original_key = "original_max_position_embeddings";

std::string rope_kind(const RopeConfig& source) {
  const JsonField& rope = source.parameters;
  if (rope["full_attention"] || rope["sliding_attention"]) {
    rope.expected("one set of parameters for all layers");
  }
  if (!rope["rope_type"] && !rope["type"] &&
      (rope["factor"].number_or(1) != 1 || rope["long_factor"])) {
    fail(ErrorCode::corrupt,
         "{}: it has a factor, but no rope_type to say how that applies. Add one", rope.where());
  }
  const std::string kind = rope["rope_type"].string_or(rope["type"].string_or("default"));
  return source.phi && (kind == "su" || kind == "yarn") ? "longrope" : kind;
}

/// A key that `rope_scaling` may leave to `rope_parameters`, as when a user adds YaRN to a config.
JsonField nested_key(const RopeConfig& source, std::string_view key) {
  const JsonField own = source.parameters[key];
  return own ? own : source.config["rope_parameters"][key];
}

/// The context that the model was trained with, before RoPE scaling extended it.
std::size_t original_context(const RopeConfig& source) {
  return size_or(source.config[original_key], max_context,
                 size_or(source.parameters[original_key], max_context, source.context));
}

double scaling_factor(const RopeConfig& source) {
  const JsonField factor = source.parameters["factor"];
  return factor
             ? positive_float(factor)
             : static_cast<double>(source.context) / static_cast<double>(original_context(source));
}

std::size_t rotated_pairs(const RopeConfig& source, std::size_t head_size) {
  const JsonField nested = nested_key(source, "partial_rotary_factor");
  const JsonField field = nested ? nested : source.config["partial_rotary_factor"];
  const double fraction = field.number_or(source.rotated_share.value_or(1));
  if (fraction == 1) return head_size / 2;
  if (!source.rotated_share && rope_kind(source) != "proportional") {
    fail(ErrorCode::unsupported, "{}: a factor other than 1 is not supported for this family",
         field.where());
  }
  const auto channels =
      static_cast<std::size_t>(static_cast<double>(head_size) * std::clamp(fraction, 0.0, 1.0));
  if (fraction > 1 || channels == 0 || channels % 2 != 0) {
    field.expected(format_text("a share of the {} channels that is an even number", head_size));
  }
  return channels / 2;
}

/// Blends the frequency, with the weight `kept`, with the frequency divided by `factor`.
void interpolate(float& frequency, double factor, double kept = 0) {
  const double plain = frequency;
  frequency = static_cast<float>(std::min(kept * plain + (1 - kept) * plain / factor, 1e30));
}

void apply_llama3(const RopeConfig& source, Rope& rope) {
  const JsonField& field = source.parameters;
  const auto length = static_cast<double>(original_context(source));
  const double factor = positive_float(field["factor"]);
  const double low = positive_float(field["low_freq_factor"]);
  const double high = positive_float(field["high_freq_factor"]);
  if (high <= low) field["high_freq_factor"].expected("a number above low_freq_factor");
  for (float& frequency : rope.frequencies) {
    interpolate(frequency, factor,
                std::clamp((length * frequency / two_pi - low) / (high - low), 0.0, 1.0));
  }
}

void apply_yarn(const RopeConfig& source, double theta, Rope& rope) {
  const JsonField& field = source.parameters;
  if (theta <= 1)
    fail(ErrorCode::corrupt, "{}: expected a rope_theta above 1, found {}", field.where(), theta);
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto length = static_cast<double>(original_context(source));
  const auto pair_with_rotations = [&](double rotations) {
    return pairs * exact::log(length / (two_pi * rotations)) / exact::log(theta);
  };
  double low = pair_with_rotations(positive_or(field["beta_fast"], 32));
  double high = pair_with_rotations(positive_or(field["beta_slow"], 1));
  const bool truncate = field["truncate"].boolean_or(true);
  low = std::max(truncate ? std::floor(low) : low, 0.0);
  high = std::min(truncate ? std::ceil(high) : high, 2 * pairs - 1);
  if (high == low) high += 0.001;

  const double factor = scaling_factor(source);
  for (std::size_t i = 0; i < rope.frequencies.size(); ++i) {
    interpolate(rope.frequencies[i], factor,
                1 - std::clamp((static_cast<double>(i) - low) / (high - low), 0.0, 1.0));
  }
  const auto growth = [&](double by) { return 1 + 0.1 * by * exact::log(std::max(factor, 1.0)); };
  const double over = field["mscale"].number_or(0);
  const double under = field["mscale_all_dim"].number_or(0);
  const double scale = over != 0 && under != 0 ? growth(over) / growth(under) : growth(1);
  rope.scale = positive_or(field["attention_factor"], static_cast<float>(scale));
}

void apply_longrope(const RopeConfig& source, Rope& rope) {
  const JsonField& field = source.parameters;
  const auto divided = [&](const JsonField& list) {
    std::vector<float> table = rope.frequencies;
    const std::vector<JsonField> factors = counted_items(list, table.size());
    for (std::size_t i = 0; i < table.size(); ++i)
      interpolate(table[i], positive_float(factors[i]));
    return table;
  };
  rope.long_frequencies = divided(field["long_factor"]);
  rope.frequencies = divided(field["short_factor"]);
  rope.short_context = original_context(source);
  const auto length = static_cast<double>(std::max<std::size_t>(rope.short_context, 2));
  const double growth = exact::log(std::max(scaling_factor(source), 1.0)) / exact::log(length);
  rope.scale = positive_or(field["attention_factor"], static_cast<float>(std::sqrt(1 + growth)));
}

}  // namespace

JsonField rope_parameters(const JsonField& config, const JsonField& newer) {
  const JsonField older = config["rope_scaling"];
  return older && !older.object().empty() ? older : newer;
}

Rope read_rope(const RopeConfig& source, std::size_t head_size) {
  const double theta = positive_or(nested_key(source, "rope_theta"), source.theta);
  const std::string kind = rope_kind(source);
  const std::size_t rotated = rotated_pairs(source, head_size);
  // Proportional RoPE keeps the whole head's pairs and exponents, and leaves the slow pairs still.
  const std::size_t pairs = kind == "proportional" ? head_size / 2 : rotated;
  Rope rope;
  for (std::size_t i = 0; i < rotated; ++i) {
    // This rounds to float where transformers does, because the position multiplies any difference.
    const float exponent = static_cast<float>(i) / static_cast<float>(pairs);
    rope.frequencies.push_back(1 / static_cast<float>(exact::exp(exponent * exact::log(theta))));
  }
  rope.frequencies.resize(pairs);
  if (kind == "linear" || kind == "proportional") {
    const JsonField field = source.parameters["factor"];
    const double factor = kind == "linear" ? positive_float(field) : positive_or(field, 1);
    for (float& frequency : rope.frequencies) interpolate(frequency, factor);
  } else if (kind == "llama3") {
    apply_llama3(source, rope);
  } else if (kind == "yarn") {
    apply_yarn(source, theta, rope);
  } else if (kind == "longrope") {
    apply_longrope(source, rope);
  } else if (kind != "default") {
    fail(ErrorCode::unsupported,
         "{}: the RoPE kind {} is not supported. Supported: default, linear, llama3, yarn, "
         "longrope, proportional",
         source.parameters.where(), quote(kind));
  }
  return rope;
}

std::size_t rope_context(const RopeConfig& source) {
  if (rope_kind(source) != "yarn") return source.context;
  const double stretched = scaling_factor(source) * static_cast<double>(original_context(source));
  return static_cast<std::size_t>(
      std::clamp(stretched, static_cast<double>(source.context), double{max_context}));
}

void rope_rotations(std::span<const float> frequencies, float scale, std::size_t position,
                    float* out) noexcept {
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const auto angle = frequencies[i] == 0
                           ? exact::SineCosine{0, 1}
                           : exact::sine_cosine(static_cast<float>(position) * frequencies[i]);
    out[i] = static_cast<float>(angle.cosine) * scale;
    out[frequencies.size() + i] = static_cast<float>(angle.sine) * scale;
  }
}

}  // namespace drywood
