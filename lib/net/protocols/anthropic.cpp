#include "protocols/anthropic.hpp"

#include "protocols/block_writer.hpp"
#include "protocols/field_values.hpp"

namespace drywood::openai {
namespace {

void append_paragraph(std::string& text, std::string_view more) {
  text.append(text.empty() || more.empty() ? "" : "\n").append(more);
}

// A tool's results stand in the user's turn here, and are messages of their own for us.
void read_anthropic_message(const JsonField& json, std::vector<Message>& messages) {
  Message message{json["role"].string()};
  const JsonField content = json["content"];
  if (!content.is<Json::Array>()) {
    message.content = content.string();
    return messages.push_back(std::move(message));
  }
  bool has_results = false;
  for (const JsonField& block : content.items()) {
    const std::string& type = block["type"].string();
    if (type == "text") {
      append_paragraph(message.content, block["text"].string());
    } else if (type == "thinking") {
      append_paragraph(message.reasoning, block["thinking"].string());
    } else if (type == "tool_use" && message.role == "assistant") {
      block["input"].object();
      message.tool_calls.push_back(
          {block["id"].string(), block["name"].string(), block["input"].json().dump_strict()});
    } else if (type == "tool_result" && message.role == "user") {
      const char* label = block["is_error"].boolean_or(false) ? "Error: " : "";
      messages.push_back({.role = "tool",
                          .content = label + read_content(block["content"]),
                          .tool_call_id = block["tool_use_id"].string()});
      has_results = true;
    } else if (type != "redacted_thinking") {
      block["type"].reject(
          "expected text, thinking, an assistant's tool_use or a user's tool_result");
    }
  }
  if (!has_results || !message.content.empty()) messages.push_back(std::move(message));
}

// Claude Code begins its system prompt with a block that changes with each request. It is not meant
// for the model, and would defeat the prefix cache.
std::string read_anthropic_system(const JsonField& json) {
  if (!json.is<Json::Array>()) return json.string_or("");
  std::string text;
  for (const JsonField& block : json.items()) {
    const std::string& part = block["text"].string();
    if (!part.starts_with("x-anthropic-billing-header:")) append_paragraph(text, part);
  }
  return text;
}

void read_anthropic_tool_choice(const JsonField& json, GenerateOptions& options) {
  const std::string& type = json["type"].string();
  if (type != "auto" && type != "any" && type != "tool" && type != "none") {
    json["type"].reject("expected auto, any, tool or none");
  }
  options.tool_choice = type == "auto"   ? ToolChoice::automatic
                        : type == "none" ? ToolChoice::none
                                         : ToolChoice::required;
  if (type == "tool") options.allowed_tools = {json["name"].string()};
  options.parallel_tool_calls =
      type != "tool" && !json["disable_parallel_tool_use"].boolean_or(false);
}

class AnthropicWriter final : public BlockWriter {
 public:
  explicit AnthropicWriter(ResponseHeader own) : BlockWriter(std::move(own)) {}

  // The prompt's size is not known yet. Clients take it from the stream's last usage.
  void begin_choice(std::size_t /*index*/, Events& out) override {
    const Json start =
        message({}).add("stop_reason", {}).add("stop_sequence", {}).add("usage", usage({}));
    send("message_start", {{"message", start}}, out);
  }

  Event failure(const ApiError& error) override {
    return {.data = error.anthropic_json(), .name = "error"};
  }

 private:
  using Kind = ReplyEvent::Kind;

  static void send(const char* type, Json::Object members, Events& out) {
    members.insert(members.begin(), {"type", type});
    out.push_back({.data = Json(std::move(members)).dump_strict(), .name = type});
  }

  static Json content_of(const Block& block) {
    if (block.kind == Kind::text) return Json().add("type", "text").add("text", block.text);
    if (block.kind == Kind::reasoning) {
      return Json().add("type", "thinking").add("thinking", block.text).add("signature", "");
    }
    return Json::Object{{"type", "tool_use"},
                        {"id", block.call_id},
                        {"name", block.tool_name},
                        {"input", parse_strict_json(block.text.empty() ? "{}" : block.text,
                                                    "the call's arguments")}};
  }

  static Json usage(const Completion& completion) {
    return Json::Object{{"input_tokens", completion.prompt_tokens - completion.cached_tokens},
                        {"cache_creation_input_tokens", 0},
                        {"cache_read_input_tokens", completion.cached_tokens},
                        {"output_tokens", completion.tokens.size()}};
  }

  static Json with_stop(Json object, const Completion& completion) {
    const bool at_string = !completion.stop_string.empty();
    const char* stopped = !completion.tool_calls.empty() ? "tool_use"
                          : at_string                    ? "stop_sequence"
                                                         : "end_turn";
    object.add("stop_reason", completion.finish == Finish::stop ? stopped : "max_tokens");
    object.add("stop_sequence", at_string ? Json(completion.stop_string) : Json());
    return object;
  }

  Json message(Json::Array content) const {
    return Json::Object{{"id", "msg_" + header().id},
                        {"type", "message"},
                        {"role", "assistant"},
                        {"model", header().model},
                        {"content", std::move(content)}};
  }

  void open_block(Events& out) override {
    send("content_block_start",
         {{"index", blocks().size() - 1}, {"content_block", content_of(blocks().back())}}, out);
  }

  void add_delta(std::string_view text, Events& out) override {
    const Kind kind = blocks().back().kind;
    const Json delta = kind == Kind::text ? Json().add("type", "text_delta").add("text", text)
                       : kind == Kind::reasoning
                           ? Json().add("type", "thinking_delta").add("thinking", text)
                           : Json().add("type", "input_json_delta").add("partial_json", text);
    send("content_block_delta", {{"index", blocks().size() - 1}, {"delta", delta}}, out);
  }

  void close_block(Events& out) override {
    send("content_block_stop", {{"index", blocks().size() - 1}}, out);
  }

  void end_stream(const Completion& completion, Events& out) override {
    send("message_delta",
         {{"delta", with_stop({}, completion)},
          {"usage", usage(completion)},
          {"drywood", response_details(header().options, completion)}},
         out);
    send("message_stop", {}, out);
  }

  Json response(const Completion& completion) const override {
    Json::Array content;
    for (const Block& block : blocks()) content.push_back(content_of(block));
    return with_stop(message(std::move(content)), completion)
        .add("usage", usage(completion))
        .add("drywood", response_details(header().options, completion));
  }
};

}  // namespace

bool read_anthropic_field(std::string_view key, const JsonField& json, CompletionRequest& into) {
  Request& request = into.request;
  if (key == "messages") {
    for (const JsonField& message : json.items()) read_anthropic_message(message, request.messages);
  } else if (key == "tools") {
    for (const JsonField& tool : json.items()) {
      // The others are run by Anthropic, or have a schema that only its models know.
      if (const std::string type = tool["type"].string_or("custom"); type != "custom") {
        note_ignored("tools[]." + type, into);
      } else {
        request.tools.push_back(read_function(tool));
      }
    }
  } else if (key == "tool_choice") {
    read_anthropic_tool_choice(json, request.options);
  } else if (key == "output_config") {
    if (json["format"]) read_common_field("response_format", json["format"], into);
  } else {
    return key == "system" || key == "thinking";
  }
  return true;
}

void finish_anthropic_request(const JsonField& body, CompletionRequest& into) {
  Request& request = into.request;
  if (std::string system = read_anthropic_system(body["system"]); !system.empty()) {
    request.messages.insert(request.messages.begin(), {"system", std::move(system)});
  }
  const Message& last = request.messages.back();
  if (last.role == "assistant" && last.tool_calls.empty())
    request.render.continue_final_message = true;

  // In this API, a model reasons only if it is asked to.
  const JsonField thinking = body["thinking"];
  std::string& effort = request.render.reasoning_effort;
  if (thinking["type"].string_or("disabled") != "disabled") {
    effort = body["output_config"]["effort"].string_or("medium");
    if (thinking["budget_tokens"])
      read_common_field("reasoning_budget", thinking["budget_tokens"], into);
  } else if (thinking || (effort.empty() && request.render.variables.empty() &&
                          !request.options.reasoning_budget)) {
    effort = "none";
  }
}

std::unique_ptr<ResponseWriter> make_anthropic_writer(ResponseHeader header) {
  return std::make_unique<AnthropicWriter>(std::move(header));
}

}  // namespace drywood::openai
