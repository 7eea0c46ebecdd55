// The built-in page, whose files lie in the folder page.
#pragma once

#include <optional>
#include <string_view>

#include "server/http_session.hpp"

namespace drywood::server {

/// The page's file at `path`, if there is one. Each is the same for every server and holds no
/// secret, so it needs no key.
std::optional<HttpResponse> page_file(std::string_view path);

}  // namespace drywood::server
