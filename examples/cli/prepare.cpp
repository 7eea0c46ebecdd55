// The commands that get a model ready: pull and quantize.
#include "commands.hpp"
#include "console.hpp"
#include "failure.hpp"
#include "files.hpp"
#include "gguf.hpp"
#include "json.hpp"
#include "models.hpp"

namespace drywood::cli {

void pull_command(const Options& options) {
  const std::string& name = options.model;
  const fs::path path = update_snapshot(name.substr(name.starts_with("hf:") ? 3 : 0));
  if (!options.json) return print(path.string() + '\n');
  Record().add(fs::is_directory(path) ? "folder" : "file", path.string()).print(true);
}

void quantize_command(const Options& options) {
  const fs::path output = options.output;
  if (output.extension() == ".safetensors" || output.extension() == ".json" ||
      output.extension() == ".gguf") {
    fail<UsageError>("{}: that could replace a source file. End the name in .dw", options.output);
  }
  QuantizeOptions quantize = options.quantize;
  quantize.threads = options.compute.threads;
  const QuantizeReport report = quantize_with_progress(
      options.model, locate_model(options.model, Parts::all), output, quantize);
  Record record;
  record.add("bytes", report.bytes)
      .add("parameters", report.parameters)
      .add("bits_per_weight", report.bits_per_weight);
  add_import(record, report, options.json);
  record.print(options.json);
}

}  // namespace drywood::cli
