#include "server/token_routes.hpp"

#include "base/file.hpp"
#include "base/strings.hpp"
#include "protocols/field_values.hpp"
#include "server/request_body.hpp"

namespace drywood::server {
namespace {

std::vector<Token> encode_messages(const Json& body, openai::Api api, const LocalModel& model,
                                   const ServerOptions& options) {
  Request request = read_completion_request(body, api, options).request;
  check_tools(request);
  if (request.options.reasoning_budget == 0U) request.render.reasoning_effort = "none";
  if (!model.chat_template) {
    throw ApiError(400, "unsupported", "request: messages: the model has no usable chat template",
                   "messages");
  }
  return unwrap(model.chat_template->encode(model.tokenizer, request.messages, request.render,
                                            request.tools));
}

// A piece that is not whole characters is a list of bytes, as llama-server gives it.
Json with_pieces(const std::vector<Token>& tokens, const Tokenizer& tokenizer) {
  Json::Array items;
  for (const Token token : tokens) {
    const std::string bytes = unwrap(tokenizer.token_bytes(token));
    const bool whole = valid_utf8_size(bytes) == bytes.size();
    const Json piece =
        whole ? Json(bytes) : Json(std::vector<unsigned char>(bytes.begin(), bytes.end()));
    items.push_back(Json().add("id", token).add("piece", piece));
  }
  return items;
}

// llama-server's `content` gets no special tokens unless it asks, and vLLM's `prompt` does.
Json tokenize(const JsonField& body, const LocalModel& model, const ServerOptions& options) {
  std::vector<Token> tokens;
  if (body["messages"]) {
    tokens = encode_messages(body.json(), openai::Api::chat, model, options);
  } else {
    const bool is_prompt = body["prompt"] && !body["content"];
    const bool add =
        body["add_special"].boolean_or(body["add_special_tokens"].boolean_or(is_prompt));
    tokens = unwrap(model.tokenizer.encode(
        body[is_prompt ? "prompt" : "content"].string(),
        {.add_special = add, .parse_special = body["parse_special"].boolean_or(true)}));
  }
  const bool pieces = body["with_pieces"].boolean_or(false);
  return Json::Object{{"tokens", pieces ? with_pieces(tokens, model.tokenizer) : Json(tokens)},
                      {"count", tokens.size()},
                      {"max_model_len", model.context}};
}

Json detokenize(const JsonField& body, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  const auto last = static_cast<double>(tokenizer.size()) - 1;
  openai::read_value(body["tokens"], {.name = "tokens", .accepted = {0, last}}, tokens);
  const std::string text = unwrap(tokenizer.decode(tokens, {.keep_special = true}));
  return Json().add("content", text).add("prompt", text);
}

HttpResponse answer_locally(std::string_view path, const JsonField& body, const LocalModel& model,
                            const ServerOptions& options) {
  if (path == "tokenizer") {
    return {.body = std::string(as_text(model.tokenizer.tables())),
            .type = "application/octet-stream"};
  }
  if (path == "tokenizer_info") return {.body = model.tokenizer_info};
  if (path == "tokenize") return {.body = tokenize(body, model, options).dump_strict()};
  if (path == "detokenize") return {.body = detokenize(body, model.tokenizer).dump_strict()};
  const openai::Api api =
      path.starts_with("messages") ? openai::Api::messages : openai::Api::responses;
  Json count = Json().add("input_tokens", encode_messages(body.json(), api, model, options).size());
  if (api == openai::Api::responses) count.add("object", "response.input_tokens");
  return {.body = count.dump_strict()};
}

}  // namespace

bool is_token_route(std::string_view path) noexcept {
  return path == "tokenize" || path == "detokenize" || path == "tokenizer" ||
         path == "tokenizer_info" || path == "messages/count_tokens" ||
         path == "responses/input_tokens";
}

HttpResponse answer_token_route(std::string_view path, const Json& body,
                                const ModelRegistry& models, const ServerOptions& options) {
  HttpResponse response;
  with_api_errors([&] {
    const JsonField field = JsonField::of_message(body, "request");
    field.object();
    const std::string id = models.model_id(field["model"].string_or(""));
    const ServedModel& served = models.models.at(id);
    response = served.local ? answer_locally(path, field, *served.local, options)
                            : served.upstreams->relay(path, id, body);
  });
  return response;
}

}  // namespace drywood::server
