#include "model/gguf_model.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/finite.hpp"
#include "format/file_diagnostics.hpp"
#include "model/family.hpp"
#include "model/gguf_config.hpp"
#include "tokenizer/gguf_text.hpp"
#include "tokenizer/tokenizer_tables.hpp"

namespace drywood {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 17> gguf_roles{{
    {"embedding", "token_embd"},
    {"positions", "position_embd"},
    {"attention_norm", "attn_norm"},
    {"query", "attn_q"},
    {"key", "attn_k"},
    {"value", "attn_v"},
    {"query_norm", "attn_q_norm"},
    {"key_norm", "attn_k_norm"},
    {"output", "attn_output"},
    {"post_attention_norm", "post_attention_norm"},
    {"ffn_norm", "ffn_norm"},
    {"gate", "ffn_gate"},
    {"up", "ffn_up"},
    {"down", "ffn_down"},
    {"post_ffn_norm", "post_ffw_norm"},
    {"final_norm", "output_norm"},
    {"head", "output"},
}};

/// The file's index for our `index`, as `GgufMatrix::interleaved` describes it.
std::size_t interleaved_index(std::size_t index, std::size_t head) noexcept {
  if (head == 0) return index;
  const std::size_t channel = index % head;
  return index - channel + channel % (head / 2) * 2 + channel / (head / 2);
}

/// Hands out tensors, and remembers which have been taken.
class GgufSource final : public WeightSource {
 public:
  GgufSource(ModelImpl& model, const Gguf& file, bool decode)
      : model_(model), file_(file), decode_(decode) {}

  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override {
    const TensorPlace place = locate(id);
    const GgufTensor& tensor = take(place.names[0], {std::max(place.fused_rows, rows), columns});
    const std::size_t row_bytes = tensor.type->row_bytes(columns);
    const std::span<const std::byte> bytes =
        tensor.data.bytes.subspan(place.first_row * row_bytes, rows * row_bytes);
    stored.push_back({tensor.type, rows, columns, tensor.data.slice(bytes), interleaved(id)});
    NamedMatrix named{id, {.rows = rows, .columns = columns}, stored.back().stored};
    if (decode_) {
      named.stored = decode(stored.back());
      named.matrix.data = named.stored.bytes.data();
    }
    return model_.matrices.emplace_back(std::move(named)).matrix;
  }

  std::span<const float> vector(const TensorId& id, std::size_t rows,
                                std::size_t columns) override {
    const std::size_t size = rows * columns;
    const TensorPlace place = locate(id);
    const std::vector<float> all = take_vector(place.names[0], std::max(place.fused_rows, size));
    std::vector<float>& values = model_.converted.emplace_back(size);
    for (std::size_t i = 0; i < size; ++i) {
      values[i] = all[place.first_row + interleaved_index(i, interleaved(id))];
    }
    model_.vectors.push_back({id, values});
    return values;
  }

  std::vector<float> take_vector(const std::string& name, std::size_t size) {
    const GgufTensor& tensor = take(name, {size});
    std::vector<float> values(size);
    tensor.type->decode(tensor.data.bytes.data(), values);
    if (all_finite(values)) return values;
    fail(ErrorCode::corrupt, "{}: tensor {} holds a value that is not finite", tensor.file,
         quote(name));
  }

  /// Without one of its tensors, the model would silently differ from the one in the file.
  void require_all_taken() const {
    for (const auto& [name, tensor] : file_.tensors) {
      if (taken_.contains(name)) continue;
      fail(ErrorCode::unsupported,
           "{}: tensor {} has no place in this architecture, so the model is not supported",
           tensor.file, quote(name));
    }
  }

  std::vector<GgufMatrix> stored;

 private:
  const GgufTensor& take(const std::string& name, const std::vector<std::size_t>& shape) {
    const auto found = file_.tensors.find(name);
    if (found == file_.tensors.end()) {
      fail(ErrorCode::corrupt,
           "{}: the metadata calls for tensor {}, but the file lacks it. Convert the model again",
           file_.name, quote(name));
    }
    const GgufTensor& tensor = found->second;
    const std::string where = format_text("{}: tensor {}", tensor.file, quote(name));
    if (tensor.shape != shape) {
      fail(ErrorCode::corrupt, "{}: the metadata calls for the shape {}, found {}", where,
           shape_text(shape), shape_text(tensor.shape));
    }
    if (tensor.type == nullptr) refuse_gguf_type(tensor.type_id, where);
    taken_.insert(name);
    return tensor;
  }

  TensorPlace locate(const TensorId& id) const {
    const auto name = [&](std::string_view part) {
      return format_text("{}{}.{}", id.layer ? format_text("blk.{}.", *id.layer) : "", part,
                         id.bias ? "bias" : "weight");
    };
    const auto role = std::find_if(gguf_roles.begin(), gguf_roles.end(),
                                   [&](const auto& entry) { return entry.first == id.role; });
    if (role == gguf_roles.end()) fail(ErrorCode::internal, "GGUF has no name for {}", id.name());
    TensorPlace place{{name(role->second)}};
    const std::optional<Sublayer> fed = sublayer_fed_by(id.role);
    if (fed == Sublayer::mixer && file_.tensors.contains(name("attn_qkv"))) {
      place.names = {name("attn_qkv")};
      fuse_qkv(place, id, model_.config);
    } else if (fed == Sublayer::ffn && model_.config.family == "phi3") {
      place.names = {name("ffn_up")};
      fuse_gate_up(place, id, model_.config);
    }
    return place;
  }

  /// The value of `GgufMatrix::interleaved`. The converter reorders the queries and keys of these
  /// families, so that RoPE's pairs are neighbours.
  std::size_t interleaved(const TensorId& id) const {
    const std::string& family = model_.config.family;
    if (!id.layer || (id.role != "query" && id.role != "key")) return 0;
    if (family != "llama" && family != "smollm3" && family != "granite") return 0;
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
  GgufSource source(model, file, decode);
  model.config = read_gguf_config(file, [&](const std::string& name, std::size_t size) {
    return source.take_vector(name, size);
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

const std::byte* GgufMatrix::row(std::size_t index) const noexcept {
  return stored.bytes.data() + interleaved_index(index, interleaved) * type->row_bytes(columns);
}

std::vector<GgufMatrix> index_gguf(ModelImpl& model, const Gguf& file) {
  return read_gguf_model(model, file, false);
}

void load_gguf(ModelImpl& model, const Gguf& file) { read_gguf_model(model, file, true); }

}  // namespace drywood
