#include "models.hpp"

#include <sys/stat.h>

#include <set>

#include "console.hpp"
#include "digest.hpp"
#include "failure.hpp"
#include "files.hpp"
#include "gguf.hpp"
#include "interrupt.hpp"

namespace drywood::cli {
namespace {

std::string short_hash(std::string_view text) {
  return Digest::sha256().add(text).hex().substr(0, 24);
}

/// Changes whenever the file does. The inode and change time catch copies that keep the date.
std::string file_stamp(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return {};
  std::error_code ignored;
  return fmt::format(
      "{} {} {} {}", status.st_size, status.st_ino, status.st_ctime,
      static_cast<std::int64_t>(fs::last_write_time(path, ignored).time_since_epoch().count()));
}

std::set<std::string> source_stamps(const fs::path& source) {
  std::set<std::string> stamps;
  if (!fs::is_directory(source)) {
    for (const std::string& part : gguf_part_names(source)) stamps.insert(file_stamp(part));
    return stamps;
  }
  for (const fs::path& file : fs::directory_iterator(source)) {
    const fs::path kind = file.extension();
    if (kind != ".safetensors" && kind != ".json" && kind != ".jinja") continue;
    stamps.insert(file.filename().string() + '/' + file_stamp(file));
  }
  stamps.insert(file_stamp(source / tool_template_file));
  return stamps;
}

/// The name for `source` as this build quantizes it. Two builds of one version may differ.
std::string cache_entry_name(const fs::path& source) {
  std::string key = std::string(version()) + " " + file_stamp("/proc/self/exe");
  for (const std::string& stamp : source_stamps(source)) key += '\n' + stamp;
  return short_hash(key) + ".dw";
}

/// Each source has a folder of its own in the cache, which holds its one current entry.
fs::path cache_slot(const std::string& name) {
  const auto chosen = environment_path("DRYWOOD_CACHE");
  const fs::path source = name.starts_with("hf:") ? fs::path(name) : fs::canonical(name);
  return (chosen ? *chosen : user_cache_folder() / "drywood") /
         fmt::format("{}-{}", source.filename().string().substr(0, 96),
                     short_hash(source.string()));
}

/// The sole right to change a slot. It leaves behind neither its lock file nor an empty slot.
class SlotLock {
 public:
  explicit SlotLock(const fs::path& slot)
      : slot_(slot), lock_file_(slot.string() + ".lock"), lock_(lock_file_) {}
  SlotLock(const SlotLock&) = delete;
  SlotLock& operator=(const SlotLock&) = delete;
  ~SlotLock() {
    std::error_code ignored;
    fs::remove(slot_, ignored);  // Fails unless it is empty.
    fs::remove(lock_file_, ignored);
  }

 private:
  fs::path slot_;
  fs::path lock_file_;
  FileLock lock_;
};

std::optional<Model> open_if_intact(const fs::path& entry, const ModelOptions& options) {
  Result<Model> model = Model::open(entry, options);
  // Options that do not suit the model are no damage.
  if (!model && Model::open(entry)) return need(std::move(model));
  if (!model || !model->verify()) return std::nullopt;
  return *std::move(model);
}

Model open_through_cache(const std::string& name, const fs::path& source, std::size_t threads,
                         const ModelOptions& options) {
  const fs::path slot = cache_slot(name);
  const fs::path entry = slot / cache_entry_name(source);
  if (auto model = open_if_intact(entry, options)) return *std::move(model);
  // Refuses unsuitable options before the work. To open a GGUF file would decode all its weights.
  if (fs::is_directory(source)) need(Model::open(source, options));

  const SlotLock lock(slot);
  if (auto model = open_if_intact(entry, options))
    return *std::move(model);  // Made while we waited.
  if (fs::exists(entry)) note(fmt::format("{} is damaged, and is made again", entry.string()));
  make_folders(slot);
  // A process that has an old entry mapped keeps its content.
  for (const fs::path& old : fs::directory_iterator(slot)) fs::remove(old);
  quantize_with_progress(name, source, entry, {.threads = threads});
  if (entry.filename() != cache_entry_name(source)) {
    fs::remove(entry);
    fail("{} changed while it was being quantized. Try again", source.string());
  }
  return need(Model::open(entry, options));
}

}  // namespace

fs::path locate_model(const std::string& name, Parts parts) {
  if (name.starts_with("hf:")) return find_snapshot(name.substr(3), parts);
  std::error_code error;
  if (fs::symlink_status(name, error).type() == fs::file_type::not_found) {
    fail("{}: no such file or folder. For a model on Hugging Face, write hf:ORG/NAME", name);
  }
  return name;
}

QuantizeReport quantize_with_progress(const std::string& name, const fs::path& source,
                                      const fs::path& output, QuantizeOptions options) {
  const InterruptScope scope;
  std::optional<ProgressBar> bar(std::in_place, "Quantizing " + name);
  options.progress = [&bar](const Progress& progress) {
    bar->update(progress.done, progress.total);
    return !interrupted();
  };
  Result<QuantizeReport> report = Quantizer(std::move(options)).run(source, output);
  throw_if_interrupted();
  bar.reset();
  if (report) note_import(*report);
  return need(std::move(report));
}

Model open_model(const std::string& name, const ComputeOptions& compute) {
  const fs::path path = locate_model(name, Parts::all);
  const ModelOptions options{.context = compute.context, .chat_template = compute.chat_template};
  if ((fs::is_directory(path) || is_gguf_file(path)) && !compute.use_float) {
    return open_through_cache(name, path, compute.threads, options);
  }
  Model model = need(Model::open(path, options));
  if (compute.use_float && model.info().quantized) {
    fail("{} is quantized. --float needs a Hugging Face folder, a GGUF file or hf:ORG/NAME", name);
  }
  return model;
}

std::shared_ptr<Backend> open_backend(const ComputeOptions& compute) {
  auto backend = make_backend({.isa = compute.use_float ? "reference" : compute.isa,
                               .threads = compute.threads,
                               .log = [](LogLevel, std::string_view line) { note(line); }});
  if (!backend && backend.error().code == ErrorCode::unsupported) {
    throw UsageError(backend.error().message);
  }
  return need(std::move(backend));
}

const char* kv_type_name(KvType type) {
  return type == KvType::int8 ? "int8" : type == KvType::f16 ? "f16" : "f32";
}

}  // namespace drywood::cli
