// How tenants are grouped when they share an engine or a router.
#pragma once

#include <string_view>

namespace drywood {

/// Tenants named "GROUP/NAME" count as one against other groups, so that whoever may name tenants
/// of their own gains no larger share by that.
inline std::string_view tenant_group(std::string_view tenant) noexcept {
  return tenant.substr(0, tenant.find('/'));
}

}  // namespace drywood
