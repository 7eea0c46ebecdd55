// Characters choose one of four actions and fill in a struct. Every answer parses.
#include <drywood/drywood.hpp>
#include <iostream>

int report(const drywood::Error& error) { return std::cerr << error.message << '\n', 1; }

const char* const mood_schema = R"({
  "type": "object",
  "properties": {
    "mood": {"enum": ["calm", "afraid", "angry"]},
    "trust": {"type": "integer", "minimum": 0, "maximum": 10},
    "says": {"type": "string", "maxLength": 60}
  },
  "required": ["mood", "trust", "says"],
  "additionalProperties": false
})";

int main(int argc, char** argv) {
  auto model = drywood::Model::open(argc > 1 ? argv[1] : "smollm2.dw");
  if (!model) return report(model.error());
  auto engine = drywood::Engine::create(*model);
  if (!engine) return report(engine.error());
  const auto action = drywood::Constraint::choice({"attack", "flee", "trade", "talk"});
  const auto mood = drywood::Constraint::json_schema(mood_schema);

  for (const std::string who : {"guard", "smith", "thief", "priest", "farmer"}) {
    drywood::Chat npc(*engine, {.system = "You are the village " + who + "."});
    for (const std::string event :
         {"A wolf howls.", "A stranger offers gold.", "Zed steals a sword.", "The mill burns.",
          "A child waves.", "Night falls."}) {
      // A constraint rules tokens out, but only the prompt tells the model what is wanted.
      const drywood::SamplingOptions lively{.temperature = 0.8F};
      const auto act = npc.send(event + " Do you attack, flee, trade or talk?",
                                {.sampling = lively, .constraint = action})
                           .wait();
      if (!act.status) return report(act.status.error());
      const auto felt =
          npc.send("Give your mood, your trust from 0 to 10 and what you say, as JSON.",
                   {.sampling = lively, .constraint = mood})
              .wait();
      if (!felt.status) return report(felt.status.error());
      if (felt.finish != drywood::Finish::stop) return std::cerr << "The context is full\n", 1;
      std::cout << who << ": " << act.text << ' ' << felt.text << '\n';
    }
  }
}
