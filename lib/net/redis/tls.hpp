// TLS between buffers. OpenSSL never sees the socket, because its own writes can raise SIGPIPE.
#pragma once

#include <openssl/ssl.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "drywood/redis.hpp"

namespace drywood::redis {

using TlsContext = std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)>;

/// Reads the certificates that the options name.
TlsContext make_tls_context(const RedisStoreOptions& options);

class TlsSession {
 public:
  /// The server must prove that it is `name`, a host name or a numeric address.
  TlsSession(SSL_CTX& context, const std::string& name);

  /// Goes as far as the bytes that have arrived allow, and returns whether it is complete.
  bool handshake();
  void write(std::string_view plain);
  /// Returns 0 when more must arrive first.
  std::size_t read(std::span<char> plain);

  /// `feed` takes encrypted bytes from the peer, and `append_outgoing` gives those to send to it.
  void feed(std::string_view bytes);
  void append_outgoing(std::string& out);

 private:
  /// False if the OpenSSL call that gave `result` lacks input. Throws if it failed.
  bool succeeded(int result) const;

  std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
};

}  // namespace drywood::redis
