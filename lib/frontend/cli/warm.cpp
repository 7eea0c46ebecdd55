// Computes a prompt, and publishes its pages.
#include "cli/models.hpp"
#include "cli/shared_flags.hpp"

namespace drywood::cli {
namespace {

// A store that stalls fails by itself long before this.
constexpr std::chrono::hours warm_limit{1};

/// Seems empty, so that the engine computes and writes every page. Fetching would pass over the
/// early pages of a sliding window, and would renew no expiry.
class WriteOnlyStore final : public KvStore {
 public:
  explicit WriteOnlyStore(std::shared_ptr<KvStore> store) : store_(std::move(store)) {}

  std::string description() const override { return store_->description(); }
  Status find(std::span<const std::string_view>, std::span<bool>, const std::stop_token&) override {
    return {};
  }
  Status get(std::span<const std::string_view>, std::size_t, const Receiver&,
             const std::stop_token&) override {
    return {};
  }
  Status put(std::span<const Entry> entries, const std::stop_token& stop) override {
    for (const Entry& entry : entries) written_.emplace_back(entry.name);
    return store_->put(entries, stop);
  }

  /// A store that is too small makes room for the last pages with the first. Call after a flush.
  void require_all_kept() const {
    const std::vector<std::string_view> names(written_.begin(), written_.end());
    const auto found = std::make_unique<bool[]>(names.size());
    unwrap(store_->find(names, {found.get(), names.size()}, {}));
    const auto lost = std::count(found.get(), found.get() + names.size(), false);
    if (lost == 0) return;
    fail("the store {} has already dropped {} of the {} pages. Give it more room", description(),
         lost, names.size());
  }

 private:
  std::shared_ptr<KvStore> store_;
  std::vector<std::string> written_;
};

void warm_command(const Options& options) {
  if (options.store.places.empty()) fail_usage("warm needs --store DIR or --store URL");
  const std::optional<std::string> prompt = read_prompt(options);
  if (!prompt && options.system.empty()) {
    fail_usage("warm needs a PROMPT, --prompt-file or --system");
  }
  EngineOptions settings = engine_options(options, {});
  std::vector<std::shared_ptr<WriteOnlyStore>> stores;
  for (std::shared_ptr<KvStore>& tier : settings.store.tiers) {
    tier = stores.emplace_back(std::make_shared<WriteOnlyStore>(tier));
  }
  Engine engine = unwrap(Engine::create(open_model(options.model, options.compute), settings));
  if (!options.raw) require_template(engine.model());
  const bool hinted = note_ignored_stdin(options);
  Request request = prompt_request(with_adapter(options, engine.model()), prompt.value_or(""));
  request.options.max_tokens = 0;
  const Completion completion = engine.submit(std::move(request)).wait();
  unwrap(completion.status);
  unwrap(engine.flush(warm_limit));
  const StoreStats stats = engine.stats().store;
  if (stats.dropped_pages != 0) {
    fail("{} pages left the cache before the store took them. Raise --kv-memory",
         stats.dropped_pages);
  }
  for (const auto& store : stores) store->require_all_kept();
  if (!hinted) note_ignored_stdin(options);
  print_record(
      Json().add("prompt_tokens", completion.prompt_tokens).add("stored_pages", stats.stored_pages),
      options.json);
}

}  // namespace

void declare_warm(CLI::App& program, Options& options) {
  Declaration command(program, options, "warm", "Compute a prompt, and keep its pages in a store",
                      "drywood warm smollm2.dw --prompt-file manual.txt --store redis://cache",
                      warm_command);
  command.operand("MODEL", options.model, model_help);
  declare_prompt(command, options, "What later prompts begin with; or give only --system");
  declare_tenant_and_adapter(command, options);
  declare_engine(command, options);
  for (const char* flag : {"--draft", "--float", "--store-read-only"}) command.withdraw(flag);
}

}  // namespace drywood::cli
