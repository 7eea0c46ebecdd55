#include "protocols/block_writer.hpp"

#include <utility>

namespace drywood::openai {

// Clients expect at least one block, so an empty answer has an empty text.
std::string BlockWriter::whole(Choices choices) {
  using Kind = ReplyEvent::Kind;
  const Completion& completion = *choices.front();
  if (!completion.reasoning.empty()) blocks_.push_back({Kind::reasoning, completion.reasoning});
  if (!completion.text.empty()) blocks_.push_back({Kind::text, completion.text});
  for (const ToolCall& call : completion.tool_calls) {
    blocks_.push_back({Kind::tool_call, call.arguments, call.id, call.name});
  }
  if (blocks_.empty()) blocks_.push_back({Kind::text});
  blocks_.back().cut = completion.finish != Finish::stop && completion.tool_calls.empty();
  return response(completion).dump_strict();
}

void BlockWriter::begin_block(Block block, Events& out) {
  if (std::exchange(open_, true)) close_block(out);
  blocks_.push_back(std::move(block));
  open_block(out);
}

void BlockWriter::add(const ReplyEvent& event, Events& out) {
  using Kind = ReplyEvent::Kind;
  if (event.kind == Kind::token) return;
  if (event.kind == Kind::tool_call) {
    return begin_block({event.kind, {}, std::string(event.call_id), std::string(event.tool_name)},
                       out);
  }
  const bool in_call = open_ && blocks_.back().kind == Kind::tool_call;
  if (event.kind == Kind::tool_call_end) {
    if (in_call) close_block(out);
    open_ = open_ && !in_call;
    return;
  }
  // An upstream server may send white space between the pieces of a call.
  if (event.kind != Kind::tool_arguments && in_call) return;
  if (!in_call && (!open_ || blocks_.back().kind != event.kind)) begin_block({event.kind}, out);
  blocks_.back().text += event.text;
  add_delta(event.text, out);
}

void BlockWriter::end_choice(const Completion& completion, Events& out) {
  if (blocks_.empty()) begin_block({ReplyEvent::Kind::text}, out);
  if (std::exchange(open_, false)) {
    blocks_.back().cut = completion.finish != Finish::stop;
    close_block(out);
  }
  end_stream(completion, out);
}

}  // namespace drywood::openai
