// Small embedding models and cross-encoders with seeded random weights, as Hugging Face folders.
#pragma once

#include <array>
#include <filesystem>
#include <string_view>

namespace drywood::test {

/// "bert" pools by mean and "bert_modes" in five ways, without its prompt. "xlm_roberta" pools the
/// first token, "qwen3_embedding" an end token, and "embedding_gemma" has a window and dense
/// stages.
inline constexpr std::array<std::string_view, 7> tiny_embedder_names{
    "bert",          "bert_modes",          "xlm_roberta", "qwen3_embedding", "embedding_gemma",
    "bert_reranker", "xlm_roberta_reranker"};

/// Each reads at most 96 tokens. Creates `folder` if it is missing.
void write_tiny_embedder(const std::filesystem::path& folder, std::string_view name);

}  // namespace drywood::test
