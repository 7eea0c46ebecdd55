#include "model/gguf_model.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/checked.hpp"
#include "base/finite.hpp"
#include "base/memory.hpp"
#include "format/mishap.hpp"
#include "model/gguf_description.hpp"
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

/// Hands out tensors, and knows which were never asked for.
class GgufTensors {
 public:
  explicit GgufTensors(const Gguf& file) : file_(file) {}

  bool has(const std::string& name) const { return file_.tensors.contains(name); }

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

  std::vector<float> take_vector(const std::string& name, std::size_t size) {
    const GgufTensor& tensor = take(name, {size});
    std::vector<float> values(size);
    tensor.type->decode(tensor.data.bytes.data(), values);
    if (all_finite(values)) {
      return values;
    }
    fail(ErrorCode::corrupt, "{}: tensor {} holds a value that is not finite", tensor.file,
         quote(name));
  }

  /// To leave out a tensor would be to run another model than the file holds.
  void require_all_taken() const {
    for (const auto& [name, tensor] : file_.tensors) {
      if (taken_.contains(name)) continue;
      fail(ErrorCode::unsupported,
           "{}: tensor {} has no place in this architecture, so the model is not supported",
           tensor.file, quote(name));
    }
  }

 private:
  const Gguf& file_;
  std::set<std::string> taken_;
};

class GgufSource final : public WeightSource {
 public:
  GgufSource(ModelImpl& model, GgufTensors& tensors, bool decode)
      : model_(model), tensors_(tensors), decode_(decode) {}

  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override {
    const Place place = locate(id, rows);
    const GgufTensor& tensor = tensors_.take(place.name, {place.all_rows, columns});
    const std::size_t row_bytes = tensor.type->row_bytes(columns);
    const std::span<const std::byte> bytes =
        tensor.data.bytes.subspan(place.first_row * row_bytes, rows * row_bytes);
    stored.push_back({tensor.type, rows, columns, tensor.data.slice(bytes), place.interleaved});
    NamedMatrix named{id, {.rows = rows, .columns = columns}, stored.back().stored};
    if (decode_) {
      named.stored = decode(stored.back());
      named.matrix.data = named.stored.bytes.data();
    }
    return model_.matrices.emplace_back(std::move(named)).matrix;
  }

  std::span<const float> vector(const TensorId& id, std::size_t size) override {
    const Place place = locate(id, size);
    const std::vector<float> all = tensors_.take_vector(place.name, place.all_rows);
    std::vector<float>& values = model_.converted.emplace_back(size);
    for (std::size_t i = 0; i < size; ++i) {
      values[i] = all[place.first_row + interleaved_index(i, place.interleaved)];
    }
    model_.vectors.push_back({id, values});
    return values;
  }

  std::vector<GgufMatrix> stored;

 private:
  struct Place {
    std::string name;
    std::size_t all_rows = 0;
    std::size_t first_row = 0;
    std::size_t interleaved = 0;
  };

  Place locate(const TensorId& id, std::size_t rows) const {
    const Description& d = model_.description;
    const auto name = [&](std::string_view part) {
      return format_text("{}{}.{}", id.layer ? format_text("blk.{}.", *id.layer) : "", part,
                         id.bias ? "bias" : "weight");
    };
    const auto role = std::find_if(gguf_roles.begin(), gguf_roles.end(),
                                   [&](const auto& entry) { return entry.first == id.role; });
    if (role == gguf_roles.end()) fail(ErrorCode::internal, "GGUF has no name for {}", id.name());
    Place place{name(role->second), rows};

    const bool turned = id.role == "query" || id.role == "key";
    if ((turned || id.role == "value") && tensors_.has(name("attn_qkv"))) {
      const std::size_t queries = d.heads * d.head_size;
      const std::size_t keys = d.kv_heads * d.head_size;
      place = {name("attn_qkv"), queries + 2 * keys};
      if (id.role != "query") place.first_row = turned ? queries : queries + keys;
    }
    if (d.family == "phi3" && (id.role == "gate" || id.role == "up")) {
      place = {name("ffn_up"), 2 * rows, id.role == "up" ? rows : 0};
    }
    if (turned && (d.family == "llama" || d.family == "smollm3")) place.interleaved = d.head_size;
    return place;
  }

  static SharedBytes decode(const GgufMatrix& matrix) {
    const auto buffer = std::make_shared<Buffer>(
        checked_mul(checked_mul(matrix.rows, matrix.columns), sizeof(float)));
    for (std::size_t row = 0; row < matrix.rows; ++row) {
      matrix.decode_row(row, buffer->as<float>() + row * matrix.columns);
    }
    matrix.stored.release(matrix.stored.bytes);
    return {buffer->bytes(), buffer};
  }

  ModelImpl& model_;
  GgufTensors& tensors_;
  bool decode_;
};

std::vector<GgufMatrix> read_gguf_model(ModelImpl& model, const Gguf& file, bool decode) {
  GgufTensors tensors(file);
  model.description = describe_gguf(file, [&](const std::string& name, std::size_t size) {
    return tensors.take_vector(name, size);
  });
  GgufSource source(model, tensors, decode);
  model.weights = load_weights(model.description, source);
  tensors.require_all_taken();
  model.tokenizer_tables = copy_bytes(compile_gguf_tokenizer(file));
  model.tokenizer = open_tokenizer(model.tokenizer_tables, model.name);
  model.chat = read_gguf_chat_source(file);
  model.generation =
      read_gguf_generation(file, {model.description.vocabulary, model.description.context});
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
