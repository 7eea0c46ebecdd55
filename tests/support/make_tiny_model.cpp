// Writes a tiny model for tests and scripts that are not C++.
#include <algorithm>
#include <iostream>

#include "support/tiny_embedders.hpp"
#include "support/tiny_model.hpp"

int main(int argc, char** argv) {
  if (argc < 2 || argc > 4) {
    std::cerr << "usage: make_tiny_model FOLDER [VARIANT [MORE_CONFIG]]\nembedders:";
    for (const std::string_view name : drywood::test::tiny_embedder_names) std::cerr << ' ' << name;
    std::cerr << "\nvariants: deep";
    for (const std::string& name : drywood::test::tiny_variant_names()) std::cerr << ' ' << name;
    std::cerr << '\n';
    return 2;
  }
  try {
    if (argc == 3 && std::ranges::count(drywood::test::tiny_embedder_names, argv[2]) != 0) {
      drywood::test::write_tiny_embedder(argv[1], argv[2]);
      return 0;
    }
    if (argc == 3 && argv[2] == std::string_view("deep")) {  // Large enough to get a draft head.
      drywood::test::write_tiny_model(argv[1], {.layers = 24, .hidden = 32, .ffn = 64});
      return 0;
    }
    drywood::test::TinyConfig config = drywood::test::tiny_variant(argc > 2 ? argv[2] : "plain");
    if (argc > 3) config.extra += argv[3];
    drywood::test::write_tiny_model(argv[1], config);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
