#include "http/responses.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "base/utf8.hpp"

namespace drywood::http {
namespace {

// By `code` or `type`: drywood's names, OpenAI's, and llama.cpp's.
constexpr std::array<std::pair<std::string_view, ErrorCode>, 9> named_errors{{
    {"invalid_argument", ErrorCode::invalid_argument},
    {"unsupported", ErrorCode::unsupported},
    {"limit_exceeded", ErrorCode::limit_exceeded},
    {"out_of_memory", ErrorCode::out_of_memory},
    {"busy", ErrorCode::busy},
    {"deadline_exceeded", ErrorCode::deadline_exceeded},
    {"context_length_exceeded", ErrorCode::context_full},
    {"exceed_context_size_error", ErrorCode::context_full},
    {"not_supported_error", ErrorCode::unsupported},
}};

// These servers have no name for a full context, and send it with the status 400 or 500, or inside
// a stream.
constexpr std::array<std::string_view, 9> context_phrases{
    // vLLM, in its various releases.
    "maximum context length",
    "maximum model length",
    "context length is only",
    "is too long and exceeds limit",
    "max_tokens must be at least 1, got -",
    // ik_llama.cpp and llama.cpp.
    "exceeds the available context size",
    "Context size has been exceeded",
    "context shift is disabled",
    // SGLang.
    "longer than the model's context length",
};

ErrorCode code_of_status(long status) noexcept {
  switch (status) {
    case 400:
    case 422: return ErrorCode::invalid_argument;
    case 413: return ErrorCode::limit_exceeded;
    case 429: return ErrorCode::busy;
    case 501: return ErrorCode::unsupported;
    default: return ErrorCode::unavailable;
  }
}

std::string string_member(const Json& object, std::string_view key) {
  const Json* member = object.find(key);
  const auto* text = member != nullptr ? member->get<std::string>() : nullptr;
  return text != nullptr ? *text : std::string();
}

/// `text` is valid UTF-8. A server's explanation needs more room than `quote` gives.
std::string one_line(std::string_view text) {
  constexpr std::size_t longest = 400;
  std::string line;
  while (!text.empty() && line.size() < longest) {
    const Utf8Char next = read_utf8(text);
    const bool control = next.code < ' ' || (next.code >= 0x7F && next.code < 0xA0);
    append_utf8(line, control ? U' ' : next.code);
    text.remove_prefix(next.size);
  }
  return text.empty() ? line : line + "...";
}

}  // namespace

void check_document_size(std::size_t bytes) {
  if (bytes <= most_document_bytes) return;
  fail(ErrorCode::unavailable, "it sent an event or a document of more than {} bytes",
       most_document_bytes);
}

// The parser's own message would show a part of the text, which may be a part of a secret.
Json parse_document(std::string_view text) {
  auto document = guard([&] { return parse_json(text, "response"); });
  if (document) return *std::move(document);
  fail(ErrorCode::unavailable, "it sent {} bytes that are not JSON, or nest deeper than {}",
       text.size(), max_json_depth);
}

Refusal::Refusal(long status, std::string_view body, const Settings& settings)
    : error{code_of_status(status), status == 200 ? "the server broke off"
                                                  : format_text("the server answered {}", status)} {
  if (status >= 300 && status < 400) {
    error.message += "; redirects are not followed, so give the URL that it leads to";
    return;
  }
  if (status == 401 || status == 403) {  // What servers say here often quotes a part of the key.
    error.message += "; check the API key, or the user and password";
    return;
  }
  const auto document = guard([&] { return parse_document(body); });
  if (!document) return;
  const Json* wrapped = document->find("error");
  const Json& details = wrapped != nullptr ? *wrapped : *document;
  const auto* plain = details.get<std::string>();
  const std::string message = plain != nullptr ? *plain : string_member(details, "message");
  if (!message.empty()) error.message += ": " + one_line(settings.censor(message));

  code = string_member(details, "code");
  const std::string type = string_member(details, "type");
  for (const auto& [name, meaning] : named_errors) {
    if (name == code || name == type) error.code = meaning;
  }
  // The server is there and has thought about it, so the fault may lie in the request.
  if (status == 500 && !message.empty() && error.code == ErrorCode::unavailable) {
    error.code = ErrorCode::internal;
  }
  const auto said = [&](std::string_view words) {
    return message.find(words) != std::string::npos;
  };
  if (std::ranges::any_of(context_phrases, said)) error.code = ErrorCode::context_full;
}

Error blame_server(Error error, const Settings& settings) {
  if (error.code == ErrorCode::corrupt) {
    // `JsonField` goes on to quote the value, and may cut it in the middle of a secret.
    const std::size_t quoted = error.message.find(", found \"");
    if (quoted != std::string::npos)
      error.message.replace(quoted, std::string::npos, ", found text");
    error.code = ErrorCode::unavailable;
  }
  if (error.code == ErrorCode::unavailable || error.code == ErrorCode::internal) {
    error.message.insert(0, settings.base + ": ");
  }
  return error;
}

}  // namespace drywood::http
