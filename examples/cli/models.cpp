#include "models.hpp"

#include "console.hpp"
#include "failure.hpp"
#include "files.hpp"
#include "gguf.hpp"
#include "interrupt.hpp"
#include "mapped_files.hpp"
#include "model_cache.hpp"

namespace drywood::cli {
namespace {

std::optional<Model> open_if_intact(const fs::path& entry, const ModelOptions& options) {
  watch_mapped_files({entry});
  Result<Model> model = Model::open(entry, options);
  // Options that do not suit the model are no damage.
  if (!model && Model::open(entry)) return need(std::move(model));
  if (model && model->verify()) return *std::move(model);
  unwatch_mapped_files({entry});
  return std::nullopt;
}

Model open_through_cache(const std::string& name, const fs::path& source, std::size_t threads,
                         const ModelOptions& options) {
  const CacheSlot slot(name, source);
  const fs::path entry = slot.entry();
  name_in_messages(entry, name);
  std::optional<Model> model = open_if_intact(entry, options);
  if (model) slot.record_use();
  slot.prune();
  if (model) return *std::move(model);
  // Refuses unsuitable options before the work. To open a GGUF file would decode all its weights.
  if (fs::is_directory(source)) {
    open_watched(source, options);
    unwatch_mapped_files(weight_files(source));
  }

  const SlotLock lock(slot.folder());
  model = open_if_intact(entry, options);
  if (model) return *std::move(model);  // It was made while we waited.
  if (fs::exists(entry)) note(fmt::format("The cached copy of {} is damaged", name));
  slot.create();
  lock.clear();
  slot.record_use();
  // If the entry cannot be written, the fault lies with the cache's disk and not with the model.
  name_in_messages(entry, fmt::format("the copy of {} in {} (which DRYWOOD_CACHE sets)", name,
                                      slot.folder().parent_path().string()));
  quantize_with_progress(name, source, entry, {.threads = threads});
  name_in_messages(entry, name);
  if (entry != slot.entry()) {
    fs::remove(entry);
    fail("{} changed while it was being quantized. Try again", name);
  }
  return open_watched(entry, options);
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

Model open_watched(const fs::path& path, const ModelOptions& options) {
  watch_mapped_files(weight_files(path));
  return need(Model::open(path, options));
}

QuantizeReport quantize_with_progress(const std::string& name, const fs::path& source,
                                      const fs::path& output, QuantizeOptions options) {
  std::vector<fs::path> inputs = weight_files(source);
  std::error_code ignored;
  remove_partials_on_exit(
      fs::weakly_canonical(fs::absolute(output, ignored), ignored).parent_path());
  if (!options.checkpoint.empty()) {
    remove_partials_on_exit(options.checkpoint);
    inputs.push_back(options.checkpoint / "drywood-checkpoint.model");
  }
  watch_mapped_files(inputs);
  const InterruptScope scope;
  std::optional<ProgressBar> bar(std::in_place, "Quantizing " + name);
  options.progress = [&bar](const Progress& progress) {
    // The quantizer reports after it has read the source and before it puts the output in place.
    exit_if_mapped_file_changed();
    bar->update(progress.done, progress.total);
    return !interrupted();
  };
  Result<QuantizeReport> report = Quantizer(std::move(options)).run(source, output);
  throw_if_interrupted();
  bar.reset();
  if (!report) need(Status(report.error()));
  unwatch_mapped_files(inputs);
  note_import(*report);
  return *std::move(report);
}

Model open_model(const std::string& name, const ComputeOptions& compute) {
  const fs::path path = locate_model(name, Parts::all);
  const ModelOptions options{
      .map = compute.map, .context = compute.context, .chat_template = compute.chat_template};
  if ((fs::is_directory(path) || is_gguf_file(path)) && !compute.use_float) {
    return open_through_cache(name, path, compute.threads, options);
  }
  Model model = open_watched(path, options);
  if (compute.use_float && model.info().quantized) {
    fail("{} is quantized. --float needs a Hugging Face folder, a GGUF file or hf:ORG/NAME", name);
  }
  return model;
}

fs::path opened_path(const std::string& name, const ComputeOptions& compute) {
  const fs::path path = locate_model(name, Parts::all);
  const bool cached = (fs::is_directory(path) || is_gguf_file(path)) && !compute.use_float;
  return cached ? CacheSlot(name, path).entry() : path;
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

std::vector<std::string> ignored_settings(const Model& model) {
  std::vector<std::string> sentences = model.info().ignored_settings;
  for (std::string& sentence : sentences) sentence = in_command_terms(sentence);
  return sentences;
}

const char* kv_type_name(KvType type) {
  return type == KvType::int8 ? "int8" : type == KvType::f16 ? "f16" : "f32";
}

}  // namespace drywood::cli
