#include "model/description.hpp"

#include <array>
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
                                 FlagField{"attention_bias", &Description::attention_bias},
                                 FlagField{"ffn_bias", &Description::ffn_bias}};

}  // namespace

float positive_float(const JsonField& field) {
  const double value = field.number();
  if (value < std::numeric_limits<float>::min() || value > std::numeric_limits<float>::max()) {
    field.expected("a number above 0 that fits a float");
  }
  return static_cast<float>(value);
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
  if (2 * d.rope_frequencies.size() > d.head_size) {
    fail(ErrorCode::corrupt, "{}: RoPE turns {} channels, but a head has {}", name,
         2 * d.rope_frequencies.size(), d.head_size);
  }
  // This keeps every angle in the range of `exact::sine_cosine`.
  for (const float frequency : d.rope_frequencies) {
    if (!(frequency >= 0 && frequency <= 4)) {
      fail(ErrorCode::unsupported, "{}: expected RoPE frequencies from 0 to 4, found {}", name,
           frequency);
    }
  }
}

Json description_to_json(const Description& d) {
  Json::Object object{{"family", d.family}, {"norm_epsilon", double{d.norm_epsilon}}};
  for (const SizeField& field : size_fields) {
    object.emplace_back(field.key, static_cast<std::int64_t>(d.*field.member));
  }
  for (const FlagField& field : flag_fields) object.emplace_back(field.key, d.*field.member);
  Json::Array frequencies;
  for (const float frequency : d.rope_frequencies) frequencies.emplace_back(double{frequency});
  object.emplace_back("rope_frequencies", std::move(frequencies));
  Json::Array windows;
  for (const std::size_t size : d.windows) windows.emplace_back(static_cast<std::int64_t>(size));
  object.emplace_back("windows", std::move(windows));
  return object;
}

Description description_from_json(const JsonField& field) {
  Description d;
  d.family = field["family"].string();
  d.norm_epsilon = positive_float(field["norm_epsilon"]);
  for (const SizeField& size : size_fields) d.*size.member = field[size.key].integer(1, size.limit);
  for (const FlagField& flag : flag_fields) d.*flag.member = field[flag.key].boolean();
  for (const JsonField& item : field["rope_frequencies"].items()) {
    d.rope_frequencies.push_back(item.number() == 0 ? 0 : positive_float(item));
  }
  d.windows.resize(d.layers);
  if (const JsonField windows = field["windows"]) {
    if (windows.array().size() != d.layers) windows.expected("one entry for each layer");
    std::size_t layer = 0;
    for (const JsonField& item : windows.items()) d.windows[layer++] = item.integer(0, max_context);
  }
  check_description(d, field.where());
  return d;
}

}  // namespace drywood
