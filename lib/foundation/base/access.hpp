// Gives the library access to the private parts of its public handles.
#pragma once

#include <utility>

#include "drywood/result.hpp"

namespace drywood {

struct detail::Access {
  template <class Handle, class Pointer>
  static Handle make(Pointer impl) noexcept {
    return Handle(std::move(impl));
  }

  /// The handle's smart pointer, which is null once the handle has been moved from.
  template <class Handle>
  static auto& impl(Handle& handle) noexcept {
    return handle.impl_;
  }
};

using detail::Access;

}  // namespace drywood
