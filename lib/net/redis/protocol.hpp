// Commands and replies, through hiredis. Only its formatter and reader are used, which have stayed
// the same from 0.14 on; its connections lack TLS there, and can raise SIGPIPE in every version.
#pragma once

#include <hiredis.h>

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace drywood::redis {

using Command = std::vector<std::string_view>;
using ReplyPointer = std::unique_ptr<redisReply, void (*)(void*)>;

/// The limit for a reply that holds no value.
constexpr std::size_t short_reply_bytes = 4096;

void append_command(std::string& out, const Command& command);

/// The text of a string, status or error reply. Empty for other types.
inline std::string_view text_of(const redisReply& reply) noexcept {
  return reply.str == nullptr ? std::string_view() : std::string_view(reply.str, reply.len);
}

/// hiredis's reader, with bounds on what a server can make it allocate.
class ReplyReader {
 public:
  ReplyReader();
  ReplyReader(const ReplyReader&) = delete;
  ReplyReader& operator=(const ReplyReader&) = delete;

  void feed(std::string_view bytes);
  /// Null if more must arrive first. Throws if the reply is still incomplete past `limit` bytes.
  ReplyPointer next(std::size_t limit);
  bool empty() const noexcept { return reader_->pos == reader_->len; }

 private:
  const redisReplyObjectFunctions* usual_ = nullptr;
  redisReplyObjectFunctions bounded_{};
  std::size_t elements_left_ = 0;
  std::size_t parsed_ = 0;  ///< Bytes of the reply that is under way.
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
};

}  // namespace drywood::redis
