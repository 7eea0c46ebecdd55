#include "quantize/checkpoint_folder.hpp"

#include <limits>

#include "base/access.hpp"
#include "base/hash.hpp"
#include "format/json.hpp"
#include "model/dw_model.hpp"
#include "quantize/round_model.hpp"

namespace drywood {
namespace {

std::string identity_of(const FloatModel& source, const QuantizeOptions& options) {
  std::string all = format_text(
      "{} {} {} {} {} {} {} {} ", version(), options.effort == Effort::balanced, options.bits,
      options.head_bits, options.text_tokens, options.size, options.prune_ffn, options.drop_layers);
  const auto add = [&](std::span<const std::byte> bytes) { all += to_hex(hash128(bytes)); };
  if (!options.text.empty()) add(text_bytes(read_text_file(options.text, max_calibration_bytes)));
  all += source.adapter();
  const ModelImpl& model = source.model();
  all += config_to_json(model.config).dump() + generation_to_json(model.generation).dump();
  add(model.tokenizer_tables.bytes);
  add(text_bytes(model.chat.text));
  for (const auto& [name, token] : model.chat.special_tokens) add(text_bytes(name + token));
  for (const NamedVector& named : model.vectors) add(std::as_bytes(named.values));
  for (const NamedMatrix& named : model.matrices) {
    add(named.stored.bytes);
    named.stored.release(named.stored.bytes);
  }
  return to_hex(hash128(text_bytes(all)));
}

Json sequences_json(const Sequences& sequences) {
  return array_to_json(sequences, [](const auto& tokens) {
    return array_to_json(tokens, [](Token id) { return std::int64_t{id}; });
  });
}

Json tensor_json(const TensorLoss& tensor) {
  return Json::Object{{"name", tensor.name},
                      {"bits", std::int64_t{tensor.bits}},
                      {"bytes", size_to_json(tensor.bytes)},
                      {"divergence", tensor.divergence}};
}

std::size_t read_count(const JsonField& field) {
  return field.integer(0, std::numeric_limits<std::ptrdiff_t>::max());
}

Sequences read_sequences(const JsonField& field, const ModelConfig& config) {
  Sequences sequences;
  for (const JsonField& sequence : field.items()) {
    std::vector<Token>& tokens = sequences.emplace_back();
    for (const JsonField& token : sequence.items()) {
      tokens.push_back(static_cast<Token>(token.integer(0, config.vocabulary - 1)));
    }
    if (tokens.size() != calibration_length(config)) sequence.expected("a whole sequence");
  }
  if (sequences.empty()) field.expected("some sequences");
  return sequences;
}

Calibrated read_record(const JsonField& record, const Model& model, std::uint64_t bytes) {
  const ModelImpl& impl = *Access::impl(model);
  Calibrated found{.report = report_on(impl, bytes),
                   .text = {.fitting = read_sequences(record["fitting"], impl.config),
                            .held_out = read_sequences(record["held_out"], impl.config)}};
  CalibrationReport& details = found.report.calibration.emplace();
  details.tokens = token_count(found.text.fitting);
  details.held_out_tokens = token_count(found.text.held_out);
  details.divergence = record["divergence"].number();
  details.top1 = record["top1"].number();
  details.int8_kv_divergence = record["int8_kv_divergence"].number();
  for (const JsonField& tensor : record["tensors"].items()) {
    details.tensors.push_back({tensor["name"].string(),
                               static_cast<int>(tensor["bits"].integer(3, 8)),
                               read_count(tensor["bytes"]), tensor["divergence"].number()});
  }
  for (const JsonField& layer : record["dropped_layers"].items()) {
    details.dropped_layers.push_back(read_count(layer));
  }
  return found;
}

}  // namespace

CheckpointFolder::CheckpointFolder(const FloatModel& source, const QuantizeOptions& options)
    : folder_(options.checkpoint), identity_(identity_of(source, options)) {
  std::error_code error;
  std::filesystem::create_directory(folder_, error);
  if (error) {
    fail(ErrorCode::io, "{}: cannot make this folder for the checkpoint: {}", display(folder_),
         error.message());
  }
}

std::optional<Calibrated> CheckpointFolder::load() const {
  if (!file_present(record_path())) return std::nullopt;
  Result<Calibrated> found = guard([&] {
    const Json json = read_json_file(record_path(), 2 * max_json_bytes);
    const JsonField record(json, display(record_path()));
    const Model model = unwrap(Model::open(model_path()));
    unwrap(model.verify());
    if (record["identity"].string() != identity_ ||
        record["fingerprint"].string() != model.info().fingerprint) {
      fail(ErrorCode::invalid_argument, "it is from another model, text or options");
    }
    return read_record(record, model, std::filesystem::file_size(model_path()));
  });
  if (!found && !is_system_failure(found.error())) {
    fail(found.error().code, "{}: delete this checkpoint to start anew: {}", display(folder_),
         found.error().message);
  }
  return unwrap(std::move(found));
}

void CheckpointFolder::save(const Calibrated& calibrated) const {
  const CalibrationReport details = calibrated.report.calibration.value_or(CalibrationReport());
  const std::string text =
      Json(Json::Object{{"identity", identity_},
                        {"fingerprint", unwrap(Model::open(model_path())).info().fingerprint},
                        {"divergence", details.divergence},
                        {"top1", details.top1},
                        {"int8_kv_divergence", details.int8_kv_divergence},
                        {"tensors", array_to_json(details.tensors, tensor_json)},
                        {"dropped_layers", array_to_json(details.dropped_layers, size_to_json)},
                        {"fitting", sequences_json(calibrated.text.fitting)},
                        {"held_out", sequences_json(calibrated.text.held_out)}})
          .dump();
  AtomicFile file(record_path(), text.size());
  file.write(0, text_bytes(text));
  file.commit();
  os::remove_file(work_path());
}

}  // namespace drywood
