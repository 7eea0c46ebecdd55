// What a request costs apart from the forward pass, each at one size and at ten times that.
// DRYWOOD_BENCH_TEMPLATE names a template that takes tools, DRYWOOD_BENCH_ADAPTER an adapter of the
// model, and DRYWOOD_BENCH_GGUF any GGUF file.
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

#include "base/cpu.hpp"
#include "drywood/drywood.hpp"
#include "load.hpp"
#include "sampling/logprob.hpp"

namespace drywood::bench {
namespace {

using benchmark::State;

std::size_t size_of(const State& state) { return static_cast<std::size_t>(state.range(0)); }

template <class Work>
void repeat(State& state, const Work& work) {
  for ([[maybe_unused]] auto each : state) benchmark::DoNotOptimize(work());
}

/// Null, and the benchmark is skipped, if the variable is not set.
const char* path_in(State& state, const char* variable) {
  const char* path = std::getenv(variable);
  if (path == nullptr) state.SkipWithError((std::string("set ") + variable).c_str());
  return path;
}

std::vector<Message> conversation(std::size_t messages) {
  std::vector<Message> talk;
  for (std::size_t i = 0; i < messages; ++i) {
    std::string text;
    for (int line = 0; line < 4; ++line) {
      text += "The miller brought " + std::to_string(i) + " sacks of barley across the river. ";
    }
    talk.push_back({(messages - i) % 2 == 1 ? "user" : "assistant", text});
  }
  return talk;
}

std::string schema_of(std::size_t properties) {
  std::string schema = R"({"type":"object","additionalProperties":false,"properties":{)";
  for (std::size_t i = 0; i < properties; ++i) {
    schema += (i == 0 ? "\"field_" : ",\"field_") + std::to_string(i) + R"(":{"type":)";
    schema += i % 2 == 0 ? R"("string","description":"Where it lies"})" : R"("integer"})";
  }
  return schema + "}}";
}

void open_to_first_token(State& state) {
  repeat(state, [&] {
    Engine engine = value_of(Engine::create(model_named_by("DRYWOOD_BENCH_MODEL")));
    return run_all(engine, {request(fresh_tokens(size_of(state)), 1)});
  });
}

void encode_chat(State& state, std::size_t messages, std::size_t tool_count) {
  const char* path = path_in(state, "DRYWOOD_BENCH_TEMPLATE");
  if (path == nullptr) return;
  const ChatTemplate chat =
      value_of(ChatTemplate::parse((std::stringstream() << std::ifstream(path).rdbuf()).str()));
  const std::vector<Message> talk = conversation(messages);
  std::vector<Tool> tools;
  for (std::size_t i = 0; i < tool_count; ++i) {
    tools.emplace_back("find_" + std::to_string(i), "Looks a thing up in the ledger", schema_of(4));
  }
  repeat(state, [&] { return value_of(chat.encode(bench_model().tokenizer(), talk, {}, tools)); });
}
void template_messages(State& state) { encode_chat(state, size_of(state) + 1, 0); }
void template_tools(State& state) { encode_chat(state, 1, size_of(state)); }

/// Most are noise, and a few dozen stand out, as a model's do.
std::vector<float> logits_of(std::size_t vocabulary) {
  std::mt19937 random(1);
  std::normal_distribution<float> noise(0, 2.5F);
  std::vector<float> logits(vocabulary);
  for (float& logit : logits) logit = noise(random);
  for (int i = 0; i < 40; ++i) logits[random() % vocabulary] = 17 - 0.25F * static_cast<float>(i);
  return logits;
}

void sample(State& state, const SamplingOptions& options) {
  const std::vector<float> logits = logits_of(size_of(state));
  Sampler sampler = value_of(Sampler::create(logits.size(), options));
  std::vector<Token> context = fresh_tokens(1000);
  for (Token& token : context) token %= static_cast<Token>(logits.size());
  repeat(state, [&] { return context.emplace_back(value_of(sampler.sample(logits, context))); });
}

void top_logprobs(State& state) {
  const std::vector<float> logits = logits_of(size_of(state));
  const FloatMode mode;
  repeat(state, [&] { return LogSoftmax(logits).top(max_top_logprobs); });
}

/// Each schema is new, so that it is compiled.
void schema_to_first_mask(State& state) {
  const Tokenizer& tokenizer = bench_model().tokenizer();
  const std::string schema = schema_of(size_of(state)).substr(1);
  std::vector<std::uint64_t> mask(tokenizer.size() / 64 + 1);
  static std::size_t number = 0;
  repeat(state, [&] {
    const std::string own = R"({"title":")" + std::to_string(++number) + "\"," + schema;
    return value_of(Matcher::create(tokenizer, Constraint::json_schema(own))).fill_mask(mask);
  });
}

Chat chat_of(const Engine& engine, std::size_t messages) {
  Chat chat(engine, {.history = conversation(messages)});
  Reply reply = chat.send("Go on.", {.max_tokens = 1});
  finish(reply);
  return chat;
}

void save_and_restore(State& state) {
  const Engine engine = warm_engine();
  const Chat chat = chat_of(engine, size_of(state));
  std::size_t bytes = 0;
  repeat(state, [&] {
    const std::vector<std::byte> snapshot = value_of(chat.save());
    bytes = snapshot.size();
    // Another tenant does not share the pages that are there.
    return value_of(Chat::restore(engine, snapshot, std::to_string(fresh_tokens(1)[0])));
  });
  state.counters["MB"] = static_cast<double>(bytes) / 1e6;
}

void open_adapter(State& state) {
  const char* path = path_in(state, "DRYWOOD_BENCH_ADAPTER");
  if (path != nullptr) repeat(state, [&] { return value_of(Adapter::open(bench_model(), path)); });
}

void import_gguf(State& state) {
  const char* path = path_in(state, "DRYWOOD_BENCH_GGUF");
  if (path != nullptr) repeat(state, [&] { return value_of(Model::open(path)); });
}

template <int Small>
void tenfold(benchmark::internal::Benchmark* registered) {
  registered->Arg(Small)->Arg(std::int64_t{10} * Small)->Unit(benchmark::kMicrosecond);
}

/// A fixed count, since the context grows with each token.
void vocabularies(benchmark::internal::Benchmark* registered) {
  tenfold<26'214>(registered->Iterations(500));
}

BENCHMARK(open_to_first_token)->Apply(tenfold<16>)->UseRealTime();
BENCHMARK(template_messages)->Apply(tenfold<40>);
BENCHMARK(template_tools)->Apply(tenfold<20>);
BENCHMARK_CAPTURE(sample, greedy, {.temperature = 0.0F})->Apply(vocabularies);
BENCHMARK_CAPTURE(sample, plain, {.temperature = 1.0F})->Apply(vocabularies);
BENCHMARK_CAPTURE(sample, top_k, {.temperature = 1.0F, .top_k = 40})->Apply(vocabularies);
BENCHMARK_CAPTURE(sample, top_p, {.temperature = 1.0F, .top_p = 0.9F})->Apply(vocabularies);
BENCHMARK_CAPTURE(sample, penalties,
                  {.temperature = 1.0F, .repetition_penalty = 1.1F, .frequency_penalty = 0.1F})
    ->Apply(vocabularies);
BENCHMARK(top_logprobs)->Apply(vocabularies);
BENCHMARK(schema_to_first_mask)->Apply(tenfold<20>);
BENCHMARK(save_and_restore)->Apply(tenfold<4>)->Iterations(10)->UseRealTime();
BENCHMARK(open_adapter)->Unit(benchmark::kMillisecond)->UseRealTime();
BENCHMARK(import_gguf)->Unit(benchmark::kMillisecond)->UseRealTime();

}  // namespace
}  // namespace drywood::bench
