// Embeddings and reranking. Requests are spelled as the server's, but have no limit of items.
#include "c/arguments.hpp"
#include "protocols/embeddings.hpp"

using namespace drywood;
using namespace drywood::c_api;

namespace {

template <class Read>
auto read_known(const char* request, std::initializer_list<std::string_view> keys,
                const Read& read) {
  std::invoke_result_t<Read, JsonField, std::size_t> parsed;
  read_json(request, "request", [&](const JsonField& body) {
    OptionReader reader(body);
    for (const std::string_view key : keys) reader.take(key);
    reader.finish();
    parsed = read(body, SIZE_MAX);
  });
  return parsed;
}

/// `summary` may be null. If this throws, it has set neither output.
template <class Outcome>
void hand_over(const Outcome& outcome, const std::vector<float>& values, Json record,
               drywood_buffer*& numbers, drywood_buffer** summary) {
  auto buffer = array_buffer(values);
  record.add("tokens", outcome.tokens).add("truncated", outcome.truncated);
  if (summary != nullptr) *summary = json_buffer(record).release();
  numbers = buffer.release();
}

}  // namespace

drywood_error* drywood_embedder_create(const drywood_model* model, const char* options,
                                       drywood_embedder** embedder) {
  return create(embedder, [&] {
    EmbedderOptions chosen;
    read_options(options, [&](OptionReader& reader) {
      reader.read_threads(chosen);
      reader.read("isa", chosen.isa);
    });
    return wrap<drywood_embedder>(unwrap(Embedder::create(required(model, "model").model, chosen)));
  });
}

drywood_error* drywood_embedder_embed(drywood_embedder* embedder, const char* request,
                                      drywood_progress* progress, drywood_buffer** vectors,
                                      drywood_buffer** summary) {
  return call(
      [&] {
        const Embedder& own = required(embedder, "embedder").embedder;
        drywood_buffer*& output = required(vectors, "vectors");
        auto asked = read_known(request, {"input", "input_type", "dimensions", "truncate"},
                                openai::read_embedding_request);
        asked.options.progress = progress_callback(progress);
        const Embeddings found =
            unwrap(asked.token_lists.empty() ? own.embed(asked.texts, asked.options)
                                             : own.embed(asked.token_lists, asked.options));
        hand_over(found, found.values, Json().add("dimensions", found.dimensions), output, summary);
      },
      vectors, summary);
}

drywood_error* drywood_embedder_rerank(drywood_embedder* embedder, const char* request,
                                       drywood_progress* progress, drywood_buffer** scores,
                                       drywood_buffer** summary) {
  return call(
      [&] {
        const Embedder& own = required(embedder, "embedder").embedder;
        drywood_buffer*& output = required(scores, "scores");
        auto asked =
            read_known(request, {"query", "documents", "truncate"}, openai::read_rerank_request);
        asked.options.progress = progress_callback(progress);
        const Ranking found = unwrap(own.rerank(asked.query, asked.documents, asked.options));
        hand_over(found, found.scores, Json().add("order", found.order), output, summary);
      },
      scores, summary);
}

void drywood_embedder_free(drywood_embedder* embedder) { delete embedder; }
