#include "host/tour.hpp"

#include <bit>
#include <stdexcept>

#include "drywood/drywood.hpp"

namespace drywood::test {
namespace {

using Path = std::filesystem::path;

void need(const Status& status) {
  if (!status) throw std::runtime_error(status.error().message);
}

template <class T>
T need(Result<T> result) {
  if (!result) need(Status(result.error()));
  return *std::move(result);
}

template <class T>
std::string refusal(const Result<T>& result) {
  if (result) throw std::runtime_error("a mistake was accepted");
  return result.error().message + '\n';
}

GenerateOptions seeded() {
  return {.max_tokens = 8,
          .sampling = {.temperature = 0.7F, .top_p = 0.9F, .repetition_penalty = 1.1F, .seed = 1},
          .ignore_eos = true,
          .logprobs = true};
}

std::string answer_of(Reply reply) {
  const Completion& done = reply.wait();
  need(done.status);
  std::string line = done.text + ' ' + std::to_string(done.logits_hash);
  for (const float logprob : done.logprobs) {
    line += ' ' + std::to_string(std::bit_cast<std::uint32_t>(logprob));
  }
  return line + '\n';
}

// Numbers and the letter I are where locales differ; the least double is where flushing shows.
std::string text_results(const Model& model) {
  const ChatTemplate pattern = need(ChatTemplate::parse(
      "{{ 1234.5 + x }} {{ '2.5' | float }} {{ [x, 1234567] | tojson }} {{ 5e-324 * 3 }} "
      "{{ 'Iris is I' | upper }} {{ 'Iris is I' | lower }} {{ 1 / 3 }}\n"));
  std::string results = need(pattern.render_json(R"({"x": 1000.25})"));
  const RenderOptions dated{.now = std::chrono::sys_days(std::chrono::year(2024) / 3 / 15)};
  results += need(need(ChatTemplate::parse("{{ strftime_now('%B %Y') }}\n")).render({}, dated));
  for (const Token token : need(model.tokenizer().encode("İstanbul'S 1.234,5 Straße"))) {
    results += std::to_string(token) + ' ';
  }
  return results + refusal(Sampler::create(10, {.top_p = 1234.5F}));
}

std::string engine_results(const Model& model, const Path& folder) {
  const StoreOptions store{.tiers = {need(make_directory_store(folder / "pages"))}};
  Engine engine = need(Engine::create(model, {.threads = 2, .store = store}));
  Chat chat(engine, {.system = "You are the village blacksmith."});
  std::string results = answer_of(chat.send("Can you mend this?", seeded()));
  need(chat.save(folder / "chat"));
  results += answer_of(need(Chat::restore(engine, folder / "chat")).send("When?", seeded()));
  need(engine.flush(std::chrono::minutes(1)));
  return results + refusal(Engine::create(model, {.context = 1234567}));
}

std::string router_results(const Path& file) {
  const EndpointOptions endpoint{.model = "tiny", .path = file, .engine_options = {.threads = 1}};
  Router router = need(Router::create({.endpoints = {endpoint}}));
  return answer_of(router.submit({.prompt = "Hello", .options = seeded()}));
}

std::string float_results(const Path& source, const Path& folder) {
  const Quantizer quantizer({.effort = Effort::calibrated,
                             .threads = 2,
                             .text_tokens = 512,
                             .checkpoint = folder / "checkpoint"});
  need(quantizer.run(source, folder / "calibrated.dw"));
  Engine engine = need(Engine::create(need(Model::open(source)), {.threads = 2}));
  return need(Model::open(folder / "calibrated.dw")).info().fingerprint + '\n' +
         answer_of(engine.submit({.prompt = "Hello", .options = seeded()}));
}

std::string all_results(const Path& source, const Path& folder, Tour kind) {
  const Path file = folder / "tiny.dw";
  need(Quantizer({.effort = Effort::fast, .threads = 2}).run(source, file));
  const Model model = need(Model::open(file));
  need(model.verify());
  refusal(Model::open(folder / "missing.dw"));
  std::string results = model.info().fingerprint + '\n' + text_results(model);
  results += engine_results(model, folder);
  results += router_results(file);
  return kind == Tour::thorough ? results + float_results(source, folder) : results;
}

}  // namespace

std::string tour(const Path& source, const Path& folder, Tour kind) {
  std::filesystem::create_directories(folder);
  std::string results = all_results(source, folder, kind);
  std::filesystem::remove_all(folder);
  return results;
}

}  // namespace drywood::test
