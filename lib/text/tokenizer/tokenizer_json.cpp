// Reads tokenizer.json: the vocabulary, merges and added tokens, and the stages around them.
#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.hpp"
#include "base/utf8.hpp"
#include "tokenizer/tokenizer_description.hpp"

namespace drywood {
namespace {

constexpr std::size_t max_tokenizer_json_bytes = std::size_t{128} << 20;

[[noreturn]] void refuse_tokenizer_value(const JsonField& field, std::string_view supported) {
  fail(ErrorCode::unsupported, "{}: {} is not supported; expected {}", field.where(),
       quote(field.string()), supported);
}

void check_bpe_model(const JsonField& model) {
  if (!model) model.expected("an object");
  // Old files name no type; only BPE has merges.
  if (model["type"] && model["type"].string() != "BPE") {
    refuse_tokenizer_value(model["type"], "BPE");
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].string_or("").empty()) refuse_tokenizer_value(model[key], "null");
  }
  if (const double dropout = model["dropout"].number_or(0); dropout != 0) {
    fail(ErrorCode::unsupported, "{}: {} is not supported; set it to null",
         model["dropout"].where(), dropout);
  }
}

/// Fills in the tokens of a description. It refers to the strings of the JSON tree.
class VocabularyReader {
 public:
  explicit VocabularyReader(TokenizerDescription& description) : out_(description) {}

  void read_vocabulary(const JsonField& vocab) {
    const Json::Object& entries = vocab.object();
    check_list_size(vocab, entries.size(), max_token_ids);
    ids_.reserve(entries.size());
    // Backwards, because the last of a repeated key counts.
    for (std::size_t i = entries.size(); i-- > 0;) {
      const auto& [spelling, value] = entries[i];
      const auto* id = value.get<std::int64_t>();
      if (id == nullptr || *id < 0 || std::cmp_greater_equal(*id, max_token_ids)) {
        fail(ErrorCode::corrupt, "{}: expected an id below {} for {}", vocab.where(), max_token_ids,
             quote(spelling));
      }
      if (ids_.emplace(spelling, static_cast<Token>(*id)).second) {
        place(static_cast<std::size_t>(*id), spelling, vocab);
      }
    }
    out_.model_size = out_.spellings.size();
  }

  void read_merges(const JsonField& merges) {
    const Json::Array& entries = merges.array();
    check_list_size(merges, entries.size(), max_merges);
    out_.merges.reserve(entries.size());
    std::string joined;
    for (const Json& entry : entries) {
      const auto* line = entry.get<std::string>();
      if (line != nullptr && line->starts_with("#version")) continue;
      const auto [left, right] = merge_parts(entry);
      if (left.empty() || right.empty()) {
        fail(ErrorCode::corrupt, "{}: expected two tokens in each merge, found {}", merges.where(),
             quote(line != nullptr ? *line : entry.dump()));
      }
      joined.assign(left).append(right);
      out_.merges.push_back(
          {merge_id(left, merges), merge_id(right, merges), merge_id(joined, merges)});
    }
  }

  void read_unknown(const JsonField& model) {
    if (!model["unk_token"]) return;
    const auto found = ids_.find(model["unk_token"].string());
    if (found == ids_.end()) {
      out_.unknown_rule = UnknownRule::refuse;  // Harmless until a text needs it.
      return;
    }
    out_.unknown = found->second;
    out_.unknown_rule = model["fuse_unk"].boolean_or(false) ? UnknownRule::fuse : UnknownRule::each;
  }

  /// As the `tokenizers` library does, this counts new ids on from the vocabulary and does not read
  /// the "id" fields.
  void read_added(const JsonField& added) {
    if (!added) return;
    check_list_size(added, added.array().size(), max_token_ids - ids_.size());
    std::unordered_map<Token, std::size_t> positions;
    std::size_t next = ids_.size();
    for (const JsonField& entry : added.items()) {
      const std::string& content = entry["content"].string();
      if (content.empty()) continue;
      const auto [known, is_new] = ids_.emplace(content, static_cast<Token>(next));
      const Token id = known->second;
      if (is_new) place(next, content, entry);
      next = std::max(next, static_cast<std::size_t>(id) + 1);

      const std::size_t position = positions.emplace(id, out_.added.size()).first->second;
      if (position == out_.added.size()) out_.added.emplace_back();
      const bool was_special = out_.added[position].special;
      out_.added[position] = read_added_token(entry, id, false);
      out_.added[position].special |= was_special;
    }
  }

 private:
  void place(std::size_t id, const std::string& spelling, const JsonField& field) {
    if (spelling.size() > max_token_bytes || id >= max_token_ids) {
      fail(ErrorCode::limit_exceeded,
           "{}: expected at most {} bytes and an id below {} for {}, found {} bytes and id {}",
           field.where(), max_token_bytes, max_token_ids, quote(spelling), spelling.size(), id);
    }
    if (id >= out_.spellings.size()) out_.spellings.resize(id + 1);
    if (!out_.spellings[id].empty()) {
      fail(ErrorCode::corrupt, "{}: {} and {} both have the id {}", field.where(), quote(spelling),
           quote(out_.spellings[id]), id);
    }
    out_.spellings[id] = spelling;
  }

  /// The two tokens of a merge written as "a b" or ["a", "b"]; empty for anything else.
  static std::pair<std::string_view, std::string_view> merge_parts(const Json& entry) {
    if (const auto* text = entry.get<std::string>()) {
      const std::string_view line = *text;
      const std::size_t space = line.find(' ');
      if (space == std::string_view::npos || space != line.rfind(' ')) return {};
      return {line.substr(0, space), line.substr(space + 1)};
    }
    const auto* pair = entry.get<Json::Array>();
    if (pair == nullptr || pair->size() != 2) return {};
    const auto* left = pair->front().get<std::string>();
    const auto* right = pair->back().get<std::string>();
    if (left == nullptr || right == nullptr) return {};
    return {*left, *right};
  }

  Token merge_id(std::string_view spelling, const JsonField& merges) const {
    const auto found = ids_.find(spelling);
    if (found == ids_.end()) {
      fail(ErrorCode::corrupt, "{}: a merge needs the token {}, which the vocabulary lacks",
           merges.where(), quote(spelling));
    }
    return found->second;
  }

  TokenizerDescription& out_;
  std::unordered_map<std::string_view, Token> ids_;
};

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

/// Accepts only chains of decoders that can run incrementally, one token at a time.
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

void check_list_size(const JsonField& list, std::size_t size, std::size_t most) {
  if (size > most) {
    fail(ErrorCode::limit_exceeded, "{}: expected at most {} entries, found {}", list.where(), most,
         size);
  }
}

AddedToken read_added_token(const JsonField& entry, Token id, bool special) {
  special = special || entry["special"].boolean_or(false);
  return {.id = id,
          .special = special,
          .normalized = entry["normalized"].boolean_or(!special),
          .single_word = entry["single_word"].boolean_or(false),
          .lstrip = entry["lstrip"].boolean_or(false),
          .rstrip = entry["rstrip"].boolean_or(false)};
}

TokenizerDescription read_tokenizer_json(const std::filesystem::path& file) {
  const Json json = read_json_file(file, max_tokenizer_json_bytes);
  const JsonField root(json, display(file));
  if (root["version"].string_or("1.0") != "1.0") refuse_tokenizer_value(root["version"], "1.0");
  const JsonField model = root["model"];
  check_bpe_model(model);

  TokenizerDescription description;
  description.ignore_merges = model["ignore_merges"].boolean_or(false);
  description.byte_fallback = model["byte_fallback"].boolean_or(false);
  VocabularyReader reader(description);
  reader.read_vocabulary(model["vocab"]);
  if (description.spellings.empty()) model["vocab"].expected("at least one token");
  if (model["merges"] || !model["type"]) reader.read_merges(model["merges"]);
  reader.read_unknown(model);
  reader.read_added(root["added_tokens"]);
  for (const JsonField& step : stage_parts(root["normalizer"], "normalizers")) {
    description.normalizer.push_back(read_normalizer_step(step));
  }
  for (const JsonField& step : stage_parts(root["pre_tokenizer"], "pretokenizers")) {
    read_pre_tokenizer_step(step, description.pre_tokenizer);
  }
  read_post_processor(root["post_processor"], description);
  description.decoder = read_decoder(root["decoder"]);
  return description;
}

}  // namespace drywood
