// How tenants are grouped when they share an engine or a router.
#pragma once

#include <string_view>

namespace drywood {

/// Tenants named "GROUP/NAME" count as one against other groups, so that whoever may name tenants
/// of their own gains no larger share by that.
inline std::string_view tenant_group(std::string_view tenant) noexcept {
  return tenant.substr(0, tenant.find('/'));
}

/// Tenants named "GROUP/NAME/PART" keep caches of their own, but are all scheduled as "GROUP/NAME".
inline std::string_view tenant_share(std::string_view tenant) noexcept {
  return tenant.substr(0, tenant.find('/', tenant_group(tenant).size() + 1));
}

}  // namespace drywood
