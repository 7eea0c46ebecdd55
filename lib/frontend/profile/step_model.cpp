#include "profile/step_model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace drywood::profile {
namespace {

struct Observation {
  Cost cost{};
  double step_ms = 0;
};

/// An error counts by its share of the whole step, and a large one only in proportion.
double misfit(const PartModel& model, const std::vector<Observation>& observations) {
  constexpr double noise = 0.03;
  double sum = 0;
  for (const auto& [cost, step_ms] : observations) {
    sum += std::hypot((model.predict(cost) - cost.ms) / step_ms, noise);
  }
  return sum;
}

/// Scales one parameter at a time, by ever smaller factors, for as long as that helps.
PartModel descend(PartModel model, const std::vector<Observation>& observations) {
  double least = misfit(model, observations);
  double factor = 2;
  for (int pass = 0; pass < 300 && factor > 1.001; ++pass) {
    const double before = least;
    for (const auto field :
         {&PartModel::ms_a_byte, &PartModel::ms_a_product, &PartModel::ms_a_row}) {
      for (const double change : {factor, 1 / factor}) {
        PartModel trial = model;
        trial.*field *= change;
        if (const double loss = misfit(trial, observations); loss < least) {
          least = loss;
          model = trial;
        }
      }
    }
    if (least > before * (1 - 1e-6)) factor = std::sqrt(factor);
  }
  return model;
}

PartModel fit_part(const std::vector<Observation>& observations) {
  // No step is faster than the true rates allow, so the best that were seen are a good start.
  constexpr double unknown = std::numeric_limits<double>::max();
  PartModel start{unknown, unknown, 1, unknown};
  for (const Observation& each : observations) {
    start.ms_a_byte = std::min(start.ms_a_byte, each.cost.ms / each.cost.bytes);
    start.ms_a_product = std::min(start.ms_a_product, each.cost.ms / each.cost.products);
    start.ms_a_row = std::min(start.ms_a_row, each.cost.ms / each.cost.rows / 16);
  }
  PartModel best = start;
  for (const double overlap : {1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 8.0}) {
    start.overlap = overlap;
    const PartModel fitted = descend(start, observations);
    if (misfit(fitted, observations) < misfit(best, observations)) best = fitted;
  }
  return best;
}

}  // namespace

double PartModel::predict(const Cost& cost) const {
  const double read = std::pow(cost.bytes * ms_a_byte, overlap);
  const double multiply = std::pow(cost.products * ms_a_product, overlap);
  return std::pow(read + multiply, 1 / overlap) + cost.rows * ms_a_row;
}

double StepModel::predict(const StepCost& cost) const {
  double ms = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) ms += parts[i].predict(cost.*step_parts[i]);
  return ms;
}

StepModel fit_step_model(std::span<const Sample> samples) {
  StepModel model;
  for (std::size_t i = 0; i < step_parts.size(); ++i) {
    std::vector<Observation> observations;
    for (const Sample& sample : samples) {
      if (sample.shape.held_out) continue;
      Cost cost = sample.cost.*step_parts[i];
      if (i == 0) cost.ms += sample.cost.other_ms;
      observations.push_back({cost, sample.cost.ms()});
    }
    model.parts[i] = fit_part(observations);
  }
  return model;
}

}  // namespace drywood::profile
