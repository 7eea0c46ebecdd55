// What stands behind a `Chat`.
#pragma once

#include <optional>

#include "drywood/chat.hpp"
#include "engine/engine_impl.hpp"
#include "reply/reply_impl.hpp"

namespace drywood {

/// A chat holds no pages: each turn submits the whole conversation, and the prefix cache supplies
/// what earlier turns computed. So a turn's result is that of a fresh run of the same messages.
struct detail::ChatImpl {
  struct Turn {
    std::vector<Message> messages;  // What the history becomes, but for the answer.
    std::shared_ptr<const ReplyImpl> reply;
    std::shared_ptr<const drywood::engine::DroppedTurns> dropped;
  };

  std::shared_ptr<EngineImpl> engine;
  ChatOptions options;  // With the history so far.
  std::optional<Turn> turn;
  std::string last_tenant;  // Of the last turn, whose pages a snapshot holds.
  Adapter last_adapter;     // Likewise.
};

namespace engine {

/// The chat, with its last reply in the history if that has ended. Throws if it has no engine.
detail::ChatImpl& settled(detail::ChatImpl* chat);

/// The system prompt and `messages`, as a turn submits them.
Request chat_request(const ChatOptions& options, const std::vector<Message>& messages);

}  // namespace engine
}  // namespace drywood
