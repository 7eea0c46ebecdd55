// The commands that get a model ready: pull and quantize.
#include "cli/interrupt.hpp"
#include "cli/mapped_files.hpp"
#include "cli/model_cache.hpp"
#include "cli/models.hpp"

namespace drywood::cli {
namespace {

/// Tells on stderr what importing a GGUF file did, and what it cost.
void note_import(const QuantizeReport& report) {
  if (report.conversions.empty()) return;
  const ImportSummary all(report);
  const char* what = !all.was_quantized ? "Quantized the file's float weights"
                     : all.lossy        ? "Requantized, at a further loss of quality"
                                        : "Kept the file's quality";
  note(format_text("{}: {} of matrices became {}", what, size_text(all.source_bytes),
                   size_text(all.bytes)));
  for (const Conversion& part : report.conversions) {
    note(format_text(
        "  {} x {} to {} bits{}: {} to {}, adding an error of {:.2f}%{}", part.matrices,
        part.source_type, part.bits, part.codes_kept ? ", same codes" : "",
        size_text(part.source_bytes), size_text(part.bytes), 100 * part.added_error,
        part.source_error > 0 ? format_text(" (the file's own: {:.2f}%)", 100 * part.source_error)
                              : ""));
  }
}

Effort choose_effort(const Options& options) {
  const Effort implied = implied_effort(options.quantize);
  const Effort effort = options.effort.value_or(implied);
  if (implied == Effort::tuned && effort != implied) {
    fail_usage("--tune-minutes needs --effort tuned");
  }
  if (implied == Effort::calibrated && effort == Effort::fast) {
    fail_usage(
        "--effort fast cannot use --text, --text-tokens, --size, --prune-ffn, --drop-layers or "
        "--checkpoint");
  }
  return effort;
}

/// The checkpoint folder of a run whose user named none. It goes once nothing is left in it.
class OwnCheckpoint {
 public:
  explicit OwnCheckpoint(const std::string& output) : folder_(output + ".checkpoint") {
    std::error_code error;
    fs::create_directory(folder_, error);
    // If the path is bad, the quantizer will say so of the output.
    if (!error) hub::best_effort([&] { lock_ = try_lock_file(lock_path_); });
  }
  OwnCheckpoint(const OwnCheckpoint&) = delete;
  OwnCheckpoint& operator=(const OwnCheckpoint&) = delete;
  ~OwnCheckpoint() {
    if (!lock_) return;
    std::error_code ignored;
    fs::remove(lock_path_, ignored);
    fs::remove(folder_, ignored);
  }

  /// Empty if another run has it.
  fs::path folder() const { return lock_ ? folder_ : fs::path(); }

 private:
  fs::path folder_;
  fs::path lock_path_ = folder_ / "drywood.lock";
  std::optional<os::File> lock_;
};

QuantizeReport quantize_resumably(const Options& options, QuantizeOptions quantize) {
  const fs::path source = locate_model(options.model, Parts::all);
  std::optional<OwnCheckpoint> own;
  if (quantize.effort != Effort::fast && quantize.checkpoint.empty()) {
    quantize.checkpoint = own.emplace(options.output).folder();
  }
  QuantizeReport report = quantize_with_progress(options.model, source, options.output, quantize);
  if (own && !quantize.checkpoint.empty()) remove_checkpoint(quantize.checkpoint);
  return report;
}

}  // namespace

QuantizeReport quantize_with_progress(const std::string& name, const fs::path& source,
                                      const fs::path& output, QuantizeOptions options) {
  std::vector<fs::path> inputs = weight_files(source);
  std::error_code ignored;
  remove_partials_on_exit(
      fs::weakly_canonical(fs::absolute(output, ignored), ignored).parent_path());
  if (!options.checkpoint.empty()) {
    remove_partials_on_exit(options.checkpoint);
    inputs.push_back(options.checkpoint / "drywood-checkpoint.model");
    if (has_checkpoint(options.checkpoint)) note("Resuming from " + options.checkpoint.string());
  }
  watch_mapped_files(inputs);
  const InterruptScope scope;
  ProgressUpdate bar = progress_bar("Quantizing " + name);
  options.progress = [&bar](const Progress& progress) {
    // The quantizer reports after it has read the source and before it puts the output in place.
    exit_if_mapped_file_changed();
    bar(progress.done, progress.total);
    return !interrupted();
  };
  Result<QuantizeReport> report = Quantizer(options).run(source, output);
  bar = nullptr;
  if (interrupted() && has_checkpoint(options.checkpoint)) note("Run the same command to resume");
  throw_if_interrupted();
  if (!report) {
    // The same work would fail again, or has filled the disk.
    if (!options.checkpoint.empty())
      os::remove_file(options.checkpoint / "drywood-checkpoint.work");
    throw Failure(report.error());
  }
  unwatch_mapped_files(inputs);
  note_import(*report);
  return *std::move(report);
}

void pull_command(const Options& options) {
  const std::string& name = options.model;
  const fs::path path =
      fetch_from_hub(name.substr(name.starts_with("hf:") ? 3 : 0), Parts::all, true);
  if (!options.json) return print(path.string() + '\n');
  print_record(Json().add(fs::is_directory(path) ? "folder" : "file", path.string()), true);
}

void quantize_command(const Options& options) {
  const fs::path output = options.output;
  if (output.extension() == ".safetensors" || output.extension() == ".json" ||
      output.extension() == ".gguf") {
    fail_usage("{}: that could replace a source file. End the name in .dw", options.output);
  }
  QuantizeOptions quantize = options.quantize;
  quantize.effort = choose_effort(options);
  quantize.threads = options.compute.threads;
  const QuantizeReport report = quantize_resumably(options, quantize);
  if (report.calibration && options.model.ends_with(".gguf")) {
    note("The GGUF file is taken as exact. If it is quantized, its own loss adds to the one below");
  }
  for (const std::string& sentence : ignored_settings(open_watched(output))) note(sentence);
  print_record(quantize_record(report, options.json), options.json);
}

}  // namespace drywood::cli
