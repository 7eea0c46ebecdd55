// Reading one of our tensors out of a Hugging Face checkpoint's, which may be quantized.
#pragma once

#include <array>
#include <set>
#include <string>

#include "format/safetensors.hpp"
#include "model/family.hpp"
#include "model/gguf_matrix.hpp"

namespace drywood {

/// Where MXFP4 has the codes and the exponents of a tensor, these follow its name.
inline constexpr std::string_view mxfp4_codes_suffix = "_blocks";
inline constexpr std::string_view mxfp4_exponents_suffix = "_scales";

struct Checkpoint {
  TensorMap tensors;
  /// The rows and columns that share a scale in FP8. If 0, the shape of the scales decides.
  std::array<std::size_t, 2> fp8_block{};
  std::set<std::string> taken{};
};

class StoredRows {
 public:
  /// Checks the tensor `name` against the shape, and marks it and its scales as taken. `part` picks
  /// a member of a stack.
  StoredRows(Checkpoint& checkpoint, const std::string& name, const TensorPlace& place,
             std::size_t part, std::size_t rows, std::size_t columns);

  void operator()(std::size_t row, float* out) const;

  /// Its shape, and its data if it can be used where it lies.
  Matrix view() const noexcept;
  /// The bytes that its rows lie in.
  const SharedBytes& stored() const noexcept { return blocks_.stored; }
  /// Its type and shape. Only one in MXFP4 can be read through this.
  const GgufMatrix& blocks() const noexcept { return blocks_; }

 private:
  void take_fp8_scales(Checkpoint& checkpoint, const std::string& name, std::size_t part);

  TensorPlace place_;
  Matrix whole_;  ///< The stored tensor or, of a stack, one member. Its format is for floats.
  GgufMatrix blocks_;
  Matrix fp8_scales_;  ///< Without data for any other type.
  SharedBytes fp8_scale_bytes_;
  std::array<std::size_t, 2> fp8_block_{};
};

}  // namespace drywood
