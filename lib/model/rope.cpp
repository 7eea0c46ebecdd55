#include "model/rope.hpp"

#include <algorithm>
#include <numbers>

#include "base/error.hpp"
#include "base/exact_math.hpp"
#include "model/description.hpp"

namespace drywood {

std::vector<float> rope_frequencies(const JsonField& config, std::size_t head_size,
                                    std::size_t context) {
  const JsonField older = config["rope_scaling"];
  const JsonField rope = older && !older.object().empty() ? older : config["rope_parameters"];
  const auto first_of = [](const JsonField& a, const JsonField& b, double fallback) -> double {
    return a ? positive_float(a) : b ? positive_float(b) : fallback;
  };
  const double theta = first_of(rope["rope_theta"], config["rope_theta"], 10000);
  if (first_of(rope["partial_rotary_factor"], config["partial_rotary_factor"], 1) != 1) {
    fail(ErrorCode::unsupported, "{}: a partial_rotary_factor other than 1 is not supported",
         config.where());
  }
  const std::string kind = rope["rope_type"].string_or(rope["type"].string_or("default"));
  if (kind != "default" && kind != "linear" && kind != "llama3") {
    fail(ErrorCode::unsupported,
         "{}: the RoPE kind {} is not supported. Supported: default, linear, llama3", rope.where(),
         quote(kind));
  }

  // A frequency is divided by `factor`, except for the share of it that `kept` gives.
  const double factor = kind == "default" ? 1 : positive_float(rope["factor"]);
  const auto kept = [&](double frequency) {
    if (kind != "llama3") return 0.0;
    const char* key = "original_max_position_embeddings";
    const double length = first_of(config[key], rope[key], static_cast<double>(context));
    const double low = positive_float(rope["low_freq_factor"]);
    const double high = positive_float(rope["high_freq_factor"]);
    if (high <= low) rope["high_freq_factor"].expected("a number above low_freq_factor");
    return std::clamp((length * frequency / (2 * std::numbers::pi) - low) / (high - low), 0.0, 1.0);
  };

  std::vector<float> frequencies;
  for (std::size_t i = 0; i < head_size / 2; ++i) {
    // Rounded to float where transformers rounds, since a position multiplies any difference.
    const float exponent = static_cast<float>(2 * i) / static_cast<float>(head_size);
    const double plain = 1 / static_cast<float>(exact::exp(exponent * exact::log(theta)));
    const double share = kept(plain);
    frequencies.push_back(
        static_cast<float>(std::min(share * plain + (1 - share) * plain / factor, 1e30)));
  }
  return frequencies;
}

void rope_turns(std::span<const float> frequencies, std::size_t position, float* out) noexcept {
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const auto turn = exact::sine_cosine(static_cast<float>(position) * frequencies[i]);
    out[i] = static_cast<float>(turn.cosine);
    out[frequencies.size() + i] = static_cast<float>(turn.sine);
  }
}

}  // namespace drywood
