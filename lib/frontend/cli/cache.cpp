// The cache command: what downloads and quantized copies take on the disk, and their removal.
#include <list>

#include "cli/declaration.hpp"
#include "cli/model_cache.hpp"
#include "hub/downloads.hpp"

namespace drywood::cli {
namespace {

/// Prints rows for people, or all of them as one line of JSON.
class CacheTable {
 public:
  /// A GGUF file that follows its repository is a part of that row.
  void add(const hub::Download& download) {
    const std::string name = "hf:" + download.name();
    if (download.gguf.empty() || rows_.empty()) {
      const fs::path folder = hub::RepositoryFolders(download.repository).files;
      rows_.push_back({name, "download", download.bytes, folder});
    } else {
      rows_.back().files.emplace_back(name, download.bytes);
    }
  }

  void add(const StoredSlot& slot) {
    const char* const kind = !slot.finished       ? "unfinished"
                             : slot.of_this_build ? "quantized"
                                                  : "other-build";
    rows_.push_back({slot.name, kind, slot.bytes, slot.folder});
  }

  /// `total` follows the sum of the sizes.
  void show(bool as_json, std::string_view total) const {
    std::uint64_t bytes = 0;
    Json::Array records;
    std::string text;
    const auto add_line = [&](std::uint64_t size, std::string_view kind, std::string_view name) {
      text += format_text("{:>10}  {:<11}  {}\n", size_text(size), kind, name);
    };
    for (const Row& row : rows_) {
      bytes += row.bytes;
      add_line(row.bytes, row.kind, row.model);
      Json::Array files;
      for (const auto& [name, size] : row.files) {
        add_line(size, "  of which", name);
        files.emplace_back().add("model", name).add("bytes", size);
      }
      Json& record = records.emplace_back();
      record.add("model", row.model).add("kind", row.kind).add("bytes", row.bytes);
      record.add("path", row.path.string()).add("files", std::move(files));
    }
    if (as_json) return print_record(Json().add("entries", records).add("bytes", bytes), true);
    if (rows_.empty()) return note("The cache is empty");
    print(text + format_text("{:>10}  {}\n", size_text(bytes), total));
  }

 private:
  struct Row {
    std::string model;
    const char* kind;
    std::uint64_t bytes;
    fs::path path;
    std::vector<std::pair<std::string, std::uint64_t>> files{};
  };

  std::vector<Row> rows_;
};

void list_command(const Options& options) {
  CacheTable table;
  for (const hub::Download& download : hub::list_downloads()) table.add(download);
  for (const StoredSlot& slot : list_slots()) table.add(slot);
  table.show(options.json, "in all");
}

/// Whether the slot's source goes with the download, under whatever name it was used.
bool is_made_from(const StoredSlot& slot, const hub::Download& download) {
  if (slot.name == "hf:" + download.name()) return true;
  for (const fs::path& path : download.paths) {
    const fs::path place = fs::weakly_canonical(path.parent_path()) / path.filename();
    for (const fs::path& source : slot.sources) {
      if (std::ranges::mismatch(place, source).in1 == place.end()) return true;
    }
  }
  return false;
}

[[noreturn]] void fail_not_cached(const Options& options) {
  const std::string guess = did_you_mean("hf:" + options.model, cached_models());
  const bool names_file = options.model.ends_with(".dw") && fs::exists(options.model);
  fail("the cache has {} of {}{}", options.keep_download ? "no quantized copy" : "nothing",
       options.model,
       names_file      ? ". A .dw file is used where it lies"
       : guess.empty() ? ". See `drywood cache list`"
                       : guess);
}

void remove_command(const Options& options) {
  if (options.model.empty()) fail_usage("MODEL is empty");
  std::optional<hub::Download> download;
  std::string repository;  // Only if the whole of it is named.
  if (options.model.starts_with("hf:")) {
    const auto name = guard([&] { return hub::HubName(options.model.substr(3)); });
    if (!name) throw UsageError(name.error().message);
    download = hub::find_download(*name);
    if (name->gguf.empty() && name->tag.empty()) repository = options.model;
  }
  const std::string key = cache_key(options.model);
  std::vector<StoredSlot> slots = list_slots();
  std::erase_if(slots, [&](const StoredSlot& slot) {
    const bool of_repository = !repository.empty() && (slot.name.starts_with(repository + '/') ||
                                                       slot.name.starts_with(repository + ':'));
    return slot.name != key && slot.folder != key && !of_repository &&
           !(download && is_made_from(slot, *download));
  });
  if (options.keep_download) download.reset();
  if (!download && slots.empty()) fail_not_cached(options);

  CacheTable table;
  if (download) table.add(*download);
  for (const StoredSlot& slot : slots) table.add(slot);
  if (options.dry_run) return table.show(options.json, "would be removed");
  // Nothing is removed until all the locks are held.
  std::list<SlotLock> locks;
  for (const StoredSlot& slot : slots) {
    if (locks.emplace_back(slot.folder, false).held()) continue;
    fail("{} is being quantized by another process. Try again when it ends", slot.name);
  }
  if (download) hub::remove_download(*download);
  for (const SlotLock& lock : locks) lock.remove();
  table.show(options.json, "removed");
}

}  // namespace

std::vector<std::string> cached_models() {
  std::vector<std::string> names;
  for (const hub::Download& download : hub::list_downloads())
    names.push_back("hf:" + download.name());
  return names;
}

void declare_cache(CLI::App& program, Options& options) {
  CLI::App& cache = declare_family(
      program, "cache", "List or remove downloads and quantized copies", "drywood cache list");
  const Declaration list(cache, options, "list", "List downloads and quantized copies, with sizes",
                         "drywood cache list", list_command);
  Declaration remove(cache, options, "remove", "Remove a model's download and quantized copies",
                     "drywood cache remove hf:HuggingFaceTB/SmolLM2-360M-Instruct", remove_command);
  remove.operand("MODEL", options.model,
                 "As `cache list` names it. Of a local model, only the copies are removed");
  remove.flag("--keep-download", options.keep_download,
              "Remove only the quantized copies; other programs may share the download");
  remove.flag("--dry-run", options.dry_run, "Only show what would be removed");
}

}  // namespace drywood::cli
