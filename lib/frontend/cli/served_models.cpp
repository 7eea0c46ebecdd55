#include "cli/served_models.hpp"

#include <set>

#include "base/strings.hpp"
#include "cli/input.hpp"
#include "cli/models.hpp"
#include "drywood/http.hpp"
#include "os/program.hpp"
#include "server/authenticator.hpp"

namespace drywood::cli {
namespace {

/// The id and the MODEL of "[NAME=]MODEL".
std::pair<std::string, std::string> id_and_source(const std::string& given) {
  const std::size_t equals = given.find('=');
  std::error_code ignored;
  const bool plainly_a_model = given.starts_with("hf:") || given.find_first_of("=./") == 0;
  if (equals != std::string::npos && !plainly_a_model && !fs::exists(given, ignored)) {
    return {given.substr(0, equals), given.substr(equals + 1)};
  }
  if (given.starts_with("hf:")) return {given.substr(3), given};
  fs::path path = fs::absolute(given, ignored).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  const bool typed = path.extension() == ".dw" || path.extension() == ".gguf";
  return {(typed ? path.stem() : path.filename()).string(), given};
}

[[noreturn]] void fail_on_name_clash(const std::string& id) {
  fail_usage("two models are called \"{}\". Write NAME=MODEL to name one", id);
}

void log_line(LogLevel level, std::string_view line) {
  if (level != LogLevel::debug) note(line);
}

/// One for each upstream. Empty for none.
std::vector<std::string> upstream_keys(const ServeFlags& flags) {
  const std::size_t count = flags.upstreams.size();
  std::vector<std::string> keys(1);
  if (flags.upstream_key_file) keys = read_keys(*flags.upstream_key_file);
  if (keys.size() != 1 && keys.size() != count) {
    fail("{}: expected one key, or one for each of the {} upstreams, found {}",
         flags.upstream_key_file.value_or(""), count, keys.size());
  }
  keys.resize(count, std::string(keys.front()));
  return keys;
}

/// One for each model of each server. It asks the servers whose flags name no model.
/// Messages count the flags instead of quoting them, because a URL may hold a password.
std::vector<EndpointOptions> upstream_endpoints(const ServeFlags& flags,
                                                server::ModelRegistry& registry) {
  const std::vector<std::string> keys = upstream_keys(flags);
  std::vector<EndpointOptions> endpoints;
  for (std::size_t i = 0; i < flags.upstreams.size(); ++i) {
    const HttpOptions options{.api_key = keys[i], .ca_file = flags.upstream_ca_file};
    const std::string& given = flags.upstreams[i];
    const std::size_t equals = given.find('=');
    const bool named = equals < given.find("://");
    const std::string url = named ? given.substr(equals + 1) : given;
    const auto add = [&](const std::string& model) {
      auto endpoint = make_http_endpoint(url, model, options);
      if (!endpoint) fail_usage("--upstream number {}: {}", i + 1, endpoint.error().message);
      endpoints.push_back(*std::move(endpoint));
      auto& upstreams = registry.models[model].upstreams;
      if (!upstreams) upstreams = std::make_unique<server::Upstreams>();
      upstreams->add(url, options);
    };
    if (named) {
      add(given.substr(0, equals));
      continue;
    }
    const auto models = list_http_models(url, options);
    if (!models && models.error().code == ErrorCode::invalid_argument) {
      fail_usage("--upstream number {}: {}", i + 1, models.error().message);
    }
    if (!models || models->empty()) {
      fail("--upstream number {}: {}. Write NAME=URL to start without asking for its models", i + 1,
           models ? "it lists no models" : models.error().message);
    }
    for (const std::string& model : *models) add(model);
  }
  return endpoints;
}

/// A float model has no fingerprint, so the sizes and times of its files stand for one.
std::string identity_of(const Model& model, const fs::path& path) {
  if (model.info().quantized) return model.info().fingerprint;
  std::set<fs::path> files{path};
  if (fs::is_directory(path)) files = {fs::directory_iterator(path), fs::directory_iterator()};
  std::string identity;
  for (const fs::path& file : files) {
    if (!fs::is_regular_file(file)) continue;
    const auto time = fs::last_write_time(file).time_since_epoch().count();
    identity += format_text("{} {} ", fs::file_size(file), static_cast<std::int64_t>(time));
  }
  return identity;
}

/// Opens a model for good. Unless it is to be mapped, this reads it into memory and verifies it, so
/// that a file that is still being written shows now.
Model open_served_model(const std::string& name, const ComputeOptions& compute) {
  Model model = open_model(name, compute);
  if (!compute.map && model.info().quantized) unwrap(model.verify());
  return model;
}

/// A model that is unloaded and loaded again. Unless `compute.map` is set, a quantized one is
/// loaded from a copy on disk that has no name, and so cannot be overwritten or left behind.
class ModelSource {
 public:
  ModelSource(const std::string& name, ComputeOptions compute)
      : name_(name), compute_(std::move(compute)) {
    const Model model = open_served_model(name, compute_);
    path_ = opened_path(name, compute_).string();
    identity_ = identity_of(model, path_);
    if (compute_.map || !model.info().quantized) return;
    copy_file();
    compute_.map = true;
    if (!open().verify()) fail("{} changed while it was being read. Try again", name);
  }

  /// The model as it was at the start. Fails if there is no copy and its files have changed.
  Model open() const {
    Model model = open_model(path_, compute_);
    if (identity_of(model, path_) != identity_) {
      fail("{} has changed since the server started. Put it back, or restart the server", name_);
    }
    return model;
  }

 private:
  void copy_file() {
    const auto chosen = hub::environment_path("TMPDIR");
    const fs::path folder = chosen ? *chosen : os::temporary_folder();
    const auto require = [&](std::error_code error) {
      if (!error) return;
      fail("cannot keep a copy of {} in {}: {}. Set TMPDIR to another folder, or give --mmap",
           name_, folder.string(), error.message());
    };
    fs::path copied;
    require(copy_.create_temporary(folder, copied));
    read_pieces(path_, [&](std::string_view piece) { require(copy_.write(piece)); });
    path_ = copied.string();
  }

  std::string name_;
  ComputeOptions compute_;
  std::string path_;
  os::Stream copy_;
  std::string identity_;
};

/// A router that loads models on demand keeps this alive.
class RouterBuilder : public std::enable_shared_from_this<RouterBuilder> {
 public:
  RouterBuilder(Options options, server::ModelRegistry& registry)
      : options_(std::move(options)), registry_(registry) {}

  std::optional<Router> assemble() {
    const ServeFlags& flags = options_.serve;
    options_.compute.map = flags.mmap;
    open_draft();
    RouterOptions router{.memory = flags.memory,
                         .max_requests = options_.serve.server.max_requests};
    router.log = log_line;
    router.try_loading = true;
    if (flags.escalated_share) router.escalated_share = *flags.escalated_share;

    std::vector<EndpointOptions>& endpoints = router.endpoints;
    endpoints.reserve(flags.models.size());
    for (const std::string& given : flags.models) {
      if (!add_embedder(given)) endpoints.push_back(add_local(given));
    }
    for (EndpointOptions& upstream : upstream_endpoints(flags, registry_)) {
      endpoints.push_back(std::move(upstream));
    }
    if (flags.small) {
      const auto known = registry_.find_id(*flags.small);
      if (!known) endpoints.push_back(add_local(*flags.small));
      registry_.small_model = router.small_model = known.value_or(endpoints.back().model);
    }
    registry_.any_name = flags.any_model;
    for (const server::ServedEmbedder& served : registry_.embedders) {
      if (registry_.models.contains(served.id)) fail_on_name_clash(served.id);
    }
    if (!flags.adapters.empty() && registry_.adapters.empty())
      fail_usage("--lora needs a local language model");
    for (const auto& [id, served] : registry_.adapters) {
      if (registry_.models.contains(id) || registry_.find_embedder(id) != nullptr)
        fail_adapter_name(id);
    }
    const auto local = [](const auto& item) { return item.second.local.has_value(); };
    const bool own_template = !options_.compute.chat_template.empty();
    if ((flags.memory || own_template || !options_.store.places.empty()) &&
        std::none_of(registry_.models.begin(), registry_.models.end(), local)) {
      fail_usage(
          "--store, --memory and --chat-template need a local model. Give them to the upstreams");
    }
    if (endpoints.empty()) return std::nullopt;
    const auto large = std::find_if(
        endpoints.begin(), endpoints.end(),
        [this](const auto& endpoint) { return endpoint.model != registry_.small_model; });
    if (large == endpoints.end()) fail_usage("--small needs another model beside it");
    registry_.default_model = large->model;
    std::rotate(endpoints.begin(), large, large + 1);  // Clients take the first that is listed.
    return unwrap(Router::create(router));
  }

 private:
  void open_draft() {
    const std::string& name = options_.draft;
    // `engine_options` refuses the last two.
    if (name == "off" || name == "lookup" || name.empty() || options_.compute.use_float) return;
    const ComputeOptions compute{.map = options_.compute.map, .threads = options_.compute.threads};
    if (options_.serve.memory) {
      draft_source_.emplace(name, compute);
    } else {
      draft_ = open_served_model(name, compute);
    }
    options_.draft = "lookup";
  }

  EngineOptions complete_engine_options() const {
    EngineOptions engine =
        engine_options(options_, {.max_running = options_.concurrency,
                                  .max_queued = options_.serve.server.max_requests,
                                  .log = log_line});
    engine.draft_model = draft_source_ ? draft_source_->open() : draft_;
    return engine;
  }

  /// Such a model is small, and stays loaded. Returns false for a model of another kind.
  bool add_embedder(const std::string& given) {
    const auto [id, source] = id_and_source(given);
    if (!is_embedder(source)) return false;
    for (const server::ServedEmbedder& other : registry_.embedders) {
      if (other.id == id) fail_on_name_clash(id);
    }
    const Embedder embedder = open_embedder(source, options_.compute);
    if (embedder.model().info().quantized) unwrap(embedder.model().verify());
    registry_.embedders.push_back({id, {source, fs::path(source).filename().string()}, embedder});
    return true;
  }

  void add_adapters(const std::string& base, const Model& model) {
    if (!options_.serve.adapters.empty() && options_.serve.memory && !model.info().quantized) {
      fail_usage("--lora with --memory needs a quantized model. Leave out --float");
    }
    for (const std::string& given : options_.serve.adapters) {
      const auto [id, folder] = id_and_source(given);
      const server::ServedAdapter served{base, unwrap(Adapter::open(model, folder))};
      if (id.empty() || !registry_.adapters.emplace(id, served).second) fail_adapter_name(id);
    }
  }

  [[noreturn]] static void fail_adapter_name(const std::string& id) {
    fail_usage("--lora: the name \"{}\" is not free. Write NAME=FOLDER to give another", id);
  }

  EndpointOptions add_local(const std::string& given) {
    const auto [id, source] = id_and_source(given);
    server::ServedModel& member = registry_.models[id];
    if (member.local) fail_on_name_clash(id);
    registry_.aliases.emplace(source, id);
    registry_.aliases.emplace(fs::path(source).filename().string(), id);

    const EngineOptions completed = complete_engine_options();
    std::shared_ptr<const ModelSource> reloaded;
    if (options_.serve.memory) reloaded = std::make_shared<ModelSource>(source, options_.compute);
    const Model model = reloaded ? reloaded->open() : open_served_model(source, options_.compute);
    member.local.emplace(model);
    if (registry_.models.size() == 1) add_adapters(id, model);
    if (const auto found = model.chat_template(); !found) {
      note(format_text("\"{}\" answers only /v1/completions. {}", id, found.error().message));
    }
    if (!reloaded) return {.model = id, .engine = unwrap(Engine::create(model, completed))};

    return {.model = id, .load = [self = shared_from_this(), reloaded]() -> Result<Engine> {
              auto parts = guard(
                  [&] { return std::pair(reloaded->open(), self->complete_engine_options()); });
              if (!parts) return Error{ErrorCode::unavailable, parts.error().message};
              return Engine::create(parts->first, parts->second);
            }};
  }

  Options options_;  ///< Without --draft MODEL, which is one of the next two.
  std::optional<Model> draft_;
  std::optional<ModelSource> draft_source_;  ///< With --memory.
  server::ModelRegistry& registry_;
};

}  // namespace

void check_key(std::string_view key, std::string_view origin) {
  if (server::is_header_word(key, 1024)) return;
  fail("{}expected a key of 1 to 1024 ASCII characters, with no space or '%'", origin);
}

std::vector<std::string> read_keys(const std::string& path) {
  std::vector<std::string> keys;
  LineReader reader(path);
  while (const std::optional<Line> line = reader.next()) {
    const std::string_view text = trimmed(line->text);
    if (text.starts_with('#')) continue;
    // A key may itself have a '#' inside it.
    keys.emplace_back(trimmed(text.substr(0, std::min(text.find(" #"), text.find("\t#")))));
    check_key(keys.back(), format_text("{} line {}: ", path, line->number));
  }
  if (keys.empty()) fail("{}: expected a key on each line, found none", path);
  return keys;
}

std::optional<Router> open_served_models(const Options& options, server::ModelRegistry& registry) {
  return std::make_shared<RouterBuilder>(options, registry)->assemble();
}

}  // namespace drywood::cli
