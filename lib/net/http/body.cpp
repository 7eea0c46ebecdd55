#include "http/body.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/utf8.hpp"
#include "format/json.hpp"

namespace drywood::http {
namespace {

/// Some servers answer such JSON with a 500, which would count against them.
Json text_value(std::string_view name, const std::string& text) {
  for (std::string_view rest = text; !rest.empty();) {
    const Utf8Char next = read_utf8(rest);
    if (!next.valid) {
      fail(ErrorCode::invalid_argument, "{}: expected UTF-8, found a bad byte at offset {}", name,
           text.size() - rest.size());
    }
    rest.remove_prefix(next.size);
  }
  return text;
}

Json count_value(std::size_t count) {
  return static_cast<std::int64_t>(std::min<std::size_t>(count, INT32_MAX));
}

Json token_list(const std::vector<Token>& tokens) {
  Json::Array list;
  for (const Token token : tokens) list.emplace_back(std::int64_t{token});
  return list;
}

/// As they were written, since a template can tell 1.0 from 1.
std::string_view checked_variables(std::string_view variables) {
  if (variables.starts_with("\xEF\xBB\xBF")) variables.remove_prefix(3);
  const auto parsed = guard([&] { return parse_json(variables, "variables"); });
  if (!parsed) fail(ErrorCode::invalid_argument, "{}", parsed.error().message);
  // The parser takes a zero byte for the end of the text.
  if (parsed->get<Json::Object>() == nullptr || variables.find('\0') != std::string_view::npos) {
    fail(ErrorCode::invalid_argument, "variables: expected one JSON object");
  }
  return variables;
}

/// Beyond OpenAI's own fields, it writes only those that the request sets.
class BodyWriter {
 public:
  BodyWriter(const Request& request, const Offer& offer)
      : request_(request),
        dialect_(offer.dialect),
        chat_(!request.messages.empty()),
        limit_fields_(chat_ && dialect_ == Dialect::openai ? offer.limit_fields
                                                           : LimitFields::max_tokens) {
    add("model", text_value("model", offer.model));
    add("stream", true);
    add("stream_options", Json::Object{{"include_usage", true}});
    chat_ ? add_messages() : add_prompt();
    add_sampling();
    add_ending();
    add_details();
    add_tenant();
  }

  std::string take() { return std::move(body_) + '}'; }

 private:
  void add_written(std::string_view key, std::string_view json) {
    body_.append(body_.empty() ? "{\"" : ",\"").append(key).append("\":").append(json);
  }
  void add(std::string_view key, const Json& value) { add_written(key, value.dump()); }
  void add_real(std::string_view key, std::optional<float> value) {
    if (value) add(key, static_cast<double>(*value));
  }

  void add_prompt() {
    add("prompt", request_.tokens.empty() ? text_value("prompt", request_.prompt)
                                          : token_list(request_.tokens));
  }

  void add_messages() {
    Json::Array list;
    for (const Message& message : request_.messages) {
      list.emplace_back(Json::Object{{"role", text_value("role", message.role)},
                                     {"content", text_value("content", message.content)}});
    }
    add("messages", std::move(list));
    const RenderOptions& render = request_.render;
    if (!render.add_generation_prompt) add("add_generation_prompt", false);
    if (!render.variables.empty()) {
      add_written("chat_template_kwargs", checked_variables(render.variables));
    }
    if (render.now) {
      if (dialect_ != Dialect::drywood) {
        fail(ErrorCode::unsupported, "render.now: only a drywood server can be told the time");
      }
      const auto seconds = std::chrono::floor<std::chrono::seconds>(render.now->time_since_epoch());
      add("template_time", static_cast<std::int64_t>(seconds.count()));
    }
    // Or it would take a model's thinking out of the text.
    if (dialect_ == Dialect::llama_cpp) add("reasoning_format", "none");
  }

  void add_sampling() {
    const SamplingOptions& sampling = request_.options.sampling;
    unwrap(Sampler::create(1, sampling));
    add_real("temperature", sampling.temperature);
    add_real("top_p", sampling.top_p);
    add_real("min_p", sampling.min_p);
    add_real(dialect_ == Dialect::llama_cpp ? "repeat_penalty" : "repetition_penalty",
             sampling.repetition_penalty);
    if (sampling.top_k) {
      // Older releases of vLLM refuse 0.
      const bool off = *sampling.top_k == 0 && dialect_ == Dialect::vllm;
      add("top_k", off ? Json(std::int64_t{-1}) : count_value(*sampling.top_k));
    }
    if (sampling.seed) add_seed(*sampling.seed);
  }

  void add_seed(std::uint64_t seed) {
    if (dialect_ == Dialect::drywood) return add_written("seed", std::to_string(seed));
    // Other servers take a signed number, of which llama.cpp reads 32 bits, and -1 is a random
    // seed. Its neighbour keeps the request repeatable.
    const std::uint64_t random = dialect_ == Dialect::llama_cpp ? UINT32_MAX : UINT64_MAX;
    add("seed", static_cast<std::int64_t>((seed & random) == random ? seed - 1 : seed));
  }

  void add_ending() {
    const GenerateOptions& options = request_.options;
    // Such a limit stands for none, and other servers refuse one that is beyond their context.
    constexpr std::size_t no_limit = std::size_t{1} << 24;
    if (options.max_tokens && (dialect_ == Dialect::drywood || *options.max_tokens < no_limit)) {
      const Json limit = count_value(*options.max_tokens);
      if (limit_fields_ != LimitFields::max_completion_tokens) add("max_tokens", limit);
      if (limit_fields_ != LimitFields::max_tokens) add("max_completion_tokens", limit);
    } else if (!chat_) {
      add("max_tokens", {});  // Without the null it is 16.
    }
    Json::Array stops;
    for (const std::string& stop : options.stop) stops.push_back(text_value("stop", stop));
    if (!stops.empty()) add("stop", std::move(stops));
    if (!options.stop_tokens.empty()) {
      if (dialect_ == Dialect::llama_cpp) {
        fail(ErrorCode::unsupported, "stop_tokens: llama.cpp's server has none; give stop strings");
      }
      add("stop_token_ids", token_list(options.stop_tokens));
    }
    if (options.ignore_eos) add("ignore_eos", true);
  }

  void add_details() {
    const GenerateOptions& options = request_.options;
    if (dialect_ == Dialect::drywood) {
      add("class", "core");  // The model is chosen, whatever a gateway's default class is.
      add("return_tokens", true);
      if (options.priority != 0) add("priority", std::int64_t{options.priority});
      if (options.tenant_priority != 0) {
        add("tenant_priority", std::int64_t{options.tenant_priority});
      }
      if (options.stop_on_repetition) add("stop_on_repetition", *options.stop_on_repetition);
    } else if (options.priority != 0) {
      fail(ErrorCode::unsupported, "priority: only a drywood server can be given one");
    } else if (options.logprobs) {
      // With no alternatives, llama.cpp leaves out the chosen token too.
      if (chat_) add("logprobs", true);
      add(chat_ ? "top_logprobs" : "logprobs", std::int64_t{1});
    }
  }

  /// Keeps one tenant from learning another's prompts by how fast the server's cache answers.
  void add_tenant() {
    const std::string& tenant = request_.options.tenant;
    if (tenant.empty()) return;
    if (dialect_ == Dialect::vllm) add("cache_salt", to_hex(hash128(text_bytes(tenant))));
    if (dialect_ == Dialect::llama_cpp) add("cache_prompt", false);
  }

  const Request& request_;
  Dialect dialect_;
  bool chat_;
  LimitFields limit_fields_;
  std::string body_;
};

}  // namespace

std::string request_body(const Request& request, const Offer& offer) {
  const int given = (request.prompt.empty() ? 0 : 1) + (request.messages.empty() ? 0 : 1) +
                    (request.tokens.empty() ? 0 : 1);
  if (given != 1) {
    fail(ErrorCode::invalid_argument,
         "request: expected exactly one of prompt, messages and tokens, found {}", given);
  }
  return BodyWriter(request, offer).take();
}

std::string tenant_word(const std::string& tenant) {
  constexpr std::size_t longest = 256;
  std::string word;
  for (const char c : tenant) {
    if (c > ' ' && c < '~' && c != '%') {
      word += c;
    } else {
      word += format_text("~{:02x}", static_cast<unsigned char>(c));
    }
  }
  if (word.size() > longest) {
    fail(ErrorCode::unsupported,
         "tenant: a server takes {} bytes, and those outside visible ASCII count thrice; found {}",
         longest, word.size());
  }
  return word;
}

}  // namespace drywood::http
