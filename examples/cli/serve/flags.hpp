// What the command line can tell `serve`.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace drywood::cli {

struct ServeFlags {
  std::string host = "127.0.0.1";
  std::size_t port = 8080;
  std::vector<std::string> api_keys{};
  std::optional<std::string> api_key_file{};
  std::vector<std::string> allowed_hosts{};
  bool allow_priority = false;

  std::vector<std::string> models{};
  std::optional<std::string> small{};
  std::vector<std::string> upstreams{};
  std::optional<std::string> upstream_key_file{};
  std::string upstream_ca_file{};
  std::string default_class = "core";
  std::optional<float> escalated_share{};
  std::optional<std::size_t> memory{};
  bool mmap = false;

  std::size_t max_queue = 256;
  std::size_t max_body = std::size_t{4} << 20;
  std::size_t body_memory = std::size_t{32} << 20;
  std::size_t resume_memory = std::size_t{64} << 20;
  std::chrono::milliseconds client_timeout{60'000};
  std::chrono::milliseconds heartbeat{5'000};
  std::chrono::milliseconds grace{10'000};
  std::chrono::milliseconds keep{60'000};
  std::chrono::milliseconds drain_timeout{30'000};
};

}  // namespace drywood::cli
