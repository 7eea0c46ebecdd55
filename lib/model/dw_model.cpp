#include "model/dw_model.hpp"

#include <algorithm>
#include <map>

#include "base/checked.hpp"
#include "base/memory.hpp"
#include "codec/tile_writer.hpp"
#include "tokenizer/tokenizer_tables.hpp"

namespace drywood {
namespace {

/// In the order of `GroupScales`.
constexpr std::array<std::string_view, 3> scaling_names{"bytes", "nibbles", "half_groups"};

std::size_t codebook_size(const Matrix& matrix) {
  return std::size_t{1} << codec::format_bits(matrix.format);
}

/// Has the keys of version 2 only where they have an effect.
Json::Object matrix_to_json(const Matrix& matrix) {
  const auto widen = [](std::int8_t value) { return std::int64_t{value}; };
  Json::Object object{{"bits", std::int64_t{codec::format_bits(matrix.format)}},
                      {"span", size_to_json(matrix.span)}};
  if (codec::has_codebook(matrix.format)) {
    object.emplace_back(
        "levels", array_to_json(std::span(matrix.levels).first(codebook_size(matrix)), widen));
  }
  if (matrix.scaling != GroupScales::bytes) {
    object.emplace_back("group_scales",
                        std::string(scaling_names[static_cast<std::size_t>(matrix.scaling)]));
  }
  if (matrix.scaling == GroupScales::nibbles) {
    object.emplace_back("scale_levels", array_to_json(matrix.scale_levels, widen));
  }
  if (matrix.superblocks) object.emplace_back("superblocks", true);
  if (matrix.group_offsets) object.emplace_back("group_offsets", true);
  return object;
}

/// Reads as many integers as `out` has, each in [-reach, reach).
void read_levels(const JsonField& field, int reach, std::span<std::int8_t> out) {
  const Json::Array& levels = field.array();
  for (std::size_t i = 0; i < out.size(); ++i) {
    const auto* level = levels.size() == out.size() ? levels[i].get<std::int64_t>() : nullptr;
    if (level == nullptr || *level < -reach || *level >= reach) {
      field.expected(format_text("{} integers from {} to {}", out.size(), -reach, reach - 1));
    }
    out[i] = static_cast<std::int8_t>(*level);
  }
}

/// The settings of a matrix, without its column factors.
Matrix matrix_from_json(const JsonField& field, std::size_t rows, std::size_t columns) {
  const std::size_t bits = field["bits"].integer(1, 32);
  if (bits < 3 || bits == 7 || bits > 8) {
    fail(ErrorCode::unsupported, "{}: {}-bit weights are not supported. Use a newer drywood",
         field.where(), bits);
  }
  const std::string scaling = field["group_scales"].string_or("bytes");
  const auto* named = std::ranges::find(scaling_names, scaling);
  if (named == scaling_names.end()) {
    fail(ErrorCode::unsupported, "{}: {} is not supported. Use a newer drywood",
         field["group_scales"].where(), quote(scaling));
  }
  Matrix matrix{.format = codec::quantized_format(static_cast<int>(bits)),
                .rows = rows,
                .columns = columns,
                .span = field["span"].integer(codec::group_size, codec::max_span),
                .scaling = static_cast<GroupScales>(named - scaling_names.begin()),
                .superblocks = field["superblocks"].boolean_or(false),
                .group_offsets = field["group_offsets"].boolean_or(false)};
  if (matrix.span % codec::group_size != 0) field["span"].expected("a multiple of 32");
  if (codec::has_codebook(matrix.format)) {
    read_levels(field["levels"], codec::codebook_bias,
                std::span(matrix.levels).first(codebook_size(matrix)));
  }
  if (matrix.scaling == GroupScales::nibbles)
    read_levels(field["scale_levels"], 128, matrix.scale_levels);
  if (const char* problem = codec::format_problem(matrix)) {
    fail(ErrorCode::corrupt, "{}: {}", field.where(), problem);
  }
  Json::Object known = matrix_to_json(matrix);
  known.emplace_back("column_factors", "");
  refuse_unknown_keys(field, std::move(known));
  return matrix;
}

class DwSource final : public WeightSource {
 public:
  explicit DwSource(ModelImpl& model) : model_(model), file_(*model.file) {
    // A mixture has tens of thousands of matrices, too many to search the manifest for each.
    for (auto& [name, field] : file_.manifest()["matrices"].members()) {
      formats_.insert_or_assign(name, std::move(field));
    }
  }

  Matrix matrix(const TensorId& id, std::size_t rows, std::size_t columns) override {
    const std::string name = id.name();
    const auto listed = formats_.find(name);
    const JsonField field =
        listed != formats_.end() ? listed->second : file_.manifest()["matrices"][name];
    Matrix matrix = matrix_from_json(field, rows, columns);
    if (const JsonField factors = field["column_factors"]) {
      matrix.column_factors = floats(factors.string(), columns).data();
    }
    const SharedBytes& stored = file_.tensor(name);
    check_size(name, stored, codec::tile_bytes(matrix));
    if (id.part) file_.defer_check(stored.bytes.data());
    codec::attach_tiles(matrix, stored.bytes.data());
    model_.matrices.push_back({id, matrix, stored});
    return matrix;
  }

  std::span<const float> vector(const TensorId& id, std::size_t rows,
                                std::size_t columns) override {
    const std::span<const float> values = floats(id.name(), rows * columns);
    model_.vectors.push_back({id, values});
    return values;
  }

  std::span<const std::byte> verified(const std::string& name, std::size_t size) const {
    const SharedBytes& stored = file_.verified_tensor(name);
    check_size(name, stored, size);
    return stored.bytes.first(size);
  }

 private:
  std::span<const float> floats(const std::string& name, std::size_t size) const {
    return {reinterpret_cast<const float*>(verified(name, size * sizeof(float)).data()), size};
  }

  void check_size(const std::string& name, const SharedBytes& stored, std::size_t size) const {
    if (stored.bytes.size() == round_up(size, cache_line)) return;
    fail(ErrorCode::corrupt, "{}: tensor {}: expected {} bytes, found {}", file_.name(),
         quote(name), round_up(size, cache_line), stored.bytes.size());
  }

  ModelImpl& model_;
  const DwFile& file_;
  std::map<std::string_view, JsonField> formats_;
};

struct DwPlan {
  Json manifest;
  std::vector<DwLayout::Entry> entries;
  /// The small tensors come first and together, because opening a file reads them.
  std::vector<std::span<const std::byte>> small;
  int version;
};

DwPlan plan_dw(const ModelImpl& model, const StoredDraftHead& head = {}) {
  std::vector<DwLayout::Entry> entries;
  std::vector<std::span<const std::byte>> small;
  const auto add_small = [&](std::string name, std::span<const std::byte> bytes, bool floats) {
    entries.push_back({std::move(name), bytes.size(), floats});
    small.push_back(bytes);
  };
  add_small("tokenizer", model.tokenizer_tables.bytes, false);
  add_small("chat_template", text_bytes(model.chat.text), false);
  for (const NamedVector& vector : model.vectors) {
    add_small(vector.id.name(), std::as_bytes(vector.values), true);
  }

  Json::Object formats;
  std::map<const float*, std::string> factor_names;
  for (const auto& [id, matrix, stored] : model.matrices) {
    Json::Object format = matrix_to_json(matrix);
    if (const float* factors = matrix.column_factors) {
      const auto [named, is_new] = factor_names.emplace(factors, id.name() + ".column_factors");
      if (is_new) add_small(named->second, std::as_bytes(std::span(factors, matrix.columns)), true);
      format.emplace_back("column_factors", named->second);
    }
    formats.emplace_back(id.name(), std::move(format));
  }
  for (const NamedMatrix& named : model.matrices) {
    entries.push_back({named.id.name(), codec::tile_bytes(named.matrix)});
  }
  Json::Object special_tokens(model.chat.special_tokens.begin(), model.chat.special_tokens.end());
  Json::Object manifest{{"decoder", config_to_json(model.config)},
                        {"kv_type", model.config.kv_type == KvType::f16 ? "f16" : "int8"},
                        {"generation", generation_to_json(model.generation)},
                        {"chat_template_bytes", size_to_json(model.chat.text.size())},
                        {"special_tokens", std::move(special_tokens)},
                        {"matrices", std::move(formats)}};
  if (const std::vector<std::string>& listed = model.chat.control_tokens; !listed.empty()) {
    manifest.emplace_back("chat_control_tokens", Json::Array(listed.begin(), listed.end()));
  }
  if (head.tokens != 0) {
    manifest.emplace_back("draft_head_tokens", size_to_json(head.tokens));
    entries.push_back({"draft_head", head.bytes.size()});
  }
  return {std::move(manifest), std::move(entries), std::move(small),
          needs_version_2(model) ? 2 : 1};
}

}  // namespace

bool needs_version_2(const ModelImpl& model) noexcept {
  return std::ranges::any_of(model.matrices, codec::needs_version_2, &NamedMatrix::matrix);
}

std::uint64_t write_dw(const std::filesystem::path& path, const ModelImpl& model,
                       const TileSource& source, const StoredDraftHead& head) {
  DwPlan plan = plan_dw(model, head);
  DwWriter writer(path, std::move(plan.manifest), std::move(plan.entries), plan.version);
  for (const std::span<const std::byte> bytes : plan.small) writer.append(bytes);
  for (std::size_t i = 0; i < model.matrices.size(); ++i) {
    const Buffer tiles(codec::tile_bytes(model.matrices[i].matrix));
    source(i, tiles.bytes());
    writer.append(tiles.bytes());
  }
  if (head.tokens != 0) writer.append(head.bytes);
  writer.commit();
  return writer.file_bytes();
}

std::size_t dw_bytes(const ModelImpl& model) {
  DwPlan plan = plan_dw(model);
  return DwLayout(std::move(plan.manifest), std::move(plan.entries), plan.version).file_bytes();
}

void load_dw(ModelImpl& model, const SharedBytes& bytes, const std::filesystem::path& path) {
  const JsonField manifest = model.file.emplace(bytes, model.name, path).manifest();
  model.config = config_from_json(manifest["decoder"]);
  DwSource source(model);
  model.weights = load_weights(model.config, source);
  model.tokenizer_tables = model.file->verified_tensor("tokenizer");
  model.tokenizer = open_tokenizer(model.tokenizer_tables, model.name);

  const std::size_t template_bytes = manifest["chat_template_bytes"].integer(0, bytes.bytes.size());
  model.chat.text = as_text(source.verified("chat_template", template_bytes));
  for (const auto& [name, spelling] : manifest["special_tokens"].object()) {
    model.chat.special_tokens.emplace_back(name, JsonField(spelling, model.name).string());
  }
  model.chat.control_tokens = manifest["chat_control_tokens"].strings_or_none();
  model.generation =
      generation_from_json(manifest["generation"], {model.config.vocabulary, model.config.context});
  const std::string& kv_type = manifest["kv_type"].string();
  if (kv_type != "int8" && kv_type != "f16") manifest["kv_type"].expected("int8 or f16");
  model.kv_type = model.config.kv_type = kv_type == "int8" ? KvType::int8 : KvType::f16;
}

std::uint64_t write_dw(const std::filesystem::path& path, const ModelImpl& model,
                       const StoredDraftHead& head) {
  const auto copy = [&](std::size_t index, std::span<std::byte> tiles) {
    const Matrix& matrix = model.matrices[index].matrix;
    std::copy_n(matrix.data, tiles.size(), tiles.begin());
    std::ranges::copy(std::as_bytes(std::span(matrix.row_scales, matrix.rows)),
                      &tiles[codec::TileLayout(matrix).row_scales_at]);
  };
  return write_dw(path, model, copy, head);
}

}  // namespace drywood
