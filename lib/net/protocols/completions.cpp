#include "protocols/completions.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/strings.hpp"
#include "drywood/http.hpp"

namespace drywood::openai {
namespace {

// A count of tokens that a server merely claims must not make us allocate more than this.
constexpr std::size_t max_reply_tokens = std::size_t{1} << 22;

std::size_t tokens_in(const JsonField& field) { return field ? field.integer(0, INT32_MAX) : 0; }

/// JSON has no minus infinity, so servers write null.
float logprob_in(const JsonField& field) {
  return static_cast<float>(std::clamp<double>(field.number_or(-FLT_MAX), -FLT_MAX, FLT_MAX));
}

std::vector<TokenLogprob> scores_in(const Json& list) {
  std::vector<TokenLogprob> scores;
  const JsonField field = JsonField::of_message(list, "its logprobs");
  for (const Json& item : field.array()) {
    const JsonField score = JsonField::of_message(item, "its logprobs");
    scores.push_back(
        {static_cast<Token>(score["token"].integer(0, INT32_MAX)), logprob_in(score["logprob"])});
  }
  return scores;
}

/// There must be one list for each of `count` tokens.
std::vector<std::vector<TokenLogprob>> alternatives_in(const JsonField& field, std::size_t count) {
  std::vector<std::vector<TokenLogprob>> lists;
  if (count == 0) return lists;
  if (field.array().size() != count) field.reject("expected a list for each token");
  for (const Json& list : field.array()) lists.push_back(scores_in(list));
  return lists;
}

Milliseconds time_in(const JsonField& field) {
  return Milliseconds(std::clamp(field.number_or(0), 0.0, 1e12));
}

[[noreturn]] void fail_as_changed() {
  fail(ErrorCode::unavailable, "it lost the stream, and its new text differs from the old");
}

Json envelope(const CompletionWriter& writer, const Json::Array& choices) {
  const ResponseOptions& options = writer.options;
  const char* chat_object = options.stream ? "chat.completion.chunk" : "chat.completion";
  Json record;
  record.add("id", (options.chat ? "chatcmpl-" : "cmpl-") + writer.id)
      .add("object", options.chat ? chat_object : "text_completion")
      .add("created", writer.created)
      .add("model", writer.model)
      .add("choices", choices);
  if (options.stream && options.include_usage && !choices.empty()) record.add("usage", {});
  return record;
}

Json new_choice(std::size_t index) { return Json().add("index", index); }

std::string open_chunk(const CompletionWriter& writer, Json choice, Json logprobs) {
  choice.add("logprobs", std::move(logprobs)).add("finish_reason", {});
  return envelope(writer, Json::Array(1, choice)).dump_strict();
}

Json all_logprobs(const CompletionWriter& writer, const Completion& completion) {
  if (!writer.options.logprobs) return {};
  LogprobWriter logprobs(writer.tokenizer.value(), writer.options.chat);
  for (std::size_t i = 0; i < completion.tokens.size(); ++i) {
    std::span<const TokenLogprob> top;
    if (i < completion.top_logprobs.size()) top = completion.top_logprobs[i];
    logprobs.add({completion.tokens[i], completion.logprobs.at(i)}, top);
  }
  return logprobs.take(true);
}

Json details(const ResponseOptions& options, const Completion& completion) {
  const Route& route = completion.route;
  Json record = Json::Object{{"finish", finish_name(completion.finish)},
                             {"endpoint", route.endpoint},
                             {"reason", to_string(route.reason)},
                             {"confidence", route.confidence},
                             {"attempts", route.attempts},
                             {"merged", route.merged}};
  record = with_details(std::move(record), completion);
  if (options.return_tokens)
    record.add("tokens", completion.tokens).add("logprobs", completion.logprobs);
  if (!options.return_tokens && completion.prompt_logprobs.empty()) return record;
  return with_token_scores(std::move(record), completion);
}

Json with_finish(Json choice, const Completion& completion, Json logprobs) {
  choice.add("logprobs", std::move(logprobs));
  // Strict clients refuse a reason that OpenAI lacks, so repetition counts as length here.
  choice.add("finish_reason", completion.finish == Finish::stop ? "stop" : "length");
  return choice;
}

/// The prompt counts once, however many choices there are.
Json usage(Choices choices) {
  const Completion& first = *choices.front();
  std::size_t generated = 0;
  for (const Completion* completion : choices) generated += completion->tokens.size();
  return Json()
      .add("prompt_tokens", first.prompt_tokens)
      .add("completion_tokens", generated)
      .add("total_tokens", first.prompt_tokens + generated)
      .add("prompt_tokens_details", Json().add("cached_tokens", first.cached_tokens));
}

Json assistant_message(std::string_view text) {
  return Json().add("role", "assistant").add("content", text).add("refusal", {});
}

}  // namespace

const char* finish_name(Finish finish) {
  switch (finish) {
    case Finish::stop: return "stop";
    case Finish::length: return "length";
    case Finish::repetition: return "repetition";
    case Finish::cancelled: return "cancelled";
    default: return "error";
  }
}

Json with_details(Json object, const Completion& completion) {
  const auto rounded = [](Milliseconds time) { return std::round(time.count() * 1000) / 1000; };
  Json times;
  for (const auto& [name, phase] : phases) times.add(name, rounded(completion.timings.*phase));
  object.add("drafted_tokens", completion.drafted_tokens)
      .add("accepted_tokens", completion.accepted_tokens)
      .add("logits_hash", format_text("{:016x}", completion.logits_hash))
      .add("seed", completion.seed)
      .add("ms", times.add("first_token", rounded(completion.timings.first_token)));
  return object;
}

Json with_token_scores(Json object, const Completion& completion) {
  const auto add = [&](const char* key, const auto& list) {
    if (!list.empty()) object.add(key, write_logprobs(list));
  };
  add("top_logprobs", completion.top_logprobs);
  add("prompt_logprobs", completion.prompt_logprobs);
  add("prompt_top_logprobs", completion.prompt_top_logprobs);
  return object;
}

std::string CompletionWriter::whole(Choices choices) const {
  Json::Array items;
  for (const Completion* completion : choices) {
    Json choice = new_choice(items.size());
    if (options.chat) {
      choice.add("message", assistant_message(completion->text));
    } else {
      choice.add("text", completion->text);
    }
    items.push_back(with_finish(std::move(choice), *completion, all_logprobs(*this, *completion)));
    if (choices.size() > 1) items.back().add("drywood", details(options, *completion));
  }
  return envelope(*this, items)
      .add("drywood", details(options, *choices.front()))
      .add("usage", usage(choices))
      .dump_strict();
}

std::string CompletionWriter::role_chunk(std::size_t index) const {
  return open_chunk(*this, new_choice(index).add("delta", assistant_message("")), {});
}

std::string CompletionWriter::text_chunk(std::size_t index, std::string_view text,
                                         Json logprobs) const {
  const Json choice = options.chat ? new_choice(index).add("delta", Json().add("content", text))
                                   : new_choice(index).add("text", text);
  return open_chunk(*this, choice, std::move(logprobs));
}

std::string CompletionWriter::finish_chunk(std::size_t index, const Completion& completion,
                                           Json logprobs) const {
  const Json choice = options.chat ? new_choice(index).add("delta", Json::Object())
                                   : new_choice(index).add("text", "");
  return envelope(*this, Json::Array(1, with_finish(choice, completion, std::move(logprobs))))
      .add("drywood", details(options, completion))
      .dump_strict();
}

std::string CompletionWriter::usage_chunk(Choices choices) const {
  return envelope(*this, {}).add("usage", usage(choices)).dump_strict();
}

void CompletionReader::read(const Json& chunk) {
  const JsonField root = JsonField::of_message(chunk, "its answer");
  const JsonField choices = root["choices"];
  if (choices && !choices.array().empty() && !finished()) {
    const JsonField choice = JsonField::of_message(choices.array().front(), "its answer's choice");
    const JsonField message = choice["delta"] ? choice["delta"] : choice["message"];
    read_text((message ? message["content"] : choice["text"]).string_or(""));
    if (request_.options.logprobs) read_logprobs(choice["logprobs"]);
    if (root["drywood"]["tokens"]) read_details(root["drywood"]);
    read_finish(choice["finish_reason"].string_or(""));
    if (finish_ == Finish::length && root["drywood"]["finish"].string_or("") == "repetition") {
      finish_ = Finish::repetition;
    }
  }
  if (root["usage"]) read_usage(root["usage"]);
  // llama.cpp reports its cached tokens here.
  if (root["timings"]["cache_n"]) completion_.cached_tokens = tokens_in(root["timings"]["cache_n"]);
}

void CompletionReader::read_text(const std::string& piece) {
  if (piece.empty()) return;
  std::string& text = completion_.text;
  const std::size_t known = std::min(piece.size(), text.size() - received_);
  if (text.compare(received_, known, piece, 0, known) != 0) fail_as_changed();
  if (text.empty()) completion_.timings.first_token = Milliseconds(steady_time() - start_);
  const std::string_view fresh = std::string_view(piece).substr(known);
  text += fresh;
  received_ += piece.size();
  ++pieces_;
  if (fresh.empty() || !request_.options.on_text) return;
  const Status status = guard([&] { request_.options.on_text(fresh); });
  if (!status) fail(ErrorCode::internal, "on_text threw {}", quote(status.error().message));
}

void CompletionReader::read_logprobs(const JsonField& logprobs) {
  const bool as_chat = logprobs["content"].present();
  const JsonField list = logprobs[as_chat ? "content" : "token_logprobs"];
  if (!list) return;
  for (const Json& item : list.array()) {
    const JsonField field = JsonField::of_message(item, "its logprobs");
    completion_.logprobs.push_back(logprob_in(as_chat ? field["logprob"] : field));
  }
}

void CompletionReader::read_finish(const std::string& reason) {
  if (reason.empty()) return;
  if (reason == "content_filter") {
    fail(ErrorCode::invalid_argument, "the server's content filter ended the reply");
  }
  if (reason == "abort" || reason == "error") {
    fail(ErrorCode::unavailable, "it ended the reply with the reason \"{}\"", reason);
  }
  if (received_ < completion_.text.size()) fail_as_changed();
  finish_ = reason == "length" ? Finish::length : Finish::stop;
}

void CompletionReader::read_usage(const JsonField& usage) {
  completion_.prompt_tokens = tokens_in(usage["prompt_tokens"]);
  completion_.cached_tokens = tokens_in(usage["prompt_tokens_details"]["cached_tokens"]);
  if (const JsonField count = usage["completion_tokens"]) {
    token_count_ = count.integer(0, max_reply_tokens);
  }
}

void CompletionReader::read_details(const JsonField& details) {
  completion_.tokens.clear();
  for (const Json& item : details["tokens"].array()) {
    // A gateway passes on the `unknown_token`s of its own upstream.
    const JsonField id = JsonField::of_message(item, "its tokens");
    completion_.tokens.push_back(static_cast<Token>(id.signed_integer(unknown_token, INT32_MAX)));
  }
  completion_.logprobs.clear();
  const GenerateOptions& options = request_.options;
  if (options.prompt_logprobs != 0 && details["prompt_logprobs"])
    completion_.prompt_logprobs = scores_in(details["prompt_logprobs"].json());
  if (options.top_logprobs != 0) {
    completion_.top_logprobs = alternatives_in(details["top_logprobs"], completion_.tokens.size());
    completion_.prompt_top_logprobs =
        alternatives_in(details["prompt_top_logprobs"], completion_.prompt_logprobs.size());
  }
  if ((options.logprobs || options.top_logprobs != 0) && details["logprobs"]) {
    for (const Json& item : details["logprobs"].array()) {
      completion_.logprobs.push_back(logprob_in(JsonField::of_message(item, "its logprobs")));
    }
  }
  completion_.logits_hash = parse_unsigned(details["logits_hash"].string_or(""), 16).value_or(0);
  completion_.drafted_tokens = tokens_in(details["drafted_tokens"]);
  completion_.accepted_tokens = tokens_in(details["accepted_tokens"]);
  for (const auto& [name, phase] : phases)
    completion_.timings.*phase = time_in(details["ms"][name]);
  detailed_ = true;
}

void CompletionReader::rewind() noexcept {
  received_ = 0;
  pieces_ = 0;
  completion_.logprobs.clear();
}

// Keeps the promise that there are no log-probabilities, or one for each token.
void CompletionReader::fill_tokens() {
  std::vector<float>& logprobs = completion_.logprobs;
  if (!detailed_) {
    const std::size_t count = logprobs.empty() ? token_count_.value_or(pieces_) : logprobs.size();
    completion_.tokens.assign(count, unknown_token);
  }
  if (logprobs.size() != completion_.tokens.size()) logprobs.clear();
}

Completion CompletionReader::end(Status status) noexcept {
  if (status) status = guard([&] { fill_tokens(); });
  const bool cancelled = !status && status.error().code == ErrorCode::cancelled;
  completion_.finish = cancelled ? Finish::cancelled : Finish::error;
  if (status) {
    completion_.finish = finish_.value_or(Finish::stop);
  } else {
    completion_.tokens.clear();
    completion_.logprobs.clear();
    completion_.top_logprobs.clear();
  }
  completion_.status = std::move(status);
  completion_.seed = request_.options.sampling.seed.value_or(0);
  completion_.cached_tokens = std::min(completion_.cached_tokens, completion_.prompt_tokens);
  Timings& timings = completion_.timings;
  const Milliseconds whole = Milliseconds(steady_time() - start_);
  if (!has_text()) timings.first_token = whole;
  if (!detailed_) {
    timings.prefill = timings.first_token;
    timings.decode = whole - timings.first_token;
  }
  return std::move(completion_);
}

}  // namespace drywood::openai
