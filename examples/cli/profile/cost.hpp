// What a step asks of the machine, and what the machine can give.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>

#include "drywood/engine.hpp"

namespace drywood::cli::profile {

using Clock = std::chrono::steady_clock;

inline double ms_since(Clock::time_point start) {
  return Milliseconds(Clock::now() - start).count();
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
  Cost layers{};  ///< The layers' matrices, with their norms, RoPE and KV writes.
  Cost attention{};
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

}  // namespace drywood::cli::profile
