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
  const Model model = [&] {
    try {
      return open_model(options.model, options.compute);
    } catch (const Failure& failure) {
      // The Python package opens its models this way, and its errors have codes.
      const std::int64_t code = error_number(failure.error().code);
      if (options.show_path) print_record(Json().add("error_code", code), options.json);
      throw;
    }
  }();
  if (options.verify) unwrap(model.verify());
  Json record = model_record(model, options.compute.threads, ignored_settings(model));
  record.add("verified", options.verify);
  if (options.show_path) record.add("path", opened_path(options.model, options.compute).string());
  print_record(record, options.json);
}

}  // namespace drywood::cli
