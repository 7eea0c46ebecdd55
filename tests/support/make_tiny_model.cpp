// Writes a tiny model for tests and scripts that are not C++.
#include <iostream>

#include "support/tiny_model.hpp"

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::cerr << "usage: make_tiny_model FOLDER [VARIANT]\nvariants:";
    for (const std::string& name : drywood::test::tiny_variant_names()) std::cerr << ' ' << name;
    std::cerr << '\n';
    return 2;
  }
  try {
    drywood::test::write_tiny_model(argv[1],
                                    drywood::test::tiny_variant(argc == 3 ? argv[2] : "plain"));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
