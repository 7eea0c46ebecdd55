// Quantizing, models and adapters.
#include "base/memory.hpp"
#include "c/arguments.hpp"

using namespace drywood;
using namespace drywood::c_api;

namespace {

// The keys are the flags of `drywood quantize`.
QuantizeOptions quantize_options(const char* json) {
  QuantizeOptions options;
  read_options(json, [&](OptionReader& reader) {
    reader.read("bits", options.bits, {0, 8});
    reader.read("head_bits", options.head_bits, {0, 8});
    reader.read("text", options.text);
    reader.read("text_tokens", options.text_tokens, OptionReader::any_size);
    reader.read("size", options.size, OptionReader::any_size);
    reader.read("prune_ffn", options.prune_ffn, {0, 1});
    reader.read("drop_layers", options.drop_layers, OptionReader::any_size);
    reader.read("checkpoint", options.checkpoint);
    double minutes = 0;
    reader.read("tune_minutes", minutes, {0, 1e6});
    options.tune_time = Milliseconds(minutes * 60e3);
    reader.read("lora", options.adapter);
    reader.read_threads(options);
    options.effort = implied_effort(options);
    reader.choose("effort", options.effort, effort_spellings());
  });
  return options;
}

template <class Open>
std::unique_ptr<drywood_model> open_with(const char* json, const Open& open) {
  ModelOptions options;
  bool verify = false;
  read_options(json, [&](OptionReader& reader) {
    reader.read("map", options.map);
    reader.read("context", options.context, {1, max_token_count});
    reader.read("chat_template", options.chat_template);
    reader.read("verify", verify);
  });
  Model model = unwrap(open(options));
  if (verify) unwrap(model.verify());
  return wrap<drywood_model>(std::move(model));
}

}  // namespace

drywood_error* drywood_quantize(const char* source, const char* output, const char* options,
                                drywood_progress* progress, drywood_buffer** report) {
  return call(
      [&] {
        QuantizeOptions chosen = quantize_options(options);
        chosen.progress = progress_callback(progress);
        const QuantizeReport done =
            unwrap(Quantizer(std::move(chosen))
                       .run(path_argument(source, "source"), path_argument(output, "output")));
        if (report != nullptr) *report = json_buffer(quantize_record(done, true)).release();
      },
      report);
}

drywood_error* drywood_model_open(const char* path, const char* options, drywood_model** model) {
  return create(model, [&] {
    return open_with(options, [&](const ModelOptions& chosen) {
      return Model::open(path_argument(path, "path"), chosen);
    });
  });
}

drywood_error* drywood_model_from_bytes(const void* bytes, size_t size, const char* options,
                                        drywood_model** model) {
  return create(model, [&] {
    return open_with(options, [&](const ModelOptions& chosen) {
      const auto given = span_argument(static_cast<const std::byte*>(bytes), size, "bytes");
      const auto copy = std::make_shared<Buffer>(size);
      std::ranges::copy(given, copy->data());
      return Model::from_bytes(copy->bytes(), copy, chosen);
    });
  });
}

drywood_error* drywood_model_info(const drywood_model* model, drywood_buffer** info) {
  return create(info, [&] {
    const Model& opened = required(model, "model").model;
    return json_buffer(model_record(opened, 0, opened.info().ignored_settings));
  });
}

drywood_error* drywood_model_tokenize(const drywood_model* model, const char* text,
                                      const char* options, drywood_buffer** tokens) {
  return create(tokens, [&] {
    EncodeOptions chosen;
    read_options(options, [&](OptionReader& reader) {
      reader.read("add_special", chosen.add_special);
      reader.read("parse_special", chosen.parse_special);
    });
    const Tokenizer& tokenizer = required(model, "model").model.tokenizer();
    return array_buffer(unwrap(tokenizer.encode(text_argument(text, "text"), chosen)));
  });
}

drywood_error* drywood_model_detokenize(const drywood_model* model, const int32_t* tokens,
                                        size_t count, const char* options, drywood_buffer** text) {
  return create(text, [&] {
    DecodeOptions chosen;
    read_options(options, [&](OptionReader& reader) {
      reader.read("keep_special", chosen.keep_special);
      reader.read("continuation", chosen.continuation);
    });
    const Tokenizer& tokenizer = required(model, "model").model.tokenizer();
    return array_buffer(unwrap(tokenizer.decode(span_argument(tokens, count, "tokens"), chosen)));
  });
}

void drywood_model_free(drywood_model* model) { delete model; }

drywood_error* drywood_adapter_open(const drywood_model* model, const char* folder,
                                    drywood_adapter** adapter) {
  return create(adapter, [&] {
    return wrap<drywood_adapter>(
        unwrap(Adapter::open(required(model, "model").model, path_argument(folder, "folder"))));
  });
}

void drywood_adapter_free(drywood_adapter* adapter) { delete adapter; }
