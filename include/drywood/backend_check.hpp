// The conformance check for a host's own backend.
#pragma once

#include <cstddef>
#include <memory>

#include "drywood/backend.hpp"
#include "drywood/model.hpp"
#include "drywood/result.hpp"

namespace drywood {

struct BackendCheckOptions {
  /// For a backend that is not exact, or a float model: the largest relative L2 error in a row of
  /// results. Where an operation adds to a row, the error is relative to what was added.
  double tolerance = 0.05;
  /// Operations are also checked after this many tokens, or near the end of a shorter context.
  std::size_t depth = 300;
};

/// Runs `model` on `backend` in batches of several shapes, with each KV type that it declares, and
/// gives each operation to the reference backend too. An exact backend must match it to the bit,
/// pages included. The first difference is `invalid_argument`, and names the operation. Only what
/// this model needs is checked. The reference is slow, so this is for a host's tests.
Status check_backend(const Model& model, const std::shared_ptr<Backend>& backend,
                     const BackendCheckOptions& options = {});

}  // namespace drywood
