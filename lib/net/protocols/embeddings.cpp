#include "protocols/embeddings.hpp"

#include <array>
#include <charconv>

#include "base/error.hpp"

namespace drywood::openai {
namespace {

std::vector<JsonField> input_items(const JsonField& field, std::size_t most) {
  if (field.array().empty() && most == SIZE_MAX) field.reject("is empty");
  if (field.array().empty() || field.array().size() > most) {
    field.reject(format_text("expected 1 to {} items, found {}", most, field.array().size()));
  }
  return field.items();
}

std::vector<Token> token_list(const JsonField& field) {
  std::vector<Token> tokens;
  for (const Json& item : field.array()) {
    const auto* id = item.get<std::int64_t>();
    if (id == nullptr || !std::in_range<Token>(*id)) field.expected("a list of token ids");
    tokens.push_back(static_cast<Token>(*id));
  }
  return tokens;
}

std::string to_base64(std::span<const std::byte> bytes) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    const std::size_t left = bytes.size() - at;
    unsigned bits = 0;
    for (std::size_t i = 0; i < 3; ++i)
      bits = bits << 8 | (i < left ? std::to_integer<unsigned>(bytes[at + i]) : 0);
    for (std::size_t i = 0; i < 4; ++i) text += i <= left ? digits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

Json input_usage(std::size_t tokens) {
  return Json().add("prompt_tokens", tokens).add("total_tokens", tokens);
}

}  // namespace

std::string join_floats(std::span<const float> values, std::string_view separator) {
  std::string text;
  std::array<char, 32> digits{};
  for (const float value : values) {
    const std::string_view number(
        digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
    text.append(text.empty() ? "" : separator).append(number);
    if (number.find_first_of(".e") == number.npos) text += ".0";
  }
  return text;
}

EmbeddingRequest read_embedding_request(const JsonField& body, std::size_t max_inputs) {
  EmbeddingRequest request;
  const JsonField input = body["input"];
  if (input.is<std::string>()) {
    request.texts.push_back(input.string());
  } else if (!input.is<Json::Array>()) {
    input.expected("a text, a list of token ids, or a list of either");
  } else if (!input.array().empty() && input.array()[0].get<std::int64_t>() != nullptr) {
    request.token_lists.push_back(token_list(input));
  } else {
    const std::vector<JsonField> items = input_items(input, max_inputs);
    for (const JsonField& item : items) {
      if (items[0].is<Json::Array>()) {
        request.token_lists.push_back(token_list(item));
      } else {
        request.texts.push_back(item.string());
      }
    }
  }
  const std::string format = body["encoding_format"].string_or("float");
  if (format != "float" && format != "base64") body["encoding_format"].expected("float or base64");
  request.base64 = format == "base64";
  if (body["dimensions"]) request.options.dimensions = body["dimensions"].integer(1, 1 << 20);
  request.options.truncate = body["truncate"].boolean_or(false);
  // Cohere's and NVIDIA's names for the two prompts that any model takes.
  std::string& prompt = request.options.prompt = body["input_type"].string_or("");
  if (prompt == "search_query") prompt = "query";
  if (prompt == "search_document" || prompt == "passage") prompt = "document";
  return request;
}

RerankRequest read_rerank_request(const JsonField& body, std::size_t max_inputs) {
  RerankRequest request;
  request.query = body["query"].string();
  for (const JsonField& item : input_items(body["documents"], max_inputs)) {
    request.documents.push_back((item.is<Json::Object>() ? item["text"] : item).string());
  }
  request.options.truncate = body["truncate"].boolean_or(false);
  request.top_n = body["top_n"] ? body["top_n"].integer(1, 1 << 30) : request.documents.size();
  request.return_documents = body["return_documents"].boolean_or(false);
  return request;
}

// A tree of JSON values would take ten times the memory of the vectors, and give 17 digits.
std::string write_embeddings(const std::string& model, const Embeddings& vectors, bool base64) {
  std::string text = R"({"object": "list", "data": [)";
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    text += format_text(R"({}{{"object": "embedding", "index": {}, "embedding": {}}})",
                        i == 0 ? "" : ", ", i,
                        base64 ? '"' + to_base64(std::as_bytes(vectors[i])) + '"'
                               : '[' + join_floats(vectors[i], ",") + ']');
  }
  text += format_text(R"(], "model": {}, "usage": {}}})", Json(model).dump_strict(),
                      input_usage(vectors.tokens).dump_strict());
  return text;
}

Json write_ranking(const std::string& model, const RerankRequest& request, const Ranking& ranking) {
  Json::Array results;
  for (const std::size_t index : ranking.order) {
    if (results.size() == request.top_n) break;
    Json& result = results.emplace_back()
                       .add("index", index)
                       .add("relevance_score", double{ranking.scores[index]});
    if (request.return_documents)
      result.add("document", Json().add("text", request.documents[index]));
  }
  return Json::Object{{"object", "list"},
                      {"results", std::move(results)},
                      {"model", model},
                      {"usage", input_usage(ranking.tokens)}};
}

}  // namespace drywood::openai
