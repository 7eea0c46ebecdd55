#include "protocols/response_writer.hpp"

#include <cmath>

#include "protocols/anthropic.hpp"
#include "protocols/completion_writer.hpp"
#include "protocols/logprobs.hpp"
#include "protocols/responses.hpp"

namespace drywood::openai {

const char* finish_name(Finish finish) {
  switch (finish) {
    case Finish::stop: return "stop";
    case Finish::length: return "length";
    case Finish::repetition: return "repetition";
    case Finish::cancelled: return "cancelled";
    default: return "error";
  }
}

Json with_details(Json object, const Completion& completion) {
  const auto rounded = [](Milliseconds time) { return std::round(time.count() * 1000) / 1000; };
  Json times;
  for (const auto& [name, phase] : phases) times.add(name, rounded(completion.timings.*phase));
  object.add("drafted_tokens", completion.drafted_tokens)
      .add("accepted_tokens", completion.accepted_tokens)
      .add("logits_hash", format_text("{:016x}", completion.logits_hash))
      .add("seed", completion.seed)
      .add("ms", times.add("first_token", rounded(completion.timings.first_token)));
  return object;
}

Json with_token_scores(Json object, const Completion& completion) {
  const auto add = [&](const char* key, const auto& list) {
    if (!list.empty()) object.add(key, write_logprobs(list));
  };
  add("top_logprobs", completion.top_logprobs);
  add("prompt_logprobs", completion.prompt_logprobs);
  add("prompt_top_logprobs", completion.prompt_top_logprobs);
  return object;
}

Json response_details(const ResponseOptions& options, const Completion& completion) {
  const Route& route = completion.route;
  Json record = Json::Object{{"finish", finish_name(completion.finish)},
                             {"endpoint", route.endpoint},
                             {"reason", to_string(route.reason)},
                             {"confidence", route.confidence},
                             {"attempts", route.attempts},
                             {"merged", route.merged}};
  record = with_details(std::move(record), completion);
  if (!completion.stop_string.empty()) record.add("stop_string", completion.stop_string);
  if (!options.ignored.empty()) record.add("ignored", options.ignored);
  if (options.return_tokens)
    record.add("tokens", completion.tokens).add("logprobs", completion.logprobs);
  // With `echo`, the choice itself has the prompt's scores.
  if (!options.return_tokens && (completion.prompt_logprobs.empty() || options.echo)) return record;
  return with_token_scores(std::move(record), completion);
}

std::unique_ptr<ResponseWriter> make_response_writer(ResponseHeader header) {
  switch (header.options.api) {
    case Api::responses: return make_responses_writer(std::move(header));
    case Api::messages: return make_anthropic_writer(std::move(header));
    default: return make_completion_writer(std::move(header));
  }
}

}  // namespace drywood::openai
