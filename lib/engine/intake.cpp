#include "engine/intake.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "model/kv_cache_impl.hpp"
#include "model/model_impl.hpp"
#include "text/stop_filter.hpp"

namespace drywood::engine {
namespace {

// Text of more bytes than this is refused without being read: real text has about 4 for a token.
constexpr std::size_t max_text_bytes(std::size_t context) { return 64 * (context + 1024); }

std::size_t text_bytes(std::span<const Message> messages) {
  std::size_t bytes = 0;
  for (const Message& message : messages) bytes += 1 + message.role.size() + message.content.size();
  return bytes;
}

void check_shape(const Request& request) {
  const int given = (request.prompt.empty() ? 0 : 1) + (request.messages.empty() ? 0 : 1) +
                    (request.tokens.empty() ? 0 : 1);
  if (given == 0) {
    fail(ErrorCode::invalid_argument, "the prompt is empty; give a prompt, messages or tokens");
  }
  if (given > 1) {
    fail(ErrorCode::invalid_argument,
         "request: expected exactly one of prompt, messages and tokens, found {}", given);
  }
  if (request.options.deadline && std::isnan(request.options.deadline->count())) {
    fail(ErrorCode::invalid_argument, "deadline: expected a time, found NaN");
  }
}

}  // namespace

bool is_long(const Request& request) noexcept {
  constexpr std::size_t most_bytes = 65536;  // Some milliseconds of tokenizing.
  return request.prompt.size() + text_bytes(request.messages) + request.render.variables.size() >
         most_bytes;
}

Intake::Intake(Model model, std::size_t context, std::size_t budget_tokens) noexcept
    : model_(std::move(model)), context_(context), budget_tokens_(budget_tokens) {}

Prepared Intake::prepare(Submission submission) const {
  Request& request = submission.request;
  GenerateOptions& options = request.options;
  const ModelInfo& info = model_.info();
  check_shape(request);
  // The tokenizer's tables lie in the file too, and are read before any weight is.
  if (const auto& file = Access::impl(model_)->file) file->check_length();
  check_ids(options.stop_tokens, "stop_tokens");
  check_stop_strings(options.stop);
  const GenerationDefaults& defaults = Access::impl(model_)->generation;

  Prepared prepared;
  scheduler::Work& work = prepared.work;
  work.sampling = resolve_sampling(options.sampling, info.sampling);
  work.seeded = options.sampling.seed.has_value();
  work.stop_tokens = std::move(options.stop_tokens);
  work.stop = std::move(options.stop);
  if (!options.ignore_eos) {
    std::ranges::copy(info.stop_tokens, std::back_inserter(work.stop_tokens));
    std::ranges::copy(defaults.stop_strings, std::back_inserter(work.stop));
  }
  // Each token is looked up in these, and repeated ids must not make that slow.
  std::ranges::sort(work.stop_tokens);
  work.stop_tokens.erase(std::unique(work.stop_tokens.begin(), work.stop_tokens.end()),
                         work.stop_tokens.end());
  work.logprobs = options.logprobs;
  work.tenant = std::move(options.tenant);

  if (const auto pinned = submission.pinned_messages) {
    prepared.dropped_messages = messages_to_drop(request, *pinned);
    const auto first = request.messages.begin() + static_cast<std::ptrdiff_t>(*pinned);
    request.messages.erase(first, first + static_cast<std::ptrdiff_t>(prepared.dropped_messages));
  }
  work.prompt = tokenize(request);
  if (work.prompt.empty()) {
    fail(ErrorCode::invalid_argument, "the prompt is empty once it is tokenized; give more text");
  }
  if (work.prompt.size() >= context_) {
    fail(ErrorCode::context_full,
         "the prompt of {} tokens leaves no room for a reply in the context of {}; {}",
         work.prompt.size(), context_, context_remedy(context_, info));
  }
  check_ids(work.prompt, "prompt");
  // The model's own limits are only defaults, and one that the prompt has used up does not count.
  const std::size_t length = defaults.max_length.value_or(0);
  const std::size_t usual = defaults.max_new_tokens.value_or(
      length > work.prompt.size() ? length - work.prompt.size() : context_);
  work.max_tokens = std::min(options.max_tokens.value_or(usual), context_ - work.prompt.size());
  return prepared;
}

std::vector<Token> Intake::tokenize(Request& request) const {
  if (!request.tokens.empty()) return std::move(request.tokens);
  check_text_size(request.prompt.size() + text_bytes(request.messages));
  if (!request.messages.empty()) return encode(request.messages, request.render);
  return unwrap(
      model_.tokenizer().encode(request.prompt, {.add_special = true, .parse_special = true}));
}

std::vector<Token> Intake::encode(std::span<const Message> messages,
                                  const RenderOptions& options) const {
  std::unique_lock lock(template_mutex_);
  if (!template_) template_ = unwrap(model_.chat_template());
  lock.unlock();
  return unwrap(template_->encode(model_.tokenizer(), messages, options));
}

// Dropping a turn moves all later tokens, which must then be computed
// again, so enough go at once to leave a quarter of the room for the turns to come.
std::size_t Intake::messages_to_drop(const Request& request, std::size_t pinned) const {
  const std::vector<Message>& all = request.messages;
  const std::size_t room = std::min(context_, budget_tokens_);
  const std::size_t reply =
      std::clamp<std::size_t>(request.options.max_tokens.value_or(room / 4), 1, (room + 1) / 2);
  const auto fits = [&](std::size_t start, std::size_t limit) {
    const auto rest = std::span(all).subspan(start);
    if (text_bytes(rest) > max_text_bytes(context_)) return false;
    std::vector<Message> kept(all.begin(), all.begin() + static_cast<std::ptrdiff_t>(pinned));
    kept.insert(kept.end(), rest.begin(), rest.end());
    return encode(kept, request.render).size() + reply <= limit;
  };
  if (fits(pinned, room)) return 0;

  std::vector<std::size_t> starts;  // Of the turns; the last is the one being answered.
  for (std::size_t i = pinned; i < all.size(); ++i) {
    if (all[i].role == "user") starts.push_back(i);
  }
  if (starts.empty()) return 0;
  const auto too_long = [&](std::size_t start) { return !fits(start, room - room / 4); };
  return *std::partition_point(starts.begin(), starts.end() - 1, too_long) - pinned;
}

void Intake::check_text_size(std::size_t bytes) const {
  if (bytes <= max_text_bytes(context_)) return;
  fail(ErrorCode::context_full,
       "the prompt of {} bytes is far too long for the context of {} tokens; {}", bytes, context_,
       context_remedy(context_, model_.info()));
}

void Intake::check_ids(std::span<const Token> tokens, std::string_view field) const {
  const std::size_t vocabulary = model_.info().vocabulary;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && static_cast<std::size_t>(tokens[i]) < vocabulary) continue;
    fail(ErrorCode::invalid_argument, "{}: expected token ids from 0 to {}, found {} at index {}",
         field, vocabulary - 1, tokens[i], i);
  }
}

}  // namespace drywood::engine
