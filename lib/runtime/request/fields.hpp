// The one table of a request's fields. Defaults, range checks, the keys by which requests are
// merged, the command's sampling flags and the wire formats are all made from it.
//
// A new field needs a member in the public struct and a row here. If its type is new as well, it
// needs a `KeyWriter::write` in fields.cpp, and a `read_value` and a `write_value` in
// protocols/field_values.hpp. The compiler asks for each of them.
#pragma once

#include <cfloat>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "drywood/request.hpp"

namespace drywood {

/// The largest count of tokens that a client or a flag may give. As a limit, it stands for none.
constexpr std::size_t max_token_count = std::size_t{1} << 24;

struct NumberRange {
  double least = 0;
  double most = 0;

  /// For whole numbers, where 2^64 stands for the largest.
  std::uint64_t most_whole() const noexcept {
    return most >= 0x1p64 ? UINT64_MAX : static_cast<std::uint64_t>(most);
  }
};

/// Which requests may have a field in their JSON.
enum class FieldScope { all, chat, text, none };

/// Which upstream servers are sent a field that a request sets.
enum class Forwarding {
  all,
  refuse_llama_cpp,  ///< It would ignore the field, so the request fails there as `unsupported`.
  refuse_others,     ///< The same for every server but drywood.
  omit_for_others,   ///< Only drywood gets it. Other servers answer well enough without it.
};

struct RequestField {
  std::string_view name;  ///< As JSON spells it.
  /// False for a field that says only when or how a reply is delivered. Requests that differ in no
  /// other field may share one computation.
  bool affects_output = true;
  NumberRange accepted{};  ///< The numbers that JSON or a flag may give.
  FieldScope scope = FieldScope::all;
  Forwarding forwarding = Forwarding::all;
  std::string_view llama_cpp_name{};  ///< If that server spells it differently.
  std::string_view option{};          ///< The name in the library's messages, if that differs.
};

struct SamplingField : RequestField {
  std::optional<double> neutral;  ///< The value that turns it off. A seed has none.
  double least;                   ///< A host may give more extreme values than a client.
  double most;
  std::string_view range;  ///< The last two in words, for messages.
  const char* help;        ///< For its flag, which is `name` with dashes.
};

/// Calls `visit(SamplingField, pointer to the member)` for each field of `SamplingOptions`.
template <class Visit>
void for_each_sampling_field(const Visit& visit) {
  // This stops compiling when the struct gains a field, so that the table cannot miss it.
  [[maybe_unused]] const auto [f1, f2, f3, f4, f5, f6, f7, f8, f9, f10, f11] = SamplingOptions();

  using S = SamplingOptions;
  // clang-format off
  visit(SamplingField{{.name = "temperature", .accepted = {0, 1000}},
                      0, 0, FLT_MAX, "a finite number of 0 or more",
                      "0 takes the likeliest token (sampling defaults are the model's)"},
        &S::temperature);
  visit(SamplingField{{.name = "top_k", .accepted = {0, max_token_count}},
                      0, 0, DBL_MAX, "a whole number (0 is off)",
                      "Keep the N likeliest; 0 or -1 is off"},
        &S::top_k);
  visit(SamplingField{{.name = "top_p", .accepted = {1e-9, 1}},
                      1, DBL_MIN, 1, "a number above 0 and up to 1 (1 is off)",
                      "Keep this much probability; 1 is off"},
        &S::top_p);
  visit(SamplingField{{.name = "min_p", .accepted = {0, 1}},
                      0, 0, 1, "a number from 0 to 1 (0 is off)",
                      "Least share of the top token; 0 is off"},
        &S::min_p);
  visit(SamplingField{{.name = "repetition_penalty", .accepted = {0.001, 1000},
                       .llama_cpp_name = "repeat_penalty"},
                      1, DBL_MIN, FLT_MAX, "a finite number above 0 (1 is off)", "1 is off"},
        &S::repetition_penalty);
  visit(SamplingField{{.name = "seed", .accepted = {0, 0x1p64}},
                      std::nullopt, 0, DBL_MAX, "a whole number",
                      "The same seed gives the same text (default: -1, a random one)"},
        &S::seed);
  visit(SamplingField{{.name = "frequency_penalty", .accepted = {-2, 2}},
                      0, -2, 2, "a number from -2 to 2 (0 is off)",
                      "Lowers a token for each time that it is in the reply; 0 is off"},
        &S::frequency_penalty);
  visit(SamplingField{{.name = "presence_penalty", .accepted = {-2, 2}},
                      0, -2, 2, "a number from -2 to 2 (0 is off)",
                      "Lowers each token that is in the reply; 0 is off"},
        &S::presence_penalty);
  visit(SamplingField{{.name = "dry_multiplier", .accepted = {0, 1000}},
                      0, 0, 1000, "a number from 0 to 1000 (0 is off)",
                      "Lowers a token that would extend a repeat, such as 0.8; 0 is off"},
        &S::dry_multiplier);
  visit(SamplingField{{.name = "dry_base", .accepted = {1, 16}},
                      1.75, 1, 16, "a number from 1 to 16",
                      "How fast that grows with the repeat's length (default: 1.75)"},
        &S::dry_base);
  visit(SamplingField{{.name = "dry_allowed_length", .accepted = {1, 64}},
                      2, 1, 64, "a whole number from 1 to 64",
                      "The longest repeat that costs nothing (default: 2)"},
        &S::dry_allowed_length);
  // clang-format on
}

/// Calls `visit(field, value)` for each field of a `Request`, which may be const, apart from its
/// callbacks and its stop token. `field` is a `RequestField`, or for sampling a `SamplingField`.
template <class AnyRequest, class Visit>
void for_each_request_field(AnyRequest& request, const Visit& visit) {
  // These stop compiling when a struct gains a field, so that the table cannot miss it.
  auto& [prompt, messages, tokens, options, render, tools] = request;
  auto& [add_generation_prompt, variables, now, continue_final_message, reasoning_effort] = render;
  [[maybe_unused]] auto& [max_tokens, sampling, stop, stop_tokens, ignore_eos, logprobs, priority,
                          deadline, cancel, tenant, on_text, on_done, tenant_priority,
                          stop_on_repetition, constraint, logit_bias, min_tokens, top_logprobs,
                          prompt_logprobs, process_logits, on_event, tool_choice, allowed_tools,
                          parallel_tool_calls, reasoning_budget, adapter] = options;

  using F = RequestField;
  using enum Forwarding;
  constexpr FieldScope chat = FieldScope::chat;
  constexpr NumberRange any_int{INT32_MIN, INT32_MAX};
  // clang-format off
  visit(F{.name = "prompt", .scope = FieldScope::text}, prompt);
  visit(F{.name = "messages", .scope = chat}, messages);
  visit(F{.name = "tokens", .scope = FieldScope::none}, tokens);  // JSON has them as its prompt.
  visit(F{.name = "add_generation_prompt", .scope = chat}, add_generation_prompt);
  visit(F{.name = "chat_template_kwargs", .scope = chat, .option = "variables"}, variables);
  visit(F{.name = "template_time", .accepted = {0, 9e9}, .scope = chat,
          .forwarding = refuse_others, .option = "render.now"}, now);
  visit(F{.name = "continue_final_message", .scope = chat, .forwarding = refuse_llama_cpp},
        continue_final_message);
  visit(F{.name = "reasoning_effort", .scope = chat}, reasoning_effort);
  visit(F{.name = "reasoning_budget", .accepted = {0, max_token_count}, .scope = chat},
        reasoning_budget);
  visit(F{.name = "tools", .scope = chat}, tools);
  visit(F{.name = "tool_choice", .scope = chat}, tool_choice);
  visit(F{.name = "allowed_tools", .scope = chat, .forwarding = omit_for_others}, allowed_tools);
  visit(F{.name = "parallel_tool_calls", .scope = chat}, parallel_tool_calls);
  visit(F{.name = "max_tokens", .accepted = {0, max_token_count}}, max_tokens);
  for_each_sampling_field([&](const SamplingField& field, auto member) {
    visit(field, request.options.sampling.*member);
  });
  visit(F{.name = "stop"}, stop);
  visit(F{.name = "stop_token_ids", .accepted = {0, INT32_MAX}, .forwarding = refuse_llama_cpp,
          .option = "stop_tokens"}, stop_tokens);
  visit(F{.name = "stop_on_repetition", .forwarding = omit_for_others}, stop_on_repetition);
  visit(F{.name = "ignore_eos"}, ignore_eos);
  visit(F{.name = "min_tokens", .accepted = {0, max_token_count}, .forwarding = refuse_llama_cpp},
        min_tokens);
  visit(F{.name = "constraint"}, constraint);
  visit(F{.name = "logit_bias"}, logit_bias);
  visit(F{.name = "logprobs"}, logprobs);
  visit(F{.name = "top_logprobs", .accepted = {0, max_top_logprobs}}, top_logprobs);
  visit(F{.name = "prompt_logprobs", .accepted = {0, max_token_count},
          .forwarding = refuse_others}, prompt_logprobs);
  // A client names an adapter as its model, and never by a path.
  visit(F{.name = "adapter", .scope = FieldScope::none}, adapter);
  // The tenant changes no token, but one tenant must not learn what another is asking.
  visit(F{.name = "tenant", .scope = FieldScope::none}, tenant);
  visit(F{.name = "priority", .affects_output = false, .accepted = any_int,
          .forwarding = refuse_others}, priority);
  visit(F{.name = "tenant_priority", .affects_output = false, .accepted = any_int,
          .forwarding = omit_for_others}, tenant_priority);
  visit(F{.name = "timeout_ms", .affects_output = false, .accepted = {0, 1e10},
          .forwarding = omit_for_others}, deadline);
  // clang-format on
}

/// Equal for two requests exactly if they agree in every field that affects the output. It holds
/// the values themselves, since a forged collision of hashes would read another tenant's reply.
std::string merge_key(const Request& request);

/// Throws `invalid_argument` unless the request has exactly one of prompt, messages and tokens.
void check_one_input(const Request& request);

/// Throws `invalid_argument` unless the tools' names are usable and distinct, and the request's
/// choice among them can be met. Their schemas are checked when they are compiled.
void check_tools(const Request& request);

/// The tool's schema, also where it has none of its own.
std::string_view schema_of(const Tool& tool) noexcept;

/// Whether `allowed_tools` lets the model call this one.
bool may_call(const GenerateOptions& options, std::string_view name) noexcept;

/// Checks the options, and fills every field that they lack: from `defaults`, or else with its
/// neutral value. A missing seed is drawn afresh.
SamplingOptions resolve_sampling(const SamplingOptions& options,
                                 const SamplingOptions& defaults = {});

}  // namespace drywood
