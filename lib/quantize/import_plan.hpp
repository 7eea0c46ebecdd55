// Choosing a width for each matrix of a GGUF file, by trying it on some rows.
#pragma once

#include <span>
#include <vector>

#include "drywood/quantizer.hpp"
#include "model/gguf_model.hpp"

namespace drywood {

struct ImportPlan {
  std::vector<Matrix> targets;  ///< The format, shape and levels of each matrix.
  std::vector<Conversion> conversions;
};

/// `sources` belong to `model.matrices`, and `for_floats` has the widths that a float model's get.
ImportPlan plan_import(const ModelImpl& model, std::span<const GgufMatrix> sources,
                       std::span<const Matrix> for_floats, const QuantizeOptions& options,
                       Executor& executor);

}  // namespace drywood
