// Quantizing an embedding model or a cross-encoder.
#pragma once

#include <filesystem>

#include "drywood/quantizer.hpp"
#include "quantize/float_model.hpp"

namespace drywood {

/// A vector must keep a cosine of 0.999 with the float model's. Even 8 bits miss that unless they
/// are conditioned and fitted. A small model then gets 6 bits, the most that the fastest kernels
/// take, in as many matrices as its vectors for held-out text allow.
QuantizeReport quantize_encoder(const FloatModel& source, const std::filesystem::path& output,
                                const QuantizeOptions& options,
                                const std::shared_ptr<Executor>& executor,
                                const ProgressCallback& progress);

}  // namespace drywood
