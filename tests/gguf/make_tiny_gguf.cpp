// Writes tiny GGUF files for the tests of the command, and one for llama.cpp's server.
#include <iostream>

#include "base/error.hpp"
#include "gguf/tiny_gguf.hpp"
#include "support/files.hpp"
#include "support/tiny_model.hpp"
#include "tokenizer/unicode.hpp"

namespace {

using drywood::test::GgufWriter;
using drywood::test::packed;

/// Pairs of letters take the place of unprintable bytes, so that any tokens make valid UTF-8.
std::vector<std::string> ascii_tokens() {
  std::vector<std::string> tokens{"<|endoftext|>", "<|im_start|>", "<|im_end|>"};
  for (int byte = 0; byte < 256; ++byte) {
    const bool kept = byte == '\n' || (byte >= ' ' && byte <= '~');
    const std::string pair{static_cast<char>('a' + byte / 16), static_cast<char>('a' + byte % 16)};
    drywood::append_byte_spelling(tokens.emplace_back(),
                                  kept ? std::string(1, static_cast<char>(byte)) : pair);
  }
  return tokens;
}

/// llama.cpp takes whole numbers only as unsigned ones of 32 bits, which is type 4.
GgufWriter for_llama_cpp(GgufWriter file) {
  for (auto& [key, value] : file.values) {
    if (value.starts_with(packed(GgufWriter::type_of<std::size_t>)) ||
        value.starts_with(packed(GgufWriter::type_of<int>))) {
      value = packed(4) + value.substr(4, 4);
    }
  }
  return file.set("tokenizer.ggml.tokens", ascii_tokens());
}

}  // namespace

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
    const TempDir even;  // llama.cpp takes the size of a value head to be hidden / heads.
    write_tiny_model(even.path(), {.hidden = 128});
    write_file(folder / "ascii.gguf", for_llama_cpp(gguf_from_folder(even.path())).bytes());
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
