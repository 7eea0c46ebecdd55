// Choosing a format for each matrix of a GGUF file, by trying it on some rows.
#pragma once

#include <vector>

#include "drywood/quantizer.hpp"
#include "quantize/float_model.hpp"

namespace drywood {

/// `plan` comes with the formats that a float model would get, and leaves with those for the GGUF
/// file `model`. Returns the report on the conversions.
std::vector<Conversion> plan_import(const FloatModel& model, ModelImpl& plan,
                                    const QuantizeOptions& options, Executor& executor);

}  // namespace drywood
