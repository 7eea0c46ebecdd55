#include <algorithm>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/file.hpp"
#include "model/adapter_impl.hpp"
#include "model/kv_cache_impl.hpp"
#include "model/model_impl.hpp"
#include "os/process.hpp"

namespace drywood {
namespace {

using detail::KvCacheImpl;
using detail::SequenceImpl;

std::size_t choose_context(const Model& model, const KvCacheOptions& options) {
  const ModelInfo& info = model.info();
  const std::size_t context = options.context.value_or(info.context);
  if (context > info.context && context <= Access::impl(model)->config.context) {
    fail(ErrorCode::invalid_argument,
         "context: the model was opened for {} tokens, found {}. Raise ModelOptions::context",
         info.context, context);
  }
  if (context == 0 || context > info.context) {
    fail(ErrorCode::invalid_argument, "context: expected 1 to {} tokens for this model, found {}",
         info.context, context);
  }
  return context;
}

Hash128 make_identity(const KvCacheImpl& cache) {
  const KvLayout& layout = cache.layout;
  std::string text =
      format_text("{} {} {} {}", to_hex(Access::impl(cache.model)->identity),
                  static_cast<int>(layout.type), kv::page_tokens, codec::arithmetic_version);
  for (std::size_t group = 0; group < layout.groups.size(); ++group) {
    text += format_text(" {}", layout.groups.window(group));
  }
  return hash128(text_bytes(text));
}

// A call that moves past a window keeps the old window's pages until it has succeeded, so that a
// failure can be undone. There must be room for both.
std::size_t pages_for_context(const KvCacheImpl& cache) {
  const kv::PageGroups& groups = cache.layout.groups;
  const std::size_t blocks = ceil_div(cache.context, kv::page_tokens);
  std::size_t pages = cache.layout.states.sequence_pages();
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const std::size_t kept = groups.live_blocks(group, blocks, 0);
    pages += kept + groups.live_blocks(group, blocks - kept, default_chunk);
  }
  return pages;
}

kv::PagePool make_pool(const KvCacheImpl& cache, const KvCacheOptions& options) {
  const KvLayout& layout = cache.layout;
  const std::size_t least = layout.groups.size() + layout.states.sequence_pages();
  const auto by_default = [&] {
    const std::size_t affordable = affordable_kv_memory(cache.model.info()) / layout.page_bytes;
    return std::min(pages_for_context(cache), std::max(affordable, least));
  };
  const std::size_t pages = options.memory ? *options.memory / layout.page_bytes : by_default();
  if (pages < least) {
    fail(ErrorCode::invalid_argument,
         "KV memory: expected at least {} bytes, which hold {} tokens, found {}",
         least * layout.page_bytes, kv::page_tokens, options.memory.value_or(0));
  }
  return {layout.page_bytes, pages, layout.groups, layout.states};
}

Sequence make_sequence(const std::shared_ptr<KvCacheImpl>& cache, kv::SequenceMemory pages,
                       const Hash128& root, const Adapter& adapter) {
  return Access::make<Sequence>(
      std::make_unique<SequenceImpl>(SequenceImpl{cache, std::move(pages), root, adapter}));
}

}  // namespace

// Half of what is left beside the weights goes to pages, and half to the host and to scratch
// memory. Weights count only up to three quarters of the memory, since a mapping can be larger than
// that.
std::size_t affordable_kv_memory(const ModelInfo& info) {
  const std::size_t memory = std::min(os::physical_memory(), os::memory_quota());
  const auto weights = std::min<std::uint64_t>(info.weight_bytes, memory / 4 * 3);
  return std::min(memory - static_cast<std::size_t>(weights), os::reservable_memory()) / 2;
}

KvCacheImpl::KvCacheImpl(const Model& owner, const KvCacheOptions& options)
    : model(owner),
      context(choose_context(owner, options)),
      layout(options.type.value_or(owner.info().kv_type), Access::impl(owner)->config.layers,
             context),
      identity(make_identity(*this)),
      pool(make_pool(*this, options)) {}

KvCache::KvCache(std::shared_ptr<KvCacheImpl> impl) noexcept : impl_(std::move(impl)) {}

Result<KvCache> KvCache::create(const Model& model, const KvCacheOptions& options) {
  return guard(
      [&] { return Access::make<KvCache>(std::make_shared<KvCacheImpl>(model, options)); });
}

Result<Sequence> KvCache::sequence() { return sequence(Adapter()); }

Result<Sequence> KvCache::sequence(const Adapter& adapter) {
  return guard([&] {
    check_adapter(adapter, impl_->model);
    return make_sequence(impl_, {impl_->pool, impl_->context},
                         kv::adapted_key(impl_->identity, adapter.fingerprint()), adapter);
  });
}

KvCacheInfo KvCache::info() const noexcept {
  return {.type = impl_->layout.type,
          .context = impl_->context,
          .page_tokens = kv::page_tokens,
          .page_bytes = impl_->pool.page_bytes(),
          .pages = impl_->pool.capacity(),
          .used_pages = impl_->pool.used(),
          .state_pages = impl_->layout.states.sequence_pages()};
}

Sequence::Sequence(std::unique_ptr<SequenceImpl> impl) noexcept : impl_(std::move(impl)) {}
Sequence::Sequence(Sequence&&) noexcept = default;
Sequence& Sequence::operator=(Sequence&&) noexcept = default;
Sequence::~Sequence() = default;

std::span<const Token> Sequence::tokens() const noexcept { return impl_->pages.tokens(); }
std::size_t Sequence::size() const noexcept { return impl_->pages.size(); }
std::size_t Sequence::truncate(std::size_t size) noexcept { return impl_->pages.roll_back(size); }

Result<Sequence> Sequence::fork() const {
  return guard([&] {
    Sequence twin = make_sequence(impl_->cache, impl_->pages.fork(), impl_->root, impl_->adapter);
    Access::impl(twin)->origin = impl_->origin;
    return twin;
  });
}

}  // namespace drywood
