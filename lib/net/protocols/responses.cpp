#include "protocols/responses.hpp"

#include "protocols/block_writer.hpp"
#include "protocols/field_values.hpp"

namespace drywood::openai {
namespace {

// One turn of the assistant is several items here: its reasoning, its text, and each call.
void read_input_item(const JsonField& item, CompletionRequest& into) {
  std::vector<Message>& messages = into.request.messages;
  const auto answer = [&](bool begins_anew) -> Message& {
    if (messages.empty() || messages.back().role != "assistant" || begins_anew)
      messages.push_back({"assistant"});
    return messages.back();
  };
  const bool has_answered = !messages.empty() && (!messages.back().content.empty() ||
                                                  !messages.back().tool_calls.empty());
  const std::string type = item["type"].string_or("message");
  if (type == "message") {
    const std::string& role = item["role"].string();
    std::string content = read_content(item["content"]);
    if (role != "assistant")
      return messages.push_back({role == "developer" ? "system" : role, std::move(content)});
    answer(has_answered && messages.back().tool_calls.empty()).content += content;
  } else if (type == "reasoning") {
    std::string text = read_content(item["content"]);
    if (text.empty()) text = read_content(item["summary"]);
    if (!text.empty()) answer(has_answered).reasoning += text;
  } else if (type == "function_call") {
    answer(false).tool_calls.push_back(
        {item["call_id"].string(), item["name"].string(), item["arguments"].string()});
  } else if (type == "function_call_output") {
    messages.push_back({.role = "tool",
                        .content = read_content(item["output"]),
                        .tool_call_id = item["call_id"].string()});
  } else if (type.ends_with("_call") || type.ends_with("_call_output")) {
    // These go with the tools that are left out.
    note_ignored("input[]." + type, into);
  } else {
    item["type"].reject("expected message, reasoning, function_call or function_call_output");
  }
}

class ResponsesWriter final : public BlockWriter {
 public:
  explicit ResponsesWriter(ResponseHeader own) : BlockWriter(std::move(own)) {}

  void begin_choice(std::size_t /*index*/, Events& out) override {
    for (const char* type : {"created", "in_progress"}) {
      out.push_back(event(type, {{"response", envelope("in_progress", {}, {}).add("usage", {})}}));
    }
  }

  Event failure(const ApiError& error) override {
    const Json problem = Json().add("code", error.code()).add("message", error.error().message);
    return event("failed", {{"response", envelope("failed", problem, {}).add("usage", {})}});
  }

 private:
  using Kind = ReplyEvent::Kind;

  Event event(std::string_view name, Json::Object members) {
    std::string type = "response." + std::string(name);
    members.insert(members.begin(), {{"type", type}, {"sequence_number", sequence_++}});
    return {.data = Json(std::move(members)).dump_strict(), .name = std::move(type)};
  }

  std::string item_id(std::size_t index) const {
    const Kind kind = blocks()[index].kind;
    return format_text("{}_{}_{}",
                       kind == Kind::text        ? "msg"
                       : kind == Kind::reasoning ? "rs"
                                                 : "fc",
                       header().id, index);
  }

  /// An event about the last block.
  void send(std::string_view name, Json::Object members, Events& out) {
    const std::size_t index = blocks().size() - 1;
    if (blocks().back().kind != Kind::tool_call)
      members.insert(members.begin(), {"content_index", 0});
    if (name.starts_with("output_text")) members.emplace_back("logprobs", Json::Array());
    members.insert(members.begin(), {{"item_id", item_id(index)}, {"output_index", index}});
    out.push_back(event(name, std::move(members)));
  }

  static Json part_of(const Block& block) {
    if (block.kind == Kind::reasoning)
      return Json().add("type", "reasoning_text").add("text", block.text);
    return Json::Object{{"type", "output_text"},
                        {"text", block.text},
                        {"annotations", Json::Array()},
                        {"logprobs", Json::Array()}};
  }

  Json item_of(std::size_t index, bool done) const {
    const Block& block = blocks()[index];
    Json item = Json().add("id", item_id(index));
    item.add("status", !done ? "in_progress" : block.cut ? "incomplete" : "completed");
    if (block.kind == Kind::tool_call) {
      return item.add("type", "function_call")
          .add("call_id", block.call_id)
          .add("name", block.tool_name)
          .add("arguments", block.text);
    }
    item.add("content", Json::Array(done ? 1 : 0, part_of(block)));
    if (block.kind == Kind::reasoning)
      return item.add("type", "reasoning").add("summary", Json::Array());
    return item.add("type", "message").add("role", "assistant");
  }

  // Agents run every call that they find here, so one that was cut short is left out.
  static bool is_listed(const Block& block) { return block.kind != Kind::tool_call || !block.cut; }

  Json envelope(const char* status, Json error, Json incomplete) const {
    Json::Array output;
    for (std::size_t i = 0; error.is_null() && i < blocks().size(); ++i) {
      if (is_listed(blocks()[i])) output.push_back(item_of(i, true));
    }
    Json::Object members{
        {"id", "resp_" + header().id},    {"object", "response"},
        {"created_at", header().created}, {"status", status},
        {"error", std::move(error)},      {"incomplete_details", std::move(incomplete)},
        {"model", header().model},        {"output", std::move(output)}};
    const Json::Object& repeated = *header().options.repeated.get<Json::Object>();
    members.insert(members.end(), repeated.begin(), repeated.end());
    return members;
  }

  void open_block(Events& out) override {
    const std::size_t index = blocks().size() - 1;
    out.push_back(
        event("output_item.added", {{"output_index", index}, {"item", item_of(index, false)}}));
    if (blocks().back().kind == Kind::tool_call) return;
    send("content_part.added", {{"part", part_of(blocks().back())}}, out);
  }

  void add_delta(std::string_view text, Events& out) override {
    const Kind kind = blocks().back().kind;
    send(kind == Kind::text        ? "output_text.delta"
         : kind == Kind::reasoning ? "reasoning_text.delta"
                                   : "function_call_arguments.delta",
         {{"delta", text}}, out);
  }

  void close_block(Events& out) override {
    const Block& block = blocks().back();
    if (!is_listed(block)) return;
    if (block.kind == Kind::tool_call) {
      send("function_call_arguments.done", {{"name", block.tool_name}, {"arguments", block.text}},
           out);
    } else {
      send(block.kind == Kind::text ? "output_text.done" : "reasoning_text.done",
           {{"text", block.text}}, out);
      send("content_part.done", {{"part", part_of(block)}}, out);
    }
    const std::size_t index = blocks().size() - 1;
    out.push_back(
        event("output_item.done", {{"output_index", index}, {"item", item_of(index, true)}}));
  }

  void end_stream(const Completion& completion, Events& out) override {
    out.push_back(event(completion.finish == Finish::stop ? "completed" : "incomplete",
                        {{"response", response(completion)}}));
  }

  Json response(const Completion& completion) const override {
    const Json usage = Json::Object{
        {"input_tokens", completion.prompt_tokens},
        {"input_tokens_details",
         Json().add("cached_tokens", completion.cached_tokens).add("cache_write_tokens", 0)},
        {"output_tokens", completion.tokens.size()},
        {"output_tokens_details", Json().add("reasoning_tokens", completion.reasoning_tokens)},
        {"total_tokens", completion.prompt_tokens + completion.tokens.size()}};
    Json json = completion.finish == Finish::stop
                    ? envelope("completed", {}, {})
                    : envelope("incomplete", {}, Json().add("reason", "max_output_tokens"));
    return json.add("usage", usage).add("drywood", response_details(header().options, completion));
  }

  std::size_t sequence_ = 0;
};

}  // namespace

bool read_responses_field(std::string_view key, const JsonField& json, CompletionRequest& into) {
  Request& request = into.request;
  if (key == "input") {
    if (json.is<std::string>()) {
      request.messages.push_back({"user", json.string()});
    } else {
      for (const JsonField& item : json.items()) read_input_item(item, into);
    }
  } else if (key == "tools") {
    // Agents such as Codex always offer some that only OpenAI can run.
    for (const JsonField& tool : json.items()) {
      if (const std::string& type = tool["type"].string(); type != "function") {
        note_ignored("tools[]." + type, into);
      } else {
        request.tools.push_back(read_function(tool["function"] ? tool["function"] : tool));
      }
    }
  } else if (key == "text") {
    if (json["format"]) read_common_field("response_format", json["format"], into);
  } else if (key == "include") {
    // The rest concerns tools and state that there are none of.
    const auto is_logprobs = [](const std::string& name) { return name.ends_with("logprobs"); };
    if (std::ranges::any_of(json.strings_or_none(), is_logprobs)) into.response.logprobs = true;
  } else if (key == "prompt") {
    json.reject("stored prompts are not supported; send instructions and input");
  } else {
    return key == "instructions" || (key == "truncation" && json.string() == "disabled");
  }
  return true;
}

void finish_responses_request(const JsonField& body, CompletionRequest& into) {
  std::vector<Message>& messages = into.request.messages;
  if (body["instructions"])
    messages.insert(messages.begin(), {"system", body["instructions"].string()});
  const Json::Object defaults{{"instructions", {}},
                              {"max_output_tokens", {}},
                              {"metadata", Json::Object()},
                              {"parallel_tool_calls", true},
                              {"reasoning", {}},
                              {"temperature", {}},
                              {"top_p", {}},
                              {"text", Json().add("format", Json().add("type", "text"))},
                              {"tool_choice", "auto"},
                              {"tools", Json::Array()}};
  Json& repeated = into.response.repeated;
  for (const auto& [key, value] : defaults) repeated.add(key, body[key] ? body[key].json() : value);
  repeated.add("previous_response_id", {}).add("store", false).add("truncation", "disabled");
}

std::unique_ptr<ResponseWriter> make_responses_writer(ResponseHeader header) {
  return std::make_unique<ResponsesWriter>(std::move(header));
}

}  // namespace drywood::openai
