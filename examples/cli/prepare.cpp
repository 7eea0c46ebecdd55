// The commands that get a model ready: pull and quantize.
#include "commands.hpp"
#include "console.hpp"
#include "failure.hpp"
#include "files.hpp"
#include "gguf.hpp"
#include "json.hpp"
#include "models.hpp"

namespace drywood::cli {
namespace {

Effort choose_effort(const Options& options) {
  const QuantizeOptions& given = options.quantize;
  const bool calibrates = !given.text.empty() || given.text_tokens != 0 || given.size != 0 ||
                          given.prune_ffn != 0 || given.drop_layers != 0 ||
                          !given.checkpoint.empty();
  if (calibrates && options.effort == Effort::fast) {
    fail<UsageError>(
        "--effort fast cannot use --text, --text-tokens, --size, --prune-ffn, --drop-layers or "
        "--checkpoint");
  }
  if (given.tune_time.count() == 0) {
    return options.effort.value_or(calibrates ? Effort::calibrated : Effort::fast);
  }
  if (options.effort.value_or(Effort::tuned) != Effort::tuned) {
    fail<UsageError>("--tune-minutes needs --effort tuned");
  }
  return Effort::tuned;
}

/// Tuning always has a checkpoint. One that the user did not name goes when the work is done.
QuantizeReport quantize_resumably(const Options& options, QuantizeOptions quantize) {
  const fs::path source = locate_model(options.model, Parts::all);
  if (quantize.effort != Effort::tuned || !quantize.checkpoint.empty()) {
    return quantize_with_progress(options.model, source, options.output, quantize);
  }
  const fs::path folder = quantize.checkpoint = options.output + ".checkpoint";
  std::error_code ignored;
  if (fs::is_directory(folder, ignored)) note("Resuming from " + folder.string());
  try {
    QuantizeReport report = quantize_with_progress(options.model, source, options.output, quantize);
    for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
      if (file.stem() == "drywood-checkpoint") fs::remove(file, ignored);
    }
    fs::remove(folder, ignored);
    return report;
  } catch (...) {
    if (fs::is_directory(folder, ignored)) fs::remove(folder, ignored);  // Only if it is empty.
    throw;
  }
}

/// People get the names of the worst tensors, and JSON the figures of all.
void add_calibration(Record& record, const CalibrationReport& report, bool details) {
  record.add("text_tokens", report.tokens)
      .add("held_out_tokens", report.held_out_tokens)
      .add("kld", report.divergence)
      .add("top1", report.top1)
      .add("int8_kv_kld", report.int8_kv_divergence);
  if (details || !report.dropped_layers.empty()) {
    record.add("dropped_layers", std::vector<std::int32_t>(report.dropped_layers.begin(),
                                                           report.dropped_layers.end()));
  }
  std::vector<Record> tensors;
  std::string worst;
  for (const TensorLoss& tensor : report.tensors) {
    if (tensors.size() < 3) {
      worst += fmt::format("{}{} ({} bits, {:.2g})", worst.empty() ? "" : ", ", tensor.name,
                           tensor.bits, tensor.divergence);
    }
    tensors.emplace_back()
        .add("name", tensor.name)
        .add("bits", tensor.bits)
        .add("bytes", tensor.bytes)
        .add("kld", tensor.divergence);
  }
  if (details) {
    record.add("tensors", tensors);
  } else {
    record.add("worst_tensors", worst);
  }
}

}  // namespace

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
  quantize.effort = choose_effort(options);
  quantize.threads = options.compute.threads;
  if (quantize.effort != Effort::fast && options.model.ends_with(".gguf")) {
    note("The GGUF file is taken as exact. If it is quantized, its own loss adds to the one below");
  }
  const QuantizeReport report = quantize_resumably(options, quantize);
  for (const std::string& sentence : ignored_settings(open_watched(output))) note(sentence);
  Record record;
  record.add("bytes", report.bytes)
      .add("parameters", report.parameters)
      .add("bits_per_weight", report.bits_per_weight)
      .add("kv_type", kv_type_name(report.kv_type));
  if (report.calibration) add_calibration(record, *report.calibration, options.json);
  if (report.tuning) {
    record.add("kld_before_tuning", report.tuning->divergence_before)
        .add("tuning_tokens", report.tuning->tokens)
        .add("tuning_seconds", report.tuning->time.count() / 1000);
  }
  add_import(record, report, options.json);
  record.print(options.json);
}

}  // namespace drywood::cli
