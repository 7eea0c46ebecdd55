// The commands, and what the command line can tell them. docs/command.md is their manual.
#pragma once

#include "cli/console.hpp"
#include "drywood/embedder.hpp"
#include "drywood/engine.hpp"
#include "drywood/quantizer.hpp"
#include "profile/cost.hpp"
#include "server/options.hpp"

namespace CLI {
class App;
}

namespace drywood::cli {

/// How a model is run.
struct ComputeOptions {
  bool use_float = false;
  bool map = true;  ///< As `ModelOptions::map`.
  std::size_t threads = 0;
  std::string isa{};
  std::size_t chunk = 0;
  std::optional<std::size_t> context{};
  std::optional<std::size_t> kv_memory{};
  std::optional<KvType> kv_type{};
  std::optional<std::size_t> memory{};
  std::string chat_template{};  ///< The text of the file that --chat-template names.
};

struct StoreFlags {
  std::vector<std::string> places{};  ///< Folders and URLs. A URL may hold a password.
  std::optional<std::string> secret_file{};
  std::optional<std::uint64_t> size{};  ///< Of each folder.
  StoreOptions options{};               ///< Without the tiers.
};

struct ServeFlags {
  server::ServerOptions server{};
  std::size_t port = 8080;
  std::size_t max_queue = 256;
  std::optional<std::string> api_key_file{};
  std::vector<std::string> models{};
  std::vector<std::string> adapters{};
  std::optional<std::string> small{};
  std::vector<std::string> upstreams{};
  std::optional<std::string> upstream_key_file{};
  std::string upstream_ca_file{};
  std::optional<double> escalated_share{};
  std::optional<std::size_t> memory{};  ///< For all the models together.
  bool mmap = false;
  bool any_model = false;
};

struct Options {
  std::string model{};
  bool json = false;
  ComputeOptions compute{};
  GenerateOptions generate{};
  std::string lora{};  ///< `with_adapter` opens it.

  // quantize
  std::string output{};
  QuantizeOptions quantize{};
  std::optional<Effort> effort{};

  // run, batch, serve and warm
  std::string draft = "lookup";
  HealthOptions health{};
  StoreFlags store{};

  // run
  std::optional<std::string> prompt{};
  std::optional<std::string> prompt_file{};
  std::string system{};
  bool raw = false;
  std::vector<Tool> tools{};
  std::optional<fs::path> history{};

  // score
  std::vector<std::string> choices{};

  // embed and rerank
  EmbedOptions embed{};

  // batch, embed and rerank
  std::string requests{};
  std::size_t concurrency = EngineOptions{}.max_running;

  // eval
  std::string text{};
  std::optional<std::size_t> chunks{};
  std::optional<std::string> against{};

  // bench
  std::size_t prompt_tokens = 512;
  std::size_t generate_tokens = 128;
  std::size_t depth = 0;
  std::size_t streams = 1;
  std::size_t repeat = 3;
  bool shared = false;
  bool unfused = false;

  profile::ProfileOptions profile{};
  ServeFlags serve{};

  // info
  bool verify = false;
  bool show_path = false;

  // cache remove
  bool keep_download = false;
  bool dry_run = false;

  // completion
  std::string_view script{};
};

void pull_command(const Options& options);
void quantize_command(const Options& options);
void run_command(const Options& options);
void batch_command(const Options& options);
void eval_command(const Options& options);
void bench_command(const Options& options);
void profile_command(const Options& options);
void tokenize_command(const Options& options);
void template_command(const Options& options);
void info_command(const Options& options);

/// The MODELs that have been downloaded.
std::vector<std::string> cached_models();

void declare_cache(CLI::App& program, Options& options);
void declare_completion(CLI::App& program, Options& options);
void declare_embed(CLI::App& program, Options& options);
void declare_rerank(CLI::App& program, Options& options);
void declare_match(CLI::App& program, Options& options);
void declare_score(CLI::App& program, Options& options);
void declare_serve(CLI::App& program, Options& options);
void declare_warm(CLI::App& program, Options& options);

}  // namespace drywood::cli
