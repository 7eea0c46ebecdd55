// drywood's side of compare_tokenizers.py. Usage: time_tokenizer FOLDER
//
// Each line of input names a file of texts, which end in zero bytes. A fresh tokenizer encodes them
// twice. A line of output has the CPU seconds of both passes, and then all the ids.
#include <ctime>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "drywood/tokenizer.hpp"

int main(int argc, char** argv) {
  const auto report = [](const drywood::Error& error) {
    return std::cerr << error.message << '\n', 1;
  };
  const auto original = drywood::Tokenizer::open(argc > 1 ? argv[1] : ".");
  if (!original) return report(original.error());
  std::ios::sync_with_stdio(false);
  for (std::string path; std::getline(std::cin, path);) {
    std::vector<std::string> texts;
    std::ifstream file(path, std::ios::binary);
    for (std::string text; std::getline(file, text, '\0');) texts.push_back(text);
    const auto tokenizer = drywood::Tokenizer::from_tables(original->tables());
    if (!tokenizer) return report(tokenizer.error());
    std::vector<std::vector<drywood::Token>> results;
    for (int pass = 0; pass < 2; ++pass) {
      results.clear();
      const std::clock_t start = std::clock();
      for (const std::string& text : texts) {
        auto ids = tokenizer->encode(text);
        if (!ids) return report(ids.error());
        results.push_back(*std::move(ids));
      }
      std::cout << static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC << ' ';
    }
    for (const auto& ids : results) {
      for (const drywood::Token id : ids) std::cout << id << ' ';
    }
    std::cout << std::endl;
  }
}
