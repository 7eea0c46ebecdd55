#include "model/features.hpp"

#include "base/error.hpp"
#include "codec/weights.hpp"

namespace drywood {

void require_feature(bool has, const Backend& backend, std::string_view feature) {
  if (has) return;
  fail(ErrorCode::unsupported, "the {} backend cannot run {}; the reference backend can",
       quote(backend.name()), feature);
}

void require_model_features(const ModelImpl& model, const Backend& backend) {
  const BackendFeatures features = backend.features();
  const auto check = [&](bool needed, bool has, std::string_view feature) {
    require_feature(!needed || has, backend, feature);
  };
  for (const NamedMatrix& named : model.matrices) {
    const Matrix& matrix = named.matrix;
    const bool quantized = codec::is_quantized(matrix.format);
    check(!quantized, features.float_weights, "float weights");
    check(quantized, features.quantized_weights, "quantized weights");
    check(matrix.format == WeightFormat::int5, features.int5, "5-bit weights");
    check(matrix.span != codec::group_size, features.long_spans, "long spans");
    check(matrix.column_factors != nullptr, features.conditioning, "conditioned weights");
    check(matrix.column_stride != 0, features.column_strides, "weights stored by column");
  }
  const Description& d = model.description;
  for (const std::size_t window : d.windows)
    check(window != 0, features.windows, "sliding windows");
  check(d.layer_norm, features.layer_norm, "LayerNorm");
  check(d.head_norms, features.head_norms, "norms of queries and keys");
  check(d.gelu, features.gelu, "GELU");
  check(d.ungated_ffn, features.ungated_ffn, "a feed-forward layer without a gate");
  check(d.post_norms, features.ffn_out, "a norm after the feed-forward layer");
}

}  // namespace drywood
