// The small tokenizers of golden/, and text to feed them.
#pragma once

#include <cstddef>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "format/json.hpp"
#include "support/files.hpp"
#include "tokenizer/tokenizer_tables.hpp"

namespace drywood::test {

inline std::vector<std::byte> compile_json(std::string_view json) {
  const TempDir folder;
  write_file(folder / "tokenizer.json", json);
  return compile_tokenizer(folder.path()).tables;
}

inline Tokenizer open_tables(const std::vector<std::byte>& tables) {
  return open_tokenizer(copy_bytes(tables), "tables");
}

/// The tokenizer.json of an entry of golden/small.json.
inline std::string small_json(std::string_view name) {
  static const Json inputs = read_json_file("text/golden/inputs.json");
  static const Json variants = read_json_file("text/golden/small.json");
  const JsonField variant = JsonField(variants, "small.json")[name];
  Json::Object model = JsonField(inputs, "inputs.json")[variant["vocabulary"].string()].object();
  for (const auto& setting : variant["model"].object()) model.push_back(setting);
  Json::Object root = variant["stages"].object();
  root.emplace_back("model", std::move(model));
  return Json(std::move(root)).dump();
}

inline Tokenizer small_tokenizer(std::string_view name) {
  return open_tables(compile_json(small_json(name)));
}

inline std::string random_text(std::mt19937& random, const std::vector<std::string>& fragments,
                               std::size_t most) {
  std::string text;
  for (std::size_t n = random() % (most + 1); n > 0; --n) {
    text += fragments[random() % fragments.size()];
  }
  return text;
}

}  // namespace drywood::test
