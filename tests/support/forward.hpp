// A whole forward pass in one call.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "drywood/runner.hpp"

namespace drywood::test {

/// Appends `tokens`, and returns the logits of them all.
inline std::vector<float> extend(const Model& model, Runner& runner, Sequence& sequence,
                                 std::span<const Token> tokens) {
  std::vector<float> logits(tokens.size() * model.info().vocabulary);
  const ForwardItem item{&sequence, tokens, tokens.size()};
  unwrap(runner.forward({&item, 1}, logits));
  return logits;
}

/// The same from an empty cache.
inline std::vector<float> all_logits(const Model& model, std::span<const Token> tokens,
                                     const RunnerOptions& options = {},
                                     std::optional<KvType> type = {}) {
  Runner runner = unwrap(Runner::create(model, options));
  Sequence sequence = unwrap(unwrap(KvCache::create(model, {.type = type})).sequence());
  return extend(model, runner, sequence, tokens);
}

}  // namespace drywood::test
