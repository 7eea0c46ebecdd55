#include "model/gguf_model.hpp"

#include <algorithm>
#include <set>

#include "base/finite.hpp"
#include "base/strings.hpp"
#include "format/file_diagnostics.hpp"
#include "model/gguf_architectures.hpp"
#include "model/gguf_config.hpp"
#include "model/gguf_places.hpp"
#include "tokenizer/gguf_text.hpp"
#include "tokenizer/tokenizer_tables.hpp"

namespace drywood {
namespace {

/// Hands out tensors, and remembers which have been taken.
class GgufSource final : public WeightSource {
 public:
  GgufSource(ModelImpl& model, const Gguf& file, bool decode)
      : model_(model), file_(file), decode_(decode) {}

  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override {
    GgufMatrix& source = stored.emplace_back(take(locate(id), id.part.value_or(0), rows, columns));
    source.interleaved = interleaved(id);
    NamedMatrix named{id, {.rows = rows, .columns = columns}, source.stored};
    if (decode_) {
      named.stored = decode(source);
      named.matrix.data = named.stored.bytes.data();
    }
    return model_.matrices.emplace_back(std::move(named)).matrix;
  }

  std::span<const float> vector(const TensorId& id, std::size_t rows,
                                std::size_t columns) override {
    const std::vector<float>& values =
        model_.converted.emplace_back(take_floats(locate(id), id, rows, columns));
    model_.vectors.push_back({id, values});
    return values;
  }

  std::vector<float> take_floats(const TensorPlace& place, const TensorId& id, std::size_t rows,
                                 std::size_t columns) {
    const std::size_t part = id.part.value_or(0);
    std::vector<float> values(rows * columns);
    if (columns != 1 && !place.transposed) {
      const GgufMatrix source = take(place, part, rows, columns);
      for (std::size_t row = 0; row < rows; ++row) source.decode_row(row, &values[row * columns]);
    } else {
      // Here the file's rows are our columns. A plain vector is one row.
      const std::size_t length = std::max(place.fused_rows, rows);
      const GgufMatrix source =
          take({.names = place.names, .stack = place.stack}, part, columns, length);
      const GgufMatrix order{.interleaved = interleaved(id), .run = place.run};
      std::vector<float> line(length);
      for (std::size_t column = 0; column < columns; ++column) {
        source.decode_row(column, line.data());
        for (std::size_t row = 0; row < rows; ++row) {
          values[row * columns + column] = line[place.first_row + order.stored_row(row)];
        }
      }
    }
    if (all_finite(values)) return values;
    fail(ErrorCode::corrupt, "{}: tensor {} holds a value that is not finite",
         file_.tensors.at(place.names[0]).file, quote(place.names[0]));
  }

  /// Without one of its tensors, the model would silently differ from the one in the file.
  void require_all_taken() {
    const std::vector<LayerSpec>& layers = model_.config.layers;
    // Files may keep projections for the layers that share another's keys and values.
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
      if (layers[layer].attention.shared_kv == 0) continue;
      for (const char* role : {"key", "value", "key_norm"}) {
        taken_.insert(locate({layer, role}).names[0]);
      }
    }
    const std::size_t blocks = GgufKeys(file_).size("block_count", max_layers);
    for (const auto& [name, tensor] : file_.tensors) {
      if (taken_.contains(name)) continue;
      const std::size_t layer =
          name.starts_with("blk.")
              ? parse_unsigned(name.substr(4, name.find('.', 4) - 4)).value_or(0)
              : 0;
      if (layer >= layers.size() && layer < blocks) continue;  // It only drafts tokens.
      fail(ErrorCode::unsupported,
           "{}: tensor {} has no place in this architecture, so the model is not supported",
           tensor.file, quote(name));
    }
  }

  std::vector<GgufMatrix> stored;

 private:
  TensorPlace locate(const TensorId& id) const { return locate_in_gguf(file_, id, model_.config); }

  /// `part` picks a member of a stack.
  GgufMatrix take(const TensorPlace& place, std::size_t part, std::size_t rows,
                  std::size_t columns) {
    const std::string& name = place.names[0];
    const auto found = file_.tensors.find(name);
    if (found == file_.tensors.end()) {
      fail(ErrorCode::corrupt,
           "{}: the metadata calls for tensor {}, but the file lacks it. Convert the model again",
           file_.name, quote(name));
    }
    const GgufTensor& tensor = found->second;
    const std::string where = format_text("{}: tensor {}", tensor.file, quote(name));
    const std::size_t all_rows = std::max(place.fused_rows, rows);
    std::vector shape{all_rows, columns};
    if (all_rows == 1) shape = {columns};
    if (place.stack != 0) shape.insert(shape.begin(), place.stack);
    // The converter folds some vectors into two dimensions.
    const bool folded = shape.size() == 1 && tensor.shape.size() == 2 &&
                        tensor.shape[0] * tensor.shape[1] == columns;
    if (tensor.shape != shape && !folded) {
      fail(ErrorCode::corrupt, "{}: the metadata calls for the shape {}, found {}", where,
           shape_text(shape), shape_text(tensor.shape));
    }
    if (tensor.type == nullptr) refuse_gguf_type(tensor.type_id, where);
    taken_.insert(name);
    GgufMatrix matrix{.type = tensor.type, .rows = rows, .columns = columns, .run = place.run};
    const std::size_t first = (place.stack != 0 ? part * all_rows : 0) + place.first_row;
    const std::size_t row_bytes = tensor.type->row_bytes(columns);
    matrix.stored = tensor.data.slice(tensor.data.bytes.subspan(
        first * row_bytes, (matrix.stored_row(rows - 1) + 1) * row_bytes));
    return matrix;
  }

  /// The value of `GgufMatrix::interleaved`.
  std::size_t interleaved(const TensorId& id) const {
    if (!id.layer || (id.role != "query" && id.role != "key")) return 0;
    if (!find_gguf_architecture(file_).interleaved) return 0;
    return model_.config.layers[*id.layer].attention.head_size;
  }

  static SharedBytes decode(const GgufMatrix& matrix) {
    const auto read = [&](std::size_t row, float* out) { matrix.decode_row(row, out); };
    SharedBytes floats = decode_rows(matrix.rows, matrix.columns, read);
    matrix.stored.release(matrix.stored.bytes);
    return floats;
  }

  ModelImpl& model_;
  const Gguf& file_;
  bool decode_;
  std::set<std::string> taken_;
};

std::vector<GgufMatrix> read_gguf_model(ModelImpl& model, const Gguf& file, bool decode) {
  if (file.tensors.empty()) {
    fail(ErrorCode::unsupported,
         "{}: this file holds a vocabulary only. It can tokenize; to run, use a file with weights",
         file.name);
  }
  GgufSource source(model, file, decode);
  model.config = read_gguf_config(file, [&](const std::string& name, std::size_t size) {
    return source.take_floats({{name}}, {}, size, 1);
  });
  model.weights = load_weights(model.config, source);
  source.require_all_taken();
  model.tokenizer_tables = copy_bytes(compile_gguf_tokenizer(file));
  model.tokenizer = open_tokenizer(model.tokenizer_tables, model.name);
  model.chat = read_gguf_chat_source(file);
  model.generation = read_gguf_generation(file, {model.config.vocabulary, model.config.context});
  return std::move(source.stored);
}

}  // namespace

std::vector<GgufMatrix> index_gguf(ModelImpl& model, const Gguf& file) {
  return read_gguf_model(model, file, false);
}

void load_gguf(ModelImpl& model, const Gguf& file) { read_gguf_model(model, file, true); }

}  // namespace drywood
