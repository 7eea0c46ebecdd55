#include "protocols/completion_reader.hpp"

#include <algorithm>
#include <cfloat>

#include "base/strings.hpp"
#include "drywood/http.hpp"
#include "protocols/response_writer.hpp"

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

/// The part of a piece that goes beyond what `all` has. The rest must agree with it.
std::string_view take_new(std::string& all, std::size_t& received, std::string_view piece) {
  const std::size_t known = std::min(piece.size(), all.size() - received);
  if (all.compare(received, known, piece, 0, known) != 0) fail_as_changed();
  all += piece.substr(known);
  received += piece.size();
  return piece.substr(known);
}

}  // namespace

void CompletionReader::read(const Json& chunk) {
  const JsonField root = JsonField::of_message(chunk, "its answer");
  const JsonField choices = root["choices"];
  if (choices && !choices.array().empty() && !finished()) {
    const JsonField choice = JsonField::of_message(choices.array().front(), "its answer's choice");
    const JsonField message = choice["delta"] ? choice["delta"] : choice["message"];
    message ? read_message(message) : read_text(choice["text"].string_or(""));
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

void CompletionReader::note_piece() {
  if (!has_text()) completion_.timings.first_token = Milliseconds(steady_time() - start_);
  ++position_.pieces;
}

void CompletionReader::pass_on(ReplyEvent::Kind kind, std::string_view text) const {
  using Kind = ReplyEvent::Kind;
  if (text.empty() && kind != Kind::tool_call) return;
  ReplyEvent event{kind, text};
  if (kind != Kind::text && kind != Kind::reasoning) {
    event.call = position_.calls - 1;
    event.call_id = calls_[event.call].id;
    event.tool_name = calls_[event.call].name;
  }
  const GenerateOptions& options = request_.options;
  const auto call = [](const char* name, const auto& callback, const auto& argument) {
    const Status status = callback ? guard([&] { callback(argument); }) : Status();
    if (!status) fail(ErrorCode::internal, "{} threw {}", name, quote(status.error().message));
  };
  call("on_event", options.on_event, event);
  if (kind == Kind::text) call("on_text", options.on_text, text);
}

void CompletionReader::read_message(const JsonField& message) {
  for (const char* key : {"reasoning_content", "reasoning"}) {
    if (!message[key].is<std::string>() || message[key].string().empty()) continue;
    note_piece();
    pass_on(ReplyEvent::Kind::reasoning,
            take_new(completion_.reasoning, position_.reasoning, message[key].string()));
    break;  // Some servers send it under both names.
  }
  read_text(message["content"].string_or(""));
  if (!message["tool_calls"]) return;
  std::size_t place = 0;
  for (const JsonField& delta : message["tool_calls"].items()) read_call(delta, place++);
}

void CompletionReader::read_text(const std::string& piece) {
  if (piece.empty()) return;
  note_piece();
  pass_on(ReplyEvent::Kind::text, take_new(completion_.text, position_.text, piece));
}

void CompletionReader::read_call(const JsonField& delta, std::size_t place) {
  note_piece();
  const std::size_t index = delta["index"] ? delta["index"].integer(0, INT32_MAX) : place;
  const std::string id = delta["id"].string_or("");
  std::optional<ToolCall>& open = position_.open;
  if (open && index < position_.open_index) {
    fail(ErrorCode::unavailable, "it mixed the pieces of several tool calls");
  }
  // Some servers give every call the index 0.
  if (open &&
      (index > position_.open_index || (!id.empty() && !open->id.empty() && id != open->id))) {
    end_call(false);
  }
  if (!open) open = ToolCall{id};
  position_.open_index = index;
  if (!position_.open_begun) open->name += delta["function"]["name"].string_or("");
  const JsonField arguments = delta["function"]["arguments"];
  const std::string piece =
      arguments.is<Json::Object>() ? arguments.json().dump_strict() : arguments.string_or("");
  if (!piece.empty()) read_arguments(piece);
}

void CompletionReader::read_arguments(std::string_view piece) {
  if (!std::exchange(position_.open_begun, true)) {
    const ToolCall& call = position_.open.value();
    position_.arguments = 0;
    if (position_.calls++ == calls_.size()) {
      calls_.push_back({call.id.empty() ? "call_" + random_id() : call.id, call.name});
      pass_on(ReplyEvent::Kind::tool_call, {});
    } else if (calls_[position_.calls - 1].name != call.name) {
      fail_as_changed();
    }
  }
  pass_on(ReplyEvent::Kind::tool_arguments,
          take_new(calls_[position_.calls - 1].arguments, position_.arguments, piece));
}

// The wire does not say whether a reply was cut inside its last call or just after it.
void CompletionReader::end_call(bool cut) {
  if (!position_.open || (cut && !position_.open_begun)) return;
  if (!position_.open_begun) read_arguments("{}");
  position_.open.reset();
  position_.open_begun = false;
  const ToolCall& call = calls_[position_.calls - 1];
  if (position_.arguments < call.arguments.size()) fail_as_changed();
  if (completion_.tool_calls.size() >= position_.calls) return;
  if (cut && !guard([&] { return parse_strict_json(call.arguments, "arguments"); })) return;
  completion_.tool_calls.push_back(call);
  pass_on(ReplyEvent::Kind::tool_call_end, call.arguments);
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
  end_call(reason == "length");
  if (position_.text < completion_.text.size() ||
      position_.reasoning < completion_.reasoning.size() || position_.calls < calls_.size()) {
    fail_as_changed();
  }
  finish_ = reason == "length" ? Finish::length : Finish::stop;
}

void CompletionReader::read_usage(const JsonField& usage) {
  completion_.prompt_tokens = tokens_in(usage["prompt_tokens"]);
  completion_.cached_tokens = tokens_in(usage["prompt_tokens_details"]["cached_tokens"]);
  completion_.reasoning_tokens = tokens_in(usage["completion_tokens_details"]["reasoning_tokens"]);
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
  completion_.stop_string = details["stop_string"].string_or("");
  completion_.drafted_tokens = tokens_in(details["drafted_tokens"]);
  completion_.accepted_tokens = tokens_in(details["accepted_tokens"]);
  for (const auto& [name, phase] : phases)
    completion_.timings.*phase = time_in(details["ms"][name]);
  detailed_ = true;
}

void CompletionReader::rewind() noexcept {
  position_ = {};
  completion_.logprobs.clear();
}

// Keeps the promise that there are no log-probabilities, or one for each token.
void CompletionReader::fill_tokens() {
  std::vector<float>& logprobs = completion_.logprobs;
  if (!detailed_) {
    const std::size_t count =
        logprobs.empty() ? token_count_.value_or(position_.pieces) : logprobs.size();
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
