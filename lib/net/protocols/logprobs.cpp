#include "protocols/logprobs.hpp"

#include "base/error.hpp"
#include "base/strings.hpp"
#include "base/utf8.hpp"

namespace drywood::openai {

LogprobWriter::LogprobWriter(Tokenizer tokenizer, bool chat)
    : tokenizer_(std::move(tokenizer)),
      decoder_(unwrap(TextDecoder::create(tokenizer_, {.continuation = !chat}))),
      chat_(chat) {}

void LogprobWriter::add(TokenLogprob chosen, std::span<const TokenLogprob> top) {
  entries_.push_back({chosen, top, std::string(unwrap(decoder_.push(chosen.token)))});
}

void LogprobWriter::add_unscored(Token token) {
  add({token}, {});
  entries_.back().scored = false;
}

Json LogprobWriter::take(bool last) {
  std::vector<Entry> entries = std::exchange(entries_, {});
  if (last && !entries.empty()) entries.back().text += unwrap(decoder_.finish());
  return chat_ ? as_chat(entries) : as_text(entries);
}

// A token that is not whole characters is spelled in hexadecimal, as OpenAI does.
std::string LogprobWriter::spelling(Token token) const {
  std::string bytes = unwrap(tokenizer_.token_bytes(token));
  if (valid_utf8_size(bytes) == bytes.size()) return bytes;
  std::string escaped = "bytes:";
  for (const char byte : bytes)
    escaped += format_text("\\x{:02x}", static_cast<unsigned char>(byte));
  return escaped;
}

Json LogprobWriter::describe(TokenLogprob token, std::string_view text) const {
  std::vector<std::int32_t> bytes;
  const std::string own = unwrap(tokenizer_.token_bytes(token.token));
  for (const char byte : own) bytes.push_back(static_cast<unsigned char>(byte));
  return Json().add("token", text).add("logprob", token.logprob).add("bytes", bytes);
}

Json LogprobWriter::as_chat(const std::vector<Entry>& entries) const {
  Json::Array content;
  for (const Entry& entry : entries) {
    Json::Array top;
    for (const TokenLogprob& other : entry.top)
      top.push_back(describe(other, spelling(other.token)));
    content.push_back(describe(entry.chosen, entry.text).add("top_logprobs", std::move(top)));
  }
  return Json().add("content", std::move(content)).add("refusal", {});
}

Json LogprobWriter::as_text(const std::vector<Entry>& entries) {
  Json::Array texts;
  Json::Array logprobs;
  Json::Array tops;
  Json::Array offsets;
  bool has_top = false;
  for (const Entry& entry : entries) {
    texts.emplace_back(entry.text);
    logprobs.push_back(entry.scored ? Json(static_cast<double>(entry.chosen.logprob)) : Json());
    offsets.emplace_back(characters_);
    for (const char byte : entry.text) characters_ += (byte & 0xC0) != 0x80 ? 1 : 0;
    Json top;
    for (const TokenLogprob& other : entry.top) {
      const std::string key = spelling(other.token);
      if (top.find(key) == nullptr) top.add(key, other.logprob);
    }
    has_top = has_top || !top.is_null();
    tops.push_back(std::move(top));
  }
  return Json()
      .add("tokens", std::move(texts))
      .add("token_logprobs", std::move(logprobs))
      .add("top_logprobs", has_top ? Json(tops) : Json())
      .add("text_offset", std::move(offsets));
}

Json write_logprobs(const std::vector<TokenLogprob>& tokens) {
  Json::Array items;
  for (const auto& [token, logprob] : tokens)
    items.push_back(Json().add("token", token).add("logprob", logprob));
  return items;
}

Json write_logprobs(const std::vector<std::vector<TokenLogprob>>& lists) {
  Json::Array items;
  for (const auto& tokens : lists) items.push_back(write_logprobs(tokens));
  return items;
}

}  // namespace drywood::openai
