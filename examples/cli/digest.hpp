// The hashes that name files on the hub.
#pragma once

#include <openssl/evp.h>

#include <memory>
#include <string>
#include <string_view>

namespace drywood::cli {

class Digest {
 public:
  static Digest sha1() { return Digest(EVP_sha1()); }
  static Digest sha256() { return Digest(EVP_sha256()); }

  Digest& add(std::string_view bytes);
  /// Ends the hash and gives it in lower-case hex.
  std::string hex();

 private:
  explicit Digest(const EVP_MD* kind);

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

}  // namespace drywood::cli
