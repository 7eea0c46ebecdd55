// The base of the tests' own backends.
#pragma once

#include "base/error.hpp"
#include "drywood/backend.hpp"

namespace drywood::test {

/// Hands the primitives to the fastest built-in backend, on one thread.
class WrappedBackend : public ForwardingBackend {
 public:
  WrappedBackend() : ForwardingBackend(unwrap(make_backend({.threads = 1}))) {}

  std::string_view name() const noexcept override { return inner().name(); }
  BackendFeatures features() const noexcept override { return inner().features(); }
};

}  // namespace drywood::test
