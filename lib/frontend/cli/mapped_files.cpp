#include "cli/mapped_files.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "cli/console.hpp"
#include "os/process.hpp"
#include "os/program.hpp"
#include "os/terminal.hpp"

namespace drywood::cli {
namespace {

/// It is held open, so a change shows even after the file has been renamed.
struct WatchedFile {
  fs::path path;
  os::File file{};
  os::FileStatus first{};
};

struct WatchList {
  std::mutex mutex;
  std::vector<WatchedFile> files;
  std::vector<fs::path> output_folders;
};

/// Never destroyed, because the watching thread runs until the process ends.
WatchList& watch_list() {
  static auto* const list = new WatchList;
  return *list;
}

std::atomic<bool> watch_disabled{false};
std::atomic<bool> mapping_unreadable{false};
std::atomic<unsigned> watch_rounds{0};

/// Holds the faulting thread until the watching thread, which unlike a handler may allocate, has
/// had a whole round to end the process. SIGSEGV counts too: changed bytes can be wild offsets.
void hold_faulting_thread(bool unreadable_file) {
  if (unreadable_file) mapping_unreadable = true;
  // The wait has a limit of a minute, in case this thread holds a lock that the other one needs.
  const unsigned round = watch_rounds;
  for (int naps = 0; naps < 6000 && watch_rounds - round < 2; ++naps) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void start_watching() {
  std::thread([] {
    for (;; ++watch_rounds) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      exit_if_mapped_file_changed();
    }
  }).detach();
  os::delay_memory_faults(hold_faulting_thread);
}

/// Exits without unwinding, since other threads may be stuck on the mapping.
[[noreturn]] void exit_because(const WatchList& list, const std::string& cause) {
  const std::string own = format_text(".drywood-{}-", os::process_id());
  for (const fs::path& folder : list.output_folders) {
    for (const fs::path& file : entries_of(folder, own)) {
      if (is_partial_file(file)) os::remove_file(file);
    }
  }
  show_on_terminal("\n");  // A progress bar or an answer may have left its line open.
  note("drywood: " + cause);
  os::restore_terminal();
  std::_Exit(1);
}

}  // namespace

void watch_mapped_files(const std::vector<fs::path>& files) {
  if (watch_disabled) return;
  static std::once_flag started;
  std::call_once(started, start_watching);
  WatchList& list = watch_list();
  const std::lock_guard lock(list.mutex);
  for (const fs::path& file : files) {
    WatchedFile watched{file};
    if (watched.file.open(file, os::File::Mode::read) || watched.file.status(watched.first))
      continue;
    if (watched.first.regular) list.files.push_back(std::move(watched));
  }
}

void unwatch_mapped_files(const std::vector<fs::path>& files) {
  WatchList& list = watch_list();
  const std::lock_guard lock(list.mutex);
  for (const fs::path& file : files) {
    const auto last = std::find_if(list.files.rbegin(), list.files.rend(),
                                   [&](const auto& watched) { return watched.path == file; });
    if (last != list.files.rend()) list.files.erase(std::next(last).base());
  }
}

void disable_mapped_file_watch() { watch_disabled = true; }

void remove_partials_on_exit(const fs::path& folder) {
  WatchList& list = watch_list();
  const std::lock_guard lock(list.mutex);
  if (!watch_disabled) list.output_folders.push_back(folder);
}

void exit_if_mapped_file_changed() {
  WatchList& list = watch_list();
  const std::lock_guard lock(list.mutex);
  bool unreadable = mapping_unreadable;
  for (const auto& [path, file, first] : list.files) {
    os::FileStatus now;
    if (file.status(now) || (now.size == first.size && now.written == first.written)) continue;
    unreadable = true;
    if (std::error_code ignored; !fs::exists(path, ignored)) continue;  // It has lost its name.
    exit_because(list, format_text("{}: the file was truncated or overwritten while in use. Try "
                                   "again; to replace a model that is in use, copy the new one "
                                   "beside it and rename it with `mv`",
                                   path.string()));
  }
  if (!unreadable) return;
  exit_because(list,
               "a model's file can no longer be read: it was changed while in use, or its drive "
               "failed or was removed");
}

}  // namespace drywood::cli
