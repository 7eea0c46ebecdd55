// What a folder's settings become, in the float model and in its .dw file.
#include <limits>

#include "base/access.hpp"
#include "drywood/quantizer.hpp"
#include "model/model_impl.hpp"
#include "support/files.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

namespace drywood::test {
namespace {

using TokenList = std::vector<Token>;

/// A tiny folder with more members for config.json, and perhaps a generation_config.json.
struct SettingsFolder {
  explicit SettingsFolder(std::string_view generation, std::string extra = "") {
    write_tiny_model(dir.path(), {.layers = 1, .extra = std::move(extra)});
    if (!generation.empty()) write_file(dir / "generation_config.json", generation);
  }

  Result<Model> open() const { return Model::open(dir.path()); }
  GenerationDefaults settings() const {
    const Model model = unwrap(open());
    return Access::impl(model)->generation;
  }
  Model quantized(const ModelOptions& options = {}) const {
    unwrap(Quantizer({.effort = Effort::fast, .threads = 1}).run(dir.path(), dir / "m.dw"));
    return unwrap(Model::open(dir / "m.dw", options));
  }

  TempDir dir;
};

}  // namespace

TEST_CASE("generation settings are read, and survive quantizing") {
  const SettingsFolder folder(R"({"eos_token_id": [0, 7], "suppress_tokens": [9, 4, 9, 9999],
      "begin_suppress_tokens": [5], "bad_words_ids": [[7], [8], [7, 3], [3, 9999]],
      "sequence_bias": [[[3, 4], 1], [[3, 4], -2.5], [[8], 4.0], [[0], -Infinity]],
      "no_repeat_ngram_size": 3, "min_new_tokens": 2, "min_length": 30, "max_new_tokens": 40,
      "max_length": 50, "stop_strings": ["\n\n", ""], "num_beams": 4})");
  for (const Model& model : {unwrap(folder.open()), folder.quantized()}) {
    const GenerationDefaults& found = Access::impl(model)->generation;
    CHECK(found.stop_tokens == TokenList{0, 2, 7});
    CHECK(found.rules.suppress_tokens == TokenList{4, 9});
    CHECK(found.rules.begin_suppress_tokens == TokenList{5});
    std::vector<std::pair<TokenList, float>> biases;
    for (const auto& [tokens, bias] : found.rules.sequence_bias) biases.emplace_back(tokens, bias);
    constexpr float never = -std::numeric_limits<float>::infinity();
    CHECK(biases == decltype(biases){{{0}, never}, {{3, 4}, -2.5F}, {{7, 3}, never}, {{8}, never}});
    CHECK(found.rules.no_repeat_ngram_size == 3);
    CHECK((found.rules.min_new_tokens == 2 && found.rules.min_length == 0));
    CHECK((found.max_new_tokens == 40U && !found.max_length));
    CHECK(found.stop_strings == std::vector<std::string>{"\n\n"});
    CHECK(model.info().ignored_settings ==
          std::vector<std::string>{
              "num_beams in generation_config.json is ignored: there is no beam search"});
  }
  const Model total =
      SettingsFolder(R"({"min_length": 30, "max_length": 50, "stop_strings": "."})").quantized();
  const GenerationDefaults& found = Access::impl(total)->generation;
  CHECK((found.rules.min_length == 30 && found.max_length == 50U && !found.max_new_tokens));
  CHECK(found.stop_strings == std::vector<std::string>{"."});
}

TEST_CASE("neutral settings are silent, and leave the fingerprint as it was") {
  const std::string defaults = R"("max_length": 20, "min_length": 0, "do_sample": false,
      "num_beams": 1, "num_beam_groups": 1, "temperature": 1.0, "top_k": 50, "top_p": 1.0,
      "typical_p": 1.0, "length_penalty": 1.0, "no_repeat_ngram_size": 0, "bad_words_ids": null,
      "num_return_sequences": 1, "forced_eos_token_id": null, "suppress_tokens": [],
      "token_healing": false, "force_words_ids": null, "cache_implementation": "hybrid",)";
  const std::string plain = SettingsFolder("").quantized().info().fingerprint;
  CHECK(SettingsFolder("", defaults).quantized().info().fingerprint == plain);
  CHECK(SettingsFolder('{' + defaults + R"("max_length": 2048})").quantized().info().fingerprint ==
        plain);
  CHECK(generation_to_json(SettingsFolder("").settings()).dump() ==
        R"({"stop_tokens":[2],"do_sample":true,"temperature":0,"top_k":50,"top_p":1,"min_p":0,)"
        R"("repetition_penalty":1})");
}

TEST_CASE("config.json gives generation settings only without generation_config.json") {
  const std::string keys = R"("do_sample": true, "temperature": 0.5, "suppress_tokens": [4],
                              "typical_p": 0.9,)";
  const GenerationDefaults alone = SettingsFolder("", keys).settings();
  CHECK((alone.sampling.temperature == 0.5F && alone.rules.suppress_tokens == TokenList{4}));
  CHECK(alone.ignored_settings.at(0).starts_with("typical_p in config.json"));
  const GenerationDefaults beside = SettingsFolder("{}", keys).settings();
  CHECK((beside.sampling.temperature == 0.0F && beside.rules.suppress_tokens.empty()));
  CHECK(beside.ignored_settings.empty());
}

TEST_CASE("the end token of generation_config.json replaces a stale one in config.json") {
  const SettingsFolder folder(R"({"eos_token_id": 0})");
  write_file(folder.dir / "tokenizer_config.json", "{}");
  CHECK(folder.settings().stop_tokens == TokenList{0});
  write_file(folder.dir / "generation_config.json", "{}");
  CHECK(folder.settings().stop_tokens == TokenList{2});
}

TEST_CASE("a setting that cannot be followed is named, and a wrong one is refused") {
  for (const char* key : {"num_beams", "penalty_alpha", "guidance_scale", "typical_p", "top_h",
                          "eta_cutoff", "forced_eos_token_id", "watermarking_config", "max_time"}) {
    const auto ignored = SettingsFolder(format_text(R"({{"{}": 2}})", key)).settings();
    CHECK(ignored.ignored_settings.at(0).starts_with(key));
  }
  const SamplingOptions narrow = SettingsFolder(R"({"top_p": 0})").settings().sampling;
  CHECK((narrow.top_k == 1U && narrow.top_p == 1.0F));

  const auto refused = [](std::string_view json, ErrorCode code, std::string_view words) {
    require_error(SettingsFolder(json).open(), code, words);
  };
  refused(R"({"force_words_ids": [[4]]})", ErrorCode::unsupported, "force_words_ids");
  refused(R"({"suppress_tokens": ["a"]})", ErrorCode::corrupt, "suppress_tokens[0]");
  refused(R"({"sequence_bias": [[[4]]]})", ErrorCode::corrupt, "and then a bias");
  refused(R"({"sequence_bias": [[[4], NaN]]})", ErrorCode::corrupt, "a finite number");
  refused(format_text(R"({{"stop_strings": "{}"}})", std::string(4097, 'a')),
          ErrorCode::limit_exceeded, "stop_strings");
  std::string all = "0";
  for (int id = 1; id < 259; ++id) all += format_text(",{}", id);
  refused(format_text(R"({{"suppress_tokens": [{}]}})", all), ErrorCode::corrupt, "leave none");
}

TEST_CASE("a supplied template replaces the model's own and keeps its variables") {
  const SettingsFolder folder("");
  const ModelOptions options{.chat_template = "{{ messages[0].content }}{{ eos_token }}"};
  const Message hello{"user", "Hi"};
  for (const Model& model :
       {unwrap(Model::open(folder.dir.path(), options)), folder.quantized(options)}) {
    CHECK(unwrap(unwrap(model.chat_template()).render({&hello, 1})) == "Hi<|im_end|>");
  }
  require_error(Model::open(folder.dir.path(), {.chat_template = "chat.jinja"}),
                ErrorCode::invalid_argument, "expected Jinja source");
  require_error(Model::open(folder.dir.path(), {.chat_template = "{% if %}"}), ErrorCode::corrupt,
                "the supplied template");

  write_file(folder.dir / "tokenizer_config.json", "{}");
  for (const char* remedy : {"--chat-template", "ModelOptions::chat_template"}) {
    require_error(unwrap(folder.open()).chat_template(), ErrorCode::not_found, remedy);
  }
}

TEST_CASE("a .dw file keeps what the tokenizer's config says") {
  const SettingsFolder folder("");
  write_file(folder.dir / "tokenizer_config.json",
             R"({"added_tokens_decoder": {"259": {"content": "<a>"}, "260": {"content": "<b>"}},
                 "chat_control_tokens": ["<a>"], "split_special_tokens": true,
                 "chat_template": "{{ messages[0].content }}"})");
  const Model model = folder.quantized();
  const Message message{"user", "<a><b>"};
  CHECK(unwrap(unwrap(model.chat_template()).encode(model.tokenizer(), {&message, 1})) ==
        TokenList{'<' + 3, 'a' + 3, '>' + 3, 260});
  CHECK(model.info().ignored_settings.at(0).starts_with("split_special_tokens"));
}

}  // namespace drywood::test
