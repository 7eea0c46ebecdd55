#include "hub/downloads.hpp"

#include <set>

#include "base/strings.hpp"
#include "os/program.hpp"

namespace drywood::hub {
namespace {

/// One look at a repository's folder. A snapshot's file is a symbolic link to its blob, or where
/// there are none a hard link or a copy, so files are matched by their identity.
class StoredRepository {
 public:
  explicit StoredRepository(const std::string& name)
      : name_(name), folder_(RepositoryFolders(name).files) {
    walk(folder_);
  }

  Download whole() const {
    Download download{.repository = name_, .paths = {folder_}};
    std::set<Identity> counted;
    for (const File& file : files_) download.bytes += size_once(file, counted);
    return download;
  }

  std::vector<std::string> names_in_snapshots() const {
    std::set<std::string> names;
    for (const File& file : files_) names.insert(file.name);
    names.erase("");
    return {names.begin(), names.end()};
  }

  Download gguf(const std::string& name) const {
    const std::vector<std::string> parts = gguf_part_names(name);
    const auto is_part = [&](const File& file) {
      return std::ranges::count(parts, file.name) != 0;
    };
    std::set<Identity> own;
    for (const File& file : files_) {
      if (is_part(file) && file.identity) own.insert(*file.identity);
    }
    for (const File& file : files_) {
      if (!file.name.empty() && !is_part(file) && file.identity) own.erase(*file.identity);
    }
    Download download{.repository = name_, .gguf = name};
    std::set<Identity> counted;
    for (const File& file : files_) {
      const bool is_own = file.identity && own.contains(*file.identity);
      if (!is_part(file) && !(is_own && file.path.parent_path() == folder_ / "blobs")) continue;
      download.paths.push_back(file.path);
      if (is_own) download.bytes += size_once(file, counted);
    }
    return download;
  }

 private:
  using Identity = std::pair<std::uint64_t, std::uint64_t>;

  struct File {
    fs::path path;
    std::string name{};                  ///< In its snapshot. Empty for a file outside them.
    std::optional<Identity> identity{};  ///< Of what it leads to, unless that is gone.
    std::uint64_t size = 0;              ///< 0 for a symbolic link.
  };

  static std::uint64_t size_once(const File& file, std::set<Identity>& counted) {
    return file.size != 0 && counted.insert(*file.identity).second ? file.size : 0;
  }

  // Another program may change the folder meanwhile, so nothing here fails.
  void walk(const fs::path& folder) {
    for (const fs::path& path : entries_of(folder)) {
      std::error_code ignored;
      const fs::file_status status = fs::symlink_status(path, ignored);
      if (fs::is_directory(status)) {
        walk(path);
        continue;
      }
      File& file = files_.emplace_back(File{path});
      const std::string inner = path.lexically_relative(folder_).generic_string();
      constexpr std::string_view snapshots = "snapshots/";
      const std::size_t commit_end = inner.find('/', snapshots.size());
      if (inner.starts_with(snapshots) && commit_end != inner.npos) {
        file.name = inner.substr(commit_end + 1);
      }
      if (os::FileIdentity found; !os::identify(path, found)) {
        file.identity = {found.device, found.number};
        file.size = fs::is_regular_file(status) ? found.size : 0;
      }
    }
  }

  std::string name_;
  fs::path folder_;
  std::vector<File> files_;
};

/// The locks stay in their folder afterwards, since another program may be waiting for one.
std::vector<os::File> lock_download(const Download& download, const RepositoryFolders& folders) {
  std::set<fs::path> paths{folders.publishing_lock()};
  if (download.gguf.empty()) {
    for (const fs::path& lock : entries_of(folders.locks)) {
      if (lock.extension() == ".lock") paths.insert(lock);
    }
  }
  for (const fs::path& path : download.paths) {
    if (path.parent_path() == folders.files / "blobs") {
      paths.insert(folders.blob_lock(path.filename().string()));
    }
  }
  os::allow_open_files(paths.size() + 64);
  std::vector<os::File> locks;
  for (const fs::path& path : paths) {
    std::optional<os::File> lock = try_lock_file(path);
    if (!lock) {
      fail(ErrorCode::busy, "hf:{} is being downloaded by another process. Try again when it ends",
           download.name());
    }
    locks.push_back(*std::move(lock));
  }
  return locks;
}

}  // namespace

std::vector<Download> list_downloads() {
  constexpr std::string_view start = "models--";
  std::vector<fs::path> folders = entries_of(hub_cache_folder(), start);
  std::ranges::sort(folders);
  std::vector<Download> downloads;
  for (const fs::path& folder : folders) {
    std::string name = folder.filename().string().substr(start.size());
    replace_each(name, "--", "/");
    // Only what a MODEL can name is listed.
    const Result<HubName> parsed = guard([&] { return HubName(name); });
    std::error_code ignored;
    if (!parsed || parsed->repository != name || !fs::is_directory(folder, ignored)) continue;
    const StoredRepository stored(name);
    downloads.push_back(stored.whole());
    for (const std::string& file : first_parts(stored.names_in_snapshots())) {
      downloads.push_back(stored.gguf(file));
    }
  }
  return downloads;
}

std::optional<Download> find_download(const HubName& name) {
  if (!fs::is_directory(RepositoryFolders(name.repository).files)) return std::nullopt;
  const StoredRepository stored(name.repository);
  if (name.gguf.empty() && name.tag.empty()) return stored.whole();
  std::vector<std::string> files = stored.names_in_snapshots();
  if (name.tag.empty()) {
    const std::string first = gguf_part_names(name.gguf).front();
    std::erase_if(files, [&](const std::string& file) { return file != first; });
  } else {
    files = tagged_models(files, name.tag);
  }
  if (files.size() > 1) {
    fail(ErrorCode::invalid_argument,
         "the cache has several files of {} with the tag {}. Name one, as in hf:{}/{}",
         name.repository, name.tag, name.repository, files[0]);
  }
  return files.empty() ? std::nullopt : std::optional(stored.gguf(files[0]));
}

void remove_download(const Download& download) {
  const RepositoryFolders folders(download.repository);
  // What lies at its other end is not the cache's, and removing only the link would free nothing.
  if (fs::is_symlink(folders.files)) {
    fail(ErrorCode::unsupported, "{} is a link to {}. Remove those yourself",
         display(folders.files), display(fs::read_symlink(folders.files)));
  }
  const std::vector<os::File> locks = lock_download(download, folders);
  // Snapshots go before blobs, so that a removal that fails halfway leaves no model that seems
  // whole.
  std::vector<fs::path> paths = download.paths;
  if (download.gguf.empty()) paths.push_back(folders.files / "snapshots");
  std::sort(paths.rbegin(), paths.rend());
  for (const fs::path& path : paths) {
    std::error_code error;
    fs::remove_all(path, error);
    check_file(error, "remove it", path);
  }
}

}  // namespace drywood::hub
