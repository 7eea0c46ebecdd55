// The server's settings. docs/serving.md explains them, under the names of their flags.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "drywood/router.hpp"

namespace drywood::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  std::vector<std::string> api_keys{};
  std::vector<std::string> allowed_hosts{};
  std::vector<std::string> cors_origins{};  ///< From `parse_origin`.
  bool allow_priority = false;
  GenerateOptions defaults{};  ///< For the fields that a request leaves out.
  RequestClass default_class = RequestClass::core;

  std::size_t max_requests = 0;  ///< That run or wait.
  std::size_t max_body = std::size_t{4} << 20;
  std::size_t body_memory = std::size_t{32} << 20;
  std::size_t resume_memory = std::size_t{64} << 20;
  Time client_timeout = 60'000;
  Time heartbeat = 5'000;
  Time grace = 10'000;
  Time keep = 60'000;
  Time drain_timeout = 30'000;

  std::function<void(std::string_view)> log{};
  /// Rewords a message of the library before a client sees it, for instance to hide a cache's path.
  std::function<std::string(std::string_view)> reword{};
};

}  // namespace drywood::server
