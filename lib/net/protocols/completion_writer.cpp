#include "protocols/completion_writer.hpp"

#include "protocols/field_values.hpp"
#include "protocols/logprobs.hpp"

namespace drywood::openai {
namespace {

class CompletionWriter final : public ResponseWriter {
 public:
  explicit CompletionWriter(ResponseHeader header)
      : header_(std::move(header)), options_(header_.options), chat_(options_.api == Api::chat) {}

  std::string whole(Choices choices) override {
    Json::Array items;
    for (const Completion* completion : choices) {
      index_ = items.size();
      items.push_back(whole_choice(*completion));
      if (choices.size() > 1) items.back().add("drywood", response_details(options_, *completion));
    }
    return envelope(items)
        .add("drywood", response_details(options_, *choices.front()))
        .add("usage", usage(choices))
        .dump_strict();
  }

  void begin_choice(std::size_t index, Events& out) override {
    index_ = index;
    if (chat_) out.push_back(chunk(new_choice().add("delta", message("")), {}));
    if (is_sent_whole()) return;
    if (options_.echo) out.push_back(chunk(new_choice().add("text", prompt_text()), {}));
    if (options_.logprobs) logprobs_.emplace(header_.tokenizer.value(), chat_);
  }

  void add(const ReplyEvent& event, Events& out) override {
    if (is_sent_whole()) return;
    if (event.kind == ReplyEvent::Kind::token && logprobs_) {
      logprobs_->add({event.token, event.logprob}, event.top_logprobs);
    }
    Json delta = delta_of(event);
    if (delta.is_null()) return;
    const Json choice =
        chat_ ? new_choice().add("delta", std::move(delta)) : new_choice().add("text", event.text);
    out.push_back(chunk(choice, logprobs_ ? logprobs_->take(false) : Json()));
  }

  void end_choice(const Completion& completion, Events& out) override {
    Json choice = chat_ ? new_choice().add("delta", Json::Object()) : new_choice().add("text", "");
    choice = is_sent_whole()
                 ? whole_choice(completion)
                 : with_finish(choice, completion, logprobs_ ? logprobs_->take(true) : Json());
    out.push_back({.data = envelope(Json::Array(1, choice))
                               .add("drywood", response_details(options_, completion))
                               .dump_strict()});
  }

  void end(Choices choices, Events& out) override {
    if (options_.include_usage)
      out.push_back({.data = envelope({}).add("usage", usage(choices)).dump_strict()});
    out.push_back({.data = "[DONE]"});
  }

  Event failure(const ApiError& error) override { return {.data = error.json()}; }

 private:
  /// The scores of a prompt must come first, and are known only once its reply has ended.
  bool is_sent_whole() const noexcept { return options_.echo && options_.logprobs; }

  Json new_choice() const { return Json().add("index", index_); }

  Json envelope(const Json::Array& choices) const {
    const char* chat_object = options_.stream ? "chat.completion.chunk" : "chat.completion";
    Json record;
    record.add("id", (chat_ ? "chatcmpl-" : "cmpl-") + header_.id)
        .add("object", chat_ ? chat_object : "text_completion")
        .add("created", header_.created)
        .add("model", header_.model)
        .add("choices", choices);
    if (options_.stream && options_.include_usage && !choices.empty()) record.add("usage", {});
    return record;
  }

  Event chunk(Json choice, Json logprobs) const {
    choice.add("logprobs", std::move(logprobs)).add("finish_reason", {});
    return {.data = envelope(Json::Array(1, choice)).dump_strict()};
  }

  static Json message(Json content) {
    return Json().add("role", "assistant").add("content", std::move(content)).add("refusal", {});
  }

  // Clients join the strings of a call's deltas, so only the first has its id, type and name.
  Json delta_of(const ReplyEvent& event) const {
    using Kind = ReplyEvent::Kind;
    if (event.kind == Kind::text) return Json().add("content", event.text);
    if (event.kind == Kind::reasoning) return Json().add("reasoning_content", event.text);
    if (event.kind != Kind::tool_call && event.kind != Kind::tool_arguments) return {};
    Json call = Json().add("index", event.call);
    Json function;
    if (event.kind == Kind::tool_call) {
      call.add("id", event.call_id).add("type", "function");
      function.add("name", event.tool_name);
    }
    function.add("arguments", event.text);
    if (options_.as_function_call) return Json().add("function_call", std::move(function));
    return Json().add("tool_calls", Json::Array(1, call.add("function", std::move(function))));
  }

  Json whole_message(const Completion& completion) const {
    const std::vector<ToolCall>& calls = completion.tool_calls;
    Json json = message(completion.text.empty() && !calls.empty() ? Json() : Json(completion.text));
    if (!completion.reasoning.empty()) json.add("reasoning_content", completion.reasoning);
    if (calls.empty()) return json;
    const RequestField field{.name = "tool_calls"};
    if (!options_.as_function_call) return json.add("tool_calls", write_value(calls, field));
    return json.add("function_call", *write_value(calls.front(), field).find("function"));
  }

  Json whole_choice(const Completion& completion) const {
    const Json choice =
        chat_ ? new_choice().add("message", whole_message(completion))
              : new_choice().add("text", (options_.echo ? prompt_text() : "") + completion.text);
    return with_finish(choice, completion, options_.logprobs ? all_logprobs(completion) : Json());
  }

  const Prompt& prompt() const { return options_.prompts[index_ / options_.n]; }

  std::string prompt_text() const {
    if (prompt().tokens.empty()) return prompt().text;
    return unwrap(header_.tokenizer.value().decode(prompt().tokens));
  }

  Json all_logprobs(const Completion& completion) const {
    const Tokenizer& tokenizer = header_.tokenizer.value();
    LogprobWriter logprobs(tokenizer, chat_);
    const auto top = [](const std::vector<std::vector<TokenLogprob>>& lists, std::size_t i) {
      return i < lists.size() ? std::span(lists[i]) : std::span<const TokenLogprob>();
    };
    if (options_.echo) {
      const EncodeOptions as_prompt{.add_special = true, .parse_special = true};
      logprobs.add_unscored(prompt().tokens.empty()
                                ? unwrap(tokenizer.encode(prompt().text, as_prompt)).at(0)
                                : prompt().tokens.front());
      for (std::size_t i = 0; i < completion.prompt_logprobs.size(); ++i) {
        logprobs.add(completion.prompt_logprobs[i], top(completion.prompt_top_logprobs, i));
      }
    }
    for (std::size_t i = 0; i < completion.tokens.size(); ++i) {
      logprobs.add({completion.tokens[i], completion.logprobs.at(i)},
                   top(completion.top_logprobs, i));
    }
    return logprobs.take(true);
  }

  // Strict clients refuse a reason that OpenAI lacks, so repetition counts as length here.
  Json with_finish(Json choice, const Completion& completion, Json logprobs) const {
    const char* called = options_.as_function_call ? "function_call" : "tool_calls";
    const char* stopped = completion.tool_calls.empty() ? "stop" : called;
    choice.add("logprobs", std::move(logprobs));
    choice.add("finish_reason", completion.finish == Finish::stop ? stopped : "length");
    return choice;
  }

  /// A prompt counts once, however many choices it has.
  Json usage(Choices choices) const {
    std::size_t prompt = 0;
    std::size_t cached = 0;
    std::size_t generated = 0;
    std::size_t reasoning = 0;
    for (std::size_t i = 0; i < choices.size(); ++i) {
      prompt += i % options_.n == 0 ? choices[i]->prompt_tokens : 0;
      cached += i % options_.n == 0 ? choices[i]->cached_tokens : 0;
      generated += choices[i]->tokens.size();
      reasoning += choices[i]->reasoning_tokens;
    }
    Json json = Json::Object{{"prompt_tokens", prompt},
                             {"completion_tokens", generated},
                             {"total_tokens", prompt + generated},
                             {"prompt_tokens_details", Json().add("cached_tokens", cached)}};
    if (reasoning != 0)
      json.add("completion_tokens_details", Json().add("reasoning_tokens", reasoning));
    return json;
  }

  const ResponseHeader header_;
  const ResponseOptions& options_;
  const bool chat_;
  std::size_t index_ = 0;  // Of the choice that is being written.
  std::optional<LogprobWriter> logprobs_;
};

}  // namespace

std::unique_ptr<ResponseWriter> make_completion_writer(ResponseHeader header) {
  return std::make_unique<CompletionWriter>(std::move(header));
}

}  // namespace drywood::openai
