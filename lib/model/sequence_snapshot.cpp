#include "model/sequence_snapshot.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "base/error.hpp"
#include "model/model_impl.hpp"
#include "model/runner_impl.hpp"

namespace drywood {
namespace {

std::vector<std::byte> save_sequence(const detail::SequenceImpl* sequence) {
  if (sequence == nullptr) fail(ErrorCode::invalid_argument, "this Sequence has been moved from");
  const detail::KvCacheImpl& cache = *sequence->cache;
  if (cache.layout.type == KvType::f32 && cache.model.info().quantized) {
    fail(ErrorCode::unsupported, "f32 pages are not exact, so no snapshots; use int8 or f16");
  }
  const bool sound = sequence->origin.verify() && sequence->pages.intact();
  const Hash128 root = sound ? sequence->root : store::no_pages;
  return store::write_snapshot(store::SnapshotKind::sequence, snapshot_target(cache, root),
                               sequence->pages, {});
}

Sequence restore_sequence(Runner& runner, KvCache& cache, std::span<const std::byte> bytes,
                          std::string_view name, const Adapter& adapter) {
  if (!Access::impl(runner) || !Access::impl(cache)) {
    fail(ErrorCode::invalid_argument, "the Runner or the KvCache has been moved from");
  }
  const detail::KvCacheImpl& home = *Access::impl(cache);
  Access::impl(runner)->check_cache(home);
  const Hash128 root =
      kv::adapted_key(page_root(home, *Access::impl(runner)->backend), adapter.fingerprint());
  const store::Snapshot snapshot =
      store::read_snapshot(store::SnapshotKind::sequence, snapshot_target(home, root), bytes, name);
  Sequence sequence = unwrap(cache.sequence(adapter));
  if (snapshot.memory) {
    Access::impl(sequence)->pages.restore(snapshot.tokens, *snapshot.memory);
    Access::impl(sequence)->pages.seal(0);
    Access::impl(sequence)->root = root;
  } else if (!snapshot.tokens.empty()) {
    const ForwardItem item{&sequence, snapshot.tokens, 0};
    unwrap(runner.forward({&item, 1}, {}));
  }
  return sequence;
}

}  // namespace

void detail::SequenceImpl::before_forward(const Model& weights) noexcept {
  if (pages.size() == 0) origin = {};
  if (origin.model) {
    if (Access::impl(*origin.model) != Access::impl(weights)) origin.doubtful = true;
  } else if (const std::optional<DwFile>& file = Access::impl(weights)->file) {
    origin.model = weights;
    origin.repair_epoch = file->repair_epoch();
  }
  // After a roll back the last page may have a checksum, which writing to the page discards.
  if (!pages.tail_intact()) origin.doubtful = true;
}

void detail::SequenceImpl::after_forward(std::size_t tokens) noexcept {
  // This is the last chance to check the pages that leave a window.
  if (!pages.expired_intact()) origin.doubtful = true;
  pages.slide();
  pages.seal(pages.size() - tokens);
}

bool PageOrigin::verify() const {
  if (doubtful) return false;
  if (!model) return true;
  const std::optional<DwFile>& file = Access::impl(*model)->file;
  return file &&
         std::ranges::all_of(file->checked_tensors(), &DwFile::CheckedTensor::intact_if_used) &&
         file->unrepaired_since(repair_epoch);
}

store::SnapshotTarget snapshot_target(const detail::KvCacheImpl& cache, const Hash128& identity) {
  const ModelInfo& info = cache.model.info();
  const KvLayout& layout = cache.layout;
  return {info.fingerprint,
          info.vocabulary,
          identity,
          {layout.blocks, layout.page_bytes, layout.groups, layout.states}};
}

Result<std::vector<std::byte>> Sequence::save() const {
  return guard([&] { return save_sequence(impl_.get()); });
}

Status Sequence::save(const std::filesystem::path& path) const {
  return guard([&] { store::write_snapshot_file(path, save_sequence(impl_.get())); });
}

Result<Sequence> Runner::restore(KvCache& cache, std::span<const std::byte> snapshot) {
  return restore(cache, snapshot, Adapter());
}

Result<Sequence> Runner::restore(KvCache& cache, std::span<const std::byte> snapshot,
                                 const Adapter& adapter) {
  return guard(
      [&] { return restore_sequence(*this, cache, snapshot, "the bytes in memory", adapter); });
}

Result<Sequence> Runner::restore(KvCache& cache, const std::filesystem::path& path) {
  return restore(cache, path, Adapter());
}

Result<Sequence> Runner::restore(KvCache& cache, const std::filesystem::path& path,
                                 const Adapter& adapter) {
  return guard([&] {
    return restore_sequence(*this, cache, store::load_snapshot_file(path).bytes, display(path),
                            adapter);
  });
}

}  // namespace drywood
