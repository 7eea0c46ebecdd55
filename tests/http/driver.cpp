// Lets the Python tests use drywood::http. It reads one job as JSON, and prints a line of JSON for
// each outcome. client.py writes the jobs.
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>
#include <thread>

#include "base/error.hpp"
#include "drywood/http.hpp"
#include "format/json.hpp"

namespace drywood::test {
namespace {

std::size_t count_of(const JsonField& field) { return field.integer(0, SIZE_MAX); }
Json number(std::size_t count) { return static_cast<std::int64_t>(count); }

/// "BAD" stands for a byte that JSON cannot hold.
std::string text_of(const JsonField& field) {
  const std::string text = field.string_or("");
  return text == "BAD" ? "a\xFF" : text;
}

std::vector<JsonField> items_of(const JsonField& field) {
  return field ? field.items() : std::vector<JsonField>();
}

std::vector<Token> tokens_of(const JsonField& field) {
  std::vector<Token> tokens;
  for (const JsonField& item : items_of(field)) tokens.push_back(static_cast<Token>(item.number()));
  return tokens;
}

HttpOptions options_of(const JsonField& job) {
  HttpOptions options{job["api_key"].string_or(""), job["ca_file"].string_or("")};
  for (const auto& [name, time] : {std::pair("timeout", &options.timeout),
                                   std::pair("silence_timeout", &options.silence_timeout),
                                   std::pair("resume_timeout", &options.resume_timeout)}) {
    if (job[name]) *time = Milliseconds(job[name].number());
  }
  if (job["max_response_bytes"]) options.max_response_bytes = count_of(job["max_response_bytes"]);
  return options;
}

SamplingOptions sampling_of(const JsonField& given) {
  SamplingOptions sampling;
  for (const auto& [name, value] :
       {std::pair("temperature", &sampling.temperature), std::pair("top_p", &sampling.top_p),
        std::pair("min_p", &sampling.min_p),
        std::pair("repetition_penalty", &sampling.repetition_penalty)}) {
    if (given[name]) *value = static_cast<float>(given[name].number());
  }
  if (given["top_k"]) sampling.top_k = count_of(given["top_k"]);
  if (given["seed"]) sampling.seed = std::stoull(given["seed"].string());
  return sampling;
}

Request request_of(const JsonField& given) {
  Request request{
      .prompt = text_of(given["prompt"]),
      .tokens = tokens_of(given["tokens"]),
      .options = {.sampling = sampling_of(given),
                  .stop_tokens = tokens_of(given["stop_tokens"]),
                  .ignore_eos = given["ignore_eos"].boolean_or(false),
                  .logprobs = given["logprobs"].boolean_or(false),
                  .priority = static_cast<int>(given["priority"].number_or(0)),
                  .tenant = text_of(given["tenant"]),
                  .tenant_priority = static_cast<int>(given["tenant_priority"].number_or(0))},
      .render = {given["add_generation_prompt"].boolean_or(true), text_of(given["variables"])}};
  if (const JsonField stop = given["stop_on_repetition"]) {
    request.options.stop_on_repetition = stop.boolean_or(false);
  }
  if (given["say"]) request.messages = {{"user", text_of(given["say"])}};
  if (given["max_tokens"]) request.options.max_tokens = count_of(given["max_tokens"]);
  for (const JsonField& stop : items_of(given["stop"])) {
    request.options.stop.push_back(stop.string());
  }
  if (given["now"]) {
    request.render.now.emplace(std::chrono::seconds(static_cast<long>(given["now"].number())));
  }
  return request;
}

void print(const Status& status, Json::Object fields = {}) {
  fields.emplace_back("code", status ? Json() : number(std::size_t(status.error().code)));
  fields.emplace_back("message", status ? "" : status.error().message);
  std::cout << Json(std::move(fields)).dump() << '\n';
}

void run(const JsonField& given, const std::function<Completion(const Request&)>& generate) {
  Request request = request_of(given);
  std::stop_source stop;
  Json::Array pieces;
  request.options.cancel = stop.get_token();
  request.options.on_text = [&](std::string_view piece) {
    pieces.emplace_back(std::string(piece));
    if (piece == given["throw_at"].string_or("")) throw std::runtime_error("no more");
  };
  // A test cancels by closing this pipe, when its server has got far enough.
  std::jthread watcher;
  if (given["cancel_pipe"]) {
    watcher = std::jthread([&] {
      std::ifstream(given["cancel_pipe"].string()).get();
      stop.request_stop();
    });
  }
  const Completion reply = generate(request);
  Json::Array tokens;
  Json::Array logprobs;
  for (const Token token : reply.tokens) tokens.emplace_back(std::int64_t{token});
  for (const float logprob : reply.logprobs) logprobs.emplace_back(double{logprob});
  print(reply.status, {{"text", reply.text},
                       {"pieces", pieces},
                       {"finish", number(std::size_t(reply.finish))},
                       {"tokens", tokens},
                       {"logprobs", logprobs},
                       {"prompt_tokens", number(reply.prompt_tokens)},
                       {"cached_tokens", number(reply.cached_tokens)},
                       {"logits_hash", format_text("{:016x}", reply.logits_hash)},
                       {"seed", std::to_string(reply.seed)},
                       {"prefill", reply.timings.prefill.count()},
                       {"endpoint", reply.route.endpoint},
                       {"reason", std::string(to_string(reply.route.reason))},
                       {"confidence", reply.route.confidence.value_or(-1)}});
}

void probe(const EndpointOptions& endpoint) {
  const EndpointInfo info = unwrap(endpoint.remote->probe({}));
  print({}, {{"name", endpoint.name},
             {"info", Json::Object{{"fingerprint", info.fingerprint},
                                   {"settings", info.settings},
                                   {"context", number(info.context)},
                                   {"greedy", info.greedy},
                                   {"running", number(info.running)},
                                   {"queued", number(info.queued)},
                                   {"max_running", number(info.max_running)},
                                   {"cache_tokens", number(info.cache_tokens)},
                                   {"heat", info.heat}}}});
}

/// With "auto", the last server has the small model.
void route(const JsonField& job, RouterOptions options) {
  RouteOptions route;
  if (job["auto"]) {
    options.small_model = options.endpoints.back().model = "small";
    options.escalated_share = job["auto"].number();
    route.request_class = RequestClass::automatic;
  }
  Router router = unwrap(Router::create(options));
  for (const JsonField& given : job["requests"].items()) {
    run(given, [&](const Request& request) { return router.submit(request, route).wait(); });
  }
}

void work(const JsonField& job) {
  const std::string& action = job["action"].string();
  RouterOptions router;
  for (const JsonField& url : job["urls"].items()) {
    if (action == "list") {
      const auto names = unwrap(list_http_models(url.string(), options_of(job)));
      return print({}, {{"models", Json::Array(names.begin(), names.end())}});
    }
    router.endpoints.push_back(
        unwrap(make_http_endpoint(url.string(), job["model"].string_or("m"), options_of(job))));
  }
  if (action == "probe") return probe(router.endpoints.at(0));
  if (action == "route") return route(job, router);
  for (const JsonField& given : job["requests"].items()) {
    run(given,
        [&](const Request& request) { return router.endpoints[0].remote->generate(request); });
  }
}

}  // namespace
}  // namespace drywood::test

int main() {
  using namespace drywood;
  const Status printed = guard([] {
    const Status status = guard([] {
      const Json job = parse_json(std::string(std::istreambuf_iterator(std::cin), {}), "job");
      test::work({job, "job"});
    });
    if (!status) test::print(status);
  });
  return printed ? 0 : 1;
}
