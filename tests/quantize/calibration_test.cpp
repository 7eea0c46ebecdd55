// Efforts `balanced`, `calibrated` and `tuned` through the public API.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/access.hpp"
#include "codec/weights.hpp"
#include "drywood/quantizer.hpp"
#include "model/model_impl.hpp"
#include "quantize/pruning.hpp"
#include "support/files.hpp"
#include "support/forward.hpp"
#include "support/random.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

std::string random_text(std::uint64_t seed, std::size_t size) {
  std::string text;
  for (const Token token : Random(seed).tokens(size, 95)) text += static_cast<char>(token + ' ');
  return text;
}

/// A tiny float model with a short context, which makes calibration's sequences short too.
class Workshop {
 public:
  explicit Workshop(TinyConfig config = {}) {
    config.context = 128;
    config.bell = true;
    write_tiny_model(source(), config);
    std::filesystem::create_directory(dir_ / "out");
  }

  std::filesystem::path source() const { return dir_ / "hf"; }
  std::filesystem::path output() const { return dir_ / "out/m.dw"; }
  std::filesystem::path file(std::string_view name, std::string_view content) const {
    write_file(dir_ / name, content);
    return dir_ / name;
  }
  std::ptrdiff_t files_in_output_folder() const {
    return std::distance(std::filesystem::directory_iterator(dir_ / "out"), {});
  }

  Result<QuantizeReport> calibrate(QuantizeOptions options = {}) const {
    if (options.effort == Effort::balanced) options.effort = Effort::calibrated;
    if (options.text_tokens == 0) options.text_tokens = 1024;
    if (options.threads == 0) options.threads = 1;
    return Quantizer(options).run(source(), output());
  }

  /// Of the output from the source, both run by `Runner` on tokens that calibration never saw.
  double divergence() const {
    const Model original = unwrap(Model::open(source()));
    const Model quantized = unwrap(Model::open(output()));
    const std::size_t length = std::min<std::size_t>(original.info().context, 512);
    std::vector<float> wanted;
    std::vector<float> found;
    std::size_t count = 0;
    for (; count < 512; count += length) {
      const auto tokens = unwrap(original.tokenizer().encode(random_text(100 + count, length)));
      std::ranges::copy(all_logits(original, tokens), std::back_inserter(wanted));
      std::ranges::copy(all_logits(quantized, tokens), std::back_inserter(found));
    }
    double sum = 0;
    for (std::size_t first = 0; first < wanted.size(); first += 259) {
      double wanted_total = 0;
      double found_total = 0;
      double gap = 0;
      for (std::size_t i = first; i < first + 259; ++i) {
        wanted_total += std::exp(double{wanted[i]});
        found_total += std::exp(double{found[i]});
        gap += std::exp(double{wanted[i]}) * (wanted[i] - found[i]);
      }
      sum += gap / wanted_total + std::log(found_total / wanted_total);
    }
    return sum / static_cast<double>(count);
  }

  double fast_divergence(int bits) const {
    unwrap(Quantizer({.bits = bits, .effort = Effort::fast, .threads = 1}).run(source(), output()));
    return divergence();
  }

 private:
  TempDir dir_;
};

CalibrationReport details_of(const QuantizeReport& report) {
  REQUIRE(report.calibration);
  return report.calibration.value_or(CalibrationReport{});
}

/// Overwrites part of each row of a matrix in the source.
void zero_columns(const Workshop& shop, const TensorId& id, std::size_t first, std::size_t step) {
  const std::filesystem::path path = shop.source() / "model.safetensors";
  std::string bytes = read_file(path);
  const Model model = unwrap(Model::open(shop.source(), {.map = false}));
  const NamedMatrix& named =
      *std::ranges::find(Access::impl(model)->matrices, id, &NamedMatrix::id);
  const std::size_t start = bytes.find(as_text(named.stored.bytes));
  for (std::size_t r = 0; r < named.matrix.rows; ++r) {
    for (std::size_t c = first; c < named.matrix.columns; c += step) {
      bytes.replace(start + 4 * (r * named.matrix.columns + c), 4, 4, '\0');
    }
  }
  write_file(path, bytes);
}

}  // namespace

TEST_CASE("every family calibrates to less divergence than fast, and the report says how much") {
  const std::string name = GENERATE(
      "biased-f16-sharded-linear", "qwen2", "qwen3", "smollm3-listed", "gemma3", "phi4", "gpt2",
      "gpt2-untied-bf16", "granite", "granite-hybrid", "granite-moe", "granite-mamba",
      "granite-mamba-groups", "qwen3-moe", "qwen3-moe-unnormalized", "qwen3.5", "qwen3.5-moe",
      "lfm2", "lfm2-moe", "gemma4", "gemma4-moe", "gpt-oss", "ministral3");
  INFO(name);
  const Workshop shop(tiny_variant(name));
  const double fast = shop.fast_divergence(4);
  // Left to itself, a random model writes next to nothing but one token.
  const QuantizeReport report =
      unwrap(shop.calibrate({.bits = 4, .text = shop.file("text.txt", random_text(6, 2100))}));
  const double calibrated = shop.divergence();
  CHECK(calibrated < 0.9 * fast);
  // The report's float model is another implementation than `Runner`, and its text is other text.
  const CalibrationReport details = details_of(report);
  CHECK(details.divergence > calibrated / 2);
  CHECK(details.divergence < calibrated * 2);
  CHECK(details.top1 > 0.5);
  double estimate = 0;
  for (const TensorLoss& tensor : details.tensors) estimate += tensor.divergence;
  CHECK(estimate > details.divergence / 3);
  CHECK(estimate < details.divergence * 3);
  CHECK(report.bytes == std::filesystem::file_size(shop.output()));
  CHECK(std::ranges::is_sorted(details.tensors, std::greater(), &TensorLoss::divergence));
  const Model model = unwrap(Model::open(shop.output()));
  unwrap(model.verify());
  CHECK(model.info().kv_type == report.kv_type);
  CHECK(shop.files_in_output_folder() == 1);
}

TEST_CASE("the gates and ups of a layer's experts share their input, also at mixed widths") {
  const Workshop shop(tiny_variant("qwen3.5-moe"));
  const std::uint64_t least =
      unwrap(shop.calibrate({.bits = 4, .head_bits = 4, .text_tokens = 128})).bytes;
  QuantizeOptions options{.text_tokens = 128, .size = least + 30000};
  CHECK(unwrap(shop.calibrate(options)).bytes <= options.size);
  const std::string alone = read_file(shop.output());
  options.threads = 3;
  unwrap(shop.calibrate(options));
  CHECK((read_file(shop.output()) == alone));

  const Model model = unwrap(Model::open(shop.output()));
  std::set<WeightFormat> formats;
  for (const LayerWeights& layer : Access::impl(model)->weights.layers) {
    const ExpertWeights& first = layer.experts.at(0);
    REQUIRE(first.gate.column_factors != nullptr);
    for (const ExpertWeights& expert : layer.experts) {
      for (const Matrix& matrix : {expert.gate, expert.up}) {
        CHECK(matrix.column_factors == first.gate.column_factors);
        CHECK(matrix.span == first.gate.span);
      }
      CHECK(expert.down.span == first.down.span);
      formats.insert({expert.gate.format, expert.up.format, expert.down.format});
    }
  }
  CHECK(formats.size() > 1);
}

TEST_CASE("experts that the text never chooses are rounded about as well as by fast") {
  TinyConfig config = tiny_variant("qwen3-moe");
  config.layers = 1;
  config.extra = R"("num_experts":140,"num_experts_per_tok":1,"moe_intermediate_size":32,)";
  const Workshop shop(config);
  const Model source = unwrap(Model::open(shop.source()));
  const auto worst_error = [&] {
    const Model rounded = unwrap(Model::open(shop.output()));
    double worst = 0;
    for (std::size_t i = 0; i < Access::impl(source)->matrices.size(); ++i) {
      const auto& [id, matrix, stored] = Access::impl(source)->matrices[i];
      std::vector<float> wanted(matrix.columns);
      std::vector<float> found(matrix.columns);
      double error = 0;
      double size = 0;
      for (std::size_t r = 0; id.part && r < matrix.rows; ++r) {
        codec::decode_row(matrix, r, wanted.data());
        codec::decode_row(Access::impl(rounded)->matrices[i].matrix, r, found.data());
        for (std::size_t c = 0; c < matrix.columns; ++c) {
          error += std::pow(found[c] - wanted[c], 2);
          size += std::pow(wanted[c], 2);
        }
      }
      if (id.part) worst = std::max(worst, std::sqrt(error / size));
    }
    return worst;
  };
  unwrap(Quantizer({.bits = 4, .effort = Effort::fast, .threads = 1})
             .run(shop.source(), shop.output()));
  const double fast = worst_error();
  // There are fewer tokens than experts.
  unwrap(shop.calibrate({.bits = 4, .text_tokens = 128}));
  CHECK(worst_error() < 2 * fast);
}

TEST_CASE("a calibrated file does not depend on the thread count, and progress ends at its total") {
  const Workshop shop;
  Progress last;
  bool fell = false;
  const auto watch = [&](const Progress& now) {
    fell = fell || now.done < last.done;
    last = now;
    return true;
  };
  unwrap(shop.calibrate({.threads = 3, .progress = watch, .prune_ffn = 0.3, .drop_layers = 1}));
  const std::string first = read_file(shop.output());
  unwrap(shop.calibrate({.prune_ffn = 0.3, .drop_layers = 1}));
  CHECK((read_file(shop.output()) == first));
  CHECK_FALSE(fell);
  CHECK((last.total > 0 && last.done == last.total));
}

TEST_CASE("the default effort spends a few more bytes, and measures what it lost") {
  const Workshop shop(tiny_variant(GENERATE("qwen3", "gpt2", "granite")));
  const double fast = shop.fast_divergence(4);
  const std::uint64_t bytes = unwrap(shop.calibrate({.text_tokens = 1})).bytes;
  const QuantizeReport report = unwrap(Quantizer().run(shop.source(), shop.output()));
  CHECK(shop.divergence() < 0.7 * fast);
  CHECK((report.bytes > bytes && report.bytes < bytes + report.parameters / 12));
  CHECK(details_of(report).held_out_tokens > 0);
  CHECK((details_of(report).divergence > 0 && details_of(report).divergence < 0.7 * fast));
  CHECK(shop.files_in_output_folder() == 1);
}

TEST_CASE("a calibration that is cancelled again and again resumes to the same bytes") {
  const TinyConfig config = GENERATE(TinyConfig{.layers = 3, .bias = true},
                                     TinyConfig{.layers = 3, .tied = true, .bias = true},
                                     tiny_variant("gemma4"), tiny_variant("granite-mamba"));
  CAPTURE(config.family);
  const Workshop shop(config);
  const bool prunes = config.family != "granitemoehybrid";
  QuantizeOptions options{
      .text_tokens = 256, .prune_ffn = prunes ? 0.3 : 0, .drop_layers = prunes ? 1U : 0U};
  std::size_t all_reports = 0;
  options.progress = [&](const Progress&) { return ++all_reports != 0; };
  const double divergence = details_of(unwrap(shop.calibrate(options))).divergence;
  const std::string whole = read_file(shop.output());

  // No run gets even a third of the way by itself.
  options.checkpoint = shop.source() / "state";
  std::size_t reports = 0;
  options.progress = [&](const Progress&) { return ++reports < all_reports / 3; };
  Result<QuantizeReport> report = shop.calibrate(options);
  std::size_t runs = 1;
  for (; !report && runs < 20; ++runs) {
    require_error(report, ErrorCode::cancelled, "cancelled");
    reports = 0;
    options.threads = 1 + runs % 3;
    report = shop.calibrate(options);
  }
  CHECK(runs > 3);
  CHECK(details_of(unwrap(report)).divergence == divergence);
  CHECK((read_file(shop.output()) == whole));
  CHECK_FALSE(std::filesystem::exists(options.checkpoint / "drywood-checkpoint.work"));
}

TEST_CASE("a size is met closely, and more bytes give less divergence") {
  const Workshop shop({.tied = true});
  const std::uint64_t least = unwrap(shop.calibrate({.bits = 4, .head_bits = 4})).bytes;
  double last = shop.divergence();
  require_error(shop.calibrate({.size = least - 1}), ErrorCode::invalid_argument,
                format_text("at least {} bytes", least));
  for (const std::uint64_t size : {least + 10000, least + 30000}) {
    const QuantizeReport report = unwrap(shop.calibrate({.size = size}));
    CHECK(report.bytes <= size);
    CHECK(report.bytes > size - 2500);
    CHECK(shop.divergence() < 0.8 * std::exchange(last, shop.divergence()));
  }
  for (const TensorLoss& tensor : details_of(unwrap(shop.calibrate({.size = 1 << 30}))).tensors) {
    CHECK(tensor.bits == 8);
  }
}

TEST_CASE("pruning finds the channels that do nothing") {
  const std::string family = GENERATE("llama", "gemma3", "granite");
  TinyConfig config = family == "llama" ? TinyConfig{.bias = true} : tiny_variant(family);
  config.ffn = 128;
  config.dtype = "F32";
  const Workshop shop(config);
  for (std::size_t layer = 0; layer < config.layers; ++layer) {
    zero_columns(shop, {layer, "down"}, layer, 4);
  }
  const double whole = shop.fast_divergence(6);
  unwrap(shop.calibrate({.bits = 8, .prune_ffn = 0.25}));
  CHECK(unwrap(Model::open(shop.output())).info().ffn == 96);
  CHECK(shop.divergence() < whole);
}

TEST_CASE("dropping finds the layer that does nothing") {
  // Layer 0 has no RoPE here and a window, so the others must not take over its settings.
  TinyConfig config = tiny_variant("smollm3-listed");
  config.layers = 3;
  config.extra = R"("pad_token_id":0,"no_rope_layers":[0,1,1],"use_sliding_window":true,)"
                 R"("sliding_window":20,)";
  const std::size_t idle = GENERATE(0U, 1U);
  const Workshop shop(config);
  for (const char* role : {"output", "down"}) zero_columns(shop, {idle, role}, 0, 1);
  const double whole = shop.fast_divergence(6);
  const QuantizeReport report = unwrap(shop.calibrate({.bits = 8, .drop_layers = 1}));
  CHECK(details_of(report).dropped_layers == std::vector{idle});
  CHECK(unwrap(Model::open(shop.output())).info().layers == 2);
  CHECK(shop.divergence() < whole);
}

TEST_CASE("layers keep their own attention scales when an earlier one is dropped") {
  TinyConfig config = tiny_variant("gpt2-untied-bf16");
  config.layers = 4;
  const Workshop shop(config);
  const QuantizeReport report = unwrap(shop.calibrate({.text_tokens = 128, .drop_layers = 1}));
  const Model pruned = unwrap(Model::open(shop.output()));
  const std::size_t dropped = details_of(report).dropped_layers.at(0);
  for (std::size_t i = 0; i < 3; ++i) {
    const auto original = static_cast<float>(i < dropped ? i : i + 1);
    CHECK(Access::impl(pruned)->config.layers.at(i).attention.scale == 1 / (original + 1));
  }
}

TEST_CASE("pruning keeps the layers that others need, and refuses experts") {
  const Workshop gemma(tiny_variant("gemma4"));
  require_error(gemma.calibrate({.drop_layers = 3}), ErrorCode::invalid_argument,
                "at most 2, since later layers read the keys and values");
  const Model whole = unwrap(Model::open(gemma.source()));
  const std::vector<LayerSpec> picked =
      pick_layers(Access::impl(whole)->config.layers, std::vector<std::size_t>{0, 1, 3});
  CHECK(picked.at(2).attention.shared_kv == 1);

  // Its only layer with attention stays, even though that does nothing.
  const Workshop hybrid(tiny_variant("lfm2"));
  for (const char* role : {"output", "down"}) zero_columns(hybrid, {1, role}, 0, 1);
  const QuantizeReport report = unwrap(hybrid.calibrate({.text_tokens = 128, .drop_layers = 2}));
  CHECK(details_of(report).dropped_layers == std::vector<std::size_t>{0, 2});

  const Workshop mixture(tiny_variant("granite-moe"));
  require_error(mixture.calibrate({.prune_ffn = 0.2}), ErrorCode::invalid_argument,
                "experts cannot be pruned");
  require_error(mixture.calibrate({.effort = Effort::tuned, .drop_layers = 1}),
                ErrorCode::invalid_argument, "cannot train experts");
}

TEST_CASE("bad options and cancelling leave the old file and nothing else") {
  const Workshop shop;
  write_file(shop.output(), "old");
  const auto invalid = [&](const QuantizeOptions& options, std::string_view words) {
    require_error(shop.calibrate(options), ErrorCode::invalid_argument, words);
  };
  invalid({.prune_ffn = 0.9}, "at least 32 of the 104 channels");
  invalid({.head_bits = 16}, "head_bits: expected");
  invalid({.prune_ffn = -0.1}, "prune_ffn");
  invalid({.prune_ffn = NAN}, "prune_ffn");
  invalid({.drop_layers = 2}, "fewer than the model's 2");
  invalid({.text_tokens = 1 << 23}, "text_tokens");
  invalid({.tune_time = Milliseconds(5)}, "only effort tuned");
  invalid({.effort = Effort::tuned, .tune_time = Milliseconds(NAN)}, "tune_time");
  invalid({.checkpoint = shop.output()}, "is the output too");
  require_error(shop.calibrate({.checkpoint = shop.file("taken", "")}), ErrorCode::io,
                "cannot make");
  invalid({.text = shop.file("short.txt", "A few words.")}, "too little text");
  invalid({.text = shop.file("dull.txt", std::string(2000, 'a'))}, "only repeats a few words");
  require_error(shop.calibrate({.text = shop.source() / "absent"}), ErrorCode::not_found, "absent");
  require_error(
      Quantizer({.effort = Effort::fast, .size = 1 << 20}).run(shop.source(), shop.output()),
      ErrorCode::invalid_argument, "size: effort fast");

  for (const double share : {0.0, 0.1, 0.28, 0.6, 0.93, 0.999}) {
    const auto stop = [&](const Progress& now) {
      return static_cast<double>(now.done) < share * static_cast<double>(now.total);
    };
    require_error(shop.calibrate({.progress = stop, .text_tokens = 256}), ErrorCode::cancelled,
                  "cancelled");
  }

  std::string weights = read_file(shop.source() / "model.safetensors");
  write_file(shop.source() / "model.safetensors",
             weights.replace(weights.size() - 4, 4, "\xFF\xFF\xFF\xFF"));
  require_error(shop.calibrate(), ErrorCode::corrupt, "\"head\" holds a weight that is not finite");
  CHECK(read_file(shop.output()) == "old");
  CHECK(shop.files_in_output_folder() == 1);
}

TEST_CASE("tuning fits a whole model to more text, as far as the time allows") {
  const Workshop shop;
  QuantizeOptions options{.bits = GENERATE(3, 4),
                          .effort = Effort::tuned,
                          .text_tokens = 128,
                          .checkpoint = shop.source() / "state",
                          .tune_time = Milliseconds(1e-6)};
  const QuantizeReport first = unwrap(shop.calibrate(options));
  CHECK(first.tuning.value_or(TuningReport{.tokens = 1}).tokens == 0);
  const double before = shop.divergence();
  options.tune_time = Milliseconds(1e9);
  const QuantizeReport tuned = unwrap(shop.calibrate(options));
  CHECK(tuned.tuning.value_or(TuningReport()).tokens == 1024);
  CHECK(details_of(tuned).divergence < 0.9 * details_of(first).divergence);
  CHECK(shop.divergence() < before);
  CHECK((tuned.bytes == first.bytes && tuned.bytes == std::filesystem::file_size(shop.output())));
  CHECK(shop.files_in_output_folder() == 1);
}

TEST_CASE("tuning improves models with experts, recurrent layers or shared keys and values") {
  const std::string name = GENERATE("qwen3.5-moe", "gemma4");
  CAPTURE(name);
  const Workshop shop(tiny_variant(name));
  const QuantizeReport report = unwrap(shop.calibrate(
      {.bits = 3, .effort = Effort::tuned, .text_tokens = 128, .tune_time = Milliseconds(1e9)}));
  const TuningReport tuning = report.tuning.value_or(TuningReport());
  CHECK(tuning.tokens == 1024);
  CHECK(details_of(report).divergence < 0.9 * tuning.divergence_before);
}

TEST_CASE("tuning goes on from a cancelled run's checkpoint, and repairs a pruned model") {
  const auto [variant, own_text] = GENERATE(std::pair("plain", false), std::pair("plain", true),
                                            std::pair("gemma4", true), std::pair("qwen3.5", true));
  CAPTURE(variant);
  TinyConfig config = tiny_variant(variant);
  config.ffn = 104;
  const Workshop shop(config);
  QuantizeOptions options{.effort = Effort::tuned,
                          .text_tokens = 128,
                          .prune_ffn = 0.7,
                          .drop_layers = own_text ? 0U : 1U,
                          .checkpoint = shop.source() / "state",
                          .tune_time = Milliseconds(1e9)};
  if (own_text) options.text = shop.file("text.txt", random_text(8, 20000));
  CAPTURE(options.text);
  // Counting reports, not seconds, makes the work the same on any machine.
  std::size_t reports = 100;
  options.progress = [&](const Progress& now) { return now.stage != "tuning" || --reports != 0; };
  require_error(shop.calibrate(options), ErrorCode::cancelled, "cancelled");
  CHECK(shop.files_in_output_folder() == 0);

  // It neither calibrates first, nor trains any more.
  options.progress = [first = true](const Progress& now) mutable {
    return std::exchange(first, false) ? now.stage == "running the float model"
                                       : now.stage != "tuning";
  };
  options.tune_time = Milliseconds(1e-3);
  const QuantizeReport tuned = unwrap(shop.calibrate(options));
  const double after = shop.divergence();
  CHECK(tuned.bytes == std::filesystem::file_size(shop.output()));
  CHECK(details_of(tuned).dropped_layers.size() == options.drop_layers);

  options.effort = Effort::calibrated;
  options.tune_time = {};
  options.progress = {};
  const double before = details_of(unwrap(shop.calibrate(options))).divergence;
  CHECK(tuned.tuning.value_or(TuningReport()).divergence_before == before);
  CHECK(details_of(tuned).divergence < before);
  // What a random model writes by itself is nothing like the text on which that is measured.
  if (own_text) CHECK(after < shop.divergence());

  options.bits = 6;
  require_error(shop.calibrate(options), ErrorCode::invalid_argument, "delete this checkpoint");
  options.bits = 0;
  write_file(shop.source() / "chat_template.jinja", "{{ messages[0].content }}");
  require_error(shop.calibrate(options), ErrorCode::invalid_argument, "delete this checkpoint");
  write_file(options.checkpoint / "drywood-checkpoint.json", "{");
  require_error(shop.calibrate(options), ErrorCode::corrupt, "delete this checkpoint");
}
