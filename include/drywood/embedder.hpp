// Vectors for search from an embedding model, and relevance scores from a cross-encoder.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/host.hpp"
#include "drywood/model.hpp"
#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct EmbedderImpl;
}

struct EmbedderOptions {
  std::size_t threads = 0;               ///< As in `BackendOptions`.
  std::shared_ptr<Executor> executor{};  ///< As in `BackendOptions`.
  bool low_priority = false;             ///< As in `BackendOptions`.
  std::string isa{};                     ///< As in `BackendOptions`.
};

struct EmbedderInfo {
  bool reranks = false;        ///< It is a cross-encoder, which has `rerank` and not `embed`.
  std::size_t dimensions = 0;  ///< Of a vector.
  bool normalized = false;     ///< Vectors have the length 1, so a dot product is a cosine.
  std::size_t max_tokens = 0;  ///< In a text or a pair, with its prompt and special tokens.
  std::vector<std::string> prompts{};  ///< The names of those that the model's files have.
};

struct EmbedOptions {
  /// The name of the model's prompt to put before each text. "query" and "document" suit any model,
  /// and add nothing if it has no such prompt. Empty is the model's default.
  std::string prompt{};
  /// Cut a text that passes `max_tokens`. Otherwise the call fails with `context_full`.
  bool truncate = false;
  /// If not 0, vectors keep only their first values, and are normalized again if they were.
  std::size_t dimensions = 0;
  /// Counts texts. A stage "checking" may come first, in which texts that are too long are found.
  /// It must not call this embedder.
  ProgressCallback progress{};
};

struct RerankOptions {
  bool truncate = false;  ///< As in `EmbedOptions`. The longer text of a pair is cut first.
  ProgressCallback progress{};
};

struct Embeddings {
  std::size_t dimensions = 0;
  std::vector<float> values{};  ///< One vector after another, in the order of the texts.
  std::size_t tokens = 0;       ///< That the model read.
  std::size_t truncated = 0;    ///< How many texts were cut.

  std::size_t size() const noexcept { return dimensions == 0 ? 0 : values.size() / dimensions; }
  std::span<const float> operator[](std::size_t index) const noexcept {
    return {values.data() + index * dimensions, dimensions};
  }
};

struct Ranking {
  std::vector<float> scores{};       ///< In the order of the documents. Higher is more relevant.
  std::vector<std::size_t> order{};  ///< The documents' indices, the best first.
  std::size_t tokens = 0;
  std::size_t truncated = 0;
};

/// Cheap to copy, and safe to share between threads. Calls block, and take turns at its threads, so
/// a query does not wait for the whole of a long list. With a `.dw` file, a text's result has the
/// same bits alone or among others, with any number of threads, and on every CPU.
class Embedder {
 public:
  /// Fails with `unsupported` for a model that is neither an embedding model nor a cross-encoder.
  static Result<Embedder> create(const Model& model, const EmbedderOptions& options = {});
  /// `Model::open`, and then `create`.
  static Result<Embedder> open(const std::filesystem::path& path,
                               const EmbedderOptions& options = {});

  const Model& model() const noexcept;
  const EmbedderInfo& info() const noexcept;

  Result<Embeddings> embed(std::span<const std::string> texts,
                           const EmbedOptions& options = {}) const;
  Result<Embeddings> embed(std::initializer_list<std::string_view> texts,
                           const EmbedOptions& options = {}) const;
  /// Each list is all that the model reads, special tokens included. It takes no prompt, and is
  /// never cut.
  Result<Embeddings> embed(std::span<const std::vector<Token>> inputs,
                           const EmbedOptions& options = {}) const;

  Result<Ranking> rerank(std::string_view query, std::span<const std::string> documents,
                         const RerankOptions& options = {}) const;

 private:
  friend detail::Access;
  explicit Embedder(std::shared_ptr<detail::EmbedderImpl> impl) noexcept;
  std::shared_ptr<detail::EmbedderImpl> impl_;
};

}  // namespace drywood
