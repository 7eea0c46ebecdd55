#include "digest.hpp"

#include <array>

#include "failure.hpp"

namespace drywood::cli {
namespace {

void check_digest(bool done) {
  if (!done) fail("OpenSSL cannot compute a SHA hash. Check its configuration");
}

}  // namespace

Digest::Digest(const EVP_MD* kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check_digest(context_ && EVP_DigestInit_ex(context_.get(), kind, nullptr) == 1);
}

Digest& Digest::add(std::string_view bytes) {
  check_digest(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

std::string Digest::hex() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  check_digest(EVP_DigestFinal_ex(context_.get(), bytes.data(), &size) == 1);
  std::string text;
  for (unsigned i = 0; i < size; ++i) text += fmt::format("{:02x}", bytes[i]);
  return text;
}

}  // namespace drywood::cli
