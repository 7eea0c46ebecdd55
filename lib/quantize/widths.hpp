// How many bits each matrix gets.
#pragma once

#include <span>

#include "drywood/quantizer.hpp"
#include "model/model_impl.hpp"

namespace drywood {

/// A copy of a float model whose matrices have the formats that `bits` and `head_bits` ask for, and
/// no data. It is the plan of a file.
ModelImpl with_widths(ModelImpl model, const QuantizeOptions& options);

/// Gives the matrices of `plan` the narrowest formats that the options allow, and then widens them
/// wherever a byte saves the most divergence. `losses` has each matrix's
/// `Sensitivity::unit_loss`; if it is empty, nothing is widened. Returns the most bytes that the
/// file may have. Throws if `options.size` is too small.
std::uint64_t allocate_widths(ModelImpl& plan, const QuantizeOptions& options,
                              std::span<const double> losses);

}  // namespace drywood
