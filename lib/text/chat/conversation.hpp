// Gives a template the messages and the tools in the form that it expects. What it has no place
// for is written into the messages' contents, as the model itself would have written it.
#pragma once

#include <span>
#include <string_view>

#include "chat/rendering.hpp"

namespace drywood {

struct Conversation {
  std::span<const Message> messages{};
  std::span<const Tool> tools{};
  /// It is appended to the last message's content.
  std::string_view end_tag{};
  /// The prompts of this conversation end with an empty piece of reasoning.
  bool reasoning_is_off = false;
};

/// Sets the variables `messages` and, if there are any, `tools`.
void add_conversation(Rendering& rendering, const detail::ChatTemplateImpl& chat,
                      const Conversation& conversation);

}  // namespace drywood
