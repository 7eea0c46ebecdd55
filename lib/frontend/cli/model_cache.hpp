// Where quantized copies of models are kept. The cache has a slot for each source and each build
// of the program, so that builds which share it leave each other's work alone:
//   NAME-SOURCE-BUILD/STAMP.dw   the entry; STAMP changes with the source's files
//   NAME-SOURCE-BUILD/origin     where the source lies, and its name; dated at the slot's last use
//   NAME-SOURCE-BUILD/drywood-checkpoint.*   what an interrupted run had done
//   NAME-SOURCE-BUILD.lock       held by the process that changes the slot
#pragma once

#include <string>
#include <vector>

#include "cli/console.hpp"

namespace drywood::cli {

/// The files of a model that get mapped: a folder's weights, a GGUF file's parts, or the file.
std::vector<fs::path> weight_files(const fs::path& model);

/// Whether the quantizer has left files in its checkpoint folder, which may be empty or absent.
bool has_checkpoint(const fs::path& folder);
void remove_checkpoint(const fs::path& folder);

/// The sole right to change a slot. It leaves behind neither its lock file nor a slot that has
/// neither entry nor checkpoint.
class SlotLock {
 public:
  /// If another process has it, this waits only if `wait` is set.
  SlotLock(const fs::path& slot, bool wait);
  SlotLock(const SlotLock&) = delete;
  SlotLock& operator=(const SlotLock&) = delete;
  ~SlotLock();

  bool held() const { return lock_.has_value(); }
  /// Removes all but the work of an unfinished calibration. A process that has an entry mapped
  /// keeps its content.
  void clear() const;
  /// Removes that work too, and fails if anything of ours stays.
  void remove() const;

 private:
  fs::path slot_;
  std::optional<os::File> lock_;
};

/// What `cache` shows of a slot.
struct StoredSlot {
  fs::path folder{};
  /// The MODEL that it was made for, as `cache_key` spells it. If the slot does not say, the path
  /// of its source, or else its own.
  std::string name{};
  std::vector<fs::path> sources{};  ///< Without symbolic links.
  std::uint64_t bytes = 0;
  bool finished = false;
  bool of_this_build = false;
};

/// By name. This changes nothing in the cache.
std::vector<StoredSlot> list_slots();

/// The same for every spelling of one MODEL, which need not exist.
std::string cache_key(const std::string& name);

class CacheSlot {
 public:
  /// `name` is the MODEL that the user gave, and `source` is where that lies.
  CacheSlot(const std::string& name, fs::path source);

  const fs::path& folder() const { return folder_; }
  /// Where the entry belongs for the source as it is now.
  fs::path entry() const;
  /// Makes the folder, closed to the group and to others where the source is closed to them.
  void create() const;

  // These two do what they can, and never fail: the cache may be read-only.

  void record_use() const;
  /// Removes from the whole cache what killed runs left, and entries that are of no more use.
  void prune() const;

 private:
  fs::path source_;
  std::string key_;
  fs::path folder_;
};

}  // namespace drywood::cli
