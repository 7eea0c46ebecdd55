#include "protocols/foreign_fields.hpp"

#include <algorithm>
#include <array>

#include "protocols/errors.hpp"

namespace drywood::openai {
namespace {

constexpr std::pair<std::string_view, std::string_view> other_names[]{
    {"max_completion_tokens", "max_tokens"},
    {"max_output_tokens", "max_tokens"},
    {"max_new_tokens", "max_tokens"},
    {"n_predict", "max_tokens"},
    {"n_cmpl", "n"},
    {"n_probs", "top_logprobs"},
    {"repeat_penalty", "repetition_penalty"},
    {"stop_sequences", "stop"},
    {"thinking_budget_tokens", "reasoning_budget"},
    {"reasoning_budget_tokens", "reasoning_budget"},
    {"thinking_token_budget", "reasoning_budget"},
    {"guided_json", "json_schema"},
    {"guided_regex", "regex"},
    {"guided_choice", "choices"},
    {"guided_grammar", "grammar"},
    {"output_format", "response_format"},
};

constexpr std::string_view hints[]{
    "user",         "metadata",         "safety_identifier",      "request_id",   "store",
    "service_tier", "prompt_cache_key", "prompt_cache_retention", "cache_prompt", "cache_control",
    "id_slot",      "keep_alive",       "timings_per_token",      "prediction"};

struct MissingFeature {
  std::string_view key;
  std::array<std::string_view, 2> neutral{};  ///< The values that leave it off, in compact JSON.
  /// It matters only if one of these is given too, with another value than `off`.
  std::array<std::string_view, 2> needs{};
  double off = 0;
};

constexpr MissingFeature missing_features[]{
    // OpenAI's and Anthropic's.
    {"best_of", {"1"}},
    {"echo", {"false"}},
    {"suffix", {R"("")"}},
    {"modalities", {R"(["text"])"}},
    {"audio"},
    {"web_search_options"},
    {"previous_response_id"},
    {"conversation"},
    {"background", {"false"}},
    {"mcp_servers", {"[]"}},
    {"container"},
    // llama-server's.
    {"typical_p", {"1"}},
    {"typ_p", {"1"}},
    {"tfs_z", {"1"}},
    {"top_a", {"0"}},
    {"mirostat", {"0"}},
    {"xtc_probability", {"0"}},
    {"dynatemp_range", {"0"}},
    {"top_n_sigma", {"-1", "0"}},
    {"repeat_last_n", {"-1"}, {"repeat_penalty", "repetition_penalty"}, 1},
    {"dry_penalty_last_n", {"-1"}, {"dry_multiplier"}},
    {"dry_sequence_breakers", {R"(["\n",":","\"","*"])"}, {"dry_multiplier"}},
    {"lora", {"[]"}},
    {"grammar_lazy", {"false"}},
    {"post_sampling_probs", {"false"}},
    {"t_max_predict_ms", {"0", "-1"}},
    {"n_indent", {"0"}},
    {"reasoning_format", {R"("auto")", R"("deepseek")"}},
    {"parse_tool_calls", {"true"}},
    // vLLM's.
    {"use_beam_search", {"false"}},
    {"include_stop_str_in_output", {"false"}},
    {"include_reasoning", {"true"}},
    {"skip_special_tokens", {"true"}},
    {"add_special_tokens"},
    {"truncate_prompt_tokens"},
    {"allowed_token_ids"},
    {"bad_words", {"[]"}},
    {"logits_processors", {"[]"}},
    {"prompt_embeds"},
    {"chat_template"},
    {"documents", {"[]"}},
    {"structural_tag"},
};

bool is_neutral(const MissingFeature& feature, const JsonField& body, bool chat) {
  const JsonField json = body[feature.key];
  if (feature.key == "echo" && !chat) return true;  // Raw text has it.
  if (feature.key == "add_special_tokens") return json.is<bool>() && json.boolean() != chat;
  if (feature.key == "best_of" && body["n"] && json.json().dump() == body["n"].json().dump()) {
    return true;
  }
  const auto is_on = [&](std::string_view key) {
    return !key.empty() && body[key] && body[key].json().dump() != Json(feature.off).dump();
  };
  return std::ranges::count(feature.neutral, json.json().dump()) != 0 ||
         (!feature.needs[0].empty() && std::ranges::none_of(feature.needs, is_on));
}

}  // namespace

std::string_view usual_name(std::string_view key) noexcept {
  for (const auto& [other, usual] : other_names) {
    if (other == key) return usual;
  }
  return key;
}

bool is_hint(std::string_view key) noexcept { return std::ranges::count(hints, key) != 0; }

bool is_missing_feature(std::string_view key) noexcept {
  return std::ranges::count(missing_features, key, &MissingFeature::key) != 0;
}

void refuse_missing_features(const JsonField& body, bool chat) {
  std::string problems;
  std::string first;
  for (const MissingFeature& feature : missing_features) {
    if (!body[feature.key] || is_neutral(feature, body, chat)) continue;
    if (first.empty()) first = feature.key;
    problems += format_text("{}{}: ", problems.empty() ? "" : "; ", feature.key);
    problems += feature.neutral[0].empty()
                    ? "not supported"
                    : format_text("only {} is supported", feature.neutral[0]);
  }
  if (first.empty()) return;
  throw ApiError(400, "unsupported", format_text("{}: {}", body.where(), problems), first);
}

}  // namespace drywood::openai
