#include "drywood/backend_check.hpp"

#include <algorithm>
#include <vector>

#include "backend/comparing_backend.hpp"
#include "base/access.hpp"
#include "base/error.hpp"
#include "model/runner_impl.hpp"

namespace drywood {
namespace {

/// Two sequences that grow by arbitrary tokens.
class TestSequences {
 public:
  TestSequences(const Model& model, const std::shared_ptr<Backend>& backend, KvType type)
      : vocabulary_(model.info().vocabulary),
        context_(model.info().context),
        runner_(unwrap(Runner::create(model, {.backend = backend}))),
        first_(unwrap(unwrap(KvCache::create(model, {.memory = room, .type = type})).sequence())),
        second_(unwrap(first_.fork())),
        logits_(2 * vocabulary_) {}

  /// Runs one batch, with this many new tokens for each. What does not fit the context is left out.
  void extend(std::size_t first, std::size_t second) {
    const std::vector<Token> tokens[] = {next(first_, first), next(second_, second)};
    std::vector<ForwardItem> items;
    if (!tokens[0].empty()) items.push_back({&first_, tokens[0]});
    if (!tokens[1].empty()) items.push_back({&second_, tokens[1]});
    unwrap(runner_.forward(items, logits_));
  }

  void extend_first_to(std::size_t size) { extend(size - std::min(size, first_.size()), 0); }

 private:
  static constexpr std::size_t room = std::size_t{1} << 30;  // Unused pages take no memory.

  std::vector<Token> next(const Sequence& sequence, std::size_t count) {
    std::vector<Token> tokens(std::min(count, context_ - sequence.size()));
    for (Token& token : tokens) token = static_cast<Token>(++drawn_ * 7919 % vocabulary_);
    return tokens;
  }

  std::size_t vocabulary_;
  std::size_t context_;
  Runner runner_;
  Sequence first_;
  Sequence second_;
  std::vector<float> logits_;
  std::size_t drawn_ = 0;
};

void check_with(const Model& model, const std::shared_ptr<ComparingBackend>& comparing, KvType type,
                std::size_t depth) {
  TestSequences sequences(model, comparing, type);
  sequences.extend(kv::page_tokens + 3, 2);
  sequences.extend(1, 0);
  sequences.extend(1, 1);
  // The next call is a full chunk. Only its first layer is compared, because the reference is slow.
  comparing->compare_next(8);
  const std::size_t context = model.info().context;
  sequences.extend_first_to(std::min(depth, context - std::min<std::size_t>(context, 4)));
  comparing->compare_next(ComparingBackend::all);
  sequences.extend(1, 0);
  sequences.extend(3, 1);
}

}  // namespace

Status check_backend(const Model& model, const std::shared_ptr<Backend>& backend,
                     const BackendCheckOptions& options) {
  return guard([&] {
    if (!backend) fail(ErrorCode::invalid_argument, "backend: expected one, found null");
    if (!(options.tolerance >= 0)) {
      fail(ErrorCode::invalid_argument, "tolerance: expected at least 0, found {}",
           options.tolerance);
    }
    const auto comparing = std::make_shared<ComparingBackend>(
        backend, is_exact(model, *backend) ? std::nullopt : std::optional(options.tolerance));
    const BackendFeatures features = backend->features();
    if (!features.int8_kv && !features.f16_kv && !features.f32_kv) {
      fail(ErrorCode::unsupported, "the backend {} declares no KV type", quote(backend->name()));
    }
    if (features.int8_kv) check_with(model, comparing, KvType::int8, options.depth);
    if (features.f16_kv) check_with(model, comparing, KvType::f16, options.depth);
    if (features.f32_kv) check_with(model, comparing, KvType::f32, options.depth);
  });
}

}  // namespace drywood
