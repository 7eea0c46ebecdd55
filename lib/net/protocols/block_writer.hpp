// The common part of the APIs whose response is a list of blocks, each of which a stream opens,
// fills and closes: OpenAI's /v1/responses and Anthropic's /v1/messages. They have one choice.
#pragma once

#include <vector>

#include "protocols/response_writer.hpp"

namespace drywood::openai {

class BlockWriter : public ResponseWriter {
 public:
  std::string whole(Choices choices) final;
  void add(const ReplyEvent& event, Events& out) final;
  void end_choice(const Completion& completion, Events& out) final;

 protected:
  struct Block {
    ReplyEvent::Kind kind;  ///< `reasoning`, `text` or `tool_call`.
    std::string text{};     ///< Or the call's arguments.
    std::string call_id{};
    std::string tool_name{};
    bool cut = false;
  };

  explicit BlockWriter(ResponseHeader header) : header_(std::move(header)) {}

  /// These three are about the last of `blocks`.
  virtual void open_block(Events& out) = 0;
  virtual void add_delta(std::string_view text, Events& out) = 0;
  virtual void close_block(Events& out) = 0;
  virtual void end_stream(const Completion& completion, Events& out) = 0;
  virtual Json response(const Completion& completion) const = 0;

  const ResponseHeader& header() const noexcept { return header_; }
  const std::vector<Block>& blocks() const noexcept { return blocks_; }

 private:
  void begin_block(Block block, Events& out);

  const ResponseHeader header_;
  std::vector<Block> blocks_;
  bool open_ = false;
};

}  // namespace drywood::openai
