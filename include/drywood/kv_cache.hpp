// The keys and values of the tokens that a model has read, held in pages.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "drywood/adapter.hpp"
#include "drywood/model.hpp"
#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct KvCacheImpl;
struct SequenceImpl;
}  // namespace detail

struct KvCacheOptions {
  /// The budget for pages, in bytes; by default, enough for one full context.
  /// A page takes memory only from its first use.
  std::optional<std::size_t> memory{};
  /// The most tokens in a sequence; by default the model's context, which is also the most allowed.
  std::optional<std::size_t> context{};
  std::optional<KvType> type{};  ///< By default `ModelInfo::kv_type`.
};

/// A page holds `page_tokens` positions of all layers; or, where the layers differ in their sliding
/// windows, of some of them, so that a sequence takes several pages for those positions.
struct KvCacheInfo {
  KvType type = KvType::int8;
  std::size_t context = 0;
  std::size_t page_tokens = 0;
  std::size_t page_bytes = 0;
  std::size_t pages = 0;       ///< What the budget allows.
  std::size_t used_pages = 0;  ///< Held by sequences now.
  /// What recurrent layers take for each sequence that is not empty, whatever its length.
  std::size_t state_pages = 0;
};

/// One run of tokens and its pages, which go back to the cache when the sequence ends.
/// Pages that have left a layer's sliding window go back sooner.
/// It keeps its cache alive. `Runner::forward` extends it.
class Sequence {
 public:
  Sequence(Sequence&&) noexcept;
  Sequence& operator=(Sequence&&) noexcept;
  ~Sequence();

  /// Valid until the sequence changes.
  std::span<const Token> tokens() const noexcept;
  std::size_t size() const noexcept;

  /// A second sequence with the same tokens. The two share pages until one of them writes.
  Result<Sequence> fork() const;

  /// Keeps at most the first `size` tokens and returns how many it kept, which may be fewer:
  /// none, if going on from there needs pages that a sliding window has given back, or an older
  /// recurrent state. It is always possible to go back 32 tokens from the greatest size that the
  /// sequence has had. To go back further in any model, keep a `fork`.
  std::size_t truncate(std::size_t size) noexcept;

  /// A snapshot of its tokens and pages, for `Runner::restore`. This needs a quantized model.
  Result<std::vector<std::byte>> save() const;
  /// The file appears whole or not at all, at the end of any symbolic links. A new one is its
  /// owner's alone, and one that is replaced keeps its permissions.
  Status save(const std::filesystem::path& path) const;

 private:
  friend detail::Access;
  explicit Sequence(std::unique_ptr<detail::SequenceImpl> impl) noexcept;
  std::unique_ptr<detail::SequenceImpl> impl_;
};

/// A pool of pages for one model. Copies refer to the same pool. A cache and all its sequences are
/// for one thread at a time.
class KvCache {
 public:
  static Result<KvCache> create(const Model& model, const KvCacheOptions& options = {});

  /// An empty sequence, which holds no page yet.
  Result<Sequence> sequence();
  /// One whose tokens, and those of its forks, are all computed under the adapter.
  Result<Sequence> sequence(const Adapter& adapter);

  KvCacheInfo info() const noexcept;

 private:
  friend detail::Access;
  explicit KvCache(std::shared_ptr<detail::KvCacheImpl> impl) noexcept;
  std::shared_ptr<detail::KvCacheImpl> impl_;
};

}  // namespace drywood
