// What to make of the fields of other servers that the request's table lacks.
#pragma once

#include <string>
#include <string_view>

#include "format/json.hpp"

namespace drywood::openai {

/// Our name for a field that llama-server, vLLM or another API spells so. Others keep theirs.
std::string_view usual_name(std::string_view key) noexcept;

/// A label, or a hint about caching or billing. It changes no text, and is not kept.
bool is_hint(std::string_view key) noexcept;

/// Whether this field would change the meaning of a request, in a way that drywood cannot, unless
/// it has a neutral value.
bool is_missing_feature(std::string_view key) noexcept;

/// Throws an `ApiError` that names each such field whose value is not neutral.
void refuse_missing_features(const JsonField& body, bool chat);

}  // namespace drywood::openai
