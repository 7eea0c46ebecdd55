// The commands that look into a model without running it: tokenize, template and info.
#include "cli/input.hpp"
#include "cli/mapped_files.hpp"
#include "cli/models.hpp"
#include "format/gguf.hpp"

namespace drywood::cli {
namespace {

ChatTemplate open_template(const fs::path& path) {
  watch_mapped_files({path});
  if (!fs::is_directory(path) && !is_gguf(path)) {
    Result<Model> model = Model::open(path);
    if (model || path.extension() == ".dw") return unwrap(unwrap(std::move(model)).chat_template());
  }
  return unwrap(ChatTemplate::open(path));
}

Json memory_record(const Model& model, const ComputeOptions& compute) {
  const MemoryNeed memory = unwrap(Engine::memory_need(model, {.threads = compute.threads}));
  return Json()
      .add("weights", memory.weights)
      .add("pages", memory.pages)
      .add("working", memory.working)
      .add("total", memory.total);
}

Json embedding_record(const EmbedderInfo& info) {
  return Json()
      .add("dimensions", info.dimensions)
      .add("normalized", info.normalized)
      .add("max_tokens", info.max_tokens)
      .add("prompts", info.prompts);
}

}  // namespace

void tokenize_command(const Options& options) {
  const Tokenizer tokenizer = open_tokenizer(locate_model(options.model, Parts::text));
  const std::vector<Token> tokens = unwrap(tokenizer.encode(read_bytes("-")));
  if (options.json) return print_record(Json().add("tokens", tokens), true);
  std::string line;
  for (const Token token : tokens) line += (line.empty() ? "" : " ") + std::to_string(token);
  print(line + '\n');
}

void template_command(const Options& options) {
  // Only an open model pairs another template with its own special tokens.
  const ChatTemplate chat =
      options.compute.chat_template.empty()
          ? open_template(locate_model(options.model, Parts::text))
          : unwrap(open_model(options.model, options.compute).chat_template());
  const std::string text = unwrap(chat.render_json(read_text("-")));
  if (options.json) return print_record(Json().add("text", text), true);
  print(text);
}

void info_command(const Options& options) {
  const Model model = open_model(options.model, options.compute);
  if (options.verify) unwrap(model.verify());
  const ModelInfo& info = model.info();
  const Result<Embedder> embedder = Embedder::create(model, {.threads = 1});
  const char* task = !embedder ? "generate" : embedder->info().reranks ? "rerank" : "embed";
  const Result<ChatTemplate> chat = model.chat_template();
  print_record(Json()
                   .add("family", info.family)
                   .add("parameters", info.parameters)
                   .add("active_parameters", info.active_parameters)
                   .add("weight_bytes", info.weight_bytes)
                   .add("bits_per_weight", 8 * static_cast<double>(info.weight_bytes) /
                                               static_cast<double>(info.parameters))
                   .add("quantized", info.quantized)
                   .add("layers", info.layers)
                   .add("recurrent_layers", info.recurrent_layers)
                   .add("experts", info.experts)
                   .add("experts_used", info.experts_used)
                   .add("hidden", info.hidden)
                   .add("ffn", info.ffn)
                   .add("heads", info.heads)
                   .add("kv_heads", info.kv_heads)
                   .add("head_size", info.head_size)
                   .add("vocabulary", info.vocabulary)
                   .add("context", info.context)
                   .add("max_context", info.max_context)
                   .add("kv_type", kv_type_text(info.kv_type))
                   .add("task", task)
                   .add("embedding", embedder ? embedding_record(embedder->info()) : Json())
                   .add("memory", embedder ? Json() : memory_record(model, options.compute))
                   .add("stop_tokens", info.stop_tokens)
                   .add("chat_template", static_cast<bool>(chat))
                   .add("tool_syntax", chat ? Json(unwrap(chat->tool_syntax())) : Json())
                   .add("ignored_settings", ignored_settings(model))
                   .add("fingerprint", info.fingerprint)
                   .add("verified", options.verify),
               options.json);
}

}  // namespace drywood::cli
