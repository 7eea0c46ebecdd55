// `Adapter::open`: stores an adapter's matrices as the kernels of its model read them.
#include <algorithm>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/cpu.hpp"
#include "base/error.hpp"
#include "codec/scalar.hpp"
#include "codec/tile_writer.hpp"
#include "model/adapter_impl.hpp"
#include "model/peft_folder.hpp"

namespace drywood {
namespace {

using codec::group_size;
using codec::lanes;
using codec::quad;

/// Gives each column of B the largest magnitude 1, and A's rows the factors. Then neither the
/// rounding of B nor that of A x depends on how training happened to divide the sizes between them.
void balance(LoraFactors& factors) {
  const std::size_t rank = factors.rank;
  std::vector<float> sizes(rank);
  for (std::size_t at = 0; at < factors.b.size(); at += rank) {
    for (std::size_t k = 0; k < rank; ++k)
      sizes[k] = std::max(sizes[k], std::abs(factors.b[at + k]));
  }
  for (std::size_t k = 0; k < rank; ++k) {
    for (std::size_t c = 0; c < factors.columns; ++c)
      factors.a[k * factors.columns + c] *= sizes[k];
    sizes[k] = sizes[k] < codec::smallest_magnitude ? 0 : 1 / sizes[k];
  }
  for (std::size_t at = 0; at < factors.b.size(); at += rank) {
    for (std::size_t k = 0; k < rank; ++k) factors.b[at + k] *= sizes[k];
  }
}

/// `conditioning` is that of the model's matrix, or null.
void round_a(const LoraFactors& factors, const float* conditioning, Matrix& a, std::byte* out) {
  const codec::TileWriter writer(a, out);
  std::vector<float> row(round_up(a.columns, group_size));
  for (std::size_t k = 0; k < a.rows; ++k) {
    std::fill(std::copy_n(&factors.a[k * a.columns], a.columns, row.begin()), row.end(), 0.0F);
    if (conditioning != nullptr) {
      for (std::size_t c = 0; c < a.columns; ++c) {
        row[c] = conditioning[c] != 0 ? row[c] / conditioning[c] / group_size : 0;
      }
      codec::hadamard_rotate(row);
    }
    const float unit = codec::largest_magnitude(row) / (127 * 127);
    if (unit < codec::smallest_magnitude) continue;
    writer.write_row_scale(k, unit);
    for (std::size_t first = 0; first < row.size(); first += group_size) {
      const std::span<const float> values(&row[first], group_size);
      const float scale =
          std::clamp(std::ceil(codec::largest_magnitude(values) / (127 * unit)), 1.0F, 127.0F);
      const float inverse = 1 / (scale * unit);
      codec::GroupValues codes;
      for (std::size_t c = 0; c < group_size; ++c) {
        codes[c] = static_cast<std::int8_t>(codec::nearest_integer(values[c] * inverse));
      }
      writer.write_group(k, first / group_size, codes, scale);
    }
  }
  codec::attach_tiles(a, out);
}

void round_b(const LoraFactors& factors, float* scales, std::byte* out) {
  const std::size_t rank = factors.rank;
  std::vector<std::int8_t> rounded(lanes * rank);
  for (std::span<const float> rest = factors.b; !rest.empty();
       out += round_up(rank, quad) * lanes) {
    const std::span<const float> tile = rest.first(std::min(rest.size(), rounded.size()));
    *scales++ = codec::quantize_span(tile, rounded.data());
    for (std::size_t lane = 0; lane * rank < tile.size(); ++lane) {
      for (std::size_t k = 0; k < rank; ++k) {
        out[(k / quad * lanes + lane) * quad + k % quad] =
            static_cast<std::byte>(rounded[lane * rank + k]);
      }
    }
    rest = rest.subspan(tile.size());
  }
}

template <class Table>
std::size_t role_index(const Table& table, std::string_view role) {
  std::size_t index = 0;
  while (index < std::size(table) && table[index].first != role) ++index;
  return index;
}

/// Lays out one target after another, so that a step reads an adapter from its start to its end.
class AdapterWriter {
 public:
  AdapterWriter(const ModelImpl& model, const PeftFolder& folder, AdapterImpl& adapter)
      : model_(model), folder_(folder), adapter_(adapter) {}

  /// Before the adapter has its memory, this only counts the bytes. It returns them.
  std::size_t write_all() {
    size_ = 0;
    for (const LoraTarget& target : folder_.targets()) {
      const std::size_t role = role_index(adapted_matrices, target.id.role);
      role < std::size(adapted_matrices) ? write_low_rank(target, role) : write_dense(target);
    }
    return size_;
  }

 private:
  bool counts() const noexcept { return adapter_.weights.size() == 0; }

  template <class T>
  T* take(std::size_t count) {
    const std::size_t at = std::exchange(size_, size_ + round_up(count * sizeof(T), cache_line));
    return counts() ? nullptr : reinterpret_cast<T*>(adapter_.weights.data() + at);
  }

  void write_dense(const LoraTarget& target) {
    const std::size_t layer = target.id.layer.value_or(0);
    const std::size_t role = role_index(adapted_dense, target.id.role);
    const auto base = (model_.weights.layers[layer].*adapted_dense[role].second).values;
    auto* merged = take<float>(base.size());
    if (counts()) return;
    std::ranges::copy(base, merged);
    const LoraFactors factors = folder_.read(target);
    for (std::size_t r = 0; r < target.rows; ++r)
      factors.add_to_row(r, merged + r * target.columns);
    adapter_.layers[layer].dense[role] = {merged, base.size()};
  }

  void write_low_rank(const LoraTarget& target, std::size_t role) {
    const std::size_t layer = target.id.layer.value_or(0);
    const std::size_t rank = target.a.rows;
    const Matrix& base = model_.weights.layers[layer].*adapted_matrices[role].second;
    LowRank& out = adapter_.layers[layer].matrices[role];
    out.a = {.rows = rank, .columns = base.columns};
    if (!codec::is_quantized(base.format)) {
      auto* a = take<float>(rank * base.columns);
      auto* b = take<float>(base.rows * rank);
      if (counts()) return;
      const LoraFactors factors = folder_.read(target);
      std::ranges::copy(factors.a, a);
      std::ranges::copy(factors.b, b);
      out.a.data = reinterpret_cast<const std::byte*>(a);
      out.b = reinterpret_cast<const std::byte*>(b);
      return;
    }
    out.a.format = WeightFormat::int8;
    out.a.span = base.span;
    const std::size_t tiles = ceil_div(base.rows, lanes);
    auto* a = take<std::byte>(codec::tile_bytes(out.a));
    auto* scales = take<float>(tiles);
    auto* b = take<std::byte>(tiles * lanes * round_up(rank, quad));
    if (counts()) return;
    LoraFactors factors = folder_.read(target);
    balance(factors);
    round_a(factors, base.column_factors, out.a, a);
    round_b(factors, scales, b);
    out.b = b;
    out.b_scales = scales;
    if (LowRank* before = std::exchange(last_[role], &out)) {
      before->next = {a, adapter_.weights.data() + size_};
    }
  }

  const ModelImpl& model_;
  const PeftFolder& folder_;
  AdapterImpl& adapter_;
  std::size_t size_ = 0;
  std::array<LowRank*, std::size(adapted_matrices)> last_{};
};

}  // namespace

Result<Adapter> Adapter::open(const Model& model, const std::filesystem::path& folder) {
  return guard([&] {
    if (!Access::impl(model)) fail(ErrorCode::invalid_argument, "this Model has been moved from");
    const FloatMode mode;
    const ModelImpl& base = *Access::impl(model);
    if (base.file) base.file->check_length();
    const PeftFolder stored(base, folder);
    for (const LoraTarget& target : stored.targets()) {
      if (target.a.rows <= codec::max_rank) continue;
      fail(ErrorCode::limit_exceeded,
           "{}: {}: expected a rank of at most {}, found {}. Merge the adapter in when quantizing",
           display(folder), quote(target.module), codec::max_rank, target.a.rows);
    }
    auto adapter = std::make_shared<AdapterImpl>();
    adapter->fingerprint = stored.fingerprint();
    adapter->base = base.info.fingerprint;
    if (!base.info.quantized) adapter->float_base = model;
    adapter->layers.resize(base.config.layers.size());
    AdapterWriter writer(base, stored, *adapter);
    adapter->weights = Buffer(writer.write_all());
    writer.write_all();
    return Adapter(std::move(adapter));
  });
}

}  // namespace drywood
