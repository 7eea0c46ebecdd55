#include "shapes.hpp"

#include <algorithm>

#include "failure.hpp"
#include "generation.hpp"

namespace drywood::cli {
namespace {

Record envelope(const Wording& wording, const std::vector<Record>& choices) {
  const Form& form = wording.form;
  const char* chat_object = form.stream ? "chat.completion.chunk" : "chat.completion";
  Record record;
  record.add("id", (form.chat ? "chatcmpl-" : "cmpl-") + wording.id)
      .add("object", form.chat ? chat_object : "text_completion")
      .add("created", wording.created)
      .add("model", wording.model)
      .add("choices", choices);
  if (form.stream && form.usage_event && !choices.empty()) record.add_null("usage");
  return record;
}

Record first_choice() { return Record().add("index", 0); }

std::string open_chunk(const Wording& wording, Record choice) {
  return envelope(wording, {choice.add_null("logprobs").add_null("finish_reason")}).json();
}

/// The text that each token completes, so that they add up to valid UTF-8.
std::vector<std::string> token_texts(const Wording& wording, const Completion& completion) {
  TextDecoder decoder =
      need(TextDecoder::create(wording.tokenizer.value(), {.continuation = !wording.form.chat}));
  std::vector<std::string> texts;
  texts.reserve(completion.tokens.size());
  for (const Token token : completion.tokens) texts.emplace_back(need(decoder.push(token)));
  if (!texts.empty()) texts.back() += need(decoder.finish());
  return texts;
}

Record chat_logprobs(const Wording& wording, const Completion& completion) {
  const std::vector<std::string> texts = token_texts(wording, completion);
  std::vector<Record> content;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    std::vector<std::int32_t> bytes;
    const std::string own = need(wording.tokenizer.value().token_bytes(completion.tokens[i]));
    for (const char byte : own) bytes.push_back(static_cast<unsigned char>(byte));
    content.push_back(Record()
                          .add("token", texts[i])
                          .add("logprob", std::optional<double>(completion.logprobs.at(i)))
                          .add("bytes", bytes)
                          .add("top_logprobs", std::vector<Record>()));
  }
  return Record().add("content", content).add_null("refusal");
}

Record text_logprobs(const Wording& wording, const Completion& completion) {
  const std::vector<std::string> texts = token_texts(wording, completion);
  std::vector<std::int32_t> offsets;
  std::int32_t characters = 0;
  for (const std::string& text : texts) {
    offsets.push_back(characters);
    for (const char byte : text) characters += (byte & 0xC0) != 0x80 ? 1 : 0;
  }
  return Record()
      .add("tokens", texts)
      .add("token_logprobs", completion.logprobs)
      .add_null("top_logprobs")
      .add("text_offset", offsets);
}

Record details(const Form& form, const Completion& completion) {
  const Route& route = completion.route;
  Record record;
  record.add("finish", finish_name(completion.finish))
      .add("endpoint", route.endpoint)
      .add("reason", to_string(route.reason))
      .add("confidence", route.confidence)
      .add("attempts", route.attempts)
      .add("merged", route.merged)
      .add("seed", completion.seed)
      .add("logits_hash", fmt::format("{:016x}", completion.logits_hash))
      .add("drafted_tokens", completion.drafted_tokens)
      .add("accepted_tokens", completion.accepted_tokens)
      .add("ms", timings_record(completion.timings));
  if (form.tokens) record.add("tokens", completion.tokens).add("logprobs", completion.logprobs);
  return record;
}

Record closing(const Wording& wording, Record choice, const Completion& completion) {
  if (wording.form.logprobs) {
    const auto shape = wording.form.chat ? chat_logprobs : text_logprobs;
    choice.add("logprobs", shape(wording, completion));
  } else {
    choice.add_null("logprobs");
  }
  // Strict clients refuse a reason that OpenAI lacks, so repetition counts as length here.
  choice.add("finish_reason", completion.finish == Finish::stop ? "stop" : "length");
  return envelope(wording, {choice}).add("drywood", details(wording.form, completion));
}

Record usage(const Completion& completion) {
  return Record()
      .add("prompt_tokens", completion.prompt_tokens)
      .add("completion_tokens", completion.tokens.size())
      .add("total_tokens", completion.prompt_tokens + completion.tokens.size())
      .add("prompt_tokens_details", Record().add("cached_tokens", completion.cached_tokens));
}

Record assistant_says(std::string_view text) {
  return Record().add("role", "assistant").add("content", text).add_null("refusal");
}

}  // namespace

std::string Wording::whole(const Completion& completion) const {
  const Record choice = form.chat ? first_choice().add("message", assistant_says(completion.text))
                                  : first_choice().add("text", completion.text);
  return closing(*this, choice, completion).add("usage", usage(completion)).json();
}

std::string Wording::role_chunk() const {
  return open_chunk(*this, first_choice().add("delta", assistant_says("")));
}

std::string Wording::text_chunk(std::string_view text) const {
  return open_chunk(*this, form.chat ? first_choice().add("delta", Record().add("content", text))
                                     : first_choice().add("text", text));
}

std::string Wording::finish_chunk(const Completion& completion) const {
  const Record choice =
      form.chat ? first_choice().add("delta", Record()) : first_choice().add("text", "");
  return closing(*this, choice, completion).json();
}

std::string Wording::usage_chunk(const Completion& completion) const {
  return envelope(*this, {}).add("usage", usage(completion)).json();
}

Record model_record(const ModelStatus& model, std::int64_t created,
                    std::chrono::milliseconds heartbeat) {
  const EndpointInfo& info = model.info;
  return Record()
      .add("id", model.name)
      .add("object", "model")
      .add("created", created)
      .add("owned_by", "drywood")
      .add("drywood", Record()
                          .add("protocol", 1)
                          .add("heartbeat_ms", heartbeat.count())
                          .add("available", model.available)
                          .add("fingerprint", info.fingerprint)
                          .add("settings", info.settings)
                          .add("context", info.context)
                          .add("greedy", info.greedy)
                          .add("running", info.running)
                          .add("queued", info.queued)
                          .add("max_running", info.max_running)
                          .add("cache_tokens", info.cache_tokens)
                          .add("heat", std::optional(info.heat)));
}

}  // namespace drywood::cli
