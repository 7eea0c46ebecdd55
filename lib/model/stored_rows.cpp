#include "model/stored_rows.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "codec/weights.hpp"
#include "format/file_diagnostics.hpp"
#include "model/model_impl.hpp"

namespace drywood {
namespace {

using Shape = std::vector<std::size_t>;

/// FP8 E4M3 has a sign, four bits of exponent with the bias 7, and no infinity.
constexpr std::array<float, 256> e4m3_values = [] {
  std::array<float, 256> values{};
  for (unsigned code = 0; code < 128; ++code) {
    const unsigned steps = code < 8 ? code : (8 + code % 8) << (code / 8 - 1);
    values[code] = static_cast<float>(steps) / 512;
    values[code + 128] = -values[code];
  }
  values[127] = values[255] = std::numeric_limits<float>::quiet_NaN();
  return values;
}();

/// Checkpoints differ in whether they keep the dimensions of size 1.
bool same_shape(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

/// The bytes of a tensor with this shape or, if it is a stack of such, those of one member.
SharedBytes take_member(Checkpoint& checkpoint, const std::string& name, Shape shape,
                        std::size_t stack, std::size_t part) {
  const StoredTensor& tensor = checkpoint.tensors.at(name);
  if (stack != 0) shape.insert(shape.begin(), stack);
  if (shape.back() == 1) std::erase(shape, 1);
  if (!same_shape(tensor.shape, shape)) {
    fail(ErrorCode::corrupt, "{}: tensor {}: config.json calls for the shape {}, found {}",
         tensor.file, quote(name), shape_text(shape), shape_text(tensor.shape));
  }
  checkpoint.taken.insert(name);
  if (stack == 0) return tensor.data;
  const std::size_t size = tensor.data.bytes.size() / stack;
  return tensor.data.slice(tensor.data.bytes.subspan(part * size, size));
}

const StoredTensor& find_scales(const Checkpoint& checkpoint, const std::string& name,
                                const std::string& scales) {
  const auto found = checkpoint.tensors.find(scales);
  if (found != checkpoint.tensors.end()) return found->second;
  const StoredTensor& tensor = checkpoint.tensors.at(name);
  fail(ErrorCode::unsupported,
       "{}: tensor {} has the type {}, but no {} beside it. Use the original checkpoint",
       tensor.file, quote(name), quote(tensor.dtype), quote(scales));
}

}  // namespace

StoredRows::StoredRows(Checkpoint& checkpoint, const std::string& name, const TensorPlace& place,
                       std::size_t part, std::size_t rows, std::size_t columns)
    : place_{{}, place.fused_rows, place.first_row, place.transposed, place.run, place.stack},
      whole_{.rows = std::max(place.fused_rows, rows), .columns = columns},
      blocks_{.rows = rows, .columns = columns, .run = place.run} {
  const StoredTensor& tensor = checkpoint.tensors.at(name);
  const auto own_rows = [&](const SharedBytes& member) {
    const std::size_t row_bytes = member.bytes.size() / whole_.rows;
    return member.slice(member.bytes.subspan(place.first_row * row_bytes,
                                             (blocks_.stored_row(rows - 1) + 1) * row_bytes));
  };
  if (name.ends_with(mxfp4_codes_suffix)) {
    const std::string exponents =
        name.substr(0, name.size() - mxfp4_codes_suffix.size()).append(mxfp4_exponents_suffix);
    const StoredTensor& scales = find_scales(checkpoint, name, exponents);
    if (tensor.dtype != "U8" || scales.dtype != "U8") {
      fail(ErrorCode::unsupported, "{}: tensor {}: expected MXFP4 as U8 and U8, found {} and {}",
           tensor.file, quote(name), quote(tensor.dtype), quote(scales.dtype));
    }
    if (columns % GgufGroup::size != 0) {
      fail(ErrorCode::corrupt, "{}: tensor {}: MXFP4 needs rows of a multiple of {}, found {}",
           tensor.file, quote(name), GgufGroup::size, columns);
    }
    const std::size_t groups = columns / GgufGroup::size;
    blocks_.type = find_gguf_type(gguf_mxfp4);
    blocks_.stored = own_rows(take_member(
        checkpoint, name, {whole_.rows, groups, GgufGroup::size / 2}, place.stack, part));
    blocks_.exponents =
        own_rows(take_member(checkpoint, exponents, {whole_.rows, groups}, place.stack, part));
    return;
  }
  const SharedBytes member =
      take_member(checkpoint, name,
                  place.transposed ? Shape{columns, whole_.rows} : Shape{whole_.rows, columns},
                  place.stack, part);
  whole_.data = member.bytes.data();
  whole_.column_stride = place.transposed ? whole_.rows : 0;
  blocks_.stored = place.transposed ? member : own_rows(member);
  if (tensor.dtype == "F8_E4M3" && !place.transposed) {
    take_fp8_scales(checkpoint, name, part);
  } else {
    whole_.format = float_format(name, tensor);
  }
  blocks_.type = find_gguf_type(whole_.format == WeightFormat::f16    ? gguf_f16
                                : whole_.format == WeightFormat::bf16 ? gguf_bf16
                                                                      : gguf_f32);
}

/// Despite their name, the scales multiply.
void StoredRows::take_fp8_scales(Checkpoint& checkpoint, const std::string& name,
                                 std::size_t part) {
  const std::string scales = name + "_scale_inv";
  const StoredTensor& tensor = find_scales(checkpoint, name, scales);
  const Shape& stated = tensor.shape;
  const bool single = same_shape(stated, {std::max<std::size_t>(place_.stack, 1)});
  const std::array whole{whole_.rows, whole_.columns};
  Shape shape(2);
  for (std::size_t i = 0; i < 2; ++i) {
    const std::size_t count = single || stated.size() < 2 ? 1 : stated[stated.size() - 2 + i];
    fp8_block_[i] = !single && checkpoint.fp8_block[i] != 0
                        ? checkpoint.fp8_block[i]
                        : ceil_div(whole[i], std::max<std::size_t>(count, 1));
    shape[i] = ceil_div(whole[i], fp8_block_[i]);
  }
  fp8_scale_bytes_ = take_member(checkpoint, scales, shape, place_.stack, part);
  fp8_scales_ = {.format = float_format(scales, tensor),
                 .rows = shape[0],
                 .columns = shape[1],
                 .data = fp8_scale_bytes_.bytes.data()};
  // These serve kernels that round the inputs to FP8 too.
  checkpoint.taken.insert(name + "_activation_scale");
  checkpoint.taken.insert(name.substr(0, name.rfind('.')) + ".activation_scale");
}

void StoredRows::operator()(std::size_t row, float* out) const {
  if (blocks_.type->quantized()) return blocks_.decode_row(row, out);
  const std::size_t at = place_.stored_row(row);
  if (fp8_scales_.data == nullptr) return codec::decode_row(whole_, at, out);
  std::vector<float> scales(fp8_scales_.columns);
  codec::decode_row(fp8_scales_, at / fp8_block_[0], scales.data());
  const std::byte* codes = whole_.data + at * whole_.columns;
  for (std::size_t block = 0, i = 0; block < scales.size(); ++block) {
    for (const std::size_t end = std::min(i + fp8_block_[1], whole_.columns); i < end; ++i) {
      out[i] = e4m3_values[std::to_integer<std::size_t>(codes[i])] * scales[block];
    }
  }
}

Matrix StoredRows::view() const noexcept {
  if (place_.run != 0 || blocks_.type->quantized() || fp8_scales_.data != nullptr) {
    return {.rows = blocks_.rows, .columns = blocks_.columns};
  }
  Matrix matrix = whole_;
  matrix.rows = blocks_.rows;
  matrix.data = place_.transposed ? whole_.data + place_.first_row * blocks_.type->block_bytes
                                  : blocks_.stored.bytes.data();
  return matrix;
}

}  // namespace drywood
