#include "redis/tls.hpp"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <new>
#include <system_error>

#include "base/error.hpp"
#include "base/file.hpp"

namespace drywood::redis {
namespace {

/// Empties this thread's queue of OpenSSL errors, so that the host never finds ours in it.
std::string take_tls_error() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_GET_LIB(code) == ERR_LIB_SYS)
    return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "no reason given";
}

void require_loaded(int result, std::string_view option, const std::filesystem::path& file) {
  if (result == 1) return;
  fail(ErrorCode::invalid_argument, "Redis {} {}: {}. Expected a PEM file without a passphrase",
       option, display(file), take_tls_error());
}

}  // namespace

TlsContext make_tls_context(const RedisStoreOptions& options) {
  ERR_clear_error();
  TlsContext owner(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  if (context == nullptr) fail(ErrorCode::internal, "TLS cannot start: {}", take_tls_error());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  // OpenSSL would ask for a key's passphrase on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });

  if (options.ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(context);
  } else {
    require_loaded(
        SSL_CTX_load_verify_locations(context, utf8_of(options.ca_file).c_str(), nullptr),
        "ca_file", options.ca_file);
  }
  if (const auto& certificate = options.certificate_file; !certificate.empty()) {
    const auto& key = options.key_file.empty() ? certificate : options.key_file;
    require_loaded(SSL_CTX_use_certificate_chain_file(context, utf8_of(certificate).c_str()),
                   "certificate_file", certificate);
    require_loaded(SSL_CTX_use_PrivateKey_file(context, utf8_of(key).c_str(), SSL_FILETYPE_PEM),
                   "key_file", key);
  }
  return owner;
}

TlsSession::TlsSession(SSL_CTX& context, const std::string& name)
    : ssl_(SSL_new(&context), SSL_free) {
  SSL* ssl = ssl_.get();
  if (ssl == nullptr) throw std::bad_alloc();
  SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (SSL_get_rbio(ssl) == nullptr || SSL_get_wbio(ssl) == nullptr) throw std::bad_alloc();
  SSL_set_connect_state(ssl);
  SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  const bool numeric = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name.c_str()) == 1;
  // Given an empty name, OpenSSL would check none.
  if (!numeric && (name.c_str()[0] == '\0' || SSL_set1_host(ssl, name.c_str()) != 1 ||
                   SSL_set_tlsext_host_name(ssl, name.c_str()) != 1)) {
    fail(ErrorCode::invalid_argument, "TLS cannot check the server's name: {}", take_tls_error());
  }
}

bool TlsSession::handshake() {
  ERR_clear_error();
  return succeeded(SSL_do_handshake(ssl_.get()));
}

void TlsSession::write(std::string_view plain) {
  ERR_clear_error();
  std::size_t size = 0;
  if (!succeeded(SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &size))) {
    fail(ErrorCode::unavailable, "TLS failed: the server began another handshake");
  }
}

std::size_t TlsSession::read(std::span<char> plain) {
  ERR_clear_error();
  std::size_t size = 0;
  return succeeded(SSL_read_ex(ssl_.get(), plain.data(), plain.size(), &size)) ? size : 0;
}

void TlsSession::feed(std::string_view bytes) {
  const auto size = static_cast<int>(bytes.size());
  if (BIO_write(SSL_get_rbio(ssl_.get()), bytes.data(), size) != size) throw std::bad_alloc();
}

void TlsSession::append_outgoing(std::string& out) {
  BIO* outgoing = SSL_get_wbio(ssl_.get());
  const std::size_t size = BIO_ctrl_pending(outgoing);
  if (size == 0) return;
  out.resize(out.size() + size);
  BIO_read(outgoing, out.data() + out.size() - size, static_cast<int>(size));
}

bool TlsSession::succeeded(int result) const {
  const int error = SSL_get_error(ssl_.get(), result);
  if (error == SSL_ERROR_NONE || error == SSL_ERROR_WANT_READ) return error == SSL_ERROR_NONE;
  const std::string reason = take_tls_error();
  if (const long verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
    fail(ErrorCode::invalid_argument,
         "cannot trust the server's certificate: {}. Check ca_file and server_name",
         X509_verify_cert_error_string(verdict));
  }
  if (error == SSL_ERROR_ZERO_RETURN) {
    fail(ErrorCode::unavailable, "the server closed the connection");
  }
  fail(ErrorCode::unavailable, "TLS failed: {}", reason);
}

}  // namespace drywood::redis
