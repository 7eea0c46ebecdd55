// Ends the command with a message when a model's file is changed in place, as `cp` does. Reading
// the mapping would otherwise kill the process with SIGBUS, or yield the bytes of another model.
#pragma once

#include <filesystem>
#include <vector>

namespace drywood::cli {

/// Watches files from now on. Call it before they are mapped. A file that is removed, or replaced
/// by a rename, keeps its content for the mapping, and so does not count as changed.
void watch_mapped_files(const std::vector<std::filesystem::path>& files);

/// Undoes one `watch_mapped_files`, for files that are no longer mapped.
void unwatch_mapped_files(const std::vector<std::filesystem::path>& files);

/// For `serve`, which must outlive such a change: later calls watch nothing.
void disable_mapped_file_watch();

/// Names a folder in which this process writes `.partial` files, which such an exit must remove.
void remove_partials_on_exit(const std::filesystem::path& folder);

/// Exits with status 1 if a watched file has changed. A thread does this ten times a second; call
/// it also before a result leaves the process.
void exit_if_mapped_file_changed();

}  // namespace drywood::cli
