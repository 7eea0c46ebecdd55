// The `.dw` container: safetensors with aligned tensors, a manifest and checksums over every byte.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "drywood/host.hpp"
#include "format/safetensors.hpp"

namespace drywood {

class DwFile {
 public:
  /// Valid while the file lives.
  struct CheckedTensor {
    std::string_view name;
    std::span<const std::byte> bytes;
    std::string_view checksum;
    /// True while its first check is put off.
    std::atomic<bool>* deferred = nullptr;

    /// Allocates nothing.
    bool intact() const noexcept;
    /// True, without reading it, for a tensor that nothing has used yet.
    bool intact_if_used() const noexcept { return (deferred != nullptr && *deferred) || intact(); }
  };

  /// Checks the version, the header's checksum and the alignment. `file` is on a 64-byte boundary.
  /// `path` is given if `load_file` made it.
  DwFile(const SharedBytes& file, std::string name, const std::filesystem::path& path = {});

  const std::string& name() const noexcept { return name_; }
  const std::string& fingerprint() const noexcept { return fingerprint_; }
  JsonField manifest() const { return {manifest_, name_}; }

  /// The tensor's bytes, padding included. Throws if it is missing.
  const SharedBytes& tensor(const std::string& name) const;
  /// The same, after comparing them with their checksum.
  const SharedBytes& verified_tensor(const std::string& name) const;
  /// Compares every tensor with its checksum, on the executor's threads if there is one. Allocates
  /// only to throw. Any thread may call it.
  void verify_all(Executor* executor = nullptr) const { verify(&CheckedTensor::intact, executor); }
  /// The same without the tensors whose check is put off.
  void verify_used(Executor* executor = nullptr) const {
    verify(&CheckedTensor::intact_if_used, executor);
  }
  /// `verify_used`, unless that has passed before and a mapped file has not been written to since.
  void ensure_verified(Executor* executor) const;
  /// Puts off the check of the tensor that starts at `data` until `ensure_checked` asks for it, so
  /// that it is not read unless it is needed.
  void defer_check(const std::byte* data) const noexcept;
  /// Call it before each use of such a tensor. Any thread may. It repairs a tensor that is
  /// damaged, and allocates only then.
  void ensure_checked(const std::byte* data) const;
  /// Throws if a mapped file has been cut short, as reading it would then end the process.
  void check_length() const { write_time(); }

  /// Every tensor with its checksum, the largest first.
  std::span<const CheckedTensor> checked_tensors() const noexcept { return shared_->checked; }
  /// Reads a damaged tensor from the disk again, and throws `corrupt` unless it is intact then.
  /// Any thread may call it.
  void repair(const CheckedTensor& tensor) const;
  /// A sequence counter, as in a seqlock: it is odd during a repair. A reader that sees it change
  /// may have read damaged weights.
  std::uint64_t repair_epoch() const noexcept { return shared_->epoch; }
  /// Whether no repair was under way at that `repair_epoch`, and none has begun since.
  bool unrepaired_since(std::uint64_t epoch) const noexcept {
    return epoch % 2 == 0 && epoch == repair_epoch();
  }

 private:
  /// What all copies of this object share.
  struct SharedState {
    Safetensors contents;
    std::vector<CheckedTensor> checked;
    std::vector<const CheckedTensor*> by_address;
    std::unique_ptr<std::atomic<bool>[]> deferred;  ///< For each of `checked`.
    os::File mapped_file;                           ///< Open only if the bytes are a mapping of it.
    std::mutex mutex;
    std::atomic<std::uint64_t> epoch{0};
    /// What `write_time` gave before the last verification that passed.
    std::atomic<std::uint64_t> verified_at{UINT64_MAX};
  };

  void list_checksums();
  const CheckedTensor* tensor_at(const std::byte* data) const noexcept;
  void verify(bool (CheckedTensor::*intact)() const noexcept, Executor* executor) const;
  [[noreturn]] void fail_checksum(std::string_view tensor) const;
  std::uint64_t write_time() const;

  SharedBytes file_;
  std::filesystem::path path_;
  std::shared_ptr<SharedState> shared_ = std::make_shared<SharedState>();
  std::string name_;
  std::string fingerprint_;
  Json manifest_;
};

/// Where everything in a file will lie.
class DwLayout {
 public:
  struct Entry {
    std::string name;
    std::size_t bytes = 0;  ///< Before the padding.
    bool floats = false;
  };

  DwLayout(Json manifest, std::vector<Entry> entries, int version = 1);

  std::size_t file_bytes() const noexcept { return header_bytes_ + offsets_.back(); }

 private:
  friend class DwWriter;

  std::string header(std::span<const Hash128> checksums) const;

  int version_;
  Json manifest_;
  std::vector<Entry> entries_;
  std::vector<std::size_t> offsets_;  ///< One more than the entries.
  std::size_t header_bytes_;
};

/// Writes a file whose tensors are announced first and then arrive one at a time, in that order.
class DwWriter {
 public:
  using Entry = DwLayout::Entry;

  DwWriter(const std::filesystem::path& path, Json manifest, std::vector<Entry> entries,
           int version = 1);

  std::size_t file_bytes() const noexcept { return layout_.file_bytes(); }
  void append(std::span<const std::byte> bytes);
  void commit();

 private:
  DwLayout layout_;
  std::vector<Hash128> checksums_;  ///< Of the tensors that have arrived.
  AtomicFile file_;
};

}  // namespace drywood
