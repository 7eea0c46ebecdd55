#include <algorithm>
#include <set>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/cpu.hpp"
#include "base/error.hpp"
#include "base/memory.hpp"
#include "codec/tile_writer.hpp"
#include "model/gguf_model.hpp"
#include "model/model_impl.hpp"

namespace drywood {
namespace {

std::size_t opened_context(const ModelConfig& config, const ModelOptions& options) {
  const Rope& rope = config.ropes[0];
  const std::size_t context = options.context.value_or(
      rope.long_frequencies.empty() ? config.context
                                    : std::min(rope.short_context, config.context));
  if (context == 0 || context > config.context) {
    fail(ErrorCode::invalid_argument, "context: expected 1 to {} tokens for this model, found {}",
         config.context, context);
  }
  return context;
}

ModelInfo summarize(const ModelImpl& model, const ModelOptions& options) {
  const ModelConfig& config = model.config;
  const LayerSpec& first = config.layers.front();
  const WeightCount count = count_weights(model);
  const ExpertsSpec& experts =
      std::ranges::max_element(config.layers, {}, [](const LayerSpec& layer) {
        return layer.experts.count;
      })->experts;
  const auto recurrent = std::ranges::count_if(config.layers, &LayerSpec::is_recurrent);
  return {.family = config.family,
          .layers = config.layers.size(),
          .hidden = config.hidden,
          .ffn = first.ffn.width != 0 ? first.ffn.width : first.experts.width,
          .heads = first.attention.heads,
          .kv_heads = first.attention.kv_heads,
          .head_size = first.attention.head_size,
          .vocabulary = config.vocabulary,
          .context = opened_context(config, options),
          .max_context = config.context,
          .parameters = count.parameters,
          .weight_bytes = count.bytes,
          .quantized = model.file.has_value(),
          .kv_type = model.kv_type,
          .fingerprint = model.file ? model.file->fingerprint() : "",
          .stop_tokens = model.generation.stop_tokens,
          .sampling = model.generation.sampling,
          .ignored_settings = model.generation.ignored_settings,
          .experts = experts.count,
          .experts_used = experts.used,
          .recurrent_layers = static_cast<std::size_t>(recurrent),
          .active_parameters = count.active_parameters};
}

template <class Load>
Model make_model(std::string name, const ModelOptions& options, const Load& load) {
  const FloatMode mode;
  auto model = std::make_shared<ModelImpl>();
  model->name = std::move(name);
  load(*model);
  if (!options.chat_template.empty()) {
    // Such text, as a file's name is, would take the place of every message.
    if (options.chat_template.find('{') == std::string::npos) {
      fail(ErrorCode::invalid_argument, "the supplied template: expected Jinja source, found {}",
           quote(options.chat_template));
    }
    model->chat.text = options.chat_template;
    compile_chat_template(model->chat, "the supplied template");  // A mistake in it shows at once.
  }
  model->info = summarize(*model, options);
  const Rope& rope = model->config.ropes[0];
  model->long_rope = !rope.long_frequencies.empty() && model->info.context > rope.short_context;
  model->identity =
      hash128(text_bytes(format_text("{} {}", model->info.fingerprint, model->long_rope)));
  return Access::make<Model>(std::move(model));
}

}  // namespace

void require_language_model(const ModelImpl& model) {
  if (model.config.generates()) return;
  const bool reranks = model.config.pooling && model.config.pooling->scores_pairs;
  fail(ErrorCode::unsupported, "{}: this is {}, which cannot generate text. Use it to {}",
       model.name, reranks ? "a cross-encoder" : "an embedding model",
       reranks ? "rerank" : "embed");
}

SharedBytes decode_rows(std::size_t rows, std::size_t columns, const RowDecoder& decode) {
  const auto buffer =
      std::make_shared<Buffer>(checked_mul(checked_mul(rows, columns), sizeof(float)));
  for (std::size_t row = 0; row < rows; ++row) decode(row, buffer->as<float>() + row * columns);
  return {buffer->bytes(), buffer};
}

WeightCount count_weights(const ModelImpl& model) {
  WeightCount count;
  std::set<const float*> factors;  // Matrices with one input share them.
  const auto add = [&](const TensorId& id, std::size_t weights) {
    count.parameters += weights;
    if (is_active(id, model.config)) count.active_parameters += weights;
  };
  for (const auto& [id, matrix, stored] : model.matrices) {
    const std::size_t weights = matrix.rows * matrix.columns;
    add(id, weights);
    count.bytes += codec::is_quantized(matrix.format)
                       ? codec::tile_bytes(matrix)
                       : weights * static_cast<std::size_t>(codec::format_bits(matrix.format) / 8);
    if (matrix.column_factors != nullptr && factors.insert(matrix.column_factors).second) {
      count.bytes += matrix.columns * sizeof(float);
    }
  }
  for (const NamedVector& named : model.vectors) {
    add(named.id, named.values.size());
    count.bytes += named.values.size_bytes();
  }
  return count;
}

void check_float_source(const std::filesystem::path& path, const ModelOptions& options) {
  make_model(display(path), options, [&](ModelImpl& model) {
    if (is_gguf(path)) {
      index_gguf(model, open_gguf(path, true));
    } else {
      index_folder(model, path);
    }
  });
}

Model::Model(std::shared_ptr<const ModelImpl> impl) noexcept : impl_(std::move(impl)) {}

Result<Model> Model::open(const std::filesystem::path& path, const ModelOptions& options) {
  return guard([&] {
    return make_model(display(path), options, [&](ModelImpl& model) {
      if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
        load_folder(model, path, options.map);
      } else if (is_gguf(path)) {
        load_gguf(model, open_gguf(path, options.map));
      } else {
        load_dw(model, load_file(path, options.map), path);
      }
    });
  });
}

Result<Model> Model::from_bytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner,
                                const ModelOptions& options) {
  return guard([&] {
    const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % cache_line == 0;
    return make_model("the model in memory", options, [&](ModelImpl& model) {
      load_dw(model, aligned ? SharedBytes{bytes, std::move(owner)} : copy_bytes(bytes));
    });
  });
}

const ModelInfo& Model::info() const noexcept { return impl_->info; }
const Tokenizer& Model::tokenizer() const noexcept { return *impl_->tokenizer; }

std::string_view Model::chat_template_source() const noexcept {
  const std::string_view text = impl_->chat.text;
  return text.starts_with(unreadable_template) ? std::string_view() : text;
}

std::string_view Model::special_token(std::string_view name) const noexcept {
  for (const auto& [variable, spelling] : impl_->chat.special_tokens) {
    if (variable == name) return spelling;
  }
  return {};
}

Result<ChatTemplate> Model::chat_template() const {
  return guard([&] { return compile_chat_template(impl_->chat, impl_->name); });
}

Status Model::verify() const {
  return guard([&] {
    if (!impl_->file) {
      fail(ErrorCode::unsupported, "{}: only a .dw file has checksums to verify", impl_->name);
    }
    impl_->file->verify_all();
  });
}

}  // namespace drywood
