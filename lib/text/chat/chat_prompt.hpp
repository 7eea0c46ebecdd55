// A conversation's prompt, and where in the assistant's turn it leaves the model.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "chat/reply_syntax.hpp"
#include "drywood/chat_template.hpp"

namespace drywood {

enum class TurnStart : std::uint8_t {
  fresh,  ///< The model may reason or answer.
  reasoning_opened,
  in_reasoning,
  reasoning_closed,
  in_answer,
};

struct ChatPrompt {
  std::vector<Token> tokens{};
  TurnStart start = TurnStart::fresh;
  const ReasoningSyntax* reasoning = nullptr;  ///< Null if the model does not reason.
  const CallSyntax* calls = nullptr;           ///< Null if there are no tools.
};

/// These do the work of `ChatTemplate::render` and `encode`.
std::string render_chat(const ChatTemplate& chat, std::span<const Message> messages,
                        const RenderOptions& options, std::span<const Tool> tools);
ChatPrompt encode_chat(const ChatTemplate& chat, const Tokenizer& tokenizer,
                       std::span<const Message> messages, const RenderOptions& options,
                       std::span<const Tool> tools);

}  // namespace drywood
