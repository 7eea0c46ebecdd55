// The config keys and tensor names that the families share, most of which began with Llama.
#pragma once

#include <functional>
#include <span>
#include <utility>

#include "model/family.hpp"
#include "model/rope.hpp"

namespace drywood {

/// The values that transformers uses for keys that a family's config omits. A size of 0 means that
/// the key is required.
struct ConfigDefaults {
  const char* family = "";
  std::size_t layers = 0;
  std::size_t hidden = 0;
  std::size_t ffn = 0;
  std::size_t heads = 0;
  std::size_t kv_heads = 0;   ///< 0 means as many as `heads`.
  std::size_t head_size = 0;  ///< 0 means hidden / heads.
  std::size_t vocabulary = 0;
  std::size_t context = 0;
  float norm_epsilon = 1e-6F;
  bool tied_head = false;
  const char* ffn_key = "intermediate_size";
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
};

/// Reads the sizes, the norm, the activation and the head. Every layer gets the flags of `layer`.
/// The model has no RoPE and no window yet.
ModelConfig read_shape(const JsonField& config, const ConfigDefaults& defaults,
                       LayerSpec layer = {});

/// A layer with the biases of `attention_bias` and, if the family has that key, of `mlp_bias`.
LayerSpec read_biases(const JsonField& config, bool has_mlp_bias);

/// Sets the first RoPE, and extends the context if that RoPE does.
void set_rope(ModelConfig& model, const RopeConfig& source);

/// The config's one RoPE, whose base is `theta` if it names none.
RopeConfig plain_rope(const JsonField& config, const ModelConfig& model, float theta = 1e4F);

Activation read_activation(const JsonField& field, std::string_view fallback);

/// Reads `sliding_window`. Returns `fallback` if it is absent, and 0 if it is null.
std::size_t read_window(const JsonField& config, std::size_t fallback);

/// Which layers have a type of `marked` and not one of `others`, according to `layer_types` or,
/// without that list, to `by_default`.
std::vector<bool> marked_layers(const JsonField& config, const ModelConfig& model,
                                std::initializer_list<std::string_view> marked,
                                std::initializer_list<std::string_view> others,
                                const std::function<bool(std::size_t)>& by_default);

/// Which layers have a sliding window, according to `layer_types` or, without that list, to
/// `slides`.
std::vector<bool> sliding_layers(const JsonField& config, const ModelConfig& model,
                                 const std::function<bool(std::size_t)>& slides);

/// Call this once the context is final, because a window that covers all of it is dropped.
void set_windows(ModelConfig& model, const std::vector<bool>& sliding, std::size_t window);

/// Reads how many experts there are, how many a token uses and their width, with these defaults.
ExpertsSpec read_experts(const JsonField& config, ExpertsSpec defaults);

/// Pairs of a role and its name in a checkpoint. A name that ends in a dot stands for a tensor that
/// is not a module's weight, and so has no suffix.
using RoleNames = std::span<const std::pair<std::string_view, std::string_view>>;

/// The part of a tensor's name that follows the layer's number. A role that `names` lacks has
/// Llama's name.
std::string local_name(const TensorId& id, RoleNames names);

/// The place of a tensor with that name under "model.layers.N." or "model.", or under the prefix
/// that a wrapper gives its text model.
TensorPlace locate_in_model(const TensorId& id, RoleNames names);
/// The same for a name that is complete.
TensorPlace place_in_model(std::optional<std::size_t> layer, const std::string& name);

/// The place of an expert's matrix: in the stacks `gate_up_proj` and `down_proj` of the module
/// `experts`, or else in a module for each expert there, whose matrices have `names`.
TensorPlace locate_expert(const TensorId& id, const ModelConfig& model, std::string_view experts,
                          RoleNames names = {});

/// For a family whose checkpoints hold each norm's gain minus 1.
void add_one_to_gains(TensorPlace& place, const TensorId& id);

TensorPlace locate_like_llama(const TensorId& id, const ModelConfig& model);

}  // namespace drywood
