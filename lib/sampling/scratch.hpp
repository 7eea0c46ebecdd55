// Working memory that samplers share, since it is as large as the vocabulary.
#pragma once

#include <memory>
#include <vector>

#include "drywood/sampler.hpp"

namespace drywood {

/// For samplers that are made and used by one thread at a time. It grows when one is made.
struct SamplerScratch {
  static constexpr std::size_t spare_candidates = 64;

  static std::size_t most_bytes(std::size_t vocabulary) noexcept {
    return (3 * vocabulary + spare_candidates) * sizeof(float);
  }

  std::vector<float> penalized;
  std::vector<float> highest;
};

/// Like `Sampler::create`, but throws.
Sampler make_sampler(std::size_t vocabulary, const SamplingOptions& options,
                     std::shared_ptr<SamplerScratch> scratch, const SamplingOptions& defaults = {});

}  // namespace drywood
