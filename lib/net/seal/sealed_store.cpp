// A store that encrypts its values in the sealed format, version 1, which docs/formats.md
// specifies.
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/file.hpp"
#include "drywood/seal.hpp"

namespace drywood {
namespace {

/// Encrypts and authenticates values. Immutable, so safe to share between threads.
class Sealer {
 public:
  using Key = std::array<unsigned char, 32>;

  static constexpr std::size_t salt_bytes = 24;
  static constexpr std::size_t tag_bytes = 16;
  /// A sealed value is a version byte, the salt, the encrypted value and the tag.
  static constexpr std::size_t overhead = 1 + salt_bytes + tag_bytes;
  static constexpr std::size_t max_value_bytes = std::size_t{1} << 30;

  explicit Sealer(std::string_view secret);
  Sealer(const Sealer&) = delete;
  Sealer& operator=(const Sealer&) = delete;
  ~Sealer();

  /// The keyed hash of a name, as 64 hex digits.
  std::string hide_name(std::string_view name) const;
  std::vector<std::byte> seal(std::string_view name, std::span<const std::byte> value) const;
  /// Decrypts into `value`, and returns whether `sealed` was made for this name and secret. If it
  /// was not, `value` must not be used.
  bool open(std::string_view name, std::span<const std::byte> sealed,
            std::vector<std::byte>& value) const;

 private:
  Key name_key_{};
  Key value_key_{};
};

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

/// Computes the authentication tag when encrypting, and verifies it when decrypting.
bool finish_cipher(const Cipher& cipher) {
  unsigned char nothing = 0;
  int size = 0;
  return EVP_CipherFinal_ex(cipher.get(), &nothing, &size) == 1;
}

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

constexpr std::size_t min_secret_bytes = 16;

class SealedStore final : public KvStore {
 public:
  SealedStore(std::shared_ptr<KvStore> inner, std::string_view secret)
      : inner_(std::move(inner)), sealer_(secret) {}

  std::string description() const override { return inner_->description() + " (sealed)"; }

  Status find(std::span<const std::string_view> names, std::span<bool> found,
              const std::stop_token& stop) override {
    return guard([&] {
      const std::vector<std::string> hidden = hide(names);
      unwrap(inner_->find(views_of(hidden), found, stop));
    });
  }

  Status get(std::span<const std::string_view> names, std::size_t max_bytes,
             const Receiver& receive, const std::stop_token& stop) override {
    return guard([&] {
      const std::vector<std::string> hidden = hide(names);
      const std::size_t limit = std::min(max_bytes, Sealer::max_value_bytes) + Sealer::overhead;
      std::vector<std::byte> value;
      Status trouble;  // A receiver must not throw.
      const Receiver open = [&](std::size_t index, std::span<const std::byte> sealed) {
        if (index >= names.size() || sealed.size() > limit) return;
        const Result<bool> genuine =
            guard([&] { return sealer_.open(names[index], sealed, value); });
        if (!genuine) {
          trouble = genuine.error();
        } else if (*genuine) {
          receive(index, value);
        }
      };
      unwrap(inner_->get(views_of(hidden), limit, open, stop));
      unwrap(trouble);
    });
  }

  Status put(std::span<const Entry> entries, const std::stop_token& stop) override {
    return guard([&] {
      std::vector<std::string> hidden(entries.size());
      std::vector<std::vector<std::byte>> values(entries.size());
      std::vector<Entry> sealed(entries.size());
      for (std::size_t i = 0; i < entries.size(); ++i) {
        if (stop.stop_requested()) fail(ErrorCode::cancelled, "sealing was stopped");
        hidden[i] = sealer_.hide_name(entries[i].name);
        values[i] = sealer_.seal(entries[i].name, entries[i].value);
        sealed[i] = {hidden[i], values[i]};
      }
      unwrap(inner_->put(sealed, stop));
    });
  }

 private:
  std::vector<std::string> hide(std::span<const std::string_view> names) const {
    std::vector<std::string> hidden;
    for (const std::string_view name : names) hidden.push_back(sealer_.hide_name(name));
    return hidden;
  }

  static std::vector<std::string_view> views_of(const std::vector<std::string>& texts) {
    return {texts.begin(), texts.end()};
  }

  const std::shared_ptr<KvStore> inner_;
  const Sealer sealer_;
};

}  // namespace

Result<std::shared_ptr<KvStore>> make_sealed_store(std::shared_ptr<KvStore> inner,
                                                   std::string_view secret) {
  return guard([&]() -> std::shared_ptr<KvStore> {
    if (!inner)
      fail(ErrorCode::invalid_argument, "make_sealed_store: expected a store, found null");
    if (secret.size() < min_secret_bytes) {
      fail(ErrorCode::invalid_argument,
           "the store's secret: expected at least {} bytes, found {}. Make one with "
           "`openssl rand -hex 32`",
           min_secret_bytes, secret.size());
    }
    return std::make_shared<SealedStore>(std::move(inner), secret);
  });
}

}  // namespace drywood
