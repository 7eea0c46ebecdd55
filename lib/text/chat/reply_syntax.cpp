#include "chat/reply_syntax.hpp"

#include "base/hash.hpp"

namespace drywood {
namespace {

// clang-format off
constexpr ReasoningSyntax reasoning_table[]{
    // gpt-oss
    {.signature = "<|channel|>analysis",
     .open = "<|channel|>analysis<|message|>",
     .close = "<|end|><|start|>assistant",
     .answer_open = {"<|channel|>final<|message|>", "<|channel|>commentary<|message|>",
                     "<|channel|>final <|constrain|>json<|message|>"},
     .answer_close = "<|end|><|start|>assistant",
     .reopens = true},
    // Gemma 4
    {.signature = "<channel|>", .open = "<|channel>thought", .close = "<channel|>", .padding = "\n"},
    // Mistral
    {.signature = "[/THINK]", .open = "[THINK]", .close = "[/THINK]"},
    // Granite 3.3
    {.signature = "<response></response>",
     .open = "<think>",
     .close = "</think>",
     .answer_open = {"<response>"},
     .answer_close = "</response>"},
    // Qwen, SmolLM3, LFM2.5 and most others
    {.signature = "think>", .open = "<think>", .close = "</think>", .padding = "\n"},
};

constexpr CallSyntax hermes{
    .name = "hermes",
    .signatures = {"<tool_call>\n{\"name\":"},
    .triggers = {"<tool_call>"},
    .openings = {"<tool_call>\n{\"name\": \""},
    .before_arguments = {"\", \"arguments\": "},
    .separators = {"}\n</tool_call>\n<tool_call>\n{\"name\": \""},
    // A model that writes one more line break must not thereby be forced into another call.
    .closings = {"}\n</tool_call>", "}\n</tool_call>\n"}};

constexpr CallSyntax lfm(std::string_view name, Spellings signatures, std::string_view quote) {
  return {.name = name,
          .signatures = signatures,
          .triggers = {"<|tool_call_start|>"},
          .openings = {"<|tool_call_start|>["},
          .before_arguments = {""},
          .separators = {", "},
          .closings = {"]<|tool_call_end|>"},
          .style = ArgumentStyle::python,
          .quote = quote};
}

constexpr CallSyntax call_table[]{
    {.name = "qwen-xml",
     .signatures = {"<tool_call>\n<function="},
     .triggers = {"<tool_call>"},
     .openings = {"<tool_call>\n<function="},
     .before_arguments = {">\n"},
     .separators = {"\n</tool_call>\n<tool_call>\n<function="},
     .closings = {"\n</tool_call>", "\n</tool_call>\n"},
     .style = ArgumentStyle::xml,
     .free_spacing = true},
    hermes,
    {.name = "llama-3",
     .signatures = {"{\"name\": \"probe_tool\", \"parameters\": {\"probe_key\""},
     .triggers = {"<|python_tag|>"},
     .openings = {"{\"name\": \"", "<|python_tag|>{\"name\": \"",
                  "{\"type\": \"function\", \"name\": \"",
                  "<|python_tag|>{\"type\": \"function\", \"name\": \""},
     .before_arguments = {"\", \"parameters\": "},
     .separators = {},
     .closings = {"}"},
     .leads = true},
    {.name = "mistral-list",
     .signatures = {"[TOOL_CALLS][{", "[TOOL_CALLS] [{"},
     .triggers = {"[TOOL_CALLS]"},
     .openings = {"[TOOL_CALLS][{\"name\": \"", "[TOOL_CALLS] [{\"name\": \""},
     .before_arguments = {"\", \"arguments\": "},
     .separators = {", \"id\": \"#########\"}, {\"name\": \"", "}, {\"name\": \""},
     .closings = {", \"id\": \"#########\"}]", "}]"}},
    {.name = "mistral-ids",
     .signatures = {"[TOOL_CALLS]probe_tool[CALL_ID]"},
     .triggers = {"[TOOL_CALLS]"},
     .openings = {"[TOOL_CALLS]"},
     .before_arguments = {"[CALL_ID]#########[ARGS]", "[ARGS]"},
     .separators = {"[TOOL_CALLS]"},
     .closings = {""}},
    {.name = "mistral",
     .signatures = {"[TOOL_CALLS]probe_tool[ARGS]"},
     .triggers = {"[TOOL_CALLS]"},
     .openings = {"[TOOL_CALLS]"},
     .before_arguments = {"[ARGS]"},
     .separators = {"[TOOL_CALLS]"},
     .closings = {""}},
    {.name = "granite-3",
     .signatures = {"tools<|end_of_role|>"},
     .triggers = {"<|tool_call|>", "<tool_call>"},
     .openings = {"<|tool_call|>[{\"name\": \"", "<tool_call>[{\"name\": \""},
     .before_arguments = {"\", \"arguments\": "},
     .separators = {"}, {\"name\": \""},
     .closings = {"}]"}},
    {.name = "phi-4",
     .signatures = {"<|/tool|>"},
     .triggers = {"<|tool_call|>", "functools["},
     .openings = {"<|tool_call|>[{\"name\": \"", "functools[{\"name\": \""},
     .before_arguments = {"\", \"arguments\": "},
     .separators = {"}, {\"name\": \""},
     .closings = {"}]<|/tool_call|>", "}]"},
     .tools_in_system_message = true},
    lfm("lfm2.5", {"<|tool_call_start|>[probe_tool(probe_key='"}, "'"),
    lfm("lfm2", {"<|tool_call_start|>[", "<|tool_list_start|>", "List of tools: ["}, "\""),
    {.name = "gemma-4",
     .signatures = {"<|tool_call>call:"},
     .triggers = {"<|tool_call>"},
     .openings = {"<|tool_call>call:"},
     .before_arguments = {""},
     .separators = {"<tool_call|><|tool_call>call:"},
     .closings = {"<tool_call|>"},
     .style = ArgumentStyle::delimited,
     .quote = "<|\"|>",
     .text_as_reasoning = true},
    {.name = "gpt-oss",
     .signatures = {"to=functions.probe_tool"},
     .triggers = {" to=functions.", "<|channel|>commentary to=", "<|channel|>analysis to="},
     .openings = {" to=functions.", "<|channel|>commentary to=functions.",
                  "<|channel|>analysis to=functions."},
     .before_arguments = {"<|channel|>commentary json<|message|>",
                          "<|channel|>commentary <|constrain|>json<|message|>",
                          " <|constrain|>json<|message|>", "<|constrain|>json<|message|>",
                          " json<|message|>", "<|message|>"},
     .separators = {},
     .closings = {""},
     .leads = true,
     .free_spacing = true,
     .text_as_reasoning = true},
};
// clang-format on

constexpr CallSyntax generic = [] {
  CallSyntax syntax = hermes;
  syntax.name = "generic";
  return syntax;
}();

}  // namespace

bool CallSyntax::has_ids() const noexcept {
  return before_arguments.usual().find(id_placeholder) != std::string_view::npos ||
         closings.usual().find(id_placeholder) != std::string_view::npos;
}

std::span<const ReasoningSyntax> reasoning_syntaxes() noexcept { return reasoning_table; }
std::span<const CallSyntax> call_syntaxes() noexcept { return call_table; }
const CallSyntax& generic_call_syntax() noexcept { return generic; }

std::string make_call_id(std::uint64_t number) {
  constexpr std::string_view alphabet =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::string id;
  for (std::uint64_t bits = hash64(std::as_bytes(std::span(&number, 1))); id.size() < call_id_size;
       bits /= alphabet.size()) {
    id += alphabet[bits % alphabet.size()];
  }
  return id;
}

}  // namespace drywood
