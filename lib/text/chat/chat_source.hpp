// A chat template as models ship it, before it is parsed.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "drywood/chat_template.hpp"

namespace drywood {

struct Gguf;

/// Begins the text of a template that could not be read. The reason follows, so that it survives
/// in a model file.
constexpr std::string_view unreadable_template = "{# unreadable #}";

struct ChatSource {
  std::string text{};  ///< Empty if the model has no template.
  /// Template variables such as ("eos_token", "<|im_end|>").
  std::vector<std::pair<std::string, std::string>> special_tokens{};
  /// Added tokens that the publisher wants kept out of messages, beside those of the template.
  std::vector<std::string> control_tokens{};
};

/// These read a Hugging Face folder or a GGUF file. A missing or bad template is no error here.
ChatSource read_chat_source(const std::filesystem::path& folder);
ChatSource read_gguf_chat_source(const Gguf& file);

/// What `read` returns or, if the text is bad, an `unreadable_template`. The reason loses its
/// leading `place`, because a model file's bytes must not depend on where its source lay.
std::string template_or_reason(const std::function<std::string()>& read, std::string_view place);

/// One template that chooses between two as transformers does, so that a model file stores one
/// text.
std::string choose_by_tools(std::string plain, std::string with_tools);

/// Throws if there is no template or it could not be read or does not parse. `name` is for
/// messages.
ChatTemplate compile_chat_template(const ChatSource& source, std::string_view name);

/// `ChatTemplate::render_json` at a given time.
std::string render_json_at(const ChatTemplate& chat, std::string_view variables,
                           std::chrono::system_clock::time_point now);

}  // namespace drywood
