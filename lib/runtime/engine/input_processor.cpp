#include "engine/input_processor.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "engine/reply_shape.hpp"
#include "model/adapter_impl.hpp"
#include "model/kv_cache_impl.hpp"
#include "model/model_impl.hpp"
#include "request/fields.hpp"
#include "tokenizer/stop_filter.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood::engine {
namespace {

// Text of more bytes than this is refused without being read: real text has about 4 for a token.
constexpr std::size_t max_text_bytes(std::size_t context) { return 64 * (context + 1024); }

// Reasoning does not count, since most of it never reaches the prompt.
std::size_t text_size(std::span<const Message> messages) {
  std::size_t bytes = 0;
  for (const Message& message : messages) {
    bytes += 1 + message.role.size() + message.content.size();
    for (const ToolCall& call : message.tool_calls)
      bytes += 1 + call.name.size() + call.arguments.size();
  }
  return bytes;
}

std::size_t text_size(std::span<const Tool> tools) {
  std::size_t bytes = 0;
  for (const Tool& tool : tools) bytes += tool.description.size() + tool.parameters.size();
  return bytes;
}

// Either field can switch reasoning off. The template's switch is the one that a model knows, and
// the budget serves for those that have none.
void settle_reasoning(Request& request) {
  if (request.render.reasoning_effort == "none") request.options.reasoning_budget = 0;
  if (request.options.reasoning_budget == 0U) request.render.reasoning_effort = "none";
}

}  // namespace

bool is_long(const Request& request) noexcept {
  constexpr std::size_t most_bytes = 65536;  // Some milliseconds of tokenizing.
  std::size_t bytes =
      request.prompt.size() + text_size(request.messages) + request.render.variables.size();
  for (const Message& message : request.messages) bytes += message.reasoning.size();
  return request.options.constraint || !request.tools.empty() || bytes > most_bytes;
}

InputProcessor::InputProcessor(Model model, std::size_t context, std::size_t budget_tokens,
                               bool merge) noexcept
    : model_(std::move(model)), context_(context), budget_tokens_(budget_tokens), merge_(merge) {}

// The request is brought into a normal form, of token ids and with the model's defaults filled in,
// so that requests which are spelled differently and mean the same get the same merge key.
Prepared InputProcessor::prepare(Submission submission) const {
  Request& given = submission.request;
  check_one_input(given);
  check_tools(given);
  check_adapter(given.options.adapter, model_);
  settle_reasoning(given);
  if (given.options.deadline && std::isnan(given.options.deadline->count())) {
    fail(ErrorCode::invalid_argument, "deadline: expected a time, found NaN");
  }
  check_ids(given.options.stop_tokens, "stop_tokens");
  check_stop_strings(given.options.stop);
  check_logit_options(given.options);
  const SamplingOptions sampling = resolve_sampling(given.options.sampling, model_.info().sampling);
  // The tokenizer's tables lie in the model's file too, and are read before any weight is.
  if (const auto& file = Access::impl(model_)->file) file->check_length();
  if (DroppedTurns* dropped = submission.dropped.get()) {
    dropped->count = messages_to_drop(given, dropped->first);
    const auto first = given.messages.begin() + static_cast<std::ptrdiff_t>(dropped->first);
    given.messages.erase(first, first + static_cast<std::ptrdiff_t>(dropped->count));
  }

  // A constraint counts every byte of the tokens, so none may be dropped from the text.
  const bool continues_text =
      given.messages.empty() || given.render.continue_final_message || given.options.constraint;
  ChatPrompt prompt = tokenize(given);
  Request request{.tokens = std::move(prompt.tokens),
                  .options = std::move(given.options),
                  .tools = std::move(given.tools)};
  GenerateOptions& options = request.options;
  check_prompt(request.tokens);
  apply_model_limits(options, request.tokens.size());
  const std::optional<std::uint64_t> seed = std::exchange(options.sampling, sampling).seed;
  options.sampling.seed = seed;  // A greedy request is repeatable whichever seed it has drawn.
  const bool repeatable = (seed || sampling.temperature == 0.0F) && !options.process_logits;
  std::string key = merge_ && repeatable ? merge_key(request) : "";
  // The same tokens are constrained differently as raw text than as the start of a turn.
  if (!key.empty() && prompt.reasoning != nullptr) key += static_cast<char>(prompt.start);
  options.sampling.seed = sampling.seed;
  LogitOptions logits = take_logit_options(options);
  auto reader = shape_reply(model_.tokenizer(), prompt, request, continues_text, logits);
  const std::size_t scored = std::min(options.prompt_logprobs, request.tokens.size() - 1);
  return {{.prompt = std::move(request.tokens),
           .max_tokens = options.max_tokens.value_or(0),
           .sampling = sampling,
           .stop_tokens = std::move(options.stop_tokens),
           .logprobs = options.logprobs || options.top_logprobs != 0,
           .tenant = std::move(options.tenant),
           .merge_key = std::move(key),
           .logits = std::move(logits),
           .top_logprobs = options.top_logprobs,
           .prompt_logprobs = scored,
           .adapter = std::move(options.adapter)},
          std::move(options.stop),
          continues_text,
          std::move(reader)};
}

void InputProcessor::check_logit_options(const GenerateOptions& options) const {
  if (options.top_logprobs > max_top_logprobs) {
    fail(ErrorCode::invalid_argument, "top_logprobs: expected at most {}, found {}",
         max_top_logprobs, options.top_logprobs);
  }
  if (options.logit_bias.size() > model_.info().vocabulary) {
    fail(ErrorCode::limit_exceeded, "logit_bias: expected at most {} entries, found {}",
         model_.info().vocabulary, options.logit_bias.size());
  }
  for (const LogitBias& entry : options.logit_bias) {
    if (entry.token < 0 || std::cmp_greater_equal(entry.token, model_.info().vocabulary)) {
      fail(ErrorCode::invalid_argument, "logit_bias: expected token ids from 0 to {}, found {}",
           model_.info().vocabulary - 1, entry.token);
    }
    if (!(entry.bias <= 1e9F)) {
      fail(ErrorCode::invalid_argument, "logit_bias: expected at most 1e9 for token {}, found {}",
           entry.token, entry.bias);
    }
  }
}

LogitOptions InputProcessor::take_logit_options(GenerateOptions& options) const {
  LogitOptions logits{std::move(options.logit_bias), std::min(options.min_tokens, context_),
                      std::move(options.process_logits)};
  if (options.sampling.dry_multiplier != 0.0F) logits.sequence_breakers = sequence_breakers();
  return logits;
}

// Control tokens, and the tokens that hold one of llama.cpp's default breakers. They keep DRY from
// penalizing what must repeat, such as a speaker's name at the start of each line.
std::shared_ptr<const std::vector<bool>> InputProcessor::sequence_breakers() const {
  const std::lock_guard lock(mutex_);
  if (sequence_breakers_) return sequence_breakers_;
  const Tokenizer& tokenizer = model_.tokenizer();
  std::vector<bool> breakers(tokenizer.size());
  for (Token token = 0; std::cmp_less(token, breakers.size()); ++token) {
    breakers[static_cast<std::size_t>(token)] =
        detail::TokenizerImpl::of(tokenizer).view.is_special(token) ||
        unwrap(tokenizer.token_bytes(token)).find_first_of("\n:\"*") != std::string::npos;
  }
  return sequence_breakers_ = std::make_shared<const std::vector<bool>>(std::move(breakers));
}

void InputProcessor::check_prompt(std::span<const Token> prompt) const {
  if (prompt.empty()) {
    fail(ErrorCode::invalid_argument, "the prompt is empty once it is tokenized; give more text");
  }
  if (prompt.size() >= context_) {
    fail(ErrorCode::context_full,
         "the prompt of {} tokens leaves no room for a reply in the context of {}; {}",
         prompt.size(), context_, context_remedy(context_, model_.info()));
  }
  check_ids(prompt, "prompt");
}

void InputProcessor::apply_model_limits(GenerateOptions& options, std::size_t prompt_size) const {
  const GenerationDefaults& defaults = Access::impl(model_)->generation;
  std::vector<Token>& stop_tokens = options.stop_tokens;
  if (!std::exchange(options.ignore_eos, false)) {
    std::ranges::copy(defaults.stop_tokens, std::back_inserter(stop_tokens));
    std::ranges::copy(defaults.stop_strings, std::back_inserter(options.stop));
  }
  if (options.constraint) options.stop.clear();  // A stop string would cut a valid text short.
  std::ranges::sort(stop_tokens);
  stop_tokens.erase(std::unique(stop_tokens.begin(), stop_tokens.end()), stop_tokens.end());
  // The model's own limits are only defaults, and one that the prompt has used up does not count.
  const std::size_t length = defaults.max_length.value_or(0);
  const std::size_t usual =
      defaults.max_new_tokens.value_or(length > prompt_size ? length - prompt_size : context_);
  options.max_tokens = std::min(options.max_tokens.value_or(usual), context_ - prompt_size);
}

ChatPrompt InputProcessor::tokenize(Request& request) const {
  if (!request.tokens.empty()) return {std::move(request.tokens)};
  check_text_size(request.prompt.size() + text_size(request.messages) + text_size(request.tools));
  if (!request.messages.empty()) return encode(request.messages, request);
  return {unwrap(
      model_.tokenizer().encode(request.prompt, {.add_special = true, .parse_special = true}))};
}

ChatPrompt InputProcessor::encode(std::span<const Message> messages, const Request& request) const {
  std::unique_lock lock(mutex_);
  if (!template_) template_ = unwrap(model_.chat_template());
  lock.unlock();
  return encode_chat(*template_, model_.tokenizer(), messages, request.render, request.tools);
}

// Dropping a turn moves all later tokens, which must then be computed again. So that this is rare,
// enough turns go at once to leave a quarter of the room for those to come.
std::size_t InputProcessor::messages_to_drop(const Request& request, std::size_t pinned) const {
  const std::vector<Message>& all = request.messages;
  const std::size_t room = std::min(context_, budget_tokens_);
  const std::size_t reply =
      std::clamp<std::size_t>(request.options.max_tokens.value_or(room / 4), 1, (room + 1) / 2);
  const auto fits = [&](std::size_t start, std::size_t limit) {
    const auto rest = std::span(all).subspan(start);
    if (text_size(rest) > max_text_bytes(context_)) return false;
    std::vector<Message> kept(all.begin(), all.begin() + static_cast<std::ptrdiff_t>(pinned));
    kept.insert(kept.end(), rest.begin(), rest.end());
    return encode(kept, request).tokens.size() + reply <= limit;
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

void InputProcessor::check_text_size(std::size_t bytes) const {
  if (bytes <= max_text_bytes(context_)) return;
  fail(ErrorCode::context_full,
       "the prompt of {} bytes is far too long for the context of {} tokens; {}", bytes, context_,
       context_remedy(context_, model_.info()));
}

void InputProcessor::check_ids(std::span<const Token> tokens, std::string_view field) const {
  const std::size_t vocabulary = model_.info().vocabulary;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && static_cast<std::size_t>(tokens[i]) < vocabulary) continue;
    fail(ErrorCode::invalid_argument, "{}: expected token ids from 0 to {}, found {} at index {}",
         field, vocabulary - 1, tokens[i], i);
  }
}

}  // namespace drywood::engine
