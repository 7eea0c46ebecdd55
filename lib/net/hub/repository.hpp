// One repository on the hub: what it holds, and its files as checked blobs.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "hub/downloader.hpp"
#include "hub/environment.hpp"

namespace drywood::hub {

/// Whether `name` is safe as one part of a path and of an address.
bool is_plain_name(std::string_view name);

struct HubFile {
  std::string name;
  std::uint64_t size = 0;
  bool lfs = false;
  std::string hash;  ///< Names the blob: SHA-256 for an LFS file, else Git's SHA-1 of it.

  /// Whether the file at `path` has this size and hash.
  bool matches(const fs::path& path, const std::stop_token& cancel) const;
};

/// The newest commit of a repository's main branch.
class HubRepository {
 public:
  HubRepository(std::string name, const Reporter& reporter);

  const std::string& commit() const { return commit_; }
  /// At first only the top folder's files are known. This adds a subfolder's, if it exists.
  void list_subfolder(const std::string& folder);
  const std::set<std::string>& subfolders() const { return folders_; }
  bool has(const std::string& file) const { return files_.contains(file); }
  bool lists_hash(const std::string& hash) const;
  /// The known files whose names end so.
  std::vector<std::string> files_ending(std::string_view suffix) const;
  /// Fails if the file is missing, or its hash is not fit to be a file name.
  const HubFile& file(const std::string& name);

  /// The first `size` bytes of a file that is longer. They are not checked.
  std::string read_start(const HubFile& file, std::size_t size);

  /// Puts the file at `blob` once it is whole and checked. Until then its bytes are in
  /// "`blob`.incomplete", where a later call finds them. The caller holds the blob's lock.
  void download(const HubFile& file, const fs::path& blob);

 private:
  http::ResponseHead get(const std::string& url, HttpSink& sink);
  std::string file_url(const std::string& file) const;
  void list_files(const std::string& folder);

  std::string name_;
  std::string endpoint_;
  HubToken token_;
  const Reporter& reporter_;
  Downloader http_;
  std::string commit_;
  std::map<std::string, HubFile> files_;
  std::set<std::string> folders_;
};

}  // namespace drywood::hub
