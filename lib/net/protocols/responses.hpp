// OpenAI's /v1/responses: how it differs from the chat API, in requests and in responses. Nothing
// is stored, so each request brings its whole conversation.
#pragma once

#include "protocols/response_writer.hpp"

namespace drywood::openai {

/// False if the field is not one that this API spells in its own way.
bool read_responses_field(std::string_view key, const JsonField& json, CompletionRequest& into);
/// Called once all fields have been read.
void finish_responses_request(const JsonField& body, CompletionRequest& into);

std::unique_ptr<ResponseWriter> make_responses_writer(ResponseHeader header);

}  // namespace drywood::openai
