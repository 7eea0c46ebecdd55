// What a profile is asked for, what a step costs, and what the machine can give.
#pragma once

#include <algorithm>
#include <array>

#include "base/reporter.hpp"
#include "drywood/engine.hpp"

namespace drywood::profile {

struct ProfileOptions {
  std::optional<std::string> html{};
  std::optional<std::string> requests{};
  std::optional<double> rate{};
  std::optional<std::size_t> count{};
  std::optional<std::size_t> prompt_tokens{};
  std::size_t generate_tokens = 64;
  std::size_t first_token_ms = 2000;
  std::size_t gap_ms = 100;
  std::size_t rounds = 5;

  std::string model{};     ///< Its name, for the reports.
  EngineOptions engine{};  ///< With a backend. The load test sets the rest as it needs.
  Reporter reporter{};
};

inline double ms_since(Time start) { return steady_time() - start; }

/// By nearest rank, so it is always one of the values. `percent` is from 1 to 100.
inline std::optional<double> percentile(std::vector<double> values, std::size_t percent) {
  if (values.empty()) return std::nullopt;
  const auto rank = static_cast<std::ptrdiff_t>((percent * values.size() + 99) / 100);
  std::nth_element(values.begin(), values.begin() + rank - 1, values.end());
  return *(values.begin() + rank - 1);
}

inline double real(std::size_t count) { return static_cast<double>(count); }

struct Cost {
  double ms = 0;
  double bytes = 0;     ///< Of weights or pages that must be read, each counted once.
  double products = 0;  ///< Multiply-adds.
  double rows = 0;      ///< Summed over the backend's calls.

  Cost& operator+=(const Cost& other) {
    ms += other.ms;
    bytes += other.bytes;
    products += other.products;
    rows += other.rows;
    return *this;
  }
};

struct StepCost {
  Cost layers{};     ///< The layers' matrices, with their norms, RoPE and KV writes.
  Cost attention{};  ///< With the states of recurrent layers.
  Cost head{};
  double other_ms = 0;  ///< Outside those calls: embedding, and in an engine sampling and planning.

  Cost total() const {
    Cost sum{.ms = other_ms};
    return ((sum += layers) += attention) += head;
  }
  double ms() const { return total().ms; }
  double weight_bytes() const { return layers.bytes + head.bytes; }

  StepCost& operator+=(const StepCost& other) {
    layers += other.layers;
    attention += other.attention;
    head += other.head;
    other_ms += other.other_ms;
    return *this;
  }
};

inline constexpr std::array step_parts{&StepCost::layers, &StepCost::attention, &StepCost::head};

struct Machine {
  std::size_t threads = 0;
  double bandwidth = 0;  ///< Bytes a second.
  double int8_peak = 0;  ///< Multiply-adds a second.

  double read_ms(const Cost& cost) const { return 1000 * cost.bytes / bandwidth; }
  double multiply_ms(const Cost& cost) const { return 1000 * cost.products / int8_peak; }
};

}  // namespace drywood::profile
