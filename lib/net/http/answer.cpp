#include "http/answer.hpp"

#include <algorithm>
#include <cfloat>
#include <charconv>

#include "base/error.hpp"

namespace drywood::http {
namespace {

// Of a reply. A server's mere word must not make us allocate more.
constexpr std::size_t most_reply_tokens = std::size_t{1} << 22;

std::size_t tokens_in(const JsonField& field) { return field ? field.integer(0, INT32_MAX) : 0; }

/// JSON has no minus infinity, so servers write null.
float logprob_in(const JsonField& field) {
  return static_cast<float>(std::clamp<double>(field.number_or(-FLT_MAX), -FLT_MAX, FLT_MAX));
}

Milliseconds time_in(const JsonField& field) {
  return Milliseconds(std::clamp(field.number_or(0), 0.0, 1e12));
}

[[noreturn]] void fail_as_changed() {
  fail(ErrorCode::unavailable, "it lost the stream, and its new text differs from the old");
}

}  // namespace

void Answer::read(const Json& chunk) {
  const JsonField root(chunk, "its answer");
  const JsonField choices = root["choices"];
  if (choices && !choices.array().empty() && !finished()) {
    const JsonField choice(choices.array().front(), "its answer's choice");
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
  // llama.cpp's.
  if (root["timings"]["cache_n"]) completion_.cached_tokens = tokens_in(root["timings"]["cache_n"]);
}

void Answer::read_text(const std::string& piece) {
  if (piece.empty()) return;
  std::string& text = completion_.text;
  const std::size_t known = std::min(piece.size(), text.size() - received_);
  if (text.compare(received_, known, piece, 0, known) != 0) fail_as_changed();
  if (text.empty()) completion_.timings.first_token = Clock::now() - start_;
  const std::string_view fresh = std::string_view(piece).substr(known);
  text += fresh;
  received_ += piece.size();
  ++pieces_;
  if (fresh.empty() || !request_.options.on_text) return;
  const Status status = guard([&] { request_.options.on_text(fresh); });
  if (!status) fail(ErrorCode::internal, "on_text threw {}", quote(status.error().message));
}

void Answer::read_logprobs(const JsonField& logprobs) {
  const bool as_chat = logprobs["content"].present();
  const JsonField list = logprobs[as_chat ? "content" : "token_logprobs"];
  if (!list) return;
  for (const Json& item : list.array()) {
    const JsonField field(item, "its logprobs");
    completion_.logprobs.push_back(logprob_in(as_chat ? field["logprob"] : field));
  }
}

void Answer::read_finish(const std::string& reason) {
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

void Answer::read_usage(const JsonField& usage) {
  completion_.prompt_tokens = tokens_in(usage["prompt_tokens"]);
  completion_.cached_tokens = tokens_in(usage["prompt_tokens_details"]["cached_tokens"]);
  if (const JsonField count = usage["completion_tokens"]) {
    token_count_ = count.integer(0, most_reply_tokens);
  }
}

void Answer::read_details(const JsonField& details) {
  completion_.tokens.clear();
  for (const Json& item : details["tokens"].array()) {
    // A gateway passes on the `unknown_token`s of its own upstream.
    const auto* id = item.get<std::int64_t>();
    const bool unknown = id != nullptr && *id == unknown_token;
    completion_.tokens.push_back(unknown ? unknown_token
                                         : static_cast<Token>(tokens_in({item, "its tokens"})));
  }
  completion_.logprobs.clear();
  if (request_.options.logprobs && details["logprobs"]) {
    for (const Json& item : details["logprobs"].array()) {
      completion_.logprobs.push_back(logprob_in({item, "its logprobs"}));
    }
  }
  const std::string hash = details["logits_hash"].string_or("");
  std::from_chars(hash.data(), hash.data() + hash.size(), completion_.logits_hash, 16);
  completion_.drafted_tokens = tokens_in(details["drafted_tokens"]);
  completion_.accepted_tokens = tokens_in(details["accepted_tokens"]);
  Timings& timings = completion_.timings;
  timings.queue = time_in(details["ms"]["queue"]);
  timings.io = time_in(details["ms"]["io"]);
  timings.prefill = time_in(details["ms"]["prefill"]);
  timings.decode = time_in(details["ms"]["decode"]);
  detailed_ = true;
}

void Answer::rewind() noexcept {
  received_ = 0;
  pieces_ = 0;
  completion_.logprobs.clear();
}

// Keeps the promise that there are no log-probabilities, or one for each token.
void Answer::fill_tokens() {
  std::vector<float>& logprobs = completion_.logprobs;
  if (!detailed_) {
    const std::size_t count = logprobs.empty() ? token_count_.value_or(pieces_) : logprobs.size();
    completion_.tokens.assign(count, unknown_token);
  }
  if (logprobs.size() != completion_.tokens.size()) logprobs.clear();
}

Completion Answer::end(Status status) noexcept {
  if (status) status = guard([&] { fill_tokens(); });
  const bool cancelled = !status && status.error().code == ErrorCode::cancelled;
  completion_.finish = cancelled ? Finish::cancelled : Finish::error;
  if (status) {
    completion_.finish = finish_.value_or(Finish::stop);
  } else {
    completion_.tokens.clear();
    completion_.logprobs.clear();
  }
  completion_.status = std::move(status);
  completion_.seed = request_.options.sampling.seed.value_or(0);
  completion_.cached_tokens = std::min(completion_.cached_tokens, completion_.prompt_tokens);
  Timings& timings = completion_.timings;
  const Milliseconds whole = Clock::now() - start_;
  if (!has_text()) timings.first_token = whole;
  if (!detailed_) {
    timings.prefill = timings.first_token;
    timings.decode = whole - timings.first_token;
  }
  return std::move(completion_);
}

}  // namespace drywood::http
