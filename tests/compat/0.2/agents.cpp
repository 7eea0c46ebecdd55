// Twenty agents share a long prompt. It is computed and stored once, and they decode as one batch.
#include <drywood/drywood.hpp>
#include <iostream>
#include <string>
#include <vector>

int report(const drywood::Error& error) { return std::cerr << error.message << '\n', 1; }

constexpr const char* world =
    "You live in Ashford, a village of twenty houses between a river and a pine forest. The mill "
    "burned down last night, the bridge has been closed since the flood, and winter is a month "
    "away. The council meets at noon to decide what to rebuild first. Answer in one sentence.";

int main(int argc, char** argv) {
  auto model = drywood::Model::open(argc > 1 ? argv[1] : "smollm2.dw");
  if (!model) return report(model.error());
  auto engine = drywood::Engine::create(*model);
  if (!engine) return report(engine.error());

  std::vector<drywood::Reply> replies;
  for (unsigned house = 1; house <= 20; ++house) {
    const std::string question = "What does house " + std::to_string(house) + " vote for?";
    replies.push_back(engine->submit({.messages = {{"system", world}, {"user", question}},
                                      .options = {.max_tokens = 30, .sampling = {.seed = house}}}));
  }
  for (drywood::Reply& reply : replies) {
    const drywood::Completion& answer = reply.wait();
    if (!answer.status) return report(answer.status.error());
    std::cout << "- " << answer.text << '\n';
  }
  const drywood::EngineStats stats = engine->stats();
  std::cerr << stats.prefill_tokens << " prompt tokens computed, " << stats.cached_tokens
            << " shared\n";
}
