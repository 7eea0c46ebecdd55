// HTTP exchanges over libcurl, on connections that are kept alive. Upstream servers and the hub
// are both reached through this.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.hpp"

namespace drywood::http {

struct ResponseHead {
  long status = 0;                               ///< 0 until the server has answered.
  std::map<std::string, std::string> headers{};  ///< Names are in lower case.

  /// Empty if there is none.
  std::string header(const std::string& name) const;
};

struct ConnectionOptions {
  Time timeout = 0;  ///< For making a connection.
  bool use_proxies = true;
  std::string ca_file{};
  std::optional<std::string> ca_folder{};  ///< By default the system's. Empty is none.
  std::string user{};
  std::string password{};
};

struct Exchange {
  const char* method = "GET";
  std::string url{};
  std::vector<std::string> headers{};
  std::string_view body{};
  Time silence = 0;             ///< It is given up when no byte has moved for so long.
  std::optional<Time> limit{};  ///< For the whole exchange.
  /// Takes each part of the body, and returns whether it needs more. It may throw.
  std::function<bool(const ResponseHead&, std::string_view)> receive{};
};

struct Outcome {
  ResponseHead head{};
  std::string fault{};     ///< What broke the exchange off; empty if nothing did.
  bool refused = false;    ///< Nothing listens at that address.
  bool untrusted = false;  ///< The server's certificate cannot be verified.
  std::string redirect{};  ///< Where the response points to. It is not followed.
};

/// Safe to share between threads.
class Transport {
 public:
  explicit Transport(ConnectionOptions options);
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  ~Transport();

  /// Throws `cancelled`, and what `receive` throws.
  Outcome run(const Exchange& exchange, const std::stop_token& cancel);

 private:
  class Connection;

  const ConnectionOptions options_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_;
};

}  // namespace drywood::http
