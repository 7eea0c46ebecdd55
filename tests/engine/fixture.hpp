// The tiny model, and a backend whose steps a test can hold up, fail or script.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "drywood/engine.hpp"
#include "support/forwarding.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {

constexpr Token end_of_turn = 2;

inline const Model& shared_model() {
  static const Model model = tiny_model({.layers = 1});
  return model;
}

/// Slow enough that `shared_model` is worth asking for drafts.
inline const Model& deep_model() {
  static const Model model = tiny_model({.layers = 12});
  return model;
}

class HookedBackend final : public WrappedBackend {
 public:
  std::function<Status()> before_step;
  /// If not empty, each step's token is the next of these, and then the last again and again.
  std::vector<Token> script;

  std::string_view name() const noexcept override { return "hooked"; }
  Status embed(const EmbedOp& op) override {
    const Status status = before_step ? before_step() : Status();
    return status ? inner().embed(op) : status;
  }
  Status logits(const LogitsOp& op) override {
    Status status = inner().logits(op);
    if (!script.empty()) op.out[script[std::min(steps_++, script.size() - 1)]] = 1e6F;
    return status;
  }

 private:
  std::size_t steps_ = 0;
};

inline std::vector<Token> tokens_of(std::string_view text) {
  return unwrap(shared_model().tokenizer().encode(text, {.parse_special = true}));
}

inline std::shared_ptr<HookedBackend> scripted(std::string_view text) {
  auto backend = std::make_shared<HookedBackend>();
  backend->script = tokens_of(text);
  return backend;
}

/// With one thread for arithmetic, unless the options ask for more. A test that hooks the backend
/// counts or scripts steps of one token, so it gets no drafts and no audits.
inline Engine make_engine(EngineOptions options = {}) {
  if (options.threads == 0) options.threads = 1;
  if (options.backend) {
    options.speculate = false;
    options.health.audit_share = 0;
  }
  return unwrap(Engine::create(shared_model(), options));
}

/// Seeded, and exactly `max_tokens` long.
inline GenerateOptions sampled(std::size_t max_tokens, std::uint64_t seed = 1) {
  return {.max_tokens = max_tokens,
          .sampling = {.temperature = 1.0F, .seed = seed},
          .ignore_eos = true,
          .logprobs = true};
}

inline Request ask(std::string prompt, GenerateOptions options) {
  return {.prompt = std::move(prompt), .options = std::move(options)};
}

/// On a fresh engine that shares nothing and guesses nothing.
inline Completion solo(Request request) {
  return make_engine({.prefix_cache = false, .own_thread = false, .speculate = false})
      .submit(std::move(request))
      .wait();
}

inline void require_same(const Completion& found, const Completion& expected) {
  unwrap(found.status);
  REQUIRE(found.tokens == expected.tokens);
  REQUIRE(found.text == expected.text);
  REQUIRE(found.logprobs == expected.logprobs);
  REQUIRE(found.logits_hash == expected.logits_hash);
  REQUIRE(found.finish == expected.finish);
  REQUIRE(found.prompt_tokens == expected.prompt_tokens);
}

}  // namespace drywood::test
