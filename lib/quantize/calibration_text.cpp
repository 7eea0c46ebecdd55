#include "quantize/calibration_text.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/checked.hpp"
#include "base/file.hpp"
#include "base/utf8.hpp"

namespace drywood {
namespace {

constexpr std::size_t fewest_sequences = 4;

void append(std::vector<Token>& tokens, const std::vector<Token>& more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

/// A call of a tool has no content, and a list of parts may have images among its texts.
std::string content_of(const JsonField& content) {
  if (!content) return {};
  if (!content.is<Json::Array>()) return content.string();
  std::string text;
  for (const JsonField& part : content.items()) {
    if (part["text"]) text += part["text"].string();
  }
  return text;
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
      if (!stops.empty()) tokens.push_back(stops.front());  // Not every tokenizer adds BOS.
      continue;
    }
    if (!record["messages"]) {
      fail(ErrorCode::corrupt, R"({}: expected an object with "messages" or "text", found neither)",
           place);
    }
    std::vector<Message> messages;
    for (const JsonField& message : record["messages"].items()) {
      messages.push_back({message["role"].string(), content_of(message["content"])});
    }
    if (!chat) chat = compile_chat_template(model.chat, model.name);
    const auto encoded = chat->encode(tokenizer, messages, timeless_rendering());
    if (!encoded) fail(encoded.error().code, "{}: {}", place, encoded.error().message);
    append(tokens, *encoded);
  }
  return tokens;
}

/// Whether the text has `least` different runs of three tokens. A fit to fewer would let errors run
/// wild in all the directions that the text never shows, and its held-out part could not tell.
bool varies(std::span<const Token> tokens, std::size_t least) {
  std::set<std::array<Token, 3>> runs;
  for (std::size_t i = 2; i < tokens.size() && runs.size() < least; ++i) {
    runs.insert({tokens[i - 2], tokens[i - 1], tokens[i]});
  }
  return runs.size() >= least;
}

/// With LF for every line end. Throws if it is not UTF-8.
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

/// By its name, or by a first line that is a whole object. Records of another kind are then
/// refused, rather than fitted with their braces.
bool holds_jsonl(const std::filesystem::path& file, std::string_view text) {
  const std::filesystem::path extension = file.extension();
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  return text.starts_with('{') &&
         guard([&] { return parse_json(text.substr(0, text.find('\n')), ""); });
}

}  // namespace

std::size_t calibration_length(const Description& description) {
  const Rope& rope = description.ropes[0];
  const std::size_t length = std::min<std::size_t>(512, description.context);
  return rope.long_frequencies.empty() ? length : std::min(length, rope.short_context);
}

std::size_t held_out_count(std::size_t fitting) {
  return std::clamp<std::size_t>(fitting / 4, 1, 8);
}

std::optional<Token> opening_token(const Tokenizer& tokenizer) {
  const std::vector<Token> bare = unwrap(tokenizer.encode("a"));
  const std::vector<Token> framed = unwrap(tokenizer.encode("a", {.add_special = true}));
  if (bare.empty() || framed.empty() || framed.front() == bare.front()) return std::nullopt;
  return framed.front();
}

RenderOptions timeless_rendering() {
  constexpr std::chrono::sys_days day = std::chrono::year{2025} / 1 / 15;
  return {.add_generation_prompt = false, .now = day + std::chrono::hours(12)};
}

CalibrationText read_calibration_text(const ModelImpl& model, const std::filesystem::path& file,
                                      std::size_t fitting) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const std::string name = display(file);
  const std::string text = read_clean_text(file);
  const std::vector<Token> tokens =
      holds_jsonl(file, text) ? encode_jsonl(model, text, name) : unwrap(tokenizer.encode(text));
  for (const Token token : tokens) {
    if (std::cmp_less(token, model.description.vocabulary)) continue;
    fail(ErrorCode::invalid_argument, "{}: the model has no embedding for its token {}", name,
         token);
  }
  const std::size_t length = calibration_length(model.description);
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

}  // namespace drywood
