// The base of the command's own backends.
#pragma once

#include "drywood/backend.hpp"

namespace drywood::cli {

/// Runs another backend's primitives only. No result changes, so it passes for that backend.
class UnfusedBackend : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  std::string_view name() const noexcept override { return inner().name(); }
  BackendFeatures features() const noexcept override { return inner().features(); }
};

}  // namespace drywood::cli
