#include "reply/reply_log.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "reply/reply_impl.hpp"

namespace drywood {
namespace {

// Room for text is made at this rate, which is about twice that of English prose.
constexpr std::size_t reserved_bytes_per_token = 8;
// Text is never in a string's inline buffer, which would not stay in place when the string moves.
constexpr std::size_t least_text_capacity = sizeof(std::string);

}  // namespace

ReplyLog::ReplyLog(std::shared_ptr<ReplyRegistry> registry, ReplyForwarder* forwarder) noexcept
    : registry_(std::move(registry)), forwarder_(forwarder) {}

bool ReplyLog::subscribe(detail::ReplyImpl& reader) {
  const Lock lock(registry_->mutex_);
  if (closed_) return false;
  readers_.push_back(&reader);
  reader.log_ = shared_from_this();
  reader.merged_ = readers_.size() > 1;
  shared_ = shared_ || reader.merged_;
  if (reader.ended_) {  // It was displaced meanwhile, and so will never leave by itself.
    readers_.pop_back();
    closed_ = readers_.empty();
    return true;
  }
  reader.enter(phase_);
  update_pause();
  if (!entries_.empty()) reader.announce();
  return true;
}

bool ReplyLog::closed() const noexcept {
  const Lock lock(registry_->mutex_);
  return closed_;
}

bool ReplyLog::paused() const noexcept {
  const Lock lock(registry_->mutex_);
  return paused_;
}

void ReplyLog::update_pause() noexcept {
  const bool paused =
      !readers_.empty() && std::ranges::all_of(readers_, &detail::ReplyImpl::paused_);
  if (std::exchange(paused_, paused) != paused) registry_->note_pause();
}

void ReplyLog::announce() noexcept {
  for (detail::ReplyImpl* reader : readers_) reader->announce();
}

void ReplyLog::begin(std::size_t prompt_tokens, std::uint64_t seed, std::size_t room,
                     bool logprobs) {
  const Lock lock(registry_->mutex_);
  if (closed_) return;
  record_.prompt_tokens = prompt_tokens;
  record_.seed = seed;
  logprobs_ = logprobs;
  entries_.reserve(2 * room);
  record_.tokens.reserve(room);
  if (logprobs) record_.logprobs.reserve(room);
  if (forwarder_ == nullptr) {
    record_.text.reserve(least_text_capacity + room * reserved_bytes_per_token);
  }
}

void ReplyLog::enter(Phase phase, std::size_t cached_tokens) noexcept {
  const Lock lock(registry_->mutex_);
  record_.cached_tokens = cached_tokens;
  enter_phase(phase);
}

void ReplyLog::enter_phase(Phase phase) noexcept {
  phase_ = phase;
  for (detail::ReplyImpl* reader : readers_) reader->enter(phase);
}

void ReplyLog::append_text(std::string_view text) {
  if (text.empty()) return;
  if (forwarder_ != nullptr) return unwrap(forwarder_->forward_text(text));
  append_piece(ReplyEvent::Kind::text, record_.text, text);
}

// Text that was handed out never moves, so reading copies nothing and cannot fail.
void ReplyLog::append_piece(ReplyEvent::Kind kind, std::string& all, std::string_view text) {
  if (text.empty()) return;
  if (all.capacity() < least_text_capacity || text.size() > all.capacity() - all.size()) {
    std::string larger;
    larger.reserve(least_text_capacity + 2 * (all.size() + text.size()));
    larger += all;
    outgrown_.push_back(std::move(all));
    all = std::move(larger);
  }
  const auto call = static_cast<std::uint32_t>(calls_.size() - 1);
  entries_.push_back({kind, call, all.size(), all.size() + text.size()});
  all += text;
}

bool ReplyLog::extend_piece(ReplyEvent::Kind kind, std::string& all, std::size_t offset,
                            std::string_view piece) {
  const auto known = std::string_view(all).substr(offset, piece.size());
  if (!piece.starts_with(known)) return false;
  append_piece(kind, all, piece.substr(known.size()));
  return true;
}

bool ReplyLog::extend_part(PartPosition& position, const ReplyEvent& part) {
  using Kind = ReplyEvent::Kind;
  const auto advance = [&](std::size_t& offset) {
    return std::exchange(offset, offset + part.text.size());
  };
  if (part.kind == Kind::reasoning) {
    record_.reasoning_tokens = record_.tokens.size();
    return extend_piece(part.kind, record_.reasoning, advance(position.reasoning), part.text);
  }
  const auto index = static_cast<std::uint32_t>(part.call);
  if (part.kind == Kind::tool_call && part.call == calls_.size() &&
      part.call == record_.tool_calls.size()) {
    calls_.push_back(std::make_unique<ToolCall>(
        ToolCall{std::string(part.call_id), std::string(part.tool_name)}));
    entries_.push_back({part.kind, index, 0, 0});
  }
  if (part.call >= calls_.size()) return false;
  ToolCall& call = *calls_[part.call];
  const bool whole = part.call < record_.tool_calls.size();
  if (part.kind == Kind::tool_call) {
    position.arguments = 0;
    return call.id == part.call_id && call.name == part.tool_name;
  }
  if (part.kind == Kind::tool_arguments) {
    return position.arguments <= call.arguments.size() &&
           (!whole || position.arguments + part.text.size() <= call.arguments.size()) &&
           extend_piece(part.kind, call.arguments, advance(position.arguments), part.text);
  }
  if (position.arguments != call.arguments.size()) return false;
  if (whole) return true;
  record_.tool_calls.push_back(call);
  entries_.push_back({Kind::tool_call_end, index, 0, call.arguments.size()});
  return true;
}

ReplyEvent ReplyLog::event(std::size_t index, const Completion& record) const noexcept {
  using Kind = ReplyEvent::Kind;
  const Entry& entry = entries_[index];
  const auto piece = [&](std::string_view all) {
    return all.substr(entry.begin, entry.end - entry.begin);
  };
  if (entry.kind == Kind::text) return {entry.kind, piece(record.text)};
  if (entry.kind == Kind::reasoning) return {entry.kind, piece(record.reasoning)};
  if (entry.kind != Kind::token) {
    const ToolCall& call = *calls_[entry.call];
    return {.kind = entry.kind,
            .text = piece(call.arguments),
            .call = entry.call,
            .call_id = call.id,
            .tool_name = call.name};
  }
  ReplyEvent token{entry.kind, {}, record.tokens[entry.begin]};
  if (entry.begin < record.logprobs.size()) token.logprob = record.logprobs[entry.begin];
  if (entry.begin < record.top_logprobs.size())
    token.top_logprobs = record.top_logprobs[entry.begin];
  return token;
}

void ReplyLog::set_prompt_logprobs(std::span<const Output> scores) {
  const Lock lock(registry_->mutex_);
  if (closed_) return;
  for (const Output& score : scores) {
    record_.prompt_logprobs.push_back({score.token, score.logprob});
    if (!score.top_logprobs.empty()) record_.prompt_top_logprobs.push_back(score.top_logprobs);
  }
}

void ReplyLog::append_token(const Output& output) {
  const std::size_t index = record_.tokens.size();
  if (logprobs_) record_.logprobs.push_back(output.logprob);
  if (!output.top_logprobs.empty()) record_.top_logprobs.push_back(output.top_logprobs);
  record_.tokens.push_back(output.token);
  entries_.push_back({ReplyEvent::Kind::token, 0, index, index + 1});
  record_.logits_hash = output.logits_hash;
  record_.drafted_tokens += output.drafted;
  record_.accepted_tokens += output.accepted ? 1 : 0;
  if (forwarder_ != nullptr) unwrap(forwarder_->forward_token(index, output));
}

void ReplyLog::append(const Output* output, std::string_view text) {
  const Lock lock(registry_->mutex_);
  if (closed_) return;
  if (output != nullptr) append_token(*output);
  append_text(text);
  announce();
}

void ReplyLog::append(const Output* output, std::span<const ReplyEvent> events) {
  const Lock lock(registry_->mutex_);
  if (closed_) return;
  if (output != nullptr) append_token(*output);
  for (const ReplyEvent& event : events) {
    if (event.kind == ReplyEvent::Kind::text) {
      append_text(event.text);
      continue;
    }
    extend_part(appended_, event);
    if (forwarder_ != nullptr) unwrap(forwarder_->forward_part(event));
  }
  announce();
}

void ReplyLog::set_stop_string(std::string_view stop) {
  const Lock lock(registry_->mutex_);
  if (!closed_) record_.stop_string = stop;
}

void ReplyLog::extend(std::size_t index, const Output& output, bool logprobs) {
  const Lock lock(registry_->mutex_);
  if (closed_ || index != record_.tokens.size()) return;
  logprobs_ = logprobs;
  append_token(output);
  announce();
}

bool ReplyLog::extend(std::size_t offset, std::string_view piece) {
  const Lock lock(registry_->mutex_);
  if (closed_ || piece.empty()) return true;
  if (phase_ != Phase::decode) enter_phase(Phase::decode);
  const bool same = extend_piece(ReplyEvent::Kind::text, record_.text, offset, piece);
  announce();
  return same;
}

bool ReplyLog::extend(PartPosition& position, const ReplyEvent& part) {
  const Lock lock(registry_->mutex_);
  if (closed_) return true;
  if (phase_ != Phase::decode) enter_phase(Phase::decode);
  const bool same = extend_part(position, part);
  announce();
  return same;
}

bool ReplyLog::extend(const Completion& answer) {
  using Kind = ReplyEvent::Kind;
  PartPosition position;
  bool same = (answer.reasoning.empty() || extend(position, {Kind::reasoning, answer.reasoning})) &&
              extend(0, answer.text);
  for (std::size_t i = 0; i < answer.tool_calls.size(); ++i) {
    const ToolCall& call = answer.tool_calls[i];
    for (const Kind kind : {Kind::tool_call, Kind::tool_arguments, Kind::tool_call_end}) {
      same = same && extend(position, {.kind = kind,
                                       .text = call.arguments,
                                       .call = i,
                                       .call_id = call.id,
                                       .tool_name = call.name});
    }
  }
  const Lock lock(registry_->mutex_);
  return closed_ || (same && record_.text.size() == answer.text.size() &&
                     record_.reasoning.size() == answer.reasoning.size() &&
                     record_.tool_calls.size() == answer.tool_calls.size());
}

std::string ReplyLog::text() const {
  const Lock lock(registry_->mutex_);
  return record_.text;
}

void ReplyLog::set_route(const Route& route, std::uint64_t seed) {
  const Lock lock(registry_->mutex_);
  record_.route = route;
  record_.seed = seed;
  if (route.attempts != 0 && phase_ == Phase::queued) enter_phase(Phase::prefill);
}

void ReplyLog::end_readers(Finish finish, const Status& status) noexcept {
  while (!readers_.empty()) {
    Status own = guard([&] { unwrap(status); });  // A copy that cannot throw.
    readers_.front()->conclude(finish, std::move(own));
  }
  closed_ = true;
}

void ReplyLog::succeed(Finish finish, std::uint64_t logits_hash) noexcept {
  const Lock lock(registry_->mutex_);
  record_.logits_hash = logits_hash;
  end_readers(finish, {});
}

void ReplyLog::fail(const Status& failure) noexcept {
  const Lock lock(registry_->mutex_);
  end_readers(Finish::error, failure);
}

void ReplyLog::adopt(Completion outcome) noexcept {
  const Lock lock(registry_->mutex_);
  if (closed_) return;
  // Readers may hold views of the tokens' alternatives, so those that the log has stay in place.
  const Status joined = guard([&] {
    for (std::size_t i = record_.tokens.size(); i < outcome.tokens.size(); ++i) {
      logprobs_ = i < outcome.logprobs.size();
      Output output{outcome.tokens[i], logprobs_ ? outcome.logprobs[i] : 0};
      if (i < outcome.top_logprobs.size()) output.top_logprobs.swap(outcome.top_logprobs[i]);
      append_token(output);
    }
  });
  if (!joined) return end_readers(Finish::error, joined);
  if (!record_.tokens.empty()) {
    outcome.tokens.swap(record_.tokens);
    outcome.logprobs.swap(record_.logprobs);
    outcome.top_logprobs.swap(record_.top_logprobs);
  }
  const Status status = std::exchange(outcome.status, {});
  if (status) enter_phase(Phase::decode);
  outcome.seed = record_.seed;
  outcome.route = std::move(record_.route);
  outcome.text.swap(record_.text);
  outcome.reasoning.swap(record_.reasoning);
  outcome.tool_calls.swap(record_.tool_calls);
  record_ = std::move(outcome);
  end_readers(record_.finish, status);
}

// The only reader of a log takes its buffers over. Where there were several, each gets a copy,
// since the others may still hold views of the log's text.
void ReplyLog::unsubscribe(detail::ReplyImpl& reader, Completion& completion) {
  std::erase(readers_, &reader);
  closed_ = readers_.empty();
  update_pause();
  if (closed_ && forwarder_ != nullptr) forwarder_->forward_end();
  completion = shared_ ? Completion(record_) : std::move(record_);
}

}  // namespace drywood
