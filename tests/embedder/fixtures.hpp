// A tiny embedder on disk, and texts for it.
#pragma once

#include "drywood/embedder.hpp"
#include "drywood/quantizer.hpp"
#include "support/files.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_embedders.hpp"

namespace drywood::test {

struct TinyEmbedder {
  explicit TinyEmbedder(std::string_view name) { write_tiny_embedder(folder.path(), name); }

  Model quantized(const QuantizeOptions& options = {.effort = Effort::fast, .threads = 1}) const {
    unwrap(Quantizer(options).run(folder.path(), folder / "tiny.dw"));
    return unwrap(Model::open(folder / "tiny.dw", {.map = false}));
  }

  /// Replaces some text in one of its files.
  void change(std::string_view file, std::string_view from, std::string_view to) const {
    std::string text = read_file(folder / file);
    write_file(folder / file, text.replace(text.find(from), from.size(), to));
  }

  TempDir folder;
};

/// Every third is a few letters, and the others have up to `longest` bytes.
inline std::vector<std::string> random_texts(std::size_t count, std::size_t longest) {
  Random random(count);
  std::vector<std::string> texts(count);
  for (std::size_t i = 0; i < count; ++i) {
    texts[i].resize(random.below(i % 3 == 0 ? 6 : longest));
    for (char& c : texts[i]) c = "abcdefghijklmnopqrstuvwxyz      "[random.below(32)];
  }
  return texts;
}

/// The vectors or the scores, whichever the model gives.
inline std::vector<float> results_of(const Embedder& embedder, std::span<const std::string> texts) {
  if (embedder.info().reranks)
    return unwrap(embedder.rerank("dry oak", texts, {.truncate = true})).scores;
  return unwrap(embedder.embed(texts, {.truncate = true})).values;
}

}  // namespace drywood::test
