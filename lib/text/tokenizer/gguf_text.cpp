#include "tokenizer/gguf_text.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "tokenizer/gguf_vocabulary.hpp"
#include "tokenizer/word_scanner.hpp"

namespace drywood {
namespace {

using TokenKind = GgufVocabulary::Kind;

constexpr std::string_view seed_coder_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view bloom_pattern = R"( ?[^(\s|.,!?…。，、।۔،)]+)";

/// GGUF stores only a name (`tokenizer.ggml.pre`) for the normalizer and pre-tokenizer of the
/// original tokenizer.json. A preset says what a name stands for.
struct Preset {
  std::string_view names;                    ///< With a space between any two.
  std::array<std::string_view, 5> patterns;  ///< Each splits the pieces that the last one left.
  bool nfc = false;
  bool ignore_merges = false;
  bool bos = false;  ///< Unless the file says otherwise.
};

constexpr std::array<Preset, 15> presets{{
    {.names = "gpt-2 a.x-4.0 granite-docling mellum trillion", .patterns = {byte_level_pattern}},
    {.names = "olmo", .patterns = {byte_level_pattern}, .nfc = true},
    {.names = "smollm refact starcoder exaone minerva-7b",
     .patterns = {digit_pattern, byte_level_pattern}},
    {.names = "dbrx", .patterns = {llama3_pattern}},
    {.names = "qwen2 deepseek-r1-qwen", .patterns = {qwen2_pattern}, .nfc = true},
    {.names = "megrez kormo", .patterns = {qwen2_pattern}},
    {.names = "qwen35", .patterns = {qwen35_pattern}, .nfc = true},
    {.names = "llama-bpe llama3 llama-v3 falcon3 lfm2 midm-2.0",
     .patterns = {llama3_pattern},
     .ignore_merges = true,
     .bos = true},
    {.names = "smaug-bpe", .patterns = {llama3_pattern}, .ignore_merges = true},
    {.names = "tekken pixtral", .patterns = {tekken_pattern}, .ignore_merges = true, .bos = true},
    {.names = "gpt-4o", .patterns = {gpt4o_pattern}},
    {.names = "seed-coder", .patterns = {seed_coder_pattern}},
    {.names = "poro-chat", .patterns = {bloom_pattern}},
    {.names = "viking", .patterns = {bloom_pattern, digit_pattern}},
    {.names = "deepseek-coder",
     .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)",
                  R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)", digit_pattern}},
}};

const Preset& find_preset(const Gguf& file) {
  const JsonField field = file["tokenizer.ggml.pre"];
  std::string name = field.string_or("default");
  // The converter cannot tell Granite 3's tokenizer from Refact's, which also splits off digits.
  if (name == "refact" && file["general.architecture"].string_or("").starts_with("granite")) {
    name = "gpt-2";
  }
  std::string known;
  for (const Preset& preset : presets) {
    for (std::size_t at = 0; at < preset.names.size();) {
      const std::string_view listed = preset.names.substr(at, preset.names.find(' ', at) - at);
      if (listed == name) return preset;
      known += format_text("{}{}", known.empty() ? "" : ", ", listed);
      at += listed.size() + 1;
    }
  }
  if (name == "default") {
    fail(ErrorCode::unsupported,
         "{}: the file does not say how to split text into words. Use a newer conversion",
         field.where());
  }
  fail(ErrorCode::unsupported, "{}: {} is not supported. Supported: {}", field.where(), quote(name),
       known);
}

void describe_byte_level(const Preset& preset, const GgufVocabulary& vocabulary,
                         TokenizerDescription& out) {
  out.merges = vocabulary.listed_merges();
  out.ignore_merges = preset.ignore_merges;
  if (preset.nfc) out.normalizer.push_back({TextStep::Kind::nfc});
  for (const std::string_view pattern : preset.patterns) {
    if (!pattern.empty())
      out.pre_tokenizer.push_back({TextStep::Kind::split_regex, std::string(pattern)});
  }
  out.pre_tokenizer.push_back({TextStep::Kind::spell_bytes});
  out.decoder.byte_level = true;
}

/// Gemma 4 lists its merges, and adds no space.
void describe_sentencepiece(const Gguf& file, const GgufVocabulary& vocabulary, bool gemma4,
                            TokenizerDescription& out) {
  const std::string mark(space_mark);
  out.merges = gemma4 ? vocabulary.listed_merges() : vocabulary.scored_merges();
  out.byte_fallback = true;
  if (const std::optional<Token> unknown = vocabulary.named("unknown")) {
    out.unknown_rule = UnknownRule::fuse;
    out.unknown = *unknown;
  }
  out.decoder = {.pattern = mark, .content = " ", .byte_fallback = true};
  if (file["tokenizer.ggml.add_space_prefix"].boolean_or(!gemma4)) {
    out.normalizer.push_back({.kind = TextStep::Kind::prepend, .content = mark});
    out.decoder.strip = " ";
    out.decoder.strip_count = 1;
  }
  out.normalizer.push_back({TextStep::Kind::replace, " ", mark});
}

/// Phi's role tokens strip the white space after them (`rstrip`), which GGUF does not record.
bool strips_after(std::string_view spelling) {
  return spelling == "</s>" || (spelling.starts_with("<|") && !spelling.starts_with("<|endof"));
}

void describe_tokens(const Gguf& file, const GgufVocabulary& vocabulary,
                     TokenizerDescription& out) {
  const bool phi = file["general.architecture"].string_or("") == "phi3";
  for (std::size_t id = 0; id < vocabulary.size(); ++id) {
    const std::string_view spelling = vocabulary.spelling(id);
    const TokenKind kind = vocabulary.kind(id);
    out.spellings.emplace_back(spelling);
    if (kind == TokenKind::normal || kind == TokenKind::byte) {
      out.model_size = id + 1;
    } else if (!spelling.empty()) {
      out.added.push_back({.id = static_cast<Token>(id),
                           .special = kind != TokenKind::user_defined,
                           .rstrip = phi && strips_after(spelling)});
    }
  }
}

}  // namespace

std::vector<std::byte> compile_gguf_tokenizer(const Gguf& file) {
  const JsonField model = file["tokenizer.ggml.model"];
  if (!model) {
    fail(ErrorCode::not_found, "{}: the file holds no tokenizer. Use the model's main GGUF file",
         file.name);
  }
  if (model.string() != "gpt2" && model.string() != "llama" && model.string() != "gemma4") {
    fail(ErrorCode::unsupported, "{}: {} is not supported. Supported: gpt2, llama, gemma4",
         model.where(), quote(model.string()));
  }
  const GgufVocabulary vocabulary(file);
  TokenizerDescription description;
  describe_tokens(file, vocabulary, description);
  bool bos = true;
  if (model.string() == "gpt2") {
    const Preset& preset = find_preset(file);
    describe_byte_level(preset, vocabulary, description);
    bos = preset.bos;
  } else {
    describe_sentencepiece(file, vocabulary, model.string() == "gemma4", description);
  }
  const auto add = [&](const char* role, bool by_default, std::vector<Token>& ids) {
    if (!file[format_text("tokenizer.ggml.add_{}_token", role)].boolean_or(by_default)) return;
    if (const std::optional<Token> id = vocabulary.named(role)) ids.push_back(*id);
  };
  add("bos", bos, description.prefix);
  add("eos", false, description.suffix);
  return build_tokenizer_tables(description, file.name);
}

std::vector<Token> read_gguf_stop_tokens(const Gguf& file) {
  const GgufVocabulary vocabulary(file);
  const std::array named{vocabulary.named("eos"),     vocabulary.named("eot"),
                         vocabulary.named("eom"),     vocabulary.named("fim_pad"),
                         vocabulary.named("fim_rep"), vocabulary.named("fim_sep")};
  const std::string architecture = file["general.architecture"].string_or("");
  const auto stops_reply = [&](std::string_view spelling) {
    // gpt-oss ends its reasoning with <|end|>, and then answers.
    if (architecture == "gpt-oss" && spelling == "<|end|>") return false;
    return ends_a_turn(spelling) || (architecture == "gemma4" && spelling == "<|tool_response>");
  };
  std::vector<Token> stops;
  for (std::size_t id = 0; id < vocabulary.size(); ++id) {
    const auto token = static_cast<Token>(id);
    if (std::find(named.begin(), named.end(), token) != named.end() ||
        stops_reply(vocabulary.spelling(id))) {
      stops.push_back(token);
    }
  }
  return stops;
}

}  // namespace drywood
