// The config keys and tensor names that the families share, most of which began with Llama.
#pragma once

#include <functional>
#include <span>
#include <utility>

#include "model/family.hpp"
#include "model/rope.hpp"

namespace drywood {

/// What transformers takes for a key that a family's config omits. A size of 0 has no default.
struct ConfigDefaults {
  const char* family = "";
  std::size_t layers = 0;
  std::size_t hidden = 0;
  std::size_t ffn = 0;
  std::size_t heads = 0;
  std::size_t kv_heads = 0;   ///< 0: as many as heads.
  std::size_t head_size = 0;  ///< 0: hidden / heads.
  std::size_t vocabulary = 0;
  std::size_t context = 0;
  float norm_epsilon = 1e-6F;
  bool tied_head = false;
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
};

/// The sizes, the norm, the activation and the head. There is no RoPE, bias or window yet.
Description describe_shape(const JsonField& config, const ConfigDefaults& defaults);

/// Sets the first RoPE, and stretches the context if that RoPE does.
void set_rope(Description& d, const RopeConfig& source);

/// The config's one RoPE, whose base is `theta` if it names none.
RopeConfig plain_rope(const JsonField& config, const Description& d, float theta = 1e4F);

/// True for GELU and false for SiLU. Throws for other activations.
bool is_gelu(const JsonField& field, std::string_view fallback);

/// `sliding_window`: `fallback` if it is absent, and 0 if it is null.
std::size_t read_window(const JsonField& config, std::size_t fallback);

/// The layers that `layer_types` calls sliding or, if there is no such list, `slides` does.
std::vector<bool> sliding_layers(const JsonField& config, const Description& d,
                                 const std::function<bool(std::size_t)>& slides);

/// Call it once the context is known: a window that holds all of it is no window.
void set_windows(Description& d, const std::vector<bool>& sliding, std::size_t window);

/// Pairs of a role and its name in a checkpoint.
using RoleNames = std::span<const std::pair<std::string_view, std::string_view>>;

/// The name of `id` after its layer's number, from `names` or, failing that, as Llama has it.
std::string local_name(const TensorId& id, RoleNames names);

/// The same below "model.".
TensorPlace locate_in_model(const TensorId& id, RoleNames names);
TensorPlace locate_like_llama(const TensorId& id, const Description& d);

/// If `id` is a query, key or value, makes `place` its part of a tensor that has all three.
void fuse_qkv(TensorPlace& place, const TensorId& id, const Description& d);

}  // namespace drywood
