// The one table of a request's fields. Defaults, range checks, the keys by which requests are
// merged, the command's flags and the wire formats are all made from it.
#pragma once

#include <cfloat>
#include <optional>
#include <string>
#include <string_view>

#include "drywood/request.hpp"

namespace drywood {

struct RequestField {
  std::string_view name;  ///< As JSON spells it.
  /// False for a field that says only when or how a reply is delivered. Requests that differ in no
  /// other field may share one computation.
  bool affects_output = true;
};

struct SamplingField : RequestField {
  std::optional<double> neutral;  ///< The value that turns it off. A seed has none.
  double least;
  double most;
  std::string_view range;  ///< The last two in words, for messages.
};

/// Calls `visit(SamplingField, pointer to the member)` for each field of `SamplingOptions`.
template <class Visit>
void for_each_sampling_field(const Visit& visit) {
  // This stops compiling when the struct gains a field, so that the table cannot miss it.
  [[maybe_unused]] const auto [f1, f2, f3, f4, f5, f6] = SamplingOptions();

  using S = SamplingOptions;
  visit(SamplingField{{"temperature"}, 0, 0, FLT_MAX, "a finite number of 0 or more"},
        &S::temperature);
  visit(SamplingField{{"top_k"}, 0, 0, DBL_MAX, "a whole number (0 is off)"}, &S::top_k);
  visit(SamplingField{{"top_p"}, 1, DBL_MIN, 1, "a number above 0 and up to 1 (1 is off)"},
        &S::top_p);
  visit(SamplingField{{"min_p"}, 0, 0, 1, "a number from 0 to 1 (0 is off)"}, &S::min_p);
  visit(
      SamplingField{
          {"repetition_penalty"}, 1, DBL_MIN, FLT_MAX, "a finite number above 0 (1 is off)"},
      &S::repetition_penalty);
  visit(SamplingField{{"seed"}, std::nullopt, 0, DBL_MAX, "a whole number"}, &S::seed);
}

/// Calls `visit(field, value)` for each field of a `Request`, which may be const, apart from its
/// callbacks and its stop token. `field` is a `RequestField`, or for sampling a `SamplingField`.
template <class AnyRequest, class Visit>
void for_each_request_field(AnyRequest& request, const Visit& visit) {
  // These stop compiling when a struct gains a field, so that the table cannot miss it.
  auto& [prompt, messages, tokens, options, render] = request;
  auto& [add_generation_prompt, variables, now] = render;
  [[maybe_unused]] auto& [max_tokens, sampling, stop, stop_tokens, ignore_eos, logprobs, priority,
                          deadline, cancel, tenant, on_text, on_done, tenant_priority,
                          stop_on_repetition] = options;

  visit(RequestField{"prompt"}, prompt);
  visit(RequestField{"messages"}, messages);
  visit(RequestField{"tokens"}, tokens);
  visit(RequestField{"add_generation_prompt"}, add_generation_prompt);
  visit(RequestField{"chat_template_kwargs"}, variables);
  visit(RequestField{"template_time"}, now);
  visit(RequestField{"max_tokens"}, max_tokens);
  for_each_sampling_field([&](const SamplingField& field, auto member) {
    visit(field, request.options.sampling.*member);
  });
  visit(RequestField{"stop"}, stop);
  visit(RequestField{"stop_token_ids"}, stop_tokens);
  visit(RequestField{"stop_on_repetition"}, stop_on_repetition);
  visit(RequestField{"ignore_eos"}, ignore_eos);
  visit(RequestField{"logprobs"}, logprobs);
  // The tenant changes no token, but one tenant must not learn what another is asking.
  visit(RequestField{"tenant"}, tenant);
  visit(RequestField{"priority", false}, priority);
  visit(RequestField{"tenant_priority", false}, tenant_priority);
  visit(RequestField{"timeout_ms", false}, deadline);
}

/// Equal for two requests exactly if they agree in every field that affects the output. It holds
/// the values themselves, since a forged collision of hashes would read another tenant's reply.
std::string merge_key(const Request& request);

/// Throws `invalid_argument` unless the request has exactly one of prompt, messages and tokens.
void check_one_input(const Request& request);

/// Checks the options, and fills every field that they lack: from `defaults`, or else with its
/// neutral value. A missing seed is drawn afresh.
SamplingOptions resolve_sampling(const SamplingOptions& options,
                                 const SamplingOptions& defaults = {});

}  // namespace drywood
