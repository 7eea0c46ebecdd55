// What a reply must look like, and how it is read: its constraint, its reasoning and its calls.
#pragma once

#include <memory>

#include "chat/chat_prompt.hpp"
#include "sampling/logit_processors.hpp"
#include "turn/turn_reader.hpp"

namespace drywood::engine {

/// Compiles the request's constraint and tools into `logits`. Returns the reader of the reply, or
/// null if that is all text, and then leaves the stop strings in the request. `prompt` says how the
/// request's messages were rendered. The request has its tokens, stop tokens and sampling settled.
std::unique_ptr<turn::TurnReader> shape_reply(const Tokenizer& tokenizer, const ChatPrompt& prompt,
                                              Request& request, bool continues_text,
                                              LogitOptions& logits);

}  // namespace drywood::engine
