// The commands, and what the command line can tell them. docs/command.md is their manual.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "drywood/engine.hpp"
#include "drywood/model.hpp"
#include "drywood/quantizer.hpp"
#include "health_flags.hpp"
#include "serve/flags.hpp"
#include "store_flags.hpp"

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

struct ProfileOptions {
  std::optional<std::string> html{};
  std::optional<std::string> requests{};
  std::optional<float> rate{};
  std::optional<std::size_t> count{};
  std::optional<std::size_t> prompt_tokens{};
  std::size_t generate_tokens = 64;
  std::size_t first_token_ms = 2000;
  std::size_t gap_ms = 100;
  std::size_t rounds = 5;
};

struct Options {
  std::string model{};
  bool json = false;
  ComputeOptions compute{};
  GenerateOptions generate{};

  // quantize
  std::string output{};
  QuantizeOptions quantize{};
  std::optional<Effort> effort{};

  // run, batch, serve and warm
  std::string draft = "lookup";
  HealthFlags health{};
  StoreFlags store{};

  // run
  std::optional<std::string> prompt{};
  std::optional<std::string> prompt_file{};
  std::string system{};
  bool raw = false;

  // batch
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

  ProfileOptions profile{};
  ServeFlags serve{};

  // info
  bool verify = false;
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

void declare_serve(CLI::App& program, Options& options);
void declare_warm(CLI::App& program, Options& options);

/// Parses the command line, and does what it asks.
void dispatch(int argc, const char* const* argv);

}  // namespace drywood::cli
