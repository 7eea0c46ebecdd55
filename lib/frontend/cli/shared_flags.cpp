#include "cli/shared_flags.hpp"

#include "base/strings.hpp"
#include "cli/input.hpp"
#include "protocols/field_values.hpp"
#include "protocols/records.hpp"

namespace drywood::cli {
namespace {

/// Nothing for -1, which llama.cpp's flags take for "none".
std::optional<std::uint64_t> whole_or_minus_one(const std::string& given, WholeRange range) {
  if (given == "-1") return std::nullopt;
  return parse_whole(given, range);
}

/// Each numeric row of the table of sampling fields is a flag.
void declare_sampling(Declaration& command, SamplingOptions& sampling) {
  const Declaration::InSection section(command, Section::sampling);
  for_each_sampling_field(
      [&]<class T>(const SamplingField& field, std::optional<T> SamplingOptions::*member) {
        std::string flag = "--" + std::string(field.name);
        std::ranges::replace(flag, '_', '-');
        std::optional<T>& target = sampling.*member;
        if constexpr (std::is_floating_point_v<T>) {
          command.real(flag.c_str(), "X", target, field.accepted, field.help);
        } else if constexpr (std::is_unsigned_v<T>) {
          command.value(flag.c_str(), "N", field.help, [&target, field](const std::string& given) {
            target = whole_or_minus_one(
                given, {static_cast<T>(field.accepted.least), field.accepted.most_whole()});
            if (!target && field.neutral) target = static_cast<T>(*field.neutral);
          });
        }
      });
}

void declare_store(Declaration& command, StoreFlags& flags) {
  const Declaration::InSection section(command, Section::store);
  command.list(
      "--store", "DIR|URL", flags.places,
      "Keep KV pages in a folder, or at redis[s]://HOST; may be repeated, the nearest first");
  command.size("--store-size", flags.size,
               "Most bytes in a store's folder, which remembers it (default: as before, or 4Gi)");
  command.text("--store-secret-file", "FILE", flags.secret_file,
               "Seal pages with this secret (default: $DRYWOOD_STORE_SECRET, or none)");
  command.flag("--store-read-only", flags.options.read_only, "Write no pages");
  command.value(
      "--store-wait-ms", "N", "Wait so long for pages even if computing is faster (default: 5)",
      [&flags](const std::string& given) {
        flags.options.wait = std::chrono::milliseconds(parse_whole(given, {0, 86'400'000}));
      });
}

void declare_constraint(Declaration& command, Constraint& constraint) {
  const Declaration::InSection section(command, Section::constraints);
  const auto from_file = [&constraint](Constraint (*make)(std::string)) {
    return [&constraint, make](const std::string& path) {
      // In llama.cpp, the flags of these names take the text itself.
      const bool is_text = trimmed(path).starts_with('{') || path.find("::=") != path.npos;
      if (std::error_code ignored; is_text && !std::filesystem::exists(path, ignored)) {
        fail("expected a file's name. Save the text in a file, or pipe it in and give -");
      }
      std::string text = read_text(path);
      if (trimmed(text).empty()) fail("{} is empty", input_name(path));
      constraint = make(std::move(text));
    };
  };
  const Argument schema =
      command.value("--json-schema", "FILE", "Answer with JSON that is valid under this schema",
                    from_file(Constraint::json_schema));
  const Argument grammar =
      command
          .value("--grammar", "FILE", "Answer with a text of this GBNF grammar",
                 from_file(Constraint::grammar))
          .excludes(schema);
  const auto set_regex = [&constraint](const std::string& given) {
    constraint = Constraint::regex(given);
  };
  const Argument regex =
      command.value("--regex", "PATTERN", "Answer with a text that this matches in full", set_regex)
          .excludes(schema)
          .excludes(grammar);
  const auto set_choices = [&constraint](const std::vector<std::string>& given) {
    constraint = Constraint::choice(given);
  };
  command
      .values("--choice", "TEXT", "Answer with exactly one of these; may be repeated", set_choices)
      .excludes(schema)
      .excludes(grammar)
      .excludes(regex);
}

std::string read_prompt_file(const std::string& path, bool raw) {
  const std::string text = read_text(path);
  if (raw ? text.empty() : trimmed(text).empty()) fail("{} is empty", input_name(path));
  // A raw prompt is continued from its very last character, so its blank lines count.
  return raw ? text : std::string(without_blank_lines(text));
}

// People also save a whole request, the answer of a server that lists tools, or a single tool.
std::vector<Tool> read_tools(const std::string& path) {
  const Json json = parse_strict_json(read_text(path), input_name(path));
  const Json* const listed = json.find("tools");
  const Json& given = listed != nullptr ? *listed : json;
  const Json list = given.get<Json::Object>() != nullptr ? Json(Json::Array(1, given)) : given;
  std::vector<Tool> tools;
  openai::read_value(JsonField(list, input_name(path)), {.name = "tools"}, tools);
  if (tools.empty()) fail("{} has no tools", input_name(path));
  return tools;
}

}  // namespace

void declare_threads(Declaration& command, ComputeOptions& compute) {
  const Declaration::InSection section(command, Section::speed);
  command.whole("--threads", compute.threads, {0, 1024},
                "Threads (default: one for each performance core)");
}

Argument declare_float(Declaration& command, ComputeOptions& compute) {
  const Declaration::InSection section(command, Section::model);
  return command.flag("--float", compute.use_float, "Use the original weights: no quantization");
}

Argument declare_kernels(Declaration& command, ComputeOptions& compute) {
  const Declaration::InSection section(command, Section::speed);
  declare_threads(command, compute);
  Argument isa = command.text("--isa", "NAME", compute.isa,
                              "Kernel set, such as portable or avx2 (default: the fastest)");
  return declare_float(command, compute).excludes(isa);
}

void declare_compute(Declaration& command, ComputeOptions& compute) {
  const Declaration::InSection section(command, Section::speed);
  Argument use_float = declare_kernels(command, compute);
  command.whole("--chunk", compute.chunk, {1, max_token_count}, "Most tokens in one pass");
  command.size("--kv-memory", compute.kv_memory, "Budget for the KV cache, such as 64M or 1Gi");
  Argument kv_type = command.choice<std::optional<KvType>, KvType>(
      "--kv-type", compute.kv_type, kv_type_spellings(),
      "Type of the KV cache (default: the model's)");
  use_float.excludes(kv_type);
}

void declare_context(Declaration& command, ComputeOptions& compute) {
  const Declaration::InSection section(command, Section::model);
  command.whole("--context", compute.context, {1, max_token_count},
                "Most tokens in a prompt and its answer (default: the model's)");
}

void declare_chat_template(Declaration& command, ComputeOptions& compute) {
  const Declaration::InSection section(command, Section::model);
  const auto read = [&compute](const std::string& given) {
    if (given.ends_with(".json")) fail("{}: expected a Jinja file, found JSON", given);
    compute.chat_template = read_text(given);
    if (trimmed(compute.chat_template).empty()) fail("{} is empty", given);
    const auto parsed = ChatTemplate::parse(compute.chat_template);
    if (!parsed) fail("{}: {}", given, parsed.error().message);
  };
  command.value("--chat-template", "FILE", "A Jinja template to use in place of the model's", read);
}

void declare_health(Declaration& command, HealthOptions& health) {
  const Declaration::InSection section(command, Section::health);
  command.choice<Checks, Checks>(
      "--checks", health.checks, checks_spellings(),
      "Checks of memory and arithmetic; strict holds text back for them (default: standard)");
  command.real("--max-celsius", "X", health.max_temperature, {20, 125},
               "Rest as much as it takes to keep the CPU below this");
  command.real("--duty", "SHARE", health.duty, {0.01, 1},
               "Most of the time to compute, such as 0.5 (default: 1)");
  command.value("--sensors", "DIR", "Where the sensors' files are (default: /sys)",
                [&health](const std::string& given) {
                  std::error_code ignored;
                  if (!std::filesystem::is_directory(given, ignored)) {
                    fail("expected a folder laid out like /sys, found \"{}\"", given);
                  }
                  health.sensors = given;
                });
}

void declare_engine(Declaration& command, Options& options) {
  const Declaration::InSection section(command, Section::speed);
  command.text("--draft", "off|lookup|MODEL", options.draft,
               "What guesses tokens ahead; the text stays the same (default: lookup)");
  declare_context(command, options.compute);
  declare_chat_template(command, options.compute);
  declare_compute(command, options.compute);
  declare_health(command, options.health);
  declare_store(command, options.store);
}

void declare_tenant_and_adapter(Declaration& command, Options& options) {
  command.text("--tenant", "NAME", options.generate.tenant,
               "Share stored pages only with this tenant");
  command.path("--lora", "FOLDER", options.lora, "A LoRA adapter for the model, as PEFT saves it");
  command.move_to(Section::store, {"--tenant"});
  command.move_to(Section::model, {"--lora"});
}

void declare_generation(Declaration& command, Options& options) {
  const Declaration::InSection section(command, Section::answers);
  GenerateOptions& generate = options.generate;
  command.value("--max-tokens", "N",
                "Longest answer; -1 is no limit (default: the model's, if any)",
                [&generate](const std::string& given) {
                  const auto limit = whole_or_minus_one(given, {0, max_token_count});
                  generate.max_tokens = limit.value_or(max_token_count);
                  // An answer without a limit must still end when it is stuck.
                  if (!limit) generate.stop_on_repetition = true;
                });
  command.whole("--min-tokens", generate.min_tokens, {0, max_token_count},
                "Rule out stop tokens until the answer is this long (default: 0)");
  command.value("--reasoning-budget", "N",
                "Most tokens of reasoning; 0 switches it off (default: -1, no limit)",
                [&generate](const std::string& given) {
                  generate.reasoning_budget = whole_or_minus_one(given, {0, max_token_count});
                });
  declare_sampling(command, generate.sampling);
  declare_constraint(command, generate.constraint);
  command.list("--stop", "TEXT", generate.stop, "End before this text; may be repeated");
  declare_tenant_and_adapter(command, options);
  command.size("--memory", options.compute.memory,
               "Most memory for the model, its cache and its work");
  declare_engine(command, options);
  command.move_to(Section::speed, {"--memory"});
  command.move_to(Section::common, {"--max-tokens", "--temperature", "--context", "--threads"});
}

void declare_prompt(Declaration& command, Options& options, const char* help) {
  command.text("PROMPT", "", options.prompt, help);
  command.text("--prompt-file", "FILE", options.prompt_file,
               "Read the prompt here, with PROMPT after it; - is stdin");
  Argument system = command.text("--system", "TEXT", options.system, "The system prompt");
  Argument tools = command.value(
      "--tools", "FILE", "Tools that the model may call, as a JSON list in OpenAI's form",
      [&options](const std::string& path) { options.tools = read_tools(path); });
  command.flag("--raw", options.raw, "Continue the prompt, with no chat template")
      .excludes(system)
      .excludes(tools);
}

std::optional<std::string> read_prompt(const Options& options) {
  if (options.prompt && options.prompt->empty()) fail_usage("PROMPT is empty");
  if (!options.prompt_file) {
    if (!options.prompt && options.raw) fail_usage("--raw needs a PROMPT or --prompt-file");
    return options.prompt;
  }
  // The file comes first, so that different questions about it share its cached pages.
  std::string text = read_prompt_file(*options.prompt_file, options.raw);
  if (options.prompt) text += (options.raw ? "" : "\n\n") + *options.prompt;
  return text;
}

bool note_ignored_stdin(const Options& options) {
  const os::Stream input(os::Standard::input);
  // The prompt's file may be /dev/stdin, or the file that stdin was redirected from.
  const auto& file = options.prompt_file;
  if (input.is_terminal() || (file && (*file == "-" || input.is_named(*file)))) return false;
  if (!input.has_unread_bytes()) return false;
  note("The text on stdin is ignored. To make it part of the prompt, use --prompt-file -");
  return true;
}

void require_template(const Model& model) {
  const auto found = model.chat_template();
  if (!found) fail("{}. To continue a text without a template, use --raw", found.error().message);
}

Request prompt_request(const Options& options, const std::string& prompt) {
  Request request{.options = options.generate, .tools = options.tools};
  if (options.raw) {
    request.prompt = prompt;
  } else {
    if (!options.system.empty()) request.messages.push_back({"system", options.system});
    request.messages.push_back({"user", prompt});
  }
  return request;
}

}  // namespace drywood::cli
