// Writes tiny GGUF files for the tests of the command.
#include <iostream>

#include "base/error.hpp"
#include "gguf/tiny_gguf.hpp"
#include "support/files.hpp"
#include "support/tiny_model.hpp"

int main(int argc, char** argv) {
  using namespace drywood::test;
  if (argc != 2) {
    std::cerr << "usage: make_tiny_gguf FOLDER\n";
    return 2;
  }
  try {
    const std::filesystem::path folder = argv[1];
    const TempDir tiny;
    write_tiny_model(tiny.path());
    write_file(folder / "f32.gguf", gguf_from_folder(tiny.path()).bytes());
    write_file(folder / "q8_0.gguf", random_block_model(8).bytes());
    GgufWriter file = random_block_model(2);
    write_file(folder / "q4_0.gguf", file.bytes());
    int number = 0;
    for (const GgufWriter& part : file.split(2)) {
      write_file(folder / drywood::format_text("split-{:05}-of-00002.gguf", ++number),
                 part.bytes());
    }
    file.tensors.clear();
    write_file(folder / "vocabulary.gguf", file.bytes());
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
