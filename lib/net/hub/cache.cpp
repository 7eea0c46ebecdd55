// A repository's folder in the cache holds:
//   blobs/HASH              the content of a file
//   snapshots/COMMIT/NAME   a link to its blob
//   .no_exist/COMMIT/NAME   an empty file: the commit has no such file
//   refs/main               the commit
#include "hub/cache.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/strings.hpp"
#include "drywood/quantizer.hpp"
#include "format/json.hpp"
#include "hub/memory_fit.hpp"
#include "hub/repository.hpp"
#include "os/process.hpp"

namespace drywood::hub {
namespace {

constexpr std::array optional_files{"generation_config.json",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json",
                                    "added_tokens.json",
                                    "chat_template.jinja",
                                    "chat_template.json",
                                    "processor_config.json",
                                    "modules.json",
                                    "sentence_bert_config.json",
                                    "config_sentence_transformers.json",
                                    "additional_chat_templates/default.jinja",
                                    "additional_chat_templates/tool_use.jinja"};
constexpr const char* weights_file = "model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";

/// Replaces what is at `path` in one step.
void replace_link(const fs::path& path, const fs::path& target) {
  create_folders(path.parent_path());
  const fs::path temporary =
      path.parent_path() / format_text(".drywood-{}.partial", os::process_id());
  os::remove_file(temporary);
  std::error_code error;
  fs::create_symlink(target, temporary, error);
  // Windows lets few users make symbolic links, and FAT has no links of either kind.
  const fs::path blob = (path.parent_path() / target).lexically_normal();
  if (error) fs::create_hard_link(blob, temporary, error);
  if (error) fs::copy_file(blob, temporary, error);
  if (!error) error = os::rename_file(temporary, path);
  os::remove_file(temporary);
  check_file(error, "write it", path);
}

/// A sentence that lists the GGUF files to choose from, if there are any.
std::string gguf_choices(const std::vector<std::string>& files, const std::string& repository) {
  constexpr std::size_t most = 40;
  const std::vector<std::string> names = first_parts(files);
  if (names.empty()) return {};
  std::string list;
  for (std::size_t i = 0; i < std::min(names.size(), most); ++i) list += ", " + names[i];
  return format_text("Name one GGUF file, as in {}/{}. It has {}{}", repository, names[0],
                     list.substr(2), names.size() > most ? " and more" : "");
}

/// Whether the path is safe as a part of another, and of an address.
bool is_plain_path(const std::string& path) {
  return path.find("//") == path.npos &&
         std::ranges::all_of(fs::path(path),
                             [](const fs::path& part) { return is_plain_name(part.string()); });
}

/// Whether the last part of the path has the tag as a word, in any case. An underscore may come
/// before it but not after, since Q4_K is not Q4_K_M.
bool has_tag(const std::string& path, const std::string& tag) {
  const std::string name = '-' + ascii_lower(fs::path(path).filename().string()) + '-';
  for (const char before : {'-', '.', '_'}) {
    for (const char after : {'-', '.'}) {
      if (name.find(before + ascii_lower(tag) + after) != name.npos) return is_plain_path(path);
    }
  }
  return false;
}

std::set<std::string> shard_names(const fs::path& index) {
  const Json json = parse_json(read_text_file(index, max_json_bytes), index_file);
  const JsonField map = JsonField(json, index_file)["weight_map"];
  std::set<std::string> names;
  for (const auto& member : map.members()) {
    const std::string& name = member.second.string();
    if (!is_plain_name(name) || !name.ends_with(".safetensors")) {
      map.reject(format_text("expected plain .safetensors file names, found \"{:.100}\"", name));
    }
    names.insert(name);
  }
  return names;
}

/// The files in the folders that an embedding model's modules.json names. The loader judges the
/// rest of that list.
std::vector<std::string> module_files(const fs::path& modules) {
  const Json json = parse_json(read_text_file(modules, max_json_bytes), "modules.json");
  std::vector<std::string> names;
  for (const JsonField& module : JsonField(json, "modules.json").items()) {
    const std::string folder = module["path"].string_or("");
    const std::string type = module["type"].string_or("");
    if (!is_plain_name(folder) || !(type.ends_with(".Pooling") || type.ends_with(".Dense")))
      continue;
    names.push_back(folder + "/config.json");
    if (type.ends_with(".Dense")) names.push_back(format_text("{}/{}", folder, weights_file));
  }
  return names;
}

class CachedRepository {
 public:
  CachedRepository(const HubName& name, const Reporter& reporter)
      : name_(name.repository),
        gguf_(name.gguf),
        tag_(name.tag),
        reporter_(reporter),
        folders_(name_) {
    if (fs::exists(folder_ / "refs/main"))
      commit_ = trimmed(read_text_file(folder_ / "refs/main", 65536));
    if (!tag_.empty()) find_cached_tag();
  }

  fs::path snapshot() const { return folder_ / "snapshots" / commit_; }
  Snapshot found() const { return {snapshot(), gguf_}; }

  /// Whether the files that a model cannot do without are here.
  bool usable(Parts parts) const {
    const auto here = [&](const std::string& file) { return fs::exists(snapshot() / file); };
    if (!is_hex(commit_, 40) || (!tag_.empty() && gguf_.empty())) return false;
    if (!gguf_.empty()) {
      const auto names = gguf_part_names(gguf_);
      return std::all_of(names.begin(), names.end(), here);
    }
    if (!here("config.json") || !(here("tokenizer.json") || here("vocab.txt"))) return false;
    if (parts == Parts::text) return true;
    if (here("modules.json") &&
        !std::ranges::all_of(module_files(snapshot() / "modules.json"), here))
      return false;
    if (here(weights_file)) return true;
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

  Snapshot offline_snapshot(Parts parts) const {
    if (usable(parts)) return found();
    const std::string part = !tag_.empty() ? ':' + tag_ : !gguf_.empty() ? '/' + gguf_ : "";
    fail(ErrorCode::not_found, "{} is not in {}, and {} is set. Unset it to download the model",
         name_ + part, folder_.parent_path().string(), hub_offline_variable());
  }

  Snapshot update(Parts parts) {
    HubRepository hub(name_, reporter_);
    commit_ = hub.commit();
    if (!tag_.empty()) find_listed_tag(hub);
    if (gguf_.empty()) {
      fetch_folder(hub, parts);
    } else {
      fetch_gguf(hub, parts);
    }
    publish(hub);
    best_effort([&] { prune(hub); });
    return found();
  }

 private:
  fs::path absence_mark(const char* file) const { return folder_ / ".no_exist" / commit_ / file; }

  void find_cached_tag() {
    if (!is_hex(commit_, 40) || !fs::is_directory(snapshot())) return;
    std::vector<std::string> files;
    for (const fs::path& file : fs::recursive_directory_iterator(snapshot())) {
      files.push_back(file.lexically_relative(snapshot()).generic_string());
    }
    if (const auto names = tagged_models(files, tag_); names.size() == 1) gguf_ = names[0];
  }

  /// A large model's parts often lie in a folder that is named after the tag.
  void find_listed_tag(HubRepository& hub) {
    for (const std::string& folder : std::set(hub.subfolders())) {
      if (has_tag(folder, tag_)) hub.list_subfolder(folder);
    }
    const std::vector<std::string> files = hub.files_ending(".gguf");
    const std::vector<std::string> names = tagged_models(files, tag_);
    if (names.size() != 1) {
      const std::string choices = gguf_choices(names.empty() ? files : names, name_);
      fail(ErrorCode::not_found, "{} has {} with the tag {}. {}", name_,
           names.empty() ? "no GGUF file" : "several GGUF files", tag_,
           choices.empty() ? "Check the name" : choices);
    }
    gguf_ = names[0];
  }

  void fetch_folder(HubRepository& hub, Parts parts) {
    hub.list_subfolder(templates_folder);
    const bool weights = hub.has(weights_file) || hub.has(index_file);
    if (!weights && (parts == Parts::all || !hub.has("tokenizer.json"))) {
      const std::string choices = gguf_choices(hub.files_ending(".gguf"), name_);
      if (!choices.empty())
        fail(ErrorCode::not_found, "{} has no {}. {}", name_, weights_file, choices);
    }
    if (!weights && parts == Parts::all) {
      fail(ErrorCode::not_found, "{} has no {}. Choose a repository with safetensors weights",
           name_, weights_file);
    }
    const fs::path config = fetch(hub, "config.json");
    if (parts == Parts::all) {
      const SizeEstimate size =
          with_name(Quantizer::check_config(config), display(config), "config.json");
      if (!usable(parts)) reporter_.note(describe_fit(name_, size));
    }
    fetch(hub, !hub.has("tokenizer.json") && hub.has("vocab.txt") ? "vocab.txt" : "tokenizer.json");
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
      if (hub.has("modules.json")) fetch_modules(hub);
    }
  }

  void fetch_modules(HubRepository& hub) {
    for (const std::string& name : module_files(fetch(hub, "modules.json"))) {
      if (!hub.has(name)) hub.list_subfolder(name.substr(0, name.find('/')));
      fetch(hub, name);
    }
  }

  void fetch_gguf(HubRepository& hub, Parts parts) {
    fs::path folder;
    for (const fs::path& step : fs::path(gguf_).parent_path()) {
      hub.list_subfolder((folder /= step).generic_string());
    }
    const std::vector<std::string> names = gguf_part_names(gguf_);
    for (const std::string& name : names) {
      if (hub.has(name)) continue;
      const std::string choices = gguf_choices(hub.files_ending(".gguf"), name_);
      fail(ErrorCode::not_found, "{} has no {}. {}", name_, name,
           choices.empty() ? "Check the name" : choices);
    }
    if (parts == Parts::all && !usable(parts)) check_gguf(hub, names);
    for (const std::string& name : names) fetch(hub, name);
  }

  /// A small file arrives about as soon as its start would.
  void check_gguf(HubRepository& hub, const std::vector<std::string>& names) const {
    std::uint64_t bytes = 0;
    for (const std::string& name : names) bytes += hub.file(name).size;
    if (bytes < (std::uint64_t{16} << 20)) return;
    const std::string start = hub.read_start(hub.file(names[0]), std::size_t{256} << 10);
    const SizeEstimate size =
        with_name(Quantizer::check_gguf_start(text_bytes(start), bytes), "the GGUF file", gguf_);
    reporter_.note(describe_fit(name_, size));
  }

  /// Throws any error, which then names the repository's `file` where it said `called`.
  SizeEstimate with_name(const Result<SizeEstimate>& size, const std::string& called,
                         const std::string& file) const {
    if (size) return *size;
    Error error = size.error();
    replace_each(error.message, called + ':', format_text("hf:{}/{}:", name_, file));
    throw Failure(std::move(error));
  }

  /// Returns where the checked content is. The snapshot does not show a new file before `publish`.
  fs::path fetch(HubRepository& hub, const std::string& name) {
    const HubFile& file = hub.file(name);
    if (file.matches(snapshot() / name, reporter_.cancel)) return snapshot() / name;
    const fs::path blob = folder_ / "blobs" / file.hash;
    const os::File lock = wait_for_lock(folders_.blob_lock(file.hash), reporter_);
    if (!file.matches(blob, reporter_.cancel)) hub.download(file, blob);
    new_files_.push_back(file);
    return blob;
  }

  /// Writes only what differs, so that a read-only cache that is up to date still works.
  void publish(const HubRepository& hub) const {
    std::optional<os::File> lock;
    const auto begin_writing = [&] {
      if (!lock) lock = wait_for_lock(folders_.publishing_lock(), reporter_);
    };
    for (const HubFile& file : new_files_) {
      begin_writing();
      const fs::path link = snapshot() / file.name;
      replace_link(link, (folder_ / "blobs" / file.hash).lexically_relative(link.parent_path()));
    }
    for (const char* file : optional_files) {
      if (!gguf_.empty() || hub.has(file) || fs::exists(absence_mark(file))) continue;
      // Without the mark, the next run only asks the hub again.
      best_effort([&] {
        begin_writing();
        replace_text_file(absence_mark(file), "");
      });
    }
    const fs::path ref = folder_ / "refs/main";
    if (fs::exists(ref) && read_text_file(ref, 65536) == commit_) return;
    begin_writing();
    replace_text_file(ref, commit_);
  }

  /// Removes what killed runs left, but no download that is running or may yet be resumed.
  void prune(const HubRepository& hub) const {
    for (const fs::path& file : entries_of(folder_ / "blobs")) {
      if (file.extension() != ".incomplete") continue;
      const std::string hash = file.stem().string();
      if (!is_hex(hash, 40) && !is_hex(hash, 64)) continue;
      const auto lock = try_lock_file(folders_.blob_lock(hash));
      if (!lock) continue;
      // Another program may want a file of another revision, so one that is not listed gets time.
      const bool old =
          fs::file_time_type::clock::now() - fs::last_write_time(file) > abandoned_after;
      if (fs::exists(folder_ / "blobs" / hash) || (old && !hub.lists_hash(hash))) fs::remove(file);
    }
    const auto lock = try_lock_file(folders_.publishing_lock());
    if (!lock) return;
    std::vector<fs::path> partials;
    for (const fs::path& file : fs::recursive_directory_iterator(folder_)) {
      if (is_partial_file(file)) partials.push_back(file);
    }
    for (const fs::path& file : partials) fs::remove(file);
  }

  std::string name_;
  std::string gguf_;  ///< Empty if the whole repository was named, or no file has the tag yet.
  std::string tag_;
  const Reporter& reporter_;
  RepositoryFolders folders_;
  fs::path folder_ = folders_.files;
  std::string commit_;
  std::vector<HubFile> new_files_;
};

}  // namespace

HubName::HubName(const std::string& text) : repository(text) {
  const std::size_t first = text.find('/');
  const std::size_t second = text.find('/', first + 1);
  if (const std::size_t colon = text.find(':', first); colon != text.npos && second == text.npos) {
    repository.resize(colon);
    tag = text.substr(colon + 1);
    if (!is_plain_name(tag)) {
      fail(ErrorCode::invalid_argument,
           "expected a tag such as Q4_K_M after the colon, found \"{}\"", text);
    }
  }
  if (second != text.npos && text.ends_with(".gguf")) {
    repository.resize(second);
    gguf = text.substr(second + 1);
  }
  if (!is_plain_path(gguf)) {
    fail(ErrorCode::invalid_argument, "expected ORG/NAME/FILE.gguf with plain names, found \"{}\"",
         text);
  }
  if (first == text.npos || !is_plain_name(text.substr(0, first)) ||
      !is_plain_name(repository.substr(first + 1)) || repository.find("--") != text.npos) {
    fail(ErrorCode::invalid_argument,
         "expected ORG/NAME, such as HuggingFaceTB/SmolLM2-360M-Instruct, found \"{}\"",
         repository);
  }
}

Snapshot update_snapshot(const HubName& name, const Reporter& reporter) {
  CachedRepository cached(name, reporter);
  return hub_offline_variable() ? cached.offline_snapshot(Parts::all) : cached.update(Parts::all);
}

Snapshot find_snapshot(const HubName& name, Parts parts, const Reporter& reporter) {
  const CachedRepository cached(name, reporter);
  if (hub_offline_variable()) return cached.offline_snapshot(parts);
  if (cached.complete(parts)) return cached.found();
  try {
    return CachedRepository(cached).update(parts);
  } catch (const Failure& problem) {
    if (problem.error().code != ErrorCode::unavailable || !cached.usable(parts)) throw;
    reporter.note(format_text("Using the cached files of {}: {}", name.repository, problem.what()));
    return cached.found();
  }
}

RepositoryFolders::RepositoryFolders(const std::string& repository) {
  std::string name = "models--" + repository;
  replace_each(name, "/", "--");
  files = hub_cache_folder() / name;
  locks = files.parent_path() / ".locks" / name;
}

std::vector<std::string> first_parts(std::vector<std::string> names) {
  std::erase_if(names, [](const std::string& name) {
    return !name.ends_with(".gguf") || gguf_part_names(name)[0] != name;
  });
  return names;
}

std::vector<std::string> tagged_models(const std::vector<std::string>& files,
                                       const std::string& tag) {
  std::vector<std::string> names = first_parts(files);
  std::erase_if(names, [&](const std::string& name) {
    return !has_tag(name, tag) || has_tag(name, "mmproj") ||
           fs::path(name).filename().string().starts_with("mtp-");
  });
  return names;
}

std::vector<std::string> gguf_part_names(const std::string& name) {
  constexpr unsigned most_gguf_parts = 1024;
  constexpr std::string_view example = "-00001-of-00002.gguf";
  if (name.size() < example.size()) return {name};
  const std::string stem = name.substr(0, name.size() - example.size());
  const char* digits = name.data() + stem.size() + example.find("00002");
  unsigned count = 0;
  std::from_chars(digits, digits + 5, count);
  std::vector<std::string> names;
  for (unsigned part = 1; part <= count && count <= most_gguf_parts; ++part) {
    names.push_back(format_text("{}-{:05}-of-{:05}.gguf", stem, part, count));
  }
  return std::find(names.begin(), names.end(), name) != names.end() ? names : std::vector{name};
}

}  // namespace drywood::hub
