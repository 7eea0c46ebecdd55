#include "tokenizer/tokenizer_json_stages.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/utf8.hpp"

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

TextStep read_normalizer_step(const JsonField& step) {
  const std::string& type = step["type"].string();
  if (type == "NFC") return {.kind = StepKind::nfc};
  if (type == "Prepend") return {.kind = StepKind::prepend, .content = step["prepend"].string()};
  if (type != "Replace") refuse_tokenizer_value(step["type"], "NFC, Prepend, Replace or Sequence");
  return {StepKind::replace, literal_pattern(step["pattern"]), step["content"].string()};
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

void read_metaspace(const JsonField& step, std::vector<TextStep>& steps) {
  const std::string& mark = one_character(step["replacement"]);
  const std::string scheme = metaspace_scheme(step);
  steps.push_back({StepKind::replace, " ", mark});
  if (scheme == "always") steps.push_back({.kind = StepKind::ensure_prefix, .content = mark});
  if (scheme == "first") steps.push_back({.kind = StepKind::ensure_opening, .content = mark});
  if (step["split"].boolean_or(true)) {
    steps.push_back({StepKind::split_literal, mark, "", TextStep::Matches::merged_with_next});
  }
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
    read_metaspace(step, steps);
  } else if (type == "Split") {
    steps.push_back(read_split(step));
  } else {
    refuse_tokenizer_value(step["type"], "ByteLevel, Digits, Metaspace, Split or Sequence");
  }
}

void read_template_processing(const JsonField& step, TokenizerDescription& description) {
  constexpr std::size_t most = 256;
  const JsonField single = step["single"];
  if (single.array().size() > most) single.expected("a list of at most 256 items");
  std::size_t texts = 0;
  for (const JsonField& item : single.items()) {
    if (item["Sequence"]) {
      if (item["Sequence"]["id"].string() != "A") item["Sequence"]["id"].expected("\"A\"");
      ++texts;
      continue;
    }
    const JsonField ids = step["special_tokens"][item["SpecialToken"]["id"].string()]["ids"];
    if (ids.array().size() > most) ids.expected("a list of at most 256 ids");
    for (const JsonField& id : ids.items()) {
      (texts == 0 ? description.prefix : description.suffix)
          .push_back(static_cast<Token>(id.integer(0, description.spellings.size() - 1)));
    }
  }
  if (texts != 1) {
    fail(ErrorCode::unsupported, "{}: expected the text once, found it {} times", single.where(),
         texts);
  }
}

void read_post_processor(const JsonField& stage, TokenizerDescription& description) {
  bool templated = false;
  for (const JsonField& step : stage_parts(stage, "processors")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") continue;  // It only moves offsets.
    if (type != "TemplateProcessing" || templated) {
      refuse_tokenizer_value(step["type"], "ByteLevel, one TemplateProcessing or Sequence");
    }
    templated = true;
    read_template_processing(step, description);
  }
}

/// Only chains that can run on a stream of tokens are taken.
DecoderRules read_decoder(const JsonField& stage) {
  DecoderRules rules{.join_with_spaces = !stage};
  const std::vector<JsonField> steps = stage_parts(stage, "decoders");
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
                           "Strip of the fused text");
  }
  return rules;
}

}  // namespace

void refuse_tokenizer_value(const JsonField& field, std::string_view supported) {
  fail(ErrorCode::unsupported, "{}: {} is not supported; expected {}", field.where(),
       quote(field.string()), supported);
}

void read_tokenizer_stages(const JsonField& root, TokenizerDescription& description) {
  for (const JsonField& step : stage_parts(root["normalizer"], "normalizers")) {
    description.normalizer.push_back(read_normalizer_step(step));
  }
  for (const JsonField& step : stage_parts(root["pre_tokenizer"], "pretokenizers")) {
    read_pre_tokenizer_step(step, description.pre_tokenizer);
  }
  read_post_processor(root["post_processor"], description);
  description.decoder = read_decoder(root["decoder"]);
}

}  // namespace drywood
