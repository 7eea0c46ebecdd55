#include "cli/models.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/strings.hpp"
#include "cli/input.hpp"
#include "cli/interrupt.hpp"
#include "cli/mapped_files.hpp"
#include "cli/model_cache.hpp"
#include "drywood/redis.hpp"
#include "drywood/seal.hpp"
#include "format/gguf.hpp"
#include "os/process.hpp"

namespace drywood::cli {
namespace {

std::optional<Model> open_if_intact(const fs::path& entry, const ModelOptions& options) {
  watch_mapped_files({entry});
  Result<Model> model = Model::open(entry, options);
  // Options that do not suit the model are no damage.
  if (!model && Model::open(entry)) return unwrap(std::move(model));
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
  // Refuses unsuitable options before the work.
  watch_mapped_files(weight_files(source));
  unwrap(Quantizer::check_source(source, options));
  unwatch_mapped_files(weight_files(source));

  const SlotLock lock(slot.folder(), true);
  model = open_if_intact(entry, options);
  if (model) return *std::move(model);  // It was made while we waited.
  if (fs::exists(entry)) note(format_text("The cached copy of {} is damaged", name));
  slot.create();
  lock.clear();
  slot.record_use();
  // If the entry cannot be written, the fault lies with the cache's disk and not with the model.
  name_in_messages(entry, format_text("the copy of {} in {} (which DRYWOOD_CACHE sets)", name,
                                      slot.folder().parent_path().string()));
  quantize_with_progress(name, source, entry, {.threads = threads, .checkpoint = slot.folder()});
  remove_checkpoint(slot.folder());
  name_in_messages(entry, name);
  if (entry != slot.entry()) {
    fs::remove(entry);
    fail("{} changed while it was being quantized. Try again", name);
  }
  return open_watched(entry, options);
}

// A mistyped URL must not become a folder that is named after its password.
bool meant_as_url(std::string_view place) {
  return place.find(":/") != place.npos || place.starts_with("redis:") ||
         place.starts_with("rediss:") ||
         (place.find('@') != place.npos && place.find(':') < place.rfind('@'));
}

std::shared_ptr<KvStore> open_store(const std::string& place, const StoreFlags& flags) {
  if (!meant_as_url(place)) {
    DirectoryStoreOptions options;
    if (flags.size && !flags.options.read_only) {
      options = {.max_bytes = *flags.size, .force_limit = true};
    }
    return unwrap(make_directory_store(place, options));
  }
  auto store = make_redis_store(
      place, {.password = hub::environment("DRYWOOD_STORE_PASSWORD").value_or("")});
  if (!store && store.error().code == ErrorCode::invalid_argument) {
    fail_usage("--store: {}", store.error().message);
  }
  return unwrap(std::move(store));
}

// Trimmed, so that a file and a variable that was read from it hold the same secret.
std::optional<std::string> store_secret(const StoreFlags& flags) {
  if (flags.secret_file) return std::string(trimmed(read_lines(*flags.secret_file)));
  // An empty one is a secret that went missing, which must not leave the pages in the clear.
  const char* given = std::getenv("DRYWOOD_STORE_SECRET");
  return given != nullptr ? std::optional<std::string>(trimmed(given)) : std::nullopt;
}

void apply_store(const StoreFlags& flags, EngineOptions& engine) {
  if (flags.places.empty()) return;
  const std::optional<std::string> secret = store_secret(flags);
  engine.store = flags.options;
  for (const std::string& place : flags.places) {
    std::shared_ptr<KvStore> store = open_store(place, flags);
    engine.store.tiers.push_back(secret ? unwrap(make_sealed_store(store, *secret)) : store);
  }
}

bool needs_quantizing(const fs::path& path, const ComputeOptions& compute) {
  return (fs::is_directory(path) || is_gguf(path)) && !compute.use_float;
}

}  // namespace

fs::path fetch_from_hub(const std::string& name, Parts parts, bool update) {
  const auto parsed = guard([&] { return hub::HubName(name); });
  if (!parsed) throw UsageError(parsed.error().message);
  const InterruptWatcher watcher;
  const Reporter reporter = console_reporter(watcher.token());
  auto found = guard([&] {
    return update ? hub::update_snapshot(*parsed, reporter)
                  : hub::find_snapshot(*parsed, parts, reporter);
  });
  throw_if_interrupted();
  const hub::Snapshot snapshot = unwrap(std::move(found));
  name_in_messages(snapshot.folder, "hf:" + parsed->repository);
  return snapshot.gguf.empty() ? snapshot.folder : snapshot.folder / snapshot.gguf;
}

fs::path locate_model(const std::string& name, Parts parts) {
  if (name.starts_with("hf:")) return fetch_from_hub(name.substr(3), parts, false);
  std::error_code error;
  if (fs::symlink_status(name, error).type() == fs::file_type::not_found) {
    std::string repository = "ORG/NAME";
    for (const std::string_view site : {"huggingface.co/", "hf.co/"}) {
      const std::size_t at = name.find(site);
      if (at == name.npos) continue;
      repository = name.substr(at + site.size());
      for (const char* page : {"/blob/main/", "/resolve/main/"})
        replace_each(repository, page, "/");
    }
    fail("{}: no such file or folder. For a model on Hugging Face, write hf:{}", name, repository);
  }
  return name;
}

Model open_watched(const fs::path& path, ModelOptions options) {
  watch_mapped_files(weight_files(path));
  std::error_code no_file;
  const std::uintmax_t size = fs::file_size(path, no_file);
  const std::size_t memory = std::min(os::physical_memory(), os::memory_quota());
  if (!options.map && !no_file && size > memory / 4 * 3) {
    note(path.string() + " is too large to copy into memory, so it is mapped");
    options.map = true;
  }
  return unwrap(Model::open(path, options));
}

Model open_model(const std::string& name, const ComputeOptions& compute) {
  const fs::path path = locate_model(name, Parts::all);
  const ModelOptions options{
      .map = compute.map, .context = compute.context, .chat_template = compute.chat_template};
  if (needs_quantizing(path, compute)) {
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
  return needs_quantizing(path, compute) ? CacheSlot(name, path).entry() : path;
}

Tokenizer open_tokenizer(const fs::path& path) {
  watch_mapped_files({path});
  if (fs::is_directory(path) || is_gguf(path)) return unwrap(Tokenizer::open(path));
  return unwrap(Model::open(path)).tokenizer();
}

std::shared_ptr<Backend> open_backend(const ComputeOptions& compute) {
  auto backend = make_backend({.isa = compute.use_float ? "reference" : compute.isa,
                               .threads = compute.threads,
                               .log = [](LogLevel, std::string_view line) { note(line); }});
  if (!backend && backend.error().code == ErrorCode::unsupported) {
    throw UsageError(backend.error().message);
  }
  return unwrap(std::move(backend));
}

bool is_embedder(const std::string& name) {
  const fs::path path = locate_model(name, Parts::all);
  if (is_gguf(path)) return false;
  // Opening the folder of a language model can take long, so its files must give a hint first.
  if (fs::is_directory(path) && !fs::exists(path / "modules.json")) {
    const auto config = guard([&] { return read_text_file(path / "config.json", max_json_bytes); });
    if (!config || config->find("ForSequenceClassification") == config->npos) return false;
  }
  const Result<Model> model = Model::open(path);
  return model && Embedder::create(*model, {.threads = 1});
}

Embedder open_embedder(const std::string& name, const ComputeOptions& compute) {
  const std::string isa(open_backend(compute)->name());
  // A language model is refused before it is quantized.
  if (const fs::path path = locate_model(name, Parts::all); is_gguf(path)) {
    fail("{}: a GGUF file cannot embed or rerank. Give the model's Hugging Face folder", name);
  } else if (fs::is_directory(path) && !fs::exists(path / "modules.json") && !is_embedder(name)) {
    unwrap(Embedder::open(path, {.threads = 1}));
  }
  const Model model = open_model(
      name, {.use_float = compute.use_float, .map = compute.map, .threads = compute.threads});
  return unwrap(Embedder::create(model, {.threads = compute.threads, .isa = isa}));
}

std::vector<std::string> ignored_settings(const Model& model) {
  std::vector<std::string> sentences = model.info().ignored_settings;
  for (std::string& sentence : sentences) sentence = in_command_terms(sentence);
  return sentences;
}

EngineOptions engine_options(const Options& options, EngineOptions engine) {
  const ComputeOptions& compute = options.compute;
  engine.backend = open_backend(compute);
  engine.context = compute.context;
  engine.kv_memory = compute.kv_memory;
  engine.kv_type = compute.kv_type;
  engine.chunk = compute.chunk;
  engine.memory = compute.memory;
  engine.speculate = options.draft != "off";
  const bool names_model = engine.speculate && options.draft != "lookup";
  if (options.draft.empty()) fail_usage("--draft: expected off, lookup or a MODEL");
  if (names_model && compute.use_float) fail_usage("--float excludes --draft MODEL");
  // The draft model keeps its own context. If that is shorter, it drafts only within it.
  if (names_model) engine.draft_model = open_model(options.draft, {.threads = compute.threads});
  engine.health = options.health;
  if (!engine.log) {
    engine.log = [](LogLevel level, std::string_view line) {
      if (level == LogLevel::warning) note(line);
    };
  }
  apply_store(options.store, engine);
  return engine;
}

Engine start_engine(const Options& options, EngineOptions engine) {
  engine = engine_options(options, std::move(engine));
  const Model model = open_model(options.model, options.compute);
  // Otherwise each message of a chat, and each line of a batch, would fail on its own.
  if (const Constraint& constraint = options.generate.constraint) {
    unwrap(Matcher::create(model.tokenizer(), constraint));
  }
  return unwrap(Engine::create(model, engine));
}

Options with_adapter(Options options, const Model& model) {
  if (!options.lora.empty()) options.generate.adapter = unwrap(Adapter::open(model, options.lora));
  return options;
}

}  // namespace drywood::cli
