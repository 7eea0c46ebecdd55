#include "fleet.hpp"

#include <algorithm>

#include "api_error.hpp"
#include "console.hpp"
#include "failure.hpp"
#include "files.hpp"
#include "generation.hpp"
#include "models.hpp"
#include "upstreams.hpp"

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

void log_line(LogLevel level, std::string_view line) {
  if (level != LogLevel::debug) note(line);
}

}  // namespace

std::size_t most_requests(const Options& options) {
  return options.concurrency + options.serve.max_queue;
}

Fleet::Fleet(Options options) : options_(std::move(options)), router_(assemble()) {}

Router Fleet::assemble() {
  const ServeFlags& flags = options_.serve;
  options_.compute.map = flags.mmap;
  open_draft();
  RouterOptions router{.memory = flags.memory, .max_requests = most_requests(options_)};
  router.log = log_line;
  router.try_loading = true;
  if (flags.escalated_share) router.escalated_share = *flags.escalated_share;

  std::vector<EndpointOptions>& endpoints = router.endpoints;
  endpoints.reserve(flags.models.size());
  for (const std::string& given : flags.models) endpoints.push_back(add_local(given));
  for (EndpointOptions& upstream : upstream_endpoints(flags)) {
    members_[upstream.model].remote = true;
    endpoints.push_back(std::move(upstream));
  }
  if (flags.small) {
    const auto known = find_id(*flags.small);
    if (!known) endpoints.push_back(add_local(*flags.small));
    small_model_ = router.small_model = known.value_or(endpoints.back().model);
  }
  const auto local = [](const auto& item) { return item.second.tokenizer.has_value(); };
  const bool own_template = !options_.compute.chat_template.empty();
  if ((flags.memory || own_template || !options_.store.places.empty()) &&
      std::none_of(members_.begin(), members_.end(), local)) {
    fail<UsageError>(
        "--store, --memory and --chat-template need a local model. Give them to the upstreams");
  }
  const auto large = std::find_if(endpoints.begin(), endpoints.end(), [this](const auto& endpoint) {
    return endpoint.model != small_model_;
  });
  if (large == endpoints.end()) fail<UsageError>("--small needs another model beside it");
  default_model_ = large->model;
  std::rotate(endpoints.begin(), large, large + 1);  // Clients take the first that is listed.
  return need(Router::create(router));
}

void Fleet::open_draft() {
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

EngineOptions Fleet::complete_engine_options() const {
  EngineOptions engine = engine_options(options_, {.max_running = options_.concurrency,
                                                   .max_queued = most_requests(options_),
                                                   .log = log_line});
  engine.draft_model = draft_source_ ? draft_source_->open() : draft_;
  return engine;
}

EndpointOptions Fleet::add_local(const std::string& given) {
  const auto [id, source] = id_and_source(given);
  Member& member = members_[id];
  if (member.tokenizer) {
    fail<UsageError>("two models are called \"{}\". Write NAME=MODEL to name one", id);
  }
  aliases_.emplace(source, id);
  aliases_.emplace(fs::path(source).filename().string(), id);

  const EngineOptions completed = complete_engine_options();
  std::shared_ptr<const ModelSource> reloaded;
  if (options_.serve.memory) reloaded = std::make_shared<ModelSource>(source, options_.compute);
  const Model model = reloaded ? reloaded->open() : open_served_model(source, options_.compute);
  member.tokenizer = model.tokenizer();
  if (const auto found = model.chat_template(); !found) {
    member.lacks_template = true;
    note(fmt::format("\"{}\" answers only /v1/completions. {}", id, found.error().message));
  }
  if (!reloaded) return {.model = id, .engine = need(Engine::create(model, completed))};

  return {.model = id, .load = [this, reloaded]() -> Result<Engine> {
            try {
              return Engine::create(reloaded->open(), complete_engine_options());
            } catch (const std::exception& error) {
              return Error{ErrorCode::unavailable, error.what()};
            }
          }};
}

RouterStats Fleet::stats() const { return need(router_.stats()); }

std::optional<std::string> Fleet::find_id(const std::string& name) const {
  if (members_.contains(name)) return name;
  const auto alias = aliases_.find(name);
  return alias == aliases_.end() ? std::nullopt : std::optional(alias->second);
}

std::string Fleet::model_id(const std::string& name) const {
  if (name.empty()) return default_model_;
  if (auto id = find_id(name)) return *std::move(id);
  std::string ids;
  for (const auto& [id, member] : members_) ids += (ids.empty() ? "" : ", ") + id;
  throw ApiError(404, "model_not_found",
                 fmt::format("there is no model \"{:.200}\"; the models are {}", name, ids),
                 "model");
}

bool Fleet::may_answer(const std::string& id, const RouteOptions& route) const {
  const RequestClass kind = small_model_.empty() ? RequestClass::core : route.request_class;
  return (id == route.model && kind != RequestClass::non_core) ||
         (id == small_model_ && kind != RequestClass::core);
}

void Fleet::require_templates(const RouteOptions& route) const {
  for (const auto& [id, member] : members_) {
    if (!member.lacks_template || !may_answer(id, route)) continue;
    throw ApiError(400, "unsupported",
                   fmt::format("request: messages: \"{}\" has no usable chat template. Send a "
                               "prompt to /v1/completions",
                               id),
                   "messages");
  }
}

void Fleet::require_tokenizers(const RouteOptions& route) const {
  for (const ModelStatus& model : stats().models) {
    if (!may_answer(model.name, route)) continue;
    const Member& member = members_.at(model.name);
    if (member.tokenizer && (!member.remote || !model.info.fingerprint.empty())) continue;
    throw ApiError(400, "unsupported",
                   fmt::format("request: logprobs: this gateway cannot spell the tokens of \"{}\". "
                               "Ask for return_tokens instead",
                               model.name),
                   "logprobs");
  }
}

std::optional<Tokenizer> Fleet::tokenizer(const std::string& model) const {
  const auto member = members_.find(model);
  return member == members_.end() ? std::nullopt : member->second.tokenizer;
}

}  // namespace drywood::cli
