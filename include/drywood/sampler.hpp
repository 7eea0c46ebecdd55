// Chooses the next token from logits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "drywood/result.hpp"
#include "drywood/tokenizer.hpp"

namespace drywood {

namespace detail {
struct SamplerImpl;
}

/// A field that is not set takes the model's default. The steps run in the order of transformers:
/// penalties, temperature, top-k, top-p, min-p.
struct SamplingOptions {
  std::optional<float> temperature{};         ///< 0 or more; 0 takes the likeliest token.
  std::optional<std::size_t> top_k{};         ///< 0 is off.
  std::optional<float> top_p{};               ///< Above 0 and up to 1; 1 is off.
  std::optional<float> min_p{};               ///< 0 to 1; 0 is off.
  std::optional<float> repetition_penalty{};  ///< Above 0; 1 is off.
  std::optional<std::uint64_t> seed{};        ///< Not set: a fresh one, below 2^53.
  /// From -2 to 2; 0 is off. A token's logit falls by this for each time that it is in the reply.
  std::optional<float> frequency_penalty{};
  std::optional<float> presence_penalty{};  ///< The same, but once for each such token.
  /// DRY ("don't repeat yourself"); 0 is off. A token that would extend a repeat of `n` tokens
  /// loses `dry_multiplier * pow(dry_base, n - dry_allowed_length)`, if `n` is at least that
  /// length.
  std::optional<float> dry_multiplier{};
  std::optional<float> dry_base{};                  ///< 1 to 16; 1.75 by default.
  std::optional<std::size_t> dry_allowed_length{};  ///< 1 to 64; 2 by default.
};

/// The choice depends only on the options, the logits and the tokens before, so one seed gives one
/// text on every machine. For one thread at a time.
class Sampler {
 public:
  /// Fields missing from `options` come from `defaults` (see `ModelInfo::sampling`). What both lack
  /// is off, and the temperature is 0.
  static Result<Sampler> create(std::size_t vocabulary, const SamplingOptions& options,
                                const SamplingOptions& defaults = {});

  Sampler(Sampler&&) noexcept;
  Sampler& operator=(Sampler&&) noexcept;
  ~Sampler();

  /// The token that follows `context`, which is the prompt and all tokens since.
  /// Allocates nothing for a context of up to 131,072 tokens. Penalties read the whole context, and
  /// count all of it as the reply. A logit of minus infinity rules its token out. Fails if the
  /// logits have the wrong size, hold NaN, or have a maximum that is not finite.
  Result<Token> sample(std::span<const float> logits, std::span<const Token> context);

  /// The options in force, with every field set.
  const SamplingOptions& options() const noexcept;

 private:
  friend detail::Access;
  explicit Sampler(std::unique_ptr<detail::SamplerImpl> impl) noexcept;
  std::unique_ptr<detail::SamplerImpl> impl_;
};

}  // namespace drywood
