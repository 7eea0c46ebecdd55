// Turns a conversation into the prompt that a model was trained on.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/result.hpp"
#include "drywood/tokenizer.hpp"
#include "drywood/tools.hpp"

namespace drywood {

namespace detail {
struct ChatTemplateImpl;
}

struct Message {
  std::string role{};  ///< Usually "system", "user", "assistant" or "tool".
  std::string content{};
  /// An assistant's. A model is shown it again only until the user's next message.
  std::string reasoning{};
  std::vector<ToolCall> tool_calls{};  ///< An assistant's.
  std::string tool_call_id{};          ///< A tool's: the call whose result is the content.
};

struct RenderOptions {
  bool add_generation_prompt = true;  ///< End with the opening of the assistant's turn.
  /// A JSON object of further template variables, such as `{"enable_thinking": false}`.
  std::string variables{};
  /// The time that a template sees; by default, now.
  std::optional<std::chrono::system_clock::time_point> now{};
  /// End just after the last message's content, so that the reply goes on from that prefix. It
  /// takes the place of `add_generation_prompt`.
  bool continue_final_message = false;
  /// "none" switches a model's reasoning off. "minimal", "low", "medium", "high", "xhigh" and "max"
  /// switch it on, at the nearest level that the model has. Empty leaves it to the template.
  std::string reasoning_effort{};
};

/// A Jinja chat template. It runs under budgets of steps, depth and memory, and can reach neither
/// files nor the environment. Immutable, cheap to copy, and safe to share between threads.
class ChatTemplate {
 public:
  /// Reads a template file, or the template and special tokens of a Hugging Face folder or a
  /// GGUF file.
  static Result<ChatTemplate> open(const std::filesystem::path& path);
  static Result<ChatTemplate> parse(std::string_view source);

  Result<std::string> render(std::span<const Message> messages,
                             const RenderOptions& options = {}) const;
  /// The same with tools. Where the template has no place for them, for calls or for reasoning,
  /// they are written into the messages.
  Result<std::string> render(std::span<const Message> messages, const RenderOptions& options,
                             std::span<const Tool> tools) const;

  /// Renders with the variables of a JSON object: "messages", "tools" and so on.
  /// "add_generation_prompt" is false unless the object sets it.
  Result<std::string> render_json(std::string_view variables) const;

  /// Renders and tokenizes. Only the template can produce control tokens: their spelling inside any
  /// message stays text. Other added tokens that the template writes, such as "<tool_response>",
  /// stay text too, except in assistant, system and developer messages. So a user's or a tool's
  /// message cannot open a turn of its own. See docs/models.md.
  Result<std::vector<Token>> encode(const Tokenizer& tokenizer, std::span<const Message> messages,
                                    const RenderOptions& options = {}) const;
  Result<std::vector<Token>> encode(const Tokenizer& tokenizer, std::span<const Message> messages,
                                    const RenderOptions& options,
                                    std::span<const Tool> tools) const;

  /// How the model writes a call, such as "hermes". It is "generic" if the template shows no known
  /// syntax: the system prompt then explains one, which a model follows less well.
  Result<std::string_view> tool_syntax() const;

 private:
  friend detail::Access;
  explicit ChatTemplate(std::shared_ptr<const detail::ChatTemplateImpl> impl) noexcept;
  std::shared_ptr<const detail::ChatTemplateImpl> impl_;
};

}  // namespace drywood
