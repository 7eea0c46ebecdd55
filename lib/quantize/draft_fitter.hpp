// Fits a `DraftHead` to replies that the quantized model writes.
#pragma once

#include <filesystem>
#include <memory>

#include "drywood/quantizer.hpp"
#include "model/dw_model.hpp"
#include "quantize/progress_meter.hpp"

namespace drywood {

/// The tokens that the model is to write for its head, or 0 if its file gets none: if `size` asks
/// for every byte to serve quality, or if a step would read under 50 times the head's weights.
std::size_t draft_fitting_tokens(const ModelImpl& model, const QuantizeOptions& options);

/// A ridge regression on about `tokens` tokens, whose bits depend neither on the CPU nor on the
/// threads. Gives no head if those are 0, or if the model's context has no room for a reply.
StoredDraftHead fit_draft_head(const Model& model, std::size_t tokens,
                               const std::shared_ptr<Executor>& executor,
                               const ProgressMeter& meter = {});

/// The last step of every effort that calibrates: writes the model with any head that the options
/// call for, and returns the file's size.
std::uint64_t write_finished(const std::filesystem::path& output, const Model& model,
                             const QuantizeOptions& options,
                             const std::shared_ptr<Executor>& executor, const ProgressMeter& meter);

}  // namespace drywood
