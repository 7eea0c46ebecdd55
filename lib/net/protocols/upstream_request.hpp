// The body of a request to an upstream server. Its fields come from the table in
// request/fields.hpp.
#pragma once

#include <string>

#include "protocols/models.hpp"

namespace drywood::openai {

/// The body that asks for a stream. Beyond OpenAI's own fields, it has only those that the request
/// sets. Throws `invalid_argument`, or `unsupported` for what the server would ignore.
std::string write_request(const Request& request, const RemoteModel& model);

}  // namespace drywood::openai
