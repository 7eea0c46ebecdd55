// Computes a prompt, and publishes its pages.
#include "generation.hpp"
#include "prompt.hpp"
#include "shared_flags.hpp"

namespace drywood::cli {
namespace {

// A store that stalls fails by itself long before this.
constexpr std::chrono::hours warm_limit{1};

void warm_command(const Options& options) {
  if (options.store.places.empty()) fail<UsageError>("warm needs --store DIR or --store URL");
  if (options.store.options.read_only) fail<UsageError>("warm excludes --store-read-only");
  const std::optional<std::string> prompt = read_prompt(options);
  if (!prompt && options.system.empty()) {
    fail<UsageError>("warm needs a PROMPT, --prompt-file or --system");
  }
  Engine engine = start_engine(options);
  if (!options.raw) require_template(engine.model());
  Request request = prompt_request(options, prompt.value_or(""));
  request.options.max_tokens = 0;
  const Completion completion = engine.submit(std::move(request)).wait();
  need(completion.status);
  need(engine.flush(warm_limit));
  const StoreStats stats = engine.stats().store;
  if (stats.dropped_pages != 0) {
    fail("{} pages left the cache before the store took them. Raise --kv-memory",
         stats.dropped_pages);
  }
  Record()
      .add("prompt_tokens", completion.prompt_tokens)
      .add("cached_tokens", completion.cached_tokens)
      .add("stored_pages", stats.stored_pages)
      .print(options.json);
}

}  // namespace

void declare_warm(CLI::App& program, Options& options) {
  Declaration command(program, options, "warm", "Compute a prompt, and keep its pages in a store",
                      "drywood warm smollm2.dw --prompt-file manual.txt --store redis://cache",
                      warm_command);
  command.operand("MODEL", options.model, model_help);
  declare_prompt(command, options, "What later prompts begin with; or give only --system");
  declare_tenant(command, options.generate);
  declare_engine(command, options);
}

}  // namespace drywood::cli
