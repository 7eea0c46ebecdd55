// The default calibration text, which a language model wrote for this purpose. Its passages are
// short and unlike each other, so a few thousand tokens reach more of a model than whole documents
// would. Any change to it changes the files that calibration makes.
#pragma once

#include <span>
#include <string_view>

namespace drywood {

std::span<const std::string_view> builtin_prose() noexcept;
std::span<const std::string_view> builtin_more_prose() noexcept;
/// One that begins with {"messages" is a chat, as on a line of a JSONL file.
std::span<const std::string_view> builtin_tasks() noexcept;
/// Open requests, which the model answers so that a draft head can be fitted to its replies.
std::span<const std::string_view> builtin_requests() noexcept;

}  // namespace drywood
