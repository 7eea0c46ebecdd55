// A repository's folder in the cache holds:
//   blobs/HASH              the content of a file
//   snapshots/COMMIT/NAME   a link to its blob
//   .no_exist/COMMIT/NAME   an empty file: the commit has no such file
//   refs/main               the commit
#include "hub.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "console.hpp"
#include "drywood/quantizer.hpp"
#include "files.hpp"
#include "gguf.hpp"
#include "hub_download.hpp"
#include "hub_settings.hpp"
#include "interrupt.hpp"
#include "json.hpp"

namespace drywood::cli {
namespace {

constexpr std::array required_files{"config.json", "tokenizer.json"};
constexpr std::array optional_files{"generation_config.json",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json",
                                    "added_tokens.json",
                                    "chat_template.jinja",
                                    "chat_template.json",
                                    "processor_config.json",
                                    "additional_chat_templates/default.jinja",
                                    "additional_chat_templates/tool_use.jinja"};
constexpr const char* weights_file = "model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";

std::string repository_folder_name(const std::string& repository) {
  const std::size_t slash = repository.find('/');
  const std::string owner = repository.substr(0, slash);
  const std::string name = slash == std::string::npos ? "" : repository.substr(slash + 1);
  if (!is_plain_name(owner) || !is_plain_name(name) || repository.find("--") != std::string::npos) {
    fail<UsageError>("expected ORG/NAME, such as HuggingFaceTB/SmolLM2-360M-Instruct, found \"{}\"",
                     repository);
  }
  return fmt::format("models--{}--{}", owner, name);
}

/// Splits "ORG/NAME/FILE.gguf" after the repository. The file is empty for any other name.
std::pair<std::string, std::string> split_gguf_name(const std::string& name) {
  const std::size_t slash = name.find('/', name.find('/') + 1);
  if (slash == std::string::npos || !name.ends_with(".gguf")) return {name, ""};
  const std::string file = name.substr(slash + 1);
  for (const fs::path& part : fs::path(file)) {
    if (is_plain_name(part.string()) && file.find("//") == std::string::npos) continue;
    fail<UsageError>("expected ORG/NAME/FILE.gguf with plain names, found \"{}\"", name);
  }
  return {name.substr(0, slash), file};
}

/// A sentence that lists the GGUF files to choose from, if there are any.
std::string gguf_choices(const HubRepository& hub, const std::string& repository) {
  constexpr std::size_t most = 40;
  std::vector<std::string> names = hub.files_ending(".gguf");
  std::erase_if(names, [](const std::string& name) { return gguf_part_names(name)[0] != name; });
  if (names.empty()) return {};
  std::string list;
  for (std::size_t i = 0; i < std::min(names.size(), most); ++i) list += ", " + names[i];
  return fmt::format("Name one GGUF file, as in {}/{}. It has {}{}", repository, names[0],
                     list.substr(2), names.size() > most ? " and more" : "");
}

std::set<std::string> shard_names(const fs::path& index) {
  const Json map = Json::parse(read_lines(index), index_file).at("weight_map");
  std::set<std::string> names;
  for (const std::string& tensor : map.keys()) {
    const std::string name = map.at(tensor).string();
    if (!is_plain_name(name) || !name.ends_with(".safetensors")) {
      map.reject(fmt::format("expected plain .safetensors file names, found \"{:.100}\"", name));
    }
    names.insert(name);
  }
  return names;
}

class CachedRepository {
 public:
  explicit CachedRepository(const std::string& name)
      : name_(split_gguf_name(name).first),
        gguf_(split_gguf_name(name).second),
        folder_(hub_cache_folder() / repository_folder_name(name_)),
        locks_(folder_.parent_path() / ".locks" / folder_.filename()) {
    if (fs::exists(folder_ / "refs/main")) commit_ = trimmed(read_bytes(folder_ / "refs/main"));
  }

  /// The folder or GGUF file that was named. From now on, messages call it by that name.
  fs::path model() const {
    name_in_messages(snapshot(), "hf:" + name_);
    return gguf_.empty() ? snapshot() : snapshot() / gguf_;
  }

  /// Whether the files that a model cannot do without are here.
  bool usable(Parts parts) const {
    const auto here = [&](const std::string& file) { return fs::exists(snapshot() / file); };
    if (!is_hex(commit_, 40)) return false;
    if (!gguf_.empty()) {
      const auto names = gguf_part_names(gguf_);
      return std::all_of(names.begin(), names.end(), here);
    }
    if (!std::all_of(required_files.begin(), required_files.end(), here)) return false;
    if (parts == Parts::text || here(weights_file)) return true;
    if (!here(index_file)) return false;
    const auto shards = shard_names(snapshot() / index_file);
    return std::all_of(shards.begin(), shards.end(), here);
  }

  /// Whether the others are too. Another program may have fetched only some.
  bool complete(Parts parts) const {
    if (!gguf_.empty()) return usable(parts);
    return usable(parts) &&
           std::all_of(optional_files.begin(), optional_files.end(), [&](const char* file) {
             return fs::exists(snapshot() / file) || fs::exists(absence_mark(file));
           });
  }

  fs::path offline_snapshot(Parts parts) const {
    if (usable(parts)) return model();
    fail("{} is not in {}, and {} is set. Unset it to download the model",
         gguf_.empty() ? name_ : name_ + '/' + gguf_, folder_.parent_path().string(),
         hub_offline_variable());
  }

  fs::path update(Parts parts) {
    const InterruptScope scope;
    HubRepository hub(name_);
    commit_ = hub.commit();
    if (gguf_.empty()) {
      fetch_folder(hub, parts);
    } else {
      fetch_gguf(hub);
    }
    publish(hub);
    as_far_as_possible([&] { prune(hub); });
    throw_if_interrupted();
    return model();
  }

 private:
  fs::path snapshot() const { return folder_ / "snapshots" / commit_; }
  /// Held by a run for as long as it has a `.partial` file in the repository's folder.
  fs::path publishing_lock() const { return locks_ / "drywood.lock"; }
  fs::path absence_mark(const char* file) const { return folder_ / ".no_exist" / commit_ / file; }

  void fetch_folder(HubRepository& hub, Parts parts) {
    hub.list_subfolder(templates_folder);
    const bool weights = hub.has(weights_file) || hub.has(index_file);
    if (!weights && (parts == Parts::all || !hub.has("tokenizer.json"))) {
      const std::string choices = gguf_choices(hub, name_);
      if (!choices.empty()) fail("{} has no {}. {}", name_, weights_file, choices);
    }
    if (!weights && parts == Parts::all) {
      fail("{} has no {}. Choose a repository with safetensors weights", name_, weights_file);
    }
    const fs::path config = fetch(hub, "config.json");
    name_in_messages(config, fmt::format("hf:{}/config.json", name_));
    if (parts == Parts::all) need(Quantizer::check_config(config));
    fetch(hub, "tokenizer.json");
    for (const char* file : optional_files) {
      if (hub.has(file)) fetch(hub, file);
    }
    for (const std::string& name : hub.files_ending(".jinja")) {
      const fs::path file = name;
      if (file.parent_path() == templates_folder && is_plain_name(file.filename().string())) {
        fetch(hub, name);
      }
    }
    if (parts == Parts::all) {
      const auto shards = hub.has(weights_file) ? std::set<std::string>{weights_file}
                                                : shard_names(fetch(hub, index_file));
      for (const std::string& shard : shards) fetch(hub, shard);
    }
  }

  void fetch_gguf(HubRepository& hub) {
    fs::path folder;
    for (const fs::path& step : fs::path(gguf_).parent_path()) {
      hub.list_subfolder((folder /= step).string());
    }
    const std::vector<std::string> names = gguf_part_names(gguf_);
    for (const std::string& name : names) {
      if (hub.has(name)) continue;
      const std::string choices = gguf_choices(hub, name_);
      fail("{} has no {}. {}", name_, name, choices.empty() ? "Check the name" : choices);
    }
    for (const std::string& name : names) fetch(hub, name);
  }

  /// Returns where the checked content is. The snapshot does not show a new file before `publish`.
  fs::path fetch(HubRepository& hub, const std::string& name) {
    const HubFile& file = hub.file(name);
    if (file.matches(snapshot() / name)) return snapshot() / name;
    const fs::path blob = folder_ / "blobs" / file.hash;
    const FileLock lock(locks_ / (file.hash + ".lock"));
    if (!file.matches(blob)) hub.download(file, blob);
    new_files_.push_back(file);
    return blob;
  }

  /// Writes only what differs, so that a read-only cache that is up to date still works.
  void publish(const HubRepository& hub) const {
    std::optional<FileLock> lock;
    const auto begin_writing = [&] {
      if (!lock) lock.emplace(publishing_lock());
    };
    for (const HubFile& file : new_files_) {
      begin_writing();
      const fs::path link = snapshot() / file.name;
      replace_link(link, (folder_ / "blobs" / file.hash).lexically_relative(link.parent_path()));
    }
    for (const char* file : optional_files) {
      if (!gguf_.empty() || hub.has(file) || fs::exists(absence_mark(file))) continue;
      // Without the mark, the next run only asks the hub again.
      as_far_as_possible([&] {
        begin_writing();
        replace_file(absence_mark(file), "");
      });
    }
    const fs::path ref = folder_ / "refs/main";
    if (fs::exists(ref) && read_bytes(ref) == commit_) return;
    begin_writing();
    replace_file(ref, commit_);
  }

  /// Removes what killed runs left, but no download that is running or may yet be resumed.
  void prune(const HubRepository& hub) const {
    for (const fs::path& file : files_in(folder_ / "blobs")) {
      if (file.extension() != ".incomplete") continue;
      const std::string hash = file.stem().string();
      if (!is_hex(hash, 40) && !is_hex(hash, 64)) continue;
      const FileLock lock(locks_ / (hash + ".lock"), FileLock::Wait::no);
      if (!lock.held()) continue;
      // Another program may want a file of another revision, so one that is not listed gets time.
      const bool old =
          fs::file_time_type::clock::now() - fs::last_write_time(file) > abandoned_after;
      if (fs::exists(folder_ / "blobs" / hash) || (old && !hub.lists_hash(hash))) fs::remove(file);
    }
    const FileLock lock(publishing_lock(), FileLock::Wait::no);
    if (!lock.held()) return;
    std::vector<fs::path> partials;
    for (const fs::path& file : fs::recursive_directory_iterator(folder_)) {
      if (is_partial(file)) partials.push_back(file);
    }
    for (const fs::path& file : partials) fs::remove(file);
  }

  std::string name_;
  std::string gguf_;  ///< Empty if the whole repository was named.
  fs::path folder_;
  fs::path locks_;
  std::string commit_;
  std::vector<HubFile> new_files_;
};

}  // namespace

fs::path update_snapshot(const std::string& name) {
  CachedRepository cached(name);
  return hub_is_offline() ? cached.offline_snapshot(Parts::all) : cached.update(Parts::all);
}

fs::path find_snapshot(const std::string& name, Parts parts) {
  const CachedRepository cached(name);
  if (hub_is_offline()) return cached.offline_snapshot(parts);
  if (cached.complete(parts)) return cached.model();
  try {
    return CachedRepository(cached).update(parts);
  } catch (const Unreachable& problem) {
    if (!cached.usable(parts)) throw;
    note(fmt::format("Using the cached files of {}: {}", name, problem.what()));
    return cached.model();
  }
}

}  // namespace drywood::cli
