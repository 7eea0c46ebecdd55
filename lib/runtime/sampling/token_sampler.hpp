// Chooses the tokens of one reply: its logit processors, and then the draw.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "drywood/sampler.hpp"
#include "sampling/logit_processors.hpp"
#include "sampling/race.hpp"

namespace drywood {

/// Working memory that samplers share, since it is as large as the vocabulary. They must be made
/// and used by one thread at a time. It grows when one is made.
struct SamplerScratch {
  static constexpr std::size_t spare_candidates = 64;

  static std::size_t most_bytes(std::size_t vocabulary) noexcept {
    return (3 * vocabulary + spare_candidates) * sizeof(float);
  }

  std::vector<float> processed;
  std::vector<float> highest;
};

/// It allocates only as its processors do. Call it in our `FloatMode`.
class TokenSampler {
 public:
  /// `options` come from `resolve_sampling`.
  TokenSampler(std::size_t vocabulary, const SamplingOptions& options, ProcessorChain processors,
               std::shared_ptr<SamplerScratch> scratch);

  /// The token that follows `context`, from at most `vocabulary` logits. As far as both go, the
  /// context must be that of the last call, unless `roll_back` has been called where they part.
  Token sample(std::span<const float> logits, std::span<const Token> context);

  /// These take a context on the same terms. `seek` only brings the processors to its end, and the
  /// others ask them as `LogitProcessor` describes.
  void seek(std::span<const Token> context);
  bool allows(std::span<const Token> context, Token token);
  bool ends_with(std::span<const Token> context, Token token);

  /// Says that later contexts may differ from the last one after its first `size` tokens.
  void roll_back(std::size_t size) noexcept;

  std::size_t vocabulary() const noexcept { return vocabulary_; }
  const SamplingOptions& options() const noexcept { return options_; }

 private:
  std::span<const float> process(std::span<const float> logits, std::span<const Token> context);
  Token draw(const Field& all, const Noise& noise) const;

  std::size_t vocabulary_;
  SamplingOptions options_;
  ProcessorChain processors_;
  std::shared_ptr<SamplerScratch> scratch_;
  std::size_t advanced_ = 0;    // The tokens that the processors have taken in.
  std::size_t candidates_ = 0;  // Room for top-k; 0 if it is off.
};

}  // namespace drywood
