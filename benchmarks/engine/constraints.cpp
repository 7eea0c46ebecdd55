// What a constraint does to the speed of decoding, and what more labels add to the time of scoring.
#include "engine/load.hpp"

namespace drywood::bench {
namespace {

constexpr int constraint_rounds = 3;

const char* const person_schema = R"({"type": "object", "properties": {
  "first_name": {"type": "string"}, "last_name": {"type": "string"}, "age": {"type": "integer"},
  "email": {"type": "string"}, "city": {"type": "string"}, "country": {"type": "string"},
  "occupation": {"type": "string"}, "is_married": {"type": "boolean"},
  "number_of_children": {"type": "integer"}, "favorite_color": {"type": "string"}},
  "required": ["first_name", "last_name", "age", "email", "city", "country", "occupation",
  "is_married", "number_of_children", "favorite_color"], "additionalProperties": false})";

Completion completed(Engine& engine, Request request) {
  Reply reply = engine.submit(std::move(request));
  finish(reply);
  return reply.wait();
}

double tokens_a_second(const Completion& done) {
  return 1000 * static_cast<double>(done.tokens.size() - 1) / done.timings.decode.count();
}

// Each request has a tenant of its own, so that no reply is drafted from an earlier one.
void ten_fields(benchmark::State& state) {
  Engine engine = value_of(Engine::create(bench_model()));
  Engine plain = warm_engine();
  std::vector<double> free_speeds;
  std::vector<double> speeds;
  std::vector<double> ratios;
  for ([[maybe_unused]] const auto iteration : state) {
    for (int round = 0; round < constraint_rounds; ++round) {
      for (const std::string who : {"a baker in Lyon", "a retired pilot", "a young nurse"}) {
        const std::string tenant = who + std::to_string(round);
        const Request filling{
            .messages = {{"user",
                          "Invent " + who + ". Answer in JSON by this schema:\n" + person_schema}},
            .options = {.max_tokens = 400,
                        .sampling = {.temperature = 0.0F},
                        .tenant = tenant,
                        .constraint = Constraint::json_schema(person_schema)}};
        const Completion filled = completed(engine, filling);
        if (filled.finish != Finish::stop) give_up("the schema was not filled: " + filled.text);
        if (round == 0 && completed(plain, filling).tokens != filled.tokens) {
          give_up("speculation has changed the tokens");
        }
        // Free decoding is of prose after as long a prompt, with the same default settings.
        const Completion prose =
            completed(engine, {.messages = {{"user", std::string(person_schema) +
                                                         "\nIgnore the text above. Tell "
                                                         "a long story in plain prose about " +
                                                         who + "."}},
                               .options = {.max_tokens = filled.tokens.size(),
                                           .sampling = {.temperature = 0.0F},
                                           .ignore_eos = true,
                                           .tenant = tenant + " free"}});
        speeds.push_back(tokens_a_second(filled));
        free_speeds.push_back(tokens_a_second(prose));
        ratios.push_back(speeds.back() / free_speeds.back());
      }
    }
  }
  state.counters["constrained_tokens_s"] = percentile(speeds, 0.5);
  state.counters["free_tokens_s"] = percentile(free_speeds, 0.5);
  state.counters["ratio"] = percentile(ratios, 0.5);
}
BENCHMARK(ten_fields)->Apply(once);

void scoring(benchmark::State& state) {
  const std::vector<std::string> labels{
      " sports",   " politics", " science", " travel",  " cooking",     " music",    " film",
      " finance",  " health",   " history", " fashion", " video games", " weather",  " crime",
      " religion", " art",      " cars",    " pets",    " real estate", " education"};
  Engine engine = warm_engine();
  const auto time = [&](const std::vector<std::string>& continuations) {
    const Request prompt{.tokens = fresh_tokens(500)};
    const auto start = Clock::now();
    value_of(engine.score(prompt, continuations));
    return ms_since(start);
  };
  std::vector<double> one;
  std::vector<double> ratios;
  for ([[maybe_unused]] const auto iteration : state) {
    for (int round = 0; round < 2 * constraint_rounds + 1; ++round) {
      one.push_back(time({labels[0]}));
      ratios.push_back(time(labels) / one.back());
    }
  }
  state.counters["one_label_ms"] = percentile(one, 0.5);
  state.counters["twenty_over_one"] = percentile(ratios, 0.5);
}
BENCHMARK(scoring)->Apply(once);

}  // namespace
}  // namespace drywood::bench
