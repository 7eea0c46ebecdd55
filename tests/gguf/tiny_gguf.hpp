// The tiny models as GGUF files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "gguf/writer.hpp"
#include "support/random.hpp"

namespace drywood::test {

/// The tokenizer of the tiny models.
void add_byte_vocabulary(GgufWriter& file);

/// Replaces the data with random blocks of the GGUF type with this id.
void fill_with_blocks(GgufWriter::Tensor& tensor, std::uint32_t type_id, Random& random);

/// The tensors of a tiny folder in F32, laid out as GGUF has them, with its sizes, tokenizer and
/// template. Keys for RoPE and windows are left to the caller.
GgufWriter gguf_from_folder(const std::filesystem::path& folder);

/// A Llama of one layer whose matrices are random blocks of the GGUF type with this id.
GgufWriter random_block_model(std::uint32_t type_id, std::size_t ffn = 256);

}  // namespace drywood::test
