// The responses of OpenAI's /v1/chat/completions and /v1/completions.
#pragma once

#include "protocols/response_writer.hpp"

namespace drywood::openai {

std::unique_ptr<ResponseWriter> make_completion_writer(ResponseHeader header);

}  // namespace drywood::openai
