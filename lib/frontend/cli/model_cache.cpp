#include "cli/model_cache.hpp"

#include <algorithm>
#include <ctime>
#include <set>
#include <sstream>

#include "base/strings.hpp"
#include "drywood/host.hpp"
#include "hub/cache.hpp"
#include "hub/digest.hpp"
#include "os/program.hpp"

namespace drywood::cli {
namespace {

constexpr std::size_t name_digits = 24;
constexpr const char* origin_file = "origin";
/// Of one source, so many entries of other builds are kept: those that were used last.
constexpr std::size_t most_other_builds = 3;

std::string short_hash(std::string_view text) {
  return Digest::sha256().add(text).hex().substr(0, name_digits);
}

/// Two builds of one version may quantize differently, and two copies of one build never do.
const std::string& build_hash() {
  static const std::string hash = [] {
    Digest digest = Digest::sha256();
    digest.add(version());
    if (const fs::path program = os::own_program(); !program.empty()) {
      read_pieces(program, [&](std::string_view piece) { digest.add(piece); });
    }
    return digest.hex().substr(0, name_digits);
  }();
  return hash;
}

/// Changes whenever the file does. The inode and change time catch copies that keep the date.
std::string file_stamp(const fs::path& path) {
  os::FileIdentity file;
  if (os::identify(path, file)) return {};
  return format_text("{} {} {} {}", file.size, file.number, file.changed, file.written_ns);
}

std::set<std::string> source_stamps(const fs::path& source) {
  std::set<std::string> stamps;
  if (!fs::is_directory(source)) {
    for (const fs::path& part : weight_files(source)) stamps.insert(file_stamp(part));
    return stamps;
  }
  std::vector folders{source, source / hub::templates_folder};
  for (const fs::path& entry : entries_of(source)) {
    // The stages of a sentence-transformers model have folders such as 1_Pooling.
    if (entry.filename().string().find_first_of("0123456789") == 0) folders.push_back(entry);
  }
  for (const fs::path& folder : folders) {
    for (const fs::path& file : entries_of(folder)) {
      const fs::path kind = file.extension();
      const bool is_read = kind == ".safetensors" || kind == ".json" || kind == ".jinja" ||
                           file.filename() == "vocab.txt";
      if (!is_read) continue;
      stamps.insert(file.lexically_relative(source).string() + '/' + file_stamp(file));
    }
  }
  return stamps;
}

constexpr std::string_view label_characters =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";

// The cache may be a folder that also holds the user's own files, so only our names are touched.

bool is_slot(const fs::path& path) {
  const std::string name = path.filename().string();
  const std::size_t dash = name.rfind('-');
  return dash != name.npos && is_hex(name.substr(dash + 1), name_digits);
}

bool is_entry(const fs::path& path) {
  return path.extension() == ".dw" && is_hex(path.stem().string(), name_digits);
}

bool is_checkpoint(const fs::path& path) { return path.stem() == "drywood-checkpoint"; }

bool is_content(const fs::path& path) {
  return is_entry(path) || is_partial_file(path) || is_checkpoint(path);
}

fs::path cache_folder() {
  const auto chosen = hub::environment_path("DRYWOOD_CACHE");
  return chosen ? *chosen : hub::user_cache_folder() / "drywood";
}

void remove_files(const fs::path& folder, bool (*chosen)(const fs::path&)) {
  for (const fs::path& file : entries_of(folder)) {
    if (chosen(file)) os::remove_file(file);
  }
}

fs::path lock_path(const fs::path& slot) { return slot.string() + ".lock"; }

/// The machine, and then a device and a path for the source and for its weights, which may be
/// links to another drive, and then the name. Each field ends with a zero byte.
std::string describe_origin(const fs::path& source, const std::string& name) {
  std::string text = os::host_name() + '\0';
  std::vector<fs::path> paths = weight_files(source);
  paths.resize(1, source);
  paths.push_back(source);
  for (const fs::path& path : paths) {
    os::FileIdentity file;
    if (os::identify(path, file)) continue;
    text += std::to_string(file.device) + '\0' + fs::canonical(path).string() + '\0';
  }
  return text + name + '\0';
}

struct Origin {
  std::string host;
  std::vector<std::pair<std::string, fs::path>> places;  ///< Each after its device.
  std::string name;
};

Origin read_origin(const fs::path& slot) {
  Origin origin;
  if (!fs::exists(slot / origin_file)) return origin;
  std::istringstream fields(read_text_file(slot / origin_file, max_json_bytes));
  std::getline(fields, origin.host, '\0');
  for (std::string first, path; std::getline(fields, first, '\0');) {
    if (std::getline(fields, path, '\0')) {
      origin.places.emplace_back(first, path);
    } else {
      origin.name = first;
    }
  }
  return origin;
}

/// The later one counts where the paths of a source differ.
enum class Presence { present, unknown, gone };

/// A path is gone only if its drive is there without it. If the drive is not mounted, the nearest
/// folder above the path lies on another device.
Presence presence_of(fs::path path, const std::string& device) {
  os::FileIdentity found;
  std::error_code error = os::identify(path, found);
  if (!error) return Presence::present;
  for (; error; error = os::identify(path, found)) {
    const bool missing =
        error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
    if (!missing || !path.has_relative_path()) return Presence::unknown;
    path = path.parent_path();
  }
  return std::to_string(found.device) == device ? Presence::gone : Presence::unknown;
}

Presence presence_of_source(const fs::path& slot) {
  const Origin origin = read_origin(slot);
  if (origin.host.empty() || origin.host != os::host_name()) return Presence::unknown;
  Presence worst = Presence::present;
  for (const auto& [device, path] : origin.places)
    worst = std::max(worst, presence_of(path, device));
  return worst;
}

std::time_t last_use(const fs::path& slot) {
  std::time_t last = 0;
  for (const fs::path& file : entries_of(slot)) {
    os::FileIdentity found;
    if (os::identify(file, found)) continue;
    const auto written = static_cast<std::time_t>(found.written_ns / 1'000'000'000);
    // Pruning itself reads the other files, so only an entry's time of access is a sign of use.
    last = std::max({last, written, is_entry(file) ? found.accessed : 0});
  }
  return last;
}

bool is_obsolete(const fs::path& slot) {
  const Presence source = presence_of_source(slot);
  if (source == Presence::gone) return true;
  if (source == Presence::present && slot.string().ends_with(build_hash())) return false;
  return std::time(nullptr) - last_use(slot) > hub::abandoned_after.count();
}

void prune_slot(const fs::path& slot, bool surplus) {
  const std::vector<fs::path> files = entries_of(slot);
  const bool tidy = std::any_of(files.begin(), files.end(), is_entry) &&
                    std::none_of(files.begin(), files.end(), is_partial_file) &&
                    !has_checkpoint(slot) && !fs::exists(lock_path(slot));
  if (tidy && !surplus && !is_obsolete(slot)) return;
  // A run holds the lock for as long as it has a partial file.
  const SlotLock lock(slot, false);
  if (!lock.held()) return;
  const bool useless = surplus || is_obsolete(slot);
  if (useless || std::any_of(files.begin(), files.end(), is_entry)) remove_checkpoint(slot);
  if (useless) return lock.clear();
  remove_files(slot, is_partial_file);
}

}  // namespace

std::vector<fs::path> weight_files(const fs::path& model) {
  if (std::error_code ignored; !fs::is_directory(model, ignored)) {
    const std::vector<std::string> parts = hub::gguf_part_names(model.string());
    return {parts.begin(), parts.end()};
  }
  std::vector<fs::path> files = entries_of(model);
  std::erase_if(files, [](const fs::path& file) { return file.extension() != ".safetensors"; });
  return files;
}

bool has_checkpoint(const fs::path& folder) {
  return !folder.empty() && std::ranges::any_of(entries_of(folder), is_checkpoint);
}

void remove_checkpoint(const fs::path& folder) { remove_files(folder, is_checkpoint); }

SlotLock::SlotLock(const fs::path& slot, bool wait)
    : slot_(slot),
      lock_(wait ? wait_for_lock(lock_path(slot), console_reporter())
                 : try_lock_file(lock_path(slot))) {}

SlotLock::~SlotLock() {
  if (!held()) return;
  std::error_code ignored;
  const std::vector<fs::path> files = entries_of(slot_);
  if (std::none_of(files.begin(), files.end(), is_entry) && !has_checkpoint(slot_)) {
    fs::remove(slot_ / origin_file, ignored);
  }
  os::remove_folder(slot_);
  fs::remove(lock_path(slot_), ignored);
}

void SlotLock::clear() const {
  remove_files(slot_, [](const fs::path& file) {
    return is_content(file) && !(is_checkpoint(file) && file.extension() == ".work");
  });
}

void SlotLock::remove() const {
  for (const fs::path& file : entries_of(slot_)) {
    if (is_content(file)) check_file(os::remove_file(file), "remove it", file);
  }
}

std::vector<StoredSlot> list_slots() {
  std::vector<StoredSlot> slots;
  for (const fs::path& folder : entries_of(cache_folder())) {
    if (!is_slot(folder)) continue;
    StoredSlot slot{.folder = fs::absolute(folder).lexically_normal()};
    slot.name = slot.folder.string();
    hub::best_effort([&] {
      const Origin origin = read_origin(folder);
      for (const auto& place : origin.places) slot.sources.push_back(place.second);
      if (!slot.sources.empty()) slot.name = slot.sources.back().string();
      if (!origin.name.empty()) slot.name = origin.name;
    });
    bool has_content = false;
    for (const fs::path& file : entries_of(folder)) {
      os::FileStatus status;
      if (!is_content(file) || os::entry_status(file, status)) continue;
      has_content = true;
      slot.bytes += status.size;
      slot.finished = slot.finished || is_entry(file);
    }
    slot.of_this_build = folder.string().ends_with(build_hash());
    if (has_content || !slot.sources.empty()) slots.push_back(std::move(slot));
  }
  std::ranges::sort(slots, {},
                    [](const StoredSlot& slot) { return std::tie(slot.name, slot.folder); });
  return slots;
}

std::string cache_key(const std::string& name) {
  if (name.starts_with("hf:")) return name;
  const fs::path path = fs::weakly_canonical(fs::absolute(name));
  return (path.has_filename() ? path : path.parent_path()).string();
}

CacheSlot::CacheSlot(const std::string& name, fs::path source)
    : source_(std::move(source)), key_(cache_key(name)) {
  // The label is only for people, and keeps to characters that every file system takes.
  std::string label = key_.substr(key_.find_last_of("/\\") + 1, 96);
  for (char& c : label) c = label_characters.find(c) == std::string_view::npos ? '_' : c;
  folder_ = cache_folder() / format_text("{}-{}-{}", label, short_hash(key_), build_hash());
}

fs::path CacheSlot::entry() const {
  std::string key;
  for (const std::string& stamp : source_stamps(source_)) key += stamp + '\n';
  return folder_ / (short_hash(key) + ".dw");
}

void CacheSlot::create() const {
  create_folders(folder_);
  std::vector<fs::path> paths = weight_files(source_);
  paths.push_back(source_);
  fs::perms closed = fs::perms::none;
  std::error_code ignored;
  for (const fs::path& path : paths) {
    const fs::perms mode = fs::status(path, ignored).permissions();
    if ((mode & fs::perms::group_read) == fs::perms::none) closed |= fs::perms::group_all;
    if ((mode & fs::perms::others_read) == fs::perms::none) closed |= fs::perms::others_all;
  }
  // Some file systems have no permissions.
  fs::permissions(folder_, closed, fs::perm_options::remove, ignored);
}

void CacheSlot::record_use() const {
  hub::best_effort([this] {
    const fs::path file = folder_ / origin_file;
    const std::string origin = describe_origin(source_, key_);
    if (fs::exists(file) && read_text_file(file, max_json_bytes) == origin) {
      os::touch(file);
    } else {
      replace_text_file(file, origin);
    }
  });
}

void CacheSlot::prune() const {
  std::set<fs::path> slots;
  for (fs::path path : entries_of(folder_.parent_path())) {
    if (path.extension() == ".lock") path.replace_extension();
    if (is_slot(path)) slots.insert(std::move(path));
  }
  std::vector<std::pair<std::time_t, fs::path>> other_builds;
  for (const fs::path& slot : slots) {
    hub::best_effort([&] { prune_slot(slot, false); });
    if (slot != folder_ && slot.filename().string().find(short_hash(key_)) != std::string::npos) {
      other_builds.emplace_back(last_use(slot), slot);
    }
  }
  std::sort(other_builds.rbegin(), other_builds.rend());
  for (std::size_t i = most_other_builds; i < other_builds.size(); ++i) {
    hub::best_effort([&] { prune_slot(other_builds[i].second, true); });
  }
}

}  // namespace drywood::cli
