#include "tokenizer/stages.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/utf8.hpp"
#include "tokenizer/charsmap.hpp"

namespace drywood {
namespace {

using StepKind = TextStep::Kind;

/// Appends the stage, or all that its nested sequences hold under the key `children`.
void flatten_stage(const JsonField& stage, std::string_view children, std::vector<JsonField>& out) {
  if (!stage) return;
  if (stage["type"].string() != "Sequence") return out.push_back(stage);
  if (out.size() + stage[children].array().size() > max_text_steps) {
    fail(ErrorCode::limit_exceeded, "{}: expected at most {} steps", stage.where(), max_text_steps);
  }
  for (const JsonField& child : stage[children].items()) flatten_stage(child, children, out);
}

std::vector<JsonField> stage_parts(const JsonField& stage, std::string_view children) {
  std::vector<JsonField> parts;
  flatten_stage(stage, children, parts);
  return parts;
}

const std::string& one_character(const JsonField& field) {
  const std::string& text = field.string();
  if (text.empty() || read_utf8(text).size != text.size()) field.expected("one character");
  return text;
}

const std::string& literal_pattern(const JsonField& pattern) {
  if (pattern["Regex"]) refuse_tokenizer_value(pattern["Regex"], "a String pattern");
  if (pattern["String"].string().empty()) pattern["String"].expected("some text");
  return pattern["String"].string();
}

std::string read_base64(const JsonField& field) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::size_t held = 0;
  std::size_t bits = 0;
  for (const char digit : field.string()) {
    if (digit == '=') break;
    const std::size_t value = digits.find(digit);
    if (value == std::string_view::npos) field.reject("it is not base64");
    held = held << 6 | value;
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(held >> bits);
  }
  return bytes;
}

void read_charsmap(const JsonField& field, std::vector<TextStep>& steps) {
  if (!field || field.string().empty()) return;
  if (std::ranges::count(steps, StepKind::charsmap, &TextStep::kind) != 0) {
    fail(ErrorCode::unsupported, "{}: only one Precompiled step is supported", field.where());
  }
  steps.push_back({.kind = StepKind::charsmap, .content = read_base64(field)});
  if (!Charsmap(steps.back().content).has_rules()) field.reject("it is cut short");
}

/// Appends the step of this type if it has no settings.
bool add_plain_step(std::string_view type,
                    std::initializer_list<std::pair<const char*, StepKind>> known,
                    std::vector<TextStep>& steps) {
  for (const auto& [name, kind] : known) {
    if (type != name) continue;
    steps.push_back({kind});
    return true;
  }
  return false;
}

void read_normalizer_step(const JsonField& step, std::vector<TextStep>& steps) {
  const std::string& type = step["type"].string();
  const auto flag = [&](std::string_view key, bool fallback = true) {
    return step[key].boolean_or(fallback);
  };
  if (type == "BertNormalizer") {
    add_bert_normalizer(flag("clean_text"), flag("handle_chinese_chars"),
                        flag("strip_accents", flag("lowercase")), flag("lowercase"), steps);
  } else if (type == "Precompiled") {
    read_charsmap(step["precompiled_charsmap"], steps);
  } else if (type == "Prepend") {
    steps.push_back({.kind = StepKind::prepend, .content = step["prepend"].string()});
  } else if (type == "Replace") {
    const JsonField regex = step["pattern"]["Regex"];
    steps.push_back({regex ? StepKind::replace_regex : StepKind::replace,
                     regex ? regex.string() : literal_pattern(step["pattern"]),
                     step["content"].string()});
  } else if (type == "Strip") {
    if (flag("strip_left")) steps.push_back({StepKind::strip_left});
    if (flag("strip_right")) steps.push_back({StepKind::strip_right});
  } else if (!add_plain_step(type,
                             {{"Lowercase", StepKind::lowercase},
                              {"NFC", StepKind::nfc},
                              {"NFD", StepKind::nfd},
                              {"NFKC", StepKind::nfkc},
                              {"NFKD", StepKind::nfkd},
                              {"StripAccents", StepKind::remove_marks}},
                             steps)) {
    refuse_tokenizer_value(step["type"],
                           "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Precompiled, Prepend, "
                           "Replace, Strip, StripAccents or Sequence");
  }
}

TextStep read_split(const JsonField& step) {
  constexpr std::array<std::string_view, 5> names = {"Isolated", "Removed", "MergedWithPrevious",
                                                     "MergedWithNext", "Contiguous"};
  const auto name = std::find(names.begin(), names.end(), step["behavior"].string());
  if (name == names.end()) {
    refuse_tokenizer_value(step["behavior"],
                           "Isolated, Removed, MergedWithPrevious, MergedWithNext or Contiguous");
  }
  const JsonField regex = step["pattern"]["Regex"];
  return {.kind = regex ? StepKind::split_regex : StepKind::split_literal,
          .pattern = regex ? regex.string() : literal_pattern(step["pattern"]),
          .matches = static_cast<TextStep::Matches>(name - names.begin()),
          .invert = step["invert"].boolean_or(false)};
}

std::string metaspace_scheme(const JsonField& step) {
  if (!step["add_prefix_space"].boolean_or(true)) return "never";
  const std::string scheme = step["prepend_scheme"].string_or("always");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse_tokenizer_value(step["prepend_scheme"], "always, first or never");
  }
  return scheme;
}

void read_pre_tokenizer_step(const JsonField& step, std::vector<TextStep>& steps) {
  const std::string& type = step["type"].string();
  if (type == "ByteLevel") {
    if (step["add_prefix_space"].boolean_or(false)) {
      steps.push_back({.kind = StepKind::ensure_prefix, .content = " "});
    }
    if (step["use_regex"].boolean_or(true)) {
      steps.push_back({StepKind::split_regex, byte_level_pattern});
    }
    steps.push_back({StepKind::spell_bytes});
  } else if (type == "Digits") {
    const bool individual = step["individual_digits"].boolean_or(false);
    steps.push_back({StepKind::split_regex, individual ? R"(\p{N})" : R"(\p{N}+)"});
  } else if (type == "Metaspace") {
    const std::string& mark = one_character(step["replacement"]);
    add_metaspace(mark, metaspace_scheme(step), step["split"].boolean_or(true), steps);
  } else if (type == "Split") {
    steps.push_back(read_split(step));
  } else if (!add_plain_step(type,
                             {{"BertPreTokenizer", StepKind::split_punctuation},
                              {"Whitespace", StepKind::split_symbols},
                              {"WhitespaceSplit", StepKind::split_spaces}},
                             steps)) {
    refuse_tokenizer_value(step["type"],
                           "BertPreTokenizer, ByteLevel, Digits, Metaspace, Split, "
                           "Whitespace, WhitespaceSplit or Sequence");
  }
}

/// The template `key`, in which each of the first `texts` of A and B must come once.
std::vector<FrameItem> read_frame(const JsonField& step, std::string_view key, std::size_t texts,
                                  std::size_t tokens) {
  constexpr std::size_t most = 256;
  const JsonField list = step[key];
  if (list.array().size() > most) list.expected("a list of at most 256 items");
  std::vector<FrameItem> frame;
  std::array<std::size_t, 2> uses{};
  for (const JsonField& item : list.items()) {
    const JsonField part = item[item["Sequence"] ? "Sequence" : "SpecialToken"];
    const std::string& name = part["id"].string();
    const auto type =
        static_cast<std::uint8_t>(part["type_id"] ? part["type_id"].integer(0, 255) : 0);
    if (item["Sequence"]) {
      const bool second = texts == 2 && name == "B";
      if (!second && name != "A") part["id"].expected("\"A\"");
      ++uses[second ? 1 : 0];
      frame.push_back({second ? FrameItem::second_text : FrameItem::first_text, type});
      continue;
    }
    const JsonField ids = step["special_tokens"][name]["ids"];
    if (ids.array().size() > most) ids.expected("a list of at most 256 ids");
    for (const JsonField& id : ids.items()) {
      frame.push_back({static_cast<Token>(id.integer(0, tokens - 1)), type});
    }
  }
  for (std::size_t text = 0; text < texts; ++text) {
    if (uses[text] == 1) continue;
    fail(ErrorCode::unsupported, "{}: expected the text once, found it {} times", list.where(),
         uses[text]);
  }
  return frame;
}

void read_template_processing(const JsonField& step, TokenizerDescription& description) {
  const std::size_t tokens = description.spellings.size();
  std::vector<Token>* side = &description.prefix;
  for (const FrameItem& item : read_frame(step, "single", 1, tokens)) {
    description.types.push_back(item.type);
    if (item.id == FrameItem::first_text) {
      side = &description.suffix;
    } else {
      side->push_back(item.id);
    }
  }
  // Most models never take a pair, so a template that makes no sense is refused only on use.
  description.pair_frame.clear();
  if (auto pair = guard([&] { return read_frame(step, "pair", 2, tokens); })) {
    description.pair_frame = std::move(*pair);
  }
}

void read_post_processor(const JsonField& stage, TokenizerDescription& description) {
  description.pair_frame = {{FrameItem::first_text, 0}, {FrameItem::second_text, 1}};
  bool templated = false;
  for (const JsonField& step : stage_parts(stage, "processors")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") continue;  // It only moves offsets.
    const bool roberta = type == "RobertaProcessing";
    const bool bert = roberta || type == "BertProcessing";
    if (std::exchange(templated, true) || (!bert && type != "TemplateProcessing")) {
      refuse_tokenizer_value(step["type"],
                             "ByteLevel, Sequence, or one of BertProcessing, "
                             "RobertaProcessing and TemplateProcessing");
    }
    const auto id = [&](std::string_view key) {
      if (step[key].array().size() != 2) step[key].expected("a token and its id");
      return static_cast<Token>(step[key].items()[1].integer(0, description.spellings.size() - 1));
    };
    if (bert) {
      const Token open = id("cls");
      set_bert_frames(open, id("sep"), roberta, description);
    } else {
      read_template_processing(step, description);
    }
  }
}

/// Accepts only chains of decoders that can run incrementally, one token at a time.
DecoderRules read_decoder(const JsonField& stage) {
  DecoderRules rules{.join_with_spaces = !stage};
  const std::vector<JsonField> steps = stage_parts(stage, "decoders");
  if (steps.size() == 1 && steps[0]["type"].string() == "WordPiece") {
    return {.join_with_spaces = true,
            .subword_prefix = steps[0]["prefix"].string_or("##"),
            .clean_up = steps[0]["cleanup"].boolean_or(true)};
  }
  auto next = steps.begin();
  const auto take = [&](std::string_view type) -> const JsonField* {
    return next != steps.end() && (*next)["type"].string() == type ? &*next++ : nullptr;
  };
  if (const JsonField* replace = take("Replace")) {
    rules.pattern = literal_pattern((*replace)["pattern"]);
    rules.content = (*replace)["content"].string();
    if (rules.content.size() > max_decoder_content_bytes) {
      fail(ErrorCode::limit_exceeded, "{}: expected at most {} bytes, found {}",
           (*replace)["content"].where(), max_decoder_content_bytes, rules.content.size());
    }
  } else if (const JsonField* metaspace = take("Metaspace")) {
    rules.pattern = one_character((*metaspace)["replacement"]);
    rules.content = " ";
    rules.drop_in_first = metaspace_scheme(*metaspace) != "never";
  }
  rules.byte_level = take("ByteLevel") != nullptr;
  rules.byte_fallback = !rules.byte_level && take("ByteFallback") != nullptr;
  const bool fused = take("Fuse") != nullptr || rules.byte_level;
  if (const JsonField* strip = fused ? take("Strip") : nullptr) {
    rules.strip = one_character((*strip)["content"]);
    rules.strip_count = static_cast<std::uint32_t>((*strip)["start"].integer(0, max_token_bytes));
    if (const std::size_t stop = (*strip)["stop"].integer(0, max_token_bytes); stop != 0) {
      fail(ErrorCode::unsupported, "{}: only 0 is supported, found {}", (*strip)["stop"].where(),
           stop);
    }
  }
  if (next != steps.end()) {
    refuse_tokenizer_value((*next)["type"],
                           "Replace or Metaspace, then ByteLevel or ByteFallback, then Fuse, then "
                           "Strip of the fused text; or WordPiece alone");
  }
  return rules;
}

}  // namespace

void refuse_tokenizer_value(const JsonField& field, std::string_view supported) {
  fail(ErrorCode::unsupported, "{}: {} is not supported; expected {}", field.where(),
       quote(field.string()), supported);
}

void add_bert_normalizer(bool clean_text, bool pad_chinese, bool strip_accents, bool lowercase,
                         std::vector<TextStep>& steps) {
  for (const auto& [wanted, kind] : {std::pair(clean_text, StepKind::clean_text),
                                     {pad_chinese, StepKind::pad_chinese},
                                     {strip_accents, StepKind::nfd},
                                     {strip_accents, StepKind::remove_nonspacing_marks},
                                     {lowercase, StepKind::lowercase}}) {
    if (wanted) steps.push_back({kind});
  }
}

void add_metaspace(const std::string& mark, std::string_view scheme, bool split,
                   std::vector<TextStep>& steps) {
  steps.push_back({StepKind::replace, " ", mark});
  if (scheme != "never") {
    steps.push_back({.kind = scheme == "first" ? StepKind::ensure_opening : StepKind::ensure_prefix,
                     .content = mark});
  }
  if (split)
    steps.push_back({StepKind::split_literal, mark, "", TextStep::Matches::merged_with_next});
}

void set_bert_frames(Token open, Token close, bool roberta, TokenizerDescription& description) {
  description.prefix = {open};
  description.suffix = {close};
  description.types.clear();
  description.takes_pairs = true;
  std::vector<FrameItem>& pair = description.pair_frame;
  pair = {{open}, {FrameItem::first_text}, {close}};
  if (roberta) pair.push_back({close});
  const std::uint8_t type = roberta ? 0 : 1;
  pair.push_back({FrameItem::second_text, type});
  pair.push_back({close, type});
}

void read_stages(const JsonField& root, TokenizerDescription& description) {
  for (const JsonField& step : stage_parts(root["normalizer"], "normalizers")) {
    read_normalizer_step(step, description.normalizer);
  }
  for (const JsonField& step : stage_parts(root["pre_tokenizer"], "pretokenizers")) {
    read_pre_tokenizer_step(step, description.pre_tokenizer);
  }
  read_post_processor(root["post_processor"], description);
  description.decoder = read_decoder(root["decoder"]);
}

}  // namespace drywood
