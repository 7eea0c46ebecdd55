#include "model/description.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "codec/constants.hpp"

namespace drywood {
namespace {

struct SizeField {
  const char* key;
  std::size_t Description::*member;
  std::size_t limit;
};
constexpr std::array size_fields{
    SizeField{"layers", &Description::layers, max_layers},
    SizeField{"hidden", &Description::hidden, max_hidden},
    SizeField{"ffn", &Description::ffn, max_ffn},
    SizeField{"heads", &Description::heads, max_heads},
    SizeField{"kv_heads", &Description::kv_heads, max_heads},
    SizeField{"head_size", &Description::head_size, codec::max_head_size},
    SizeField{"vocabulary", &Description::vocabulary, max_vocabulary},
    SizeField{"context", &Description::context, max_context}};

struct FlagField {
  const char* key;
  bool Description::*member;
};
constexpr std::array flag_fields{FlagField{"tied_head", &Description::tied_head},
                                 FlagField{"qkv_bias", &Description::qkv_bias},
                                 FlagField{"output_bias", &Description::output_bias},
                                 FlagField{"ffn_bias", &Description::ffn_bias},
                                 FlagField{"layer_norm", &Description::layer_norm},
                                 FlagField{"head_norms", &Description::head_norms},
                                 FlagField{"post_norms", &Description::post_norms},
                                 FlagField{"gelu", &Description::gelu},
                                 FlagField{"ungated_ffn", &Description::ungated_ffn},
                                 FlagField{"learned_positions", &Description::learned_positions},
                                 FlagField{"scale_by_layer", &Description::scale_by_layer}};

constexpr std::array rope_prefixes{"rope_", "second_rope_"};

template <class Stored, class T>
Json list_to_json(const std::vector<T>& values) {
  Json::Array list;
  for (const T value : values) list.emplace_back(static_cast<Stored>(value));
  return list;
}

std::vector<float> frequencies_from_json(const JsonField& field) {
  std::vector<float> frequencies;
  for (const JsonField& item : field.items()) {
    frequencies.push_back(item.number() == 0 ? 0 : positive_float(item));
  }
  return frequencies;
}

std::vector<std::size_t> layer_list_from_json(const JsonField& field, std::size_t layers,
                                              std::size_t limit) {
  std::vector<std::size_t> values;
  for (const JsonField& item : counted_items(field, layers)) {
    values.push_back(item.integer(0, limit));
  }
  return values;
}

void check_rope(const Rope& rope, std::size_t head_size, std::string_view name) {
  if (2 * rope.frequencies.size() > head_size) {
    fail(ErrorCode::corrupt, "{}: RoPE turns {} channels, but a head has {}", name,
         2 * rope.frequencies.size(), head_size);
  }
  if (!rope.long_frequencies.empty() &&
      (rope.long_frequencies.size() != rope.frequencies.size() || rope.short_context == 0)) {
    fail(ErrorCode::corrupt, "{}: LongRoPE needs two tables of one length and a short context",
         name);
  }
  if (!std::isfinite(rope.scale) || rope.scale <= 0) {
    fail(ErrorCode::corrupt, "{}: expected a finite RoPE scale above 0, found {}", name,
         rope.scale);
  }
  // This keeps every angle in the range of `exact::sine_cosine`.
  for (const std::vector<float>* table : {&rope.frequencies, &rope.long_frequencies}) {
    for (const float frequency : *table) {
      if (frequency >= 0 && frequency <= 4) continue;
      fail(ErrorCode::unsupported, "{}: expected RoPE frequencies from 0 to 4, found {}", name,
           frequency);
    }
  }
}

}  // namespace

float positive_float(const JsonField& field) {
  const double value = field.number();
  if (value < std::numeric_limits<float>::min() || value > std::numeric_limits<float>::max()) {
    field.expected("a number above 0 that fits a float");
  }
  return static_cast<float>(value);
}

float positive_or(const JsonField& field, float fallback) {
  return field ? positive_float(field) : fallback;
}

std::size_t size_or(const JsonField& field, std::size_t limit, std::size_t fallback) {
  return field ? field.integer(1, limit) : fallback;
}

std::vector<JsonField> counted_items(const JsonField& field, std::size_t count) {
  if (field.array().size() != count) {
    fail(ErrorCode::corrupt, "{}: expected {} entries, found {}", field.where(), count,
         field.array().size());
  }
  return field.items();
}

void refuse_unknown_keys(const JsonField& field, const Json& known) {
  for (const auto& member : field.object()) {
    if (known.find(member.first) != nullptr) continue;
    fail(ErrorCode::unsupported,
         "{}: the key {} is not supported. Use a newer drywood, or quantize the model again",
         field.where(), quote(member.first));
  }
}

void check_description(const Description& d, std::string_view name) {
  if (d.heads % d.kv_heads != 0) {
    fail(ErrorCode::corrupt, "{}: the {} attention heads are not a multiple of the {} KV heads",
         name, d.heads, d.kv_heads);
  }
  if (d.head_size == 0 || d.head_size % codec::lanes != 0 || d.head_size > codec::max_head_size) {
    fail(ErrorCode::unsupported,
         "{}: expected a head size that is a multiple of {} up to {}, found {}", name, codec::lanes,
         codec::max_head_size, d.head_size);
  }
  for (const Rope& rope : d.ropes) check_rope(rope, d.head_size, name);
  if (!d.ropes[1].long_frequencies.empty()) {
    fail(ErrorCode::unsupported, "{}: LongRoPE on sliding-window layers is not supported", name);
  }
}

Json description_to_json(const Description& d) {
  Json::Object object{{"family", d.family},
                      {"norm_epsilon", double{d.norm_epsilon}},
                      {"attention_scale", double{d.attention_scale}},
                      {"embedding_scale", double{d.embedding_scale}},
                      {"windows", list_to_json<std::int64_t>(d.windows)},
                      {"layer_ropes", list_to_json<std::int64_t>(d.layer_ropes)}};
  if (d.logit_cap != 0) object.emplace_back("logit_cap", double{d.logit_cap});
  for (const SizeField& field : size_fields) {
    object.emplace_back(field.key, static_cast<std::int64_t>(d.*field.member));
  }
  for (const FlagField& field : flag_fields) object.emplace_back(field.key, d.*field.member);
  for (std::size_t i = 0; i < d.ropes.size(); ++i) {
    const Rope& rope = d.ropes[i];
    const std::string prefix = rope_prefixes[i];
    if (rope.frequencies.empty()) continue;
    object.emplace_back(prefix + "frequencies", list_to_json<double>(rope.frequencies));
    object.emplace_back(prefix + "scale", double{rope.scale});
    if (rope.long_frequencies.empty()) continue;
    object.emplace_back(prefix + "long_frequencies", list_to_json<double>(rope.long_frequencies));
    object.emplace_back(prefix + "short_context", static_cast<std::int64_t>(rope.short_context));
  }
  return object;
}

Description description_from_json(const JsonField& field) {
  Description d;
  d.family = field["family"].string();
  for (const SizeField& size : size_fields) d.*size.member = field[size.key].integer(1, size.limit);
  for (const FlagField& flag : flag_fields) d.*flag.member = field[flag.key].boolean();
  d.norm_epsilon = positive_float(field["norm_epsilon"]);
  d.attention_scale = positive_float(field["attention_scale"]);
  d.embedding_scale = positive_float(field["embedding_scale"]);
  d.logit_cap = positive_or(field["logit_cap"], 0);
  d.windows = layer_list_from_json(field["windows"], d.layers, max_context);
  d.layer_ropes = layer_list_from_json(field["layer_ropes"], d.layers, d.ropes.size() - 1);
  for (std::size_t i = 0; i < d.ropes.size(); ++i) {
    const std::string prefix = rope_prefixes[i];
    Rope& rope = d.ropes[i];
    if (!field[prefix + "frequencies"]) continue;
    rope.frequencies = frequencies_from_json(field[prefix + "frequencies"]);
    rope.scale = positive_float(field[prefix + "scale"]);
    if (!field[prefix + "long_frequencies"]) continue;
    rope.long_frequencies = frequencies_from_json(field[prefix + "long_frequencies"]);
    rope.short_context = field[prefix + "short_context"].integer(1, max_context);
  }
  refuse_unknown_keys(field, description_to_json(d));
  check_description(d, field.where());
  return d;
}

}  // namespace drywood
