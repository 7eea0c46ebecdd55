#include "model/gguf_matrix.hpp"

#include <cmath>

#include "model/family.hpp"

namespace drywood {

std::size_t GgufMatrix::stored_row(std::size_t row) const noexcept {
  if (interleaved == 0) return TensorPlace{.names = {}, .run = run}.stored_row(row);
  const std::size_t channel = row % interleaved;
  return row - channel + channel % (interleaved / 2) * 2 + channel / (interleaved / 2);
}

int GgufMatrix::exponent(std::size_t row, std::size_t index) const noexcept {
  const std::size_t at = stored_row(row) * (columns / GgufGroup::size) + index;
  return std::to_integer<int>(exponents.bytes.empty() ? stored.bytes[at * type->block_bytes]
                                                      : exponents.bytes[at]);
}

GgufGroup GgufMatrix::group(std::size_t row, std::size_t index) const noexcept {
  if (exponents.bytes.empty()) {
    return type->group(stored.bytes.data() + stored_row(row) * type->row_bytes(columns), index);
  }
  const std::byte* pairs = &stored.bytes[(stored_row(row) * columns + index * GgufGroup::size) / 2];
  GgufGroup out{.scale = {std::ldexp(1.0F, exponent(row, index) - 128)}};
  for (std::size_t i = 0; i < GgufGroup::size; ++i) {
    out.codes[i] = static_cast<std::int8_t>(std::to_integer<int>(pairs[i / 2]) >> (i % 2 * 4) & 15);
  }
  return out;
}

void GgufMatrix::decode_row(std::size_t row, float* out) const noexcept {
  if (exponents.bytes.empty()) {
    return type->decode(stored.bytes.data() + stored_row(row) * type->row_bytes(columns),
                        {out, columns});
  }
  for (std::size_t first = 0; first < columns; first += GgufGroup::size) {
    type->decode(group(row, first / GgufGroup::size), out + first);
  }
}

}  // namespace drywood
