#include "redis/protocol.hpp"

#include <new>

#include "base/error.hpp"

namespace drywood::redis {
namespace {

// The only arrays that we ask for are the slot map's.
constexpr std::size_t max_elements = std::size_t{1} << 19;
constexpr int max_depth = 5;

}  // namespace

void append_command(std::string& out, const Command& command) {
  std::vector<const char*> words;
  std::vector<std::size_t> sizes;
  for (const std::string_view word : command) {
    words.push_back(word.empty() ? "" : word.data());
    sizes.push_back(word.size());
  }
  char* text = nullptr;
  const auto size =
      redisFormatCommandArgv(&text, static_cast<int>(words.size()), words.data(), sizes.data());
  if (size < 0) throw std::bad_alloc();
  const std::unique_ptr<char, void (*)(char*)> owner(text, redisFreeCommand);
  out.append(text, static_cast<std::size_t>(size));
}

ReplyReader::ReplyReader()
    : elements_left_(max_elements), reader_(redisReaderCreate(), redisReaderFree) {
  if (!reader_) throw std::bad_alloc();
  usual_ = reader_->fn;
  bounded_ = *usual_;
  // hiredis allocates for whatever count an array announces. That count's type varies by version.
  bounded_.createArray = [](const redisReadTask* task, auto elements) -> void* {
    auto& self = *static_cast<ReplyReader*>(task->privdata);
    int depth = 0;
    for (const redisReadTask* outer = task; outer != nullptr; outer = outer->parent) ++depth;
    const auto count = static_cast<std::size_t>(elements);
    if (depth > max_depth || count > self.elements_left_) {
      self.elements_left_ = 0;
      return nullptr;
    }
    self.elements_left_ -= count;
    return self.usual_->createArray(task, elements);
  };
  reader_->fn = &bounded_;
  reader_->privdata = this;
  reader_->maxbuf = 0;  // Keeps the buffer from one value to the next.
}

void ReplyReader::feed(std::string_view bytes) {
  if (redisReaderFeed(reader_.get(), bytes.data(), bytes.size()) != REDIS_OK) {
    throw std::bad_alloc();
  }
}

ReplyPointer ReplyReader::next(std::size_t limit) {
  const auto unparsed = [&] { return reader_->len - reader_->pos; };
  const std::size_t before = unparsed();
  void* reply = nullptr;
  if (redisReaderGetReply(reader_.get(), &reply) != REDIS_OK) {
    if (elements_left_ == 0) {
      fail(ErrorCode::limit_exceeded, "expected a reply of at most {} elements and {} levels",
           max_elements, max_depth);
    }
    fail(ErrorCode::corrupt, "expected Redis's protocol: {}. Check the port, and rediss:// for TLS",
         quote(reader_->errstr));
  }
  parsed_ += before - unparsed();
  if (reply != nullptr) {
    parsed_ = 0;
    elements_left_ = max_elements;
  } else if (parsed_ + unparsed() > limit) {
    fail(ErrorCode::limit_exceeded, "expected a reply of at most {} bytes", limit);
  }
  return {static_cast<redisReply*>(reply), freeReplyObject};
}

}  // namespace drywood::redis
