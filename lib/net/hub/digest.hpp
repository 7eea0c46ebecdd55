// SHA hashes, from OpenSSL.
#pragma once

#include <openssl/evp.h>

#include <array>
#include <memory>

#include "base/error.hpp"

namespace drywood {

class Digest {
 public:
  static Digest sha1() { return Digest(EVP_sha1()); }
  static Digest sha256() { return Digest(EVP_sha256()); }

  Digest& add(std::string_view bytes) {
    check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
    return *this;
  }

  /// Ends the hash and gives it in lower-case hex.
  std::string hex() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
    unsigned size = 0;
    check(EVP_DigestFinal_ex(context_.get(), bytes.data(), &size) == 1);
    std::string text;
    for (unsigned i = 0; i < size; ++i) text += format_text("{:02x}", bytes[i]);
    return text;
  }

 private:
  explicit Digest(const EVP_MD* kind) {
    check(context_ && EVP_DigestInit_ex(context_.get(), kind, nullptr) == 1);
  }

  static void check(bool done) {
    if (!done)
      fail(ErrorCode::internal, "OpenSSL cannot compute a SHA hash. Check its configuration");
  }

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace drywood
