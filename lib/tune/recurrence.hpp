// The gradients of a `RecurrenceOp` over one whole sequence.
#pragma once

#include "drywood/backend.hpp"

namespace drywood::tune {

/// Each has the layout of the operation's input of that name.
struct RecurrenceGradients {
  float* queries;
  float* keys;
  float* values;
  float* decays;
  float* strengths;
};

/// `op` has `rows` rows, and starts from a state of zeros. Adds to `d_in`. The states are computed
/// again for one value channel at a time, whose whole history fits the cache.
void recur_backward(const RecurrenceOp& op, std::size_t rows, const float* d_out,
                    const RecurrenceGradients& d_in, Executor& executor);

}  // namespace drywood::tune
