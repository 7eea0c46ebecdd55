// A character talks while the game keeps its frame rate: no call in the loop waits for the model.
#include <chrono>
#include <drywood/drywood.hpp>
#include <iostream>
#include <thread>

int report(const drywood::Error& error) { return std::cerr << error.message << '\n', 1; }

int main(int argc, char** argv) {
  auto model = drywood::Model::open(argc > 1 ? argv[1] : "smollm2.dw");
  if (!model) return report(model.error());
  auto engine =
      drywood::Engine::create(*model, {.threads = 2, .low_priority = true, .context = 1024});
  if (!engine) return report(engine.error());

  drywood::Chat guard(*engine, {.system = "You guard the city gate, and trust nobody."});
  auto reply = guard.send("Let me in!", {.max_tokens = 60, .sampling = {.seed = 1}});
  auto next_frame = std::chrono::steady_clock::now();
  for (bool talking = true; talking;) {
    talking = !reply.done();  // Asked first, so that the last poll finds all that is left.
    std::cout << reply.poll() << std::flush;
    // The game would update and draw its world here.
    std::this_thread::sleep_until(next_frame += std::chrono::milliseconds(16));
  }
  std::cout << '\n';
  return reply.wait().status ? 0 : report(reply.wait().status.error());
}
