// A request, as a server of one kind wants it.
#pragma once

#include <string>

#include "http/catalog.hpp"

namespace drywood::http {

/// Throws `invalid_argument`, or `unsupported` for what this kind of server would ignore.
std::string request_body(const Request& request, const Offer& offer);

/// The value of Drywood-Tenant. No two tenants have the same.
std::string tenant_word(const std::string& tenant);

}  // namespace drywood::http
