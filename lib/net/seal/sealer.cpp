#include "seal/sealer.hpp"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <memory>

#include "base/error.hpp"
#include "base/file.hpp"

namespace drywood {
namespace {

constexpr std::byte seal_version{1};
constexpr std::size_t header_bytes = 1 + Sealer::salt_bytes;

using Cipher = std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)>;

void require_openssl(bool worked, std::string_view what) {
  if (worked) return;
  ERR_clear_error();
  fail(ErrorCode::unsupported, "cannot seal pages: OpenSSL gives no {}", what);
}

unsigned char* raw(std::byte* bytes) { return reinterpret_cast<unsigned char*>(bytes); }

Sealer::Key hmac(std::span<const std::byte> key, std::string_view text) {
  Sealer::Key out{};
  require_openssl(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                       reinterpret_cast<const unsigned char*>(text.data()), text.size(), out.data(),
                       nullptr) != nullptr,
                  "HMAC-SHA256");
  return out;
}

Sealer::Key hmac(const Sealer::Key& key, std::string_view text) {
  return hmac(std::as_bytes(std::span(key)), text);
}

void wipe(Sealer::Key& key) noexcept { OPENSSL_cleanse(key.data(), key.size()); }

// Each value has a key of its own, made from its header and name. That binds it to both, and lets
// the nonce be zero: a fleet could write enough values for random 96-bit nonces to collide.
// ChaCha20 is fast on boards that have no AES instructions.
Cipher run_cipher(const Sealer::Key& value_key, std::span<const std::byte> header,
                  std::string_view name, bool encrypt, std::span<const std::byte> in,
                  std::byte* out) {
  Cipher cipher(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  Sealer::Key key = hmac(value_key, std::string(as_text(header)).append(name));
  const unsigned char nonce[12] = {};
  int size = 0;
  const bool worked =
      cipher &&
      EVP_CipherInit_ex(cipher.get(), EVP_chacha20_poly1305(), nullptr, key.data(), nonce,
                        encrypt ? 1 : 0) == 1 &&
      (in.empty() || EVP_CipherUpdate(cipher.get(), raw(out), &size,
                                      reinterpret_cast<const unsigned char*>(in.data()),
                                      static_cast<int>(in.size())) == 1);
  wipe(key);
  require_openssl(worked, "ChaCha20-Poly1305");
  return cipher;
}

/// Makes the tag or checks it.
bool finish_cipher(const Cipher& cipher) {
  unsigned char nothing = 0;
  int size = 0;
  return EVP_CipherFinal_ex(cipher.get(), &nothing, &size) == 1;
}

}  // namespace

// HKDF-SHA256, with one block of output for each purpose.
Sealer::Sealer(std::string_view secret) {
  Key root = hmac(text_bytes("drywood seal 1"), secret);
  name_key_ = hmac(root, "names\x01");
  value_key_ = hmac(root, "values\x01");
  wipe(root);
}

Sealer::~Sealer() {
  wipe(name_key_);
  wipe(value_key_);
}

std::string Sealer::hide_name(std::string_view name) const {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string hidden;
  for (const unsigned char byte : hmac(name_key_, name)) {
    hidden += {digits[byte >> 4], digits[byte & 15U]};
  }
  return hidden;
}

std::vector<std::byte> Sealer::seal(std::string_view name, std::span<const std::byte> value) const {
  if (value.size() > max_value_bytes) {
    fail(ErrorCode::limit_exceeded, "expected a value of at most {} bytes to seal, found {}",
         max_value_bytes, value.size());
  }
  std::vector<std::byte> sealed(value.size() + overhead);
  sealed[0] = seal_version;
  require_openssl(RAND_bytes(raw(&sealed[1]), salt_bytes) == 1, "random bytes");
  const Cipher cipher = run_cipher(value_key_, std::span(sealed).first(header_bytes), name, true,
                                   value, &sealed[header_bytes]);
  require_openssl(
      finish_cipher(cipher) && EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_AEAD_GET_TAG, tag_bytes,
                                                   &sealed[header_bytes + value.size()]) == 1,
      "Poly1305 tag");
  return sealed;
}

bool Sealer::open(std::string_view name, std::span<const std::byte> sealed,
                  std::vector<std::byte>& value) const {
  if (sealed.size() < overhead || sealed.size() - overhead > max_value_bytes ||
      sealed[0] != seal_version) {
    return false;
  }
  value.resize(sealed.size() - overhead);
  std::array<std::byte, tag_bytes> tag{};
  std::copy(sealed.end() - tag_bytes, sealed.end(), tag.begin());
  const Cipher cipher = run_cipher(value_key_, sealed.first(header_bytes), name, false,
                                   sealed.subspan(header_bytes, value.size()), value.data());
  const bool genuine =
      EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_AEAD_SET_TAG, tag_bytes, tag.data()) == 1 &&
      finish_cipher(cipher);
  if (!genuine) ERR_clear_error();
  return genuine;
}

}  // namespace drywood
