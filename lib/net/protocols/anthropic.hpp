// Anthropic's /v1/messages: how it differs from OpenAI's chat, in requests and in responses.
#pragma once

#include "protocols/response_writer.hpp"

namespace drywood::openai {

/// False if the field is not one that this API spells in its own way.
bool read_anthropic_field(std::string_view key, const JsonField& json, CompletionRequest& into);
/// Called once all fields have been read.
void finish_anthropic_request(const JsonField& body, CompletionRequest& into);

std::unique_ptr<ResponseWriter> make_anthropic_writer(ResponseHeader header);

}  // namespace drywood::openai
