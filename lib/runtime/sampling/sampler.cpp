#include "drywood/sampler.hpp"

#include "base/access.hpp"
#include "base/cpu.hpp"
#include "base/error.hpp"
#include "request/fields.hpp"
#include "sampling/token_sampler.hpp"

namespace drywood {

struct detail::SamplerImpl : TokenSampler {
  using TokenSampler::TokenSampler;
};

Result<Sampler> Sampler::create(std::size_t vocabulary, const SamplingOptions& options,
                                const SamplingOptions& defaults) {
  return guard([&] {
    constexpr std::size_t most = std::size_t{1} << 22;
    if (vocabulary == 0 || vocabulary > most) {
      fail(ErrorCode::invalid_argument, "vocabulary: expected 1 to {} tokens, found {}", most,
           vocabulary);
    }
    constexpr std::size_t reserved_context = std::size_t{1} << 17;
    const FloatMode mode;
    const SamplingOptions resolved = resolve_sampling(options, defaults);
    ProcessorChain processors = make_processors(
        {.vocabulary = vocabulary, .max_size = reserved_context, .sampling = resolved});
    return Sampler(std::make_unique<detail::SamplerImpl>(
        vocabulary, resolved, std::move(processors), std::make_shared<SamplerScratch>()));
  });
}

Sampler::Sampler(std::unique_ptr<detail::SamplerImpl> impl) noexcept : impl_(std::move(impl)) {}
Sampler::Sampler(Sampler&&) noexcept = default;
Sampler& Sampler::operator=(Sampler&&) noexcept = default;
Sampler::~Sampler() = default;

Result<Token> Sampler::sample(std::span<const float> logits, std::span<const Token> context) {
  return guard([&] {
    if (!impl_) fail(ErrorCode::invalid_argument, "this Sampler has been moved from");
    if (logits.size() != impl_->vocabulary()) {
      fail(ErrorCode::invalid_argument, "logits: expected {} values, found {}", impl_->vocabulary(),
           logits.size());
    }
    const FloatMode mode;
    impl_->roll_back(0);  // A host may pass any context, whatever it passed before.
    return impl_->sample(logits, context);
  });
}

const SamplingOptions& Sampler::options() const noexcept {
  static constexpr SamplingOptions moved_from{};
  return impl_ ? impl_->options() : moved_from;
}

}  // namespace drywood
