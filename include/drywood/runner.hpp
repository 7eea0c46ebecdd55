// The forward pass, for hosts that own the generation loop.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "drywood/backend.hpp"
#include "drywood/kv_cache.hpp"
#include "drywood/model.hpp"
#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct RunnerImpl;
}

struct RunnerOptions {
  /// Where the arithmetic runs. By default `make_backend` with its default options, or the
  /// reference backend for a float model. A backend serves one runner or engine at a time.
  std::shared_ptr<Backend> backend{};
  /// The most tokens in one pass over the weights, which sizes the scratch memory; 0 is 256.
  /// Longer input takes several passes and gives the same logits.
  std::size_t chunk = 0;
};

struct ForwardItem {
  Sequence* sequence = nullptr;
  std::span<const Token> tokens{};  ///< To append; at least one.
  std::size_t logits = 1;           ///< How many of the last tokens need logits.
};

/// A model with a backend and scratch memory. For one thread at a time.
class Runner {
 public:
  static Result<Runner> create(const Model& model, const RunnerOptions& options = {});

  Runner(Runner&&) noexcept;
  Runner& operator=(Runner&&) noexcept;
  ~Runner();

  /// Appends each item's tokens to its sequence, and writes the rows of logits that were asked for
  /// to the start of `logits`, in order. The sequences must differ and come from one cache of this
  /// model. For a quantized model a row's bits depend only on the tokens up to its own, the KV type
  /// and the adapter. Allocates nothing. After a failure every sequence holds the tokens it held.
  /// To that end a sliding window's old pages are kept until the call ends, beside at most a window
  /// and a chunk of new ones. If those do not fit the cache, the passes are made shorter.
  /// docs/api.md names the one way in which a host's own backend can empty a sequence.
  Status forward(std::span<const ForwardItem> items, std::span<float> logits);

  /// A new sequence from a snapshot. Its pages are copied or, if they were made with another KV
  /// type or arithmetic, computed again. A snapshot that is damaged, is of another model or does
  /// not fit the cache is refused, with nothing changed. A forged one is not.
  Result<Sequence> restore(KvCache& cache, std::span<const std::byte> snapshot);
  Result<Sequence> restore(KvCache& cache, const std::filesystem::path& path);
  /// The same under an adapter. Pages that were made under another, or none, are computed again.
  Result<Sequence> restore(KvCache& cache, std::span<const std::byte> snapshot,
                           const Adapter& adapter);
  Result<Sequence> restore(KvCache& cache, const std::filesystem::path& path,
                           const Adapter& adapter);

  std::string_view backend_name() const noexcept;

  /// The most bytes that the runner and its backend use, beside weights and pages.
  std::size_t working_memory() const noexcept;

 private:
  friend detail::Access;
  explicit Runner(std::unique_ptr<detail::RunnerImpl> impl) noexcept;
  std::unique_ptr<detail::RunnerImpl> impl_;
};

}  // namespace drywood
