#include "model/generation_config.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/file.hpp"
#include "tokenizer/gguf_text.hpp"

namespace drywood {
namespace {

constexpr std::size_t max_setting_integer = std::numeric_limits<std::int64_t>::max();
constexpr std::size_t max_biased_tokens = std::size_t{1} << 18;
constexpr std::size_t max_default_stop_bytes = 4096;
constexpr double max_sequence_bias = 0x1p100;  // So that a sum of them is finite.
constexpr float banned_bias = -std::numeric_limits<float>::infinity();

/// Old releases of transformers wrote their own default into every config that they saved.
constexpr std::size_t transformers_max_length = 20;

/// A key that changes the output of transformers or llama.cpp, and has no counterpart here.
struct UnfollowedKey {
  const char* key;
  double neutral;
  const char* reason;
};

constexpr double never_neutral = -1;

constexpr UnfollowedKey unfollowed_keys[] = {
    {"num_beams", 1, "there is no beam search"},
    {"num_return_sequences", 1, "a request has one reply"},
    {"penalty_alpha", 0, "there is no contrastive search"},
    {"dola_layers", never_neutral, "there is no DoLa decoding"},
    {"guidance_scale", 1, "there is no classifier-free guidance"},
    {"typical_p", 1, "there is no typical sampling"},
    {"top_h", never_neutral, "there is no top-H sampling"},
    {"epsilon_cutoff", 0, "there is no epsilon sampling"},
    {"eta_cutoff", 0, "there is no eta sampling"},
    {"presence_penalty", 0, "only a request sets this penalty"},
    {"frequency_penalty", 0, "only a request sets this penalty"},
    {"encoder_repetition_penalty", 1, "the prompt's tokens are not favoured"},
    {"encoder_no_repeat_ngram_size", 0, "a reply may quote its prompt"},
    {"exponential_decay_length_penalty", never_neutral, "long replies are not urged to end"},
    {"forced_bos_token_id", never_neutral, "no token is forced after a prompt of one token"},
    {"forced_eos_token_id", never_neutral, "a reply that is cut gets no end token"},
    {"token_healing", 0, "the prompt's last token stays as it is"},
    {"watermarking_config", never_neutral, "replies carry no watermark"},
    {"max_time", never_neutral, "only a request sets a time limit"}};

constexpr UnfollowedKey unfollowed_gguf_keys[] = {
    {"general.sampling.sequence", never_neutral, "the order of the samplers is fixed"},
    {"general.sampling.xtc_probability", 0, "there is no XTC sampling"},
    {"general.sampling.mirostat", 0, "there is no Mirostat sampling"}};

bool is_set(const JsonField& field, double neutral) {
  if (field.is<bool>()) return field.boolean();
  if (field.is<std::int64_t>() || field.is<double>()) return field.number() != neutral;
  if (field.is<Json::Array>()) return !field.array().empty();
  if (field.is<std::string>()) return !field.string().empty();
  return static_cast<bool>(field);
}

void note_unfollowed(const JsonField& settings, std::span<const UnfollowedKey> keys,
                     std::string_view source, GenerationDefaults& out) {
  for (const auto& [key, neutral, reason] : keys) {
    if (!is_set(settings[key], neutral)) continue;
    out.ignored_settings.push_back(format_text("{} in {} is ignored: {}", key, source, reason));
  }
}

SamplingOptions read_sampling(const JsonField& settings) {
  const auto number = [&](const char* key, double fallback, double highest) {
    const double value = settings[key].number_or(fallback);
    if (value < 0 || value > highest) settings[key].expected(format_text("0 to {}", highest));
    return static_cast<float>(value);
  };
  // transformers' defaults apply where the file is silent. Some files turn top-k off with -1.
  const JsonField top_k = settings["top_k"];
  SamplingOptions sampling{
      .temperature = settings["do_sample"].boolean_or(false) ? number("temperature", 1, 1e6) : 0,
      .top_k = !top_k               ? 50
               : top_k.number() < 1 ? 0
                                    : top_k.integer(1, max_setting_integer),
      .top_p = number("top_p", 1, 1),
      .min_p = number("min_p", 0, 1),
      .repetition_penalty = number("repetition_penalty", 1, 1e6)};
  if (sampling.repetition_penalty == 0.0F) {
    settings["repetition_penalty"].expected("a number above 0");
  }
  if (sampling.top_p == 0.0F) {  // Top-p always keeps the likeliest token.
    sampling.top_p = 1;
    sampling.top_k = 1;
  }
  return sampling;
}

std::vector<JsonField> one_or_many(const JsonField& field) {
  if (!field) return {};
  return field.is<Json::Array>() ? field.items() : std::vector{field};
}

/// Null for an id outside the vocabulary, which can never be generated and so needs no rule.
std::optional<Token> read_token_id(const JsonField& field, std::size_t vocabulary) {
  if (field.number() < 0) return std::nullopt;
  const std::size_t id = field.integer(0, max_setting_integer);
  return id < vocabulary ? std::optional(static_cast<Token>(id)) : std::nullopt;
}

std::vector<Token> read_token_set(const JsonField& field, std::size_t vocabulary) {
  std::set<Token> ids;
  for (const JsonField& item : one_or_many(field)) {
    if (const std::optional<Token> id = read_token_id(item, vocabulary)) ids.insert(*id);
  }
  return {ids.begin(), ids.end()};
}

/// Empty if the sequence can never occur.
std::vector<Token> read_token_sequence(const JsonField& field, std::size_t vocabulary) {
  std::vector<Token> tokens;
  for (const JsonField& item : field.items()) {
    const std::optional<Token> id = read_token_id(item, vocabulary);
    if (!id) return {};
    tokens.push_back(*id);
  }
  return tokens;
}

float read_bias(const JsonField& field, const Json& value) {
  const double* real = value.get<double>();
  const double bias = real != nullptr && std::isinf(*real) ? *real : field.number();
  return bias < -max_sequence_bias ? banned_bias
                                   : static_cast<float>(std::min(bias, max_sequence_bias));
}

std::vector<SequenceBias> read_sequence_bias(const JsonField& settings, std::size_t vocabulary) {
  std::map<std::vector<Token>, float> biases;  // As in transformers, the last entry counts.
  for (const JsonField& entry : one_or_many(settings["sequence_bias"])) {
    const std::vector<JsonField> pair = entry.items();
    if (pair.size() != 2) entry.expected("a list of token ids and then a bias");
    biases[read_token_sequence(pair[0], vocabulary)] = read_bias(pair[1], entry.array()[1]);
  }
  const std::vector<Token> ends = read_token_set(settings["eos_token_id"], vocabulary);
  for (const JsonField& entry : one_or_many(settings["bad_words_ids"])) {
    const std::vector<Token> tokens = read_token_sequence(entry, vocabulary);
    // transformers does not let this key ban an end token.
    if (tokens.size() == 1 && std::ranges::binary_search(ends, tokens[0])) continue;
    biases[tokens] = banned_bias;
  }

  std::vector<SequenceBias> list;
  std::size_t total = 0;
  for (const auto& [tokens, bias] : biases) {
    if (tokens.empty() || bias == 0) continue;
    list.push_back({tokens, bias});
    total += tokens.size();
  }
  if (total > max_biased_tokens) {
    fail(ErrorCode::limit_exceeded,
         "{}: expected at most {} ids in sequence_bias and bad_words_ids, found {}",
         settings.where(), max_biased_tokens, total);
  }
  return list;
}

std::size_t read_length(const JsonField& field) {
  if (field.number_or(0) <= 0) return 0;
  // No sequence is this long, and sums of such lengths cannot overflow.
  return std::min<std::size_t>(field.integer(1, max_setting_integer), INT32_MAX);
}

TokenRules read_token_rules(const JsonField& settings, std::size_t vocabulary) {
  TokenRules rules{
      .suppress_tokens = read_token_set(settings["suppress_tokens"], vocabulary),
      .begin_suppress_tokens = read_token_set(settings["begin_suppress_tokens"], vocabulary),
      .sequence_bias = read_sequence_bias(settings, vocabulary),
      .no_repeat_ngram_size = read_length(settings["no_repeat_ngram_size"]),
      .min_new_tokens = read_length(settings["min_new_tokens"]),
      .min_length = settings["min_new_tokens"] ? 0 : read_length(settings["min_length"])};
  std::set<Token> banned(rules.suppress_tokens.begin(), rules.suppress_tokens.end());
  banned.insert(rules.begin_suppress_tokens.begin(), rules.begin_suppress_tokens.end());
  for (const SequenceBias& entry : rules.sequence_bias) {
    if (entry.tokens.size() == 1 && entry.bias == banned_bias) banned.insert(entry.tokens[0]);
  }
  if (banned.size() == vocabulary) {
    fail(ErrorCode::corrupt, "{}: the suppressed tokens leave none to begin a reply with",
         settings.where());
  }
  return rules;
}

std::vector<std::string> read_stop_strings(const JsonField& field) {
  std::vector<std::string> strings;
  std::size_t bytes = 0;
  for (const JsonField& item : one_or_many(field)) {
    if (!item.string().empty()) strings.push_back(item.string());
    bytes += item.string().size();
  }
  if (bytes > max_default_stop_bytes) {
    fail(ErrorCode::limit_exceeded, "{}: expected at most {} bytes in all, found {}", field.where(),
         max_default_stop_bytes, bytes);
  }
  return strings;
}

/// Reads the keys that generation_config.json and a manifest share.
GenerationDefaults read_followed_keys(const JsonField& settings, const GenerationLimits& limits) {
  GenerationDefaults out{.sampling = read_sampling(settings),
                         .rules = read_token_rules(settings, limits.vocabulary),
                         .stop_strings = read_stop_strings(settings["stop_strings"])};
  // A limit that the context sets anyway is left out.
  if (const std::size_t most = read_length(settings["max_new_tokens"]); most != 0) {
    if (most < limits.context) out.max_new_tokens = most;
  } else if (const std::size_t total = read_length(settings["max_length"]);
             total != 0 && total != transformers_max_length && total < limits.context) {
    out.max_length = total;
  }
  return out;
}

/// A config's own keys, and where it has none those of its `text_config`. The last key counts.
Json flatten_text_config(const JsonField& config) {
  Json::Object keys;
  if (config["text_config"]) keys = config["text_config"].object();
  for (const auto& member : config.object()) {
    if (!member.second.is_null()) keys.push_back(member);
  }
  return keys;
}

Json token_list_json(std::span<const Token> tokens) {
  Json::Array list;
  for (const Token id : tokens) list.emplace_back(std::int64_t{id});
  return list;
}

}  // namespace

GenerationDefaults read_folder_generation(const std::filesystem::path& folder,
                                          const JsonField& config, std::optional<Token> eos,
                                          const GenerationLimits& limits) {
  const Json model_json = flatten_text_config(config);
  const JsonField model(model_json, config.where());
  const bool own_file = file_present(folder / "generation_config.json");
  const char* source = own_file ? "generation_config.json" : "config.json";
  const Json json = own_file ? read_json_file(folder / source) : model_json;
  const JsonField settings(json, display(folder / source));

  for (const char* key : {"force_words_ids", "constraints"}) {
    if (!is_set(settings[key], never_neutral)) continue;
    fail(ErrorCode::unsupported,
         "{}: replies cannot be made to hold given words. Remove the key to run without them",
         settings[key].where());
  }
  GenerationDefaults out = read_followed_keys(settings, limits);
  note_unfollowed(settings, unfollowed_keys, source, out);

  // A fine-tune often leaves the end token of its base model in config.json.
  out.stop_tokens = read_token_set((settings["eos_token_id"] ? settings : model)["eos_token_id"],
                                   limits.vocabulary);
  if (eos && std::cmp_less(*eos, limits.vocabulary) &&
      !std::ranges::binary_search(out.stop_tokens, *eos)) {
    out.stop_tokens.insert(std::ranges::upper_bound(out.stop_tokens, *eos), *eos);
  }
  return out;
}

GenerationDefaults read_gguf_generation(const Gguf& file, const GenerationLimits& limits) {
  // The file has the keys of generation_config.json under other names, and nothing for do_sample.
  constexpr std::pair<const char*, const char*> sampling_keys[] = {
      {"temp", "temperature"}, {"top_k", "top_k"}, {"top_p", "top_p"}, {"min_p", "min_p"}};
  Json::Object keys;
  for (const auto& [from, to] : sampling_keys) {
    const JsonField field = file[format_text("general.sampling.{}", from)];
    if (field) keys.emplace_back(to, std::max(field.number(), 0.0));
  }
  keys.emplace_back("do_sample", !keys.empty());
  const double window = file["general.sampling.penalty_last_n"].number_or(-1);
  const double penalty = window == 0 ? 1 : file["general.sampling.penalty_repeat"].number_or(1);
  keys.emplace_back("repetition_penalty", penalty);
  if (constexpr std::string_view key = "tokenizer.ggml.suppress_tokens"; file[key]) {
    const std::vector<double> ids = file.numbers(key);
    keys.emplace_back("suppress_tokens", Json::Array(ids.begin(), ids.end()));
  }

  const Json json = std::move(keys);
  GenerationDefaults out = read_followed_keys(JsonField(json, file.name + " (sampling)"), limits);
  note_unfollowed(JsonField(file.metadata, file.name), unfollowed_gguf_keys, "the GGUF file", out);
  if (penalty != 1 && window > 0 && window < static_cast<double>(limits.context)) {
    out.ignored_settings.emplace_back(
        "general.sampling.penalty_last_n in the GGUF file is ignored: the penalty covers the whole "
        "context");
  }
  out.stop_tokens = read_gguf_stop_tokens(file);
  std::erase_if(out.stop_tokens,
                [&](Token id) { return std::cmp_greater_equal(id, limits.vocabulary); });
  return out;
}

Json generation_to_json(const GenerationDefaults& generation) {
  const SamplingOptions& sampling = generation.sampling;
  Json::Object object{{"stop_tokens", token_list_json(generation.stop_tokens)},
                      {"do_sample", true},
                      {"temperature", double{sampling.temperature.value_or(0)}},
                      {"top_k", static_cast<std::int64_t>(sampling.top_k.value_or(0))},
                      {"top_p", double{sampling.top_p.value_or(1)}},
                      {"min_p", double{sampling.min_p.value_or(0)}},
                      {"repetition_penalty", double{sampling.repetition_penalty.value_or(1)}}};
  const auto add_list = [&](const char* key, Json list) {
    if (!list.get<Json::Array>()->empty()) object.emplace_back(key, std::move(list));
  };
  const auto add_strings = [&](const char* key, const std::vector<std::string>& strings) {
    add_list(key, Json::Array(strings.begin(), strings.end()));
  };
  const auto add_length = [&](const char* key, std::size_t length) {
    if (length != 0) object.emplace_back(key, static_cast<std::int64_t>(length));
  };

  const TokenRules& rules = generation.rules;
  Json::Array biased;
  Json::Array banned;  // JSON has no infinity.
  for (const SequenceBias& entry : rules.sequence_bias) {
    if (entry.bias == banned_bias) {
      banned.push_back(token_list_json(entry.tokens));
    } else {
      biased.emplace_back(Json::Array{token_list_json(entry.tokens), double{entry.bias}});
    }
  }
  add_list("suppress_tokens", token_list_json(rules.suppress_tokens));
  add_list("begin_suppress_tokens", token_list_json(rules.begin_suppress_tokens));
  add_list("sequence_bias", std::move(biased));
  add_list("bad_words_ids", std::move(banned));
  add_length("no_repeat_ngram_size", rules.no_repeat_ngram_size);
  add_length("min_new_tokens", rules.min_new_tokens);
  add_length("min_length", rules.min_length);
  add_length("max_new_tokens", generation.max_new_tokens.value_or(0));
  add_length("max_length", generation.max_length.value_or(0));
  add_strings("stop_strings", generation.stop_strings);
  add_strings("ignored_settings", generation.ignored_settings);
  return object;
}

GenerationDefaults generation_from_json(const JsonField& field, const GenerationLimits& limits) {
  GenerationDefaults out = read_followed_keys(field, limits);
  for (const JsonField& id : field["stop_tokens"].items()) {
    out.stop_tokens.push_back(static_cast<Token>(id.integer(0, limits.vocabulary - 1)));
  }
  for (const std::string& sentence : field["ignored_settings"].strings_or_none()) {
    out.ignored_settings.push_back(display(sentence));  // It goes to a log.
  }
  return out;
}

}  // namespace drywood
