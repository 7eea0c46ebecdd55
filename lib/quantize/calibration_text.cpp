#include "quantize/calibration_text.hpp"

#include <algorithm>
#include <array>
#include <random>
#include <set>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/file.hpp"
#include "base/thread_pool.hpp"
#include "base/utf8.hpp"
#include "drywood/runner.hpp"
#include "quantize/builtin_text.hpp"

namespace drywood {
namespace {

constexpr std::size_t fewest_sequences = 4;

/// How many sequences to hold out when there are `fitting` sequences to fit to.
std::size_t held_out_count(std::size_t fitting) {
  return std::clamp<std::size_t>(fitting / 4, 1, 4);
}

/// BOS, if the tokenizer puts one before a text.
std::optional<Token> opening_token(const Tokenizer& tokenizer) {
  const std::vector<Token> bare = unwrap(tokenizer.encode("a"));
  const std::vector<Token> framed = unwrap(tokenizer.encode("a", {.add_special = true}));
  if (bare.empty() || framed.empty() || framed.front() == bare.front()) return std::nullopt;
  return framed.front();
}

/// Chats are rendered on a fixed date, so that a template gives the same tokens every day.
constexpr auto calibration_time =
    std::chrono::sys_days(std::chrono::year{2025} / 1 / 15) + std::chrono::hours(12);

RenderOptions timeless_rendering() {
  return {.add_generation_prompt = false, .now = calibration_time};
}

void append(std::vector<Token>& tokens, const std::vector<Token>& more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

/// A tool call has no content, and a list of parts may have images among its texts.
std::string content_of(const JsonField& content) {
  if (!content) return {};
  if (!content.is<Json::Array>()) return content.string();
  std::string text;
  for (const JsonField& part : content.items()) {
    if (part["text"]) text += part["text"].string();
  }
  return text;
}

/// A chat with "tools" reaches the template whole, so that its calls get the model's own format.
Result<std::vector<Token>> encode_chat(const JsonField& record, const ChatTemplate& chat,
                                       const Tokenizer& tokenizer) {
  std::vector<Message> messages;
  for (const JsonField& message : record["messages"].items()) {
    messages.push_back({message["role"].string(), content_of(message["content"])});
  }
  if (!record["tools"]) return chat.encode(tokenizer, messages, timeless_rendering());
  return guard([&] {
    const std::string text = render_json_at(chat, record.json().dump(), calibration_time);
    return unwrap(tokenizer.encode(text, {.parse_special = true}));
  });
}

std::vector<Token> encode_jsonl(const ModelImpl& model, std::string_view text,
                                const std::string& name) {
  const Tokenizer& tokenizer = *model.tokenizer;
  if (text.substr(std::min(text.find_first_not_of(" \t\n"), text.size())).starts_with('[')) {
    fail(ErrorCode::corrupt, "{}: expected JSONL, with one object on each line, found an array",
         name);
  }
  std::optional<ChatTemplate> chat;
  std::vector<Token> tokens;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    const std::string place = format_text("{} line {}", name, number);
    const Json json = parse_json(line, place);
    const JsonField record(json, place);
    if (record["text"]) {
      append(tokens, unwrap(tokenizer.encode(record["text"].string(), {.add_special = true})));
      const std::vector<Token>& stops = model.generation.stop_tokens;
      // A stop token separates the texts, because not every tokenizer adds BOS.
      if (!stops.empty()) tokens.push_back(stops.front());
      continue;
    }
    if (!record["messages"]) {
      fail(ErrorCode::corrupt, R"({}: expected an object with "messages" or "text", found neither)",
           place);
    }
    if (!chat) chat = compile_chat_template(model.chat, model.name);
    const auto encoded = encode_chat(record, *chat, tokenizer);
    if (!encoded) fail(encoded.error().code, "{}: {}", place, encoded.error().message);
    append(tokens, *encoded);
  }
  return tokens;
}

/// A template that cannot be compiled is no failure: the built-in text then has no chats.
Result<ChatTemplate> builtin_text_template(const ModelImpl& model) {
  Result<ChatTemplate> chat = guard([&] { return compile_chat_template(model.chat, model.name); });
  if (!chat && is_system_failure(chat.error())) throw Failure(chat.error());
  return chat;
}

/// What the model's tokenizer or template cannot take is left out.
std::vector<Token> encode_builtin_text(const ModelImpl& model) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const Result<ChatTemplate> chat = builtin_text_template(model);
  std::vector<Token> tokens;
  const auto add = [&](const Result<std::vector<Token>>& more) {
    if (more) append(tokens, *more);
    if (!more && is_system_failure(more.error())) throw Failure(more.error());
  };
  std::vector<std::string_view> prose(builtin_prose().begin(), builtin_prose().end());
  std::ranges::copy(builtin_more_prose(), std::back_inserter(prose));
  const std::span<const std::string_view> tasks = builtin_tasks();
  // The two lists are mixed evenly, so that any long part of the result has all kinds of text.
  for (std::size_t i = 0, task = 0; i < prose.size(); ++i) {
    add(tokenizer.encode(std::string(prose[i]) + "\n\n"));
    for (; task * prose.size() < i * tasks.size(); ++task) {
      if (!tasks[task].starts_with(R"({"messages")")) {
        add(tokenizer.encode(std::string(tasks[task]) + "\n\n"));
      } else if (chat) {
        add(encode_chat(JsonField(parse_json(tasks[task], ""), ""), *chat, tokenizer));
      }
    }
  }
  std::erase_if(tokens, [&](Token id) { return !std::cmp_less(id, model.config.vocabulary); });
  return tokens;
}

/// Whether the text has at least `least` different trigrams. A fit to fewer would leave large
/// errors in all the directions that the text never shows, and its held-out part would not reveal
/// them.
bool varies(std::span<const Token> tokens, std::size_t least) {
  std::set<std::array<Token, 3>> runs;
  for (std::size_t i = 2; i < tokens.size() && runs.size() < least; ++i) {
    runs.insert({tokens[i - 2], tokens[i - 1], tokens[i]});
  }
  return runs.size() >= least;
}

/// Reads the file, with LF for every line end. Throws if it is not UTF-8.
std::string read_clean_text(const std::filesystem::path& file) {
  const std::string text = read_text_file(file, max_calibration_bytes);
  std::string clean;
  for (std::string_view rest = text; !rest.empty();) {
    const Utf8Char next = read_utf8(rest);
    if (!next.valid || next.code == 0) {
      fail(ErrorCode::corrupt, "{} line {}: this is not UTF-8 text. Save it as that", display(file),
           std::ranges::count(clean, '\n') + 1);
    }
    if (!rest.starts_with("\r\n")) clean += next.code == '\r' ? "\n" : rest.substr(0, next.size);
    rest.remove_prefix(next.size);
  }
  return clean;
}

/// A file is JSONL if its name says so, or if its first line is a whole object. Records of an
/// unknown kind are then refused, instead of being taken as text with their braces.
bool holds_jsonl(const std::filesystem::path& file, std::string_view text) {
  const std::filesystem::path extension = file.extension();
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  return text.starts_with('{') &&
         guard([&] { return parse_json(text.substr(0, text.find('\n')), ""); });
}

/// The template's tokens up to where the user's first words go. Empty without a usable template.
std::vector<Token> chat_opening(const Model& model) {
  const Result<ChatTemplate> chat = model.chat_template();
  if (!chat) return {};
  const auto encode = [&](const char* words) {
    const std::array messages{Message{"user", words}};
    Result<std::vector<Token>> tokens =
        chat->encode(model.tokenizer(), messages, timeless_rendering());
    return tokens ? *std::move(tokens) : std::vector<Token>();
  };
  std::vector<Token> tokens = encode("A");
  const std::vector<Token> other = encode("7");
  tokens.erase(std::mismatch(tokens.begin(), tokens.end(), other.begin(), other.end()).first,
               tokens.end());
  return tokens;
}

/// One sequence while it is being sampled. When a text ends, another begins.
class SampledSequence {
 public:
  SampledSequence(const Model& model, std::size_t number, std::span<const Token> chat,
                  Sequence sequence)
      : model_(model),
        random_(number),
        chats_(number % 4 == 3 && !chat.empty()),
        sampler_(unwrap(
            Sampler::create(model.info().vocabulary, {.temperature = 1.0F, .seed = number}))),
        sequence_(std::move(sequence)) {
    if (chats_) {
      tokens_.assign(chat.begin(), chat.end());
    } else {
      start_text();
    }
  }

  /// The token that the model reads next.
  ForwardItem item() { return {&sequence_, {&tokens_[sequence_.size()], 1}, 1}; }

  void choose(std::span<const float> logits) {
    if (tokens_.size() > sequence_.size()) return;
    const Token token = unwrap(sampler_.sample(logits, tokens_));
    tokens_.push_back(token);
    if (!chats_ && is_control(token)) start_text();
  }

  std::vector<Token> first_tokens(std::size_t count) const {
    return {tokens_.data(), tokens_.data() + count};
  }

 private:
  bool is_control(Token token) const {
    return unwrap(model_.tokenizer().decode({&token, 1}, {.continuation = true})).empty();
  }

  void start_text() {
    if (const auto opening = opening_token(model_.tokenizer())) tokens_.push_back(*opening);
    const std::size_t tokens = std::min(model_.tokenizer().size(), model_.info().vocabulary);
    tokens_.push_back(static_cast<Token>(random_() % tokens));
  }

  const Model& model_;
  std::mt19937_64 random_;
  bool chats_;
  Sampler sampler_;
  Sequence sequence_;
  std::vector<Token> tokens_;
};

}  // namespace

std::size_t calibration_length(const ModelConfig& config) {
  const Rope& rope = config.ropes[0];
  const std::size_t length = std::min<std::size_t>(256, config.context);
  return rope.long_frequencies.empty() ? length : std::min(length, rope.short_context);
}

CalibrationText read_calibration_text(const ModelImpl& model, const std::filesystem::path& file,
                                      std::size_t fitting) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const std::string name = display(file);
  const std::string text = read_clean_text(file);
  const std::vector<Token> tokens =
      holds_jsonl(file, text) ? encode_jsonl(model, text, name) : unwrap(tokenizer.encode(text));
  for (const Token token : tokens) {
    if (std::cmp_less(token, model.config.vocabulary)) continue;
    fail(ErrorCode::invalid_argument, "{}: the model has no embedding for its token {}", name,
         token);
  }
  const std::size_t length = calibration_length(model.config);
  const std::size_t available = tokens.size() / length;
  if (available < fewest_sequences) {
    fail(ErrorCode::invalid_argument,
         "{}: too little text: expected at least {} tokens, found {}. Give more, or give none and "
         "let the model write its own",
         name, fewest_sequences * length, tokens.size());
  }
  if (!varies(tokens, length / 2)) {
    fail(ErrorCode::invalid_argument,
         "{}: too little text: it only repeats a few words. Give more varied text, or none", name);
  }
  while (fitting + held_out_count(fitting) > available) fitting = std::min(fitting, available) - 1;
  const std::size_t held = held_out_count(fitting);
  const std::size_t count = fitting + held;
  const std::optional<Token> opening = opening_token(tokenizer);
  CalibrationText result;
  for (std::size_t i = 0, taken = 0; i < available; ++i) {
    Sequences* part = &result.spare;
    if (i == taken * available / count) {
      part = ++taken * held / count > result.held_out.size() ? &result.held_out : &result.fitting;
    }
    const Token* start = &tokens[i * length];
    std::vector<Token>& added = part->emplace_back(start, start + length);
    if (opening) added.front() = *opening;
  }
  return result;
}

Sequences sample_sequences(const Model& model, std::size_t first, std::size_t count,
                           const std::shared_ptr<Executor>& executor, const ProgressMeter& meter) {
  constexpr std::size_t page_budget = std::size_t{1} << 30;
  const ModelInfo& info = model.info();
  const std::size_t length = calibration_length(Access::impl(model)->config);
  const KvCacheInfo one = unwrap(KvCache::create(model, {.context = length})).info();
  const std::size_t sequence_bytes = one.pages * one.page_bytes;
  const std::size_t most = std::clamp<std::size_t>(page_budget / sequence_bytes, 1, 48);
  const std::size_t batch = ceil_div(count, std::max<std::size_t>(ceil_div(count, most), 1));
  std::vector<Token> chat = chat_opening(model);
  if (chat.size() > length / 2) chat.clear();
  Runner runner = unwrap(Runner::create(model, {unwrap(make_backend({.executor = executor}))}));
  std::vector<float> logits(batch * info.vocabulary);

  Sequences all;
  while (all.size() < count) {
    const std::size_t size = std::min(batch, count - all.size());
    KvCache cache = unwrap(KvCache::create(model, {size * sequence_bytes, length}));
    std::vector<SampledSequence> sequences;
    sequences.reserve(size);
    for (std::size_t i = 0; i < size; ++i) {
      sequences.emplace_back(model, first + all.size() + i, chat, unwrap(cache.sequence()));
    }
    std::vector<ForwardItem> items(size);
    for (std::size_t written = 1; written < length; ++written) {
      for (std::size_t i = 0; i < size; ++i) items[i] = sequences[i].item();
      unwrap(runner.forward(items, logits));
      parallel_try(*executor, size, [&](std::size_t i, std::size_t) {
        sequences[i].choose(std::span(logits).subspan(i * info.vocabulary, info.vocabulary));
      });
      meter.report("writing text", all.size() * length + size * (written + 1), count * length);
    }
    for (const SampledSequence& sequence : sequences) all.push_back(sequence.first_tokens(length));
  }
  return all;
}

CalibrationText builtin_calibration_text(const ModelImpl& model, std::size_t fitting) {
  const std::vector<Token> tokens = encode_builtin_text(model);
  const std::size_t length = calibration_length(model.config);
  const std::size_t available = tokens.size() / length;
  const std::size_t held = std::min(held_out_count(fitting), available / 4);
  const std::optional<Token> opening = opening_token(*model.tokenizer);
  CalibrationText text;
  for (std::size_t i = 0; i < available; ++i) {
    Sequences& part = i >= available - held ? text.held_out
                      : i < fitting         ? text.fitting
                                            : text.spare;
    const Token* start = &tokens[i * length];
    std::vector<Token>& added = part.emplace_back(start, start + length);
    if (opening) added.front() = *opening;
  }
  return text;
}

Sequences encode_builtin_requests(const ModelImpl& model) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const Result<ChatTemplate> chat = builtin_text_template(model);
  Sequences prompts;
  for (const std::string_view request : builtin_requests()) {
    const std::array messages{Message{"user", std::string(request)}};
    Result<std::vector<Token>> tokens =
        chat ? chat->encode(tokenizer, messages, {.now = calibration_time})
             : tokenizer.encode(messages[0].content + "\n\n", {.add_special = true});
    if (!tokens && is_system_failure(tokens.error())) throw Failure(tokens.error());
    if (tokens && !tokens->empty() &&
        std::cmp_less(std::ranges::max(*tokens), model.config.vocabulary)) {
      prompts.push_back(*std::move(tokens));
    }
  }
  return prompts;
}

std::size_t missing_sequences(const CalibrationText& text, std::size_t fitting) {
  return fitting + held_out_count(fitting) - text.fitting.size() - text.held_out.size();
}

void add_missing_sequences(CalibrationText& text, std::size_t fitting,
                           std::span<const Token> tokens) {
  const std::size_t length = tokens.size() / missing_sequences(text, fitting);
  for (; !tokens.empty(); tokens = tokens.subspan(length)) {
    (text.fitting.size() < fitting ? text.fitting : text.held_out)
        .emplace_back(tokens.data(), tokens.data() + length);
  }
}

}  // namespace drywood
