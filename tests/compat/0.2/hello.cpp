#include <drywood/drywood.hpp>
#include <iostream>

int report(const drywood::Error& error) { return std::cerr << error.message << '\n', 1; }

int main(int argc, char** argv) {
  auto model = drywood::Model::open(argc > 1 ? argv[1] : "smollm2.dw");
  auto engine = model ? drywood::Engine::create(*model) : model.error();
  if (!engine) return report(engine.error());
  drywood::Chat chat(*engine, {.system = "You are the village blacksmith."});
  auto reply = chat.send("Can you mend this?", {.max_tokens = 200});
  for (std::string_view text : reply) std::cout << text << std::flush;
  return reply.wait().status ? 0 : report(reply.wait().status.error());
}
