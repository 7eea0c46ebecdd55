#include "redis/connection.hpp"

#include "base/error.hpp"

namespace drywood::redis {

Connection::Connection(const Address& address, const Settings& settings, SSL_CTX* tls,
                       const CancelSignal& cancel)
    : socket_(address, settings.options.timeout, cancel), incoming_(std::size_t{1} << 18) {
  if (tls != nullptr) {
    const std::string& name = settings.options.server_name;
    TlsSession& session = tls_.emplace(*tls, name.empty() ? address.host : name);
    while (!session.handshake()) session.feed(exchange(cancel));
  }
  log_in(settings, cancel);
}

// No other command is sent until these are answered: after a refusal, it would run as the wrong
// user or in the wrong database.
void Connection::log_in(const Settings& settings, const CancelSignal& cancel) {
  const std::string& user = settings.options.user;
  const std::string& password = settings.options.password;
  const bool authenticate = !user.empty() || !password.empty();
  if (authenticate)
    push(user.empty() ? Command{"AUTH", password} : Command{"AUTH", user, password});
  if (settings.database != 0) push({"SELECT", std::to_string(settings.database)});

  if (authenticate) {
    const ReplyPointer answer = next(short_reply_bytes, cancel);
    // A server that is at its limit of clients gives this reply to any command.
    if (text_of(*answer).starts_with("ERR max number of clients")) {
      fail(ErrorCode::unavailable, "the server has too many clients");
    }
    // The server's message is withheld, because where AUTH is disabled it quotes part of the
    // password.
    if (answer->type != REDIS_REPLY_STATUS) {
      fail(ErrorCode::invalid_argument, "the server refused the user or the password");
    }
  }
  if (settings.database != 0) {
    const ReplyPointer answer = next(short_reply_bytes, cancel);
    if (answer->type != REDIS_REPLY_STATUS) throw Failure(unexpected(*answer, settings));
  }
}

void Connection::push(const Command& command) {
  append_command(queued_, command);
  ++pending_replies_;
}

void Connection::send() {
  while (true) {
    if (sent_ == outgoing_.size()) {
      outgoing_.clear();
      sent_ = 0;
      if (tls_) {
        if (!queued_.empty()) tls_->write(queued_);
        queued_.clear();
        tls_->append_outgoing(outgoing_);
      } else {
        outgoing_.swap(queued_);
      }
    }
    if (outgoing_.empty()) return;
    sent_ += socket_.send(std::string_view(outgoing_).substr(sent_));
    if (sent_ < outgoing_.size()) return;
  }
}

std::string_view Connection::exchange(const CancelSignal& cancel) {
  cancel.check();
  send();
  const std::size_t size = socket_.receive(incoming_);
  if (size == 0) socket_.wait(!outgoing_.empty(), cancel);
  return {incoming_.data(), size};
}

ReplyPointer Connection::next(std::size_t limit, const CancelSignal& cancel) {
  while (true) {
    if (ReplyPointer answer = reader_.next(limit)) {
      --pending_replies_;
      return answer;
    }
    if (!tls_) {
      reader_.feed(exchange(cancel));
    } else if (const std::size_t size = tls_->read(incoming_)) {
      reader_.feed({incoming_.data(), size});
    } else {
      tls_->feed(exchange(cancel));
    }
  }
}

Error unexpected(const redisReply& reply, const Settings& settings) {
  if (reply.type != REDIS_REPLY_ERROR) return {ErrorCode::corrupt, "a reply of the wrong kind"};
  const std::string_view text = text_of(reply);
  if (text.starts_with("NOAUTH")) {
    return {ErrorCode::invalid_argument, "the server needs a password"};
  }
  const std::string& password = settings.options.password;
  const bool hidden = !password.empty() && text.find(password) != std::string_view::npos;
  return {text.starts_with("OOM ") ? ErrorCode::out_of_memory : ErrorCode::unavailable,
          hidden ? "the server answered with an error that holds the password"
                 : format_text("the server answered {}", quote(text))};
}

}  // namespace drywood::redis
