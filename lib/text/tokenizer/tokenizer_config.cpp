#include "tokenizer/tokenizer_config.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <unordered_map>

#include "base/error.hpp"
#include "tokenizer/stages.hpp"

namespace drywood {
namespace {

constexpr Token xlm_roberta_unknown = 3;

/// transformers adds these tokens in this order, which decides the ids of new ones.
constexpr std::array usual_names = {"bos_token", "eos_token", "unk_token", "sep_token",
                                    "pad_token", "cls_token", "mask_token"};

bool spells_bytes(const TextStep& step) { return step.kind == TextStep::Kind::spell_bytes; }

/// The stages of transformers' LlamaTokenizer. With `legacy`, every stretch of text after an added
/// token gets a space before it; without, only the start of the whole text does.
void use_llama_stages(bool prefix_space, bool legacy, TokenizerDescription& out) {
  const std::string mark(space_mark);
  out.normalizer.clear();
  out.pre_tokenizer = {{TextStep::Kind::replace, " ", mark}};
  out.byte_fallback = true;
  out.decoder = {.pattern = mark, .content = " ", .byte_fallback = true};
  if (!prefix_space) return;
  out.pre_tokenizer.push_back(
      {.kind = legacy ? TextStep::Kind::ensure_prefix : TextStep::Kind::ensure_opening,
       .content = mark});
  out.decoder.strip = " ";
  out.decoder.strip_count = 1;
}

/// The stages of transformers' XLMRobertaTokenizer, which keeps only the charsmap of the file's.
void use_xlm_roberta_stages(bool prefix_space, TokenizerDescription& out) {
  const std::string mark(space_mark);
  std::erase_if(out.normalizer,
                [](const TextStep& step) { return step.kind != TextStep::Kind::charsmap; });
  out.pre_tokenizer = {{TextStep::Kind::split_spaces}};
  add_metaspace(mark, prefix_space ? "always" : "never", true, out.pre_tokenizer);
  out.decoder = {.pattern = mark, .content = " ", .drop_in_first = prefix_space};
  out.byte_fallback = false;
  out.unknown = xlm_roberta_unknown;
  out.unknown_rule = UnknownRule::fuse;
}

/// GPT2Tokenizer adds its space before the text is split into words, and Qwen2Tokenizer after.
void set_byte_level_prefix(bool prefix_space, bool before_split, std::vector<TextStep>& steps) {
  std::erase_if(steps,
                [](const TextStep& step) { return step.kind == TextStep::Kind::ensure_prefix; });
  if (!prefix_space) return;
  steps.insert(before_split ? steps.begin() : std::ranges::find_if(steps, spells_bytes),
               {.kind = TextStep::Kind::ensure_prefix, .content = " "});
}

/// Finds and adds tokens by their spelling, as the `tokenizers` library does.
class AddedTokenEditor {
 public:
  /// Only the `wanted` spellings can be asked for.
  AddedTokenEditor(TokenizerDescription& description, const std::set<std::string_view>& wanted)
      : out_(description) {
    for (std::size_t id = 0; id < out_.spellings.size(); ++id) {
      const auto found = wanted.find(out_.spellings[id]);
      if (found != wanted.end()) ids_.emplace(*found, static_cast<Token>(id));
    }
    for (std::size_t i = 0; i < out_.added.size(); ++i) positions_.emplace(out_.added[i].id, i);
  }

  bool has(std::string_view content) const { return ids_.contains(content); }

  /// Null if this is no added token.
  AddedToken* find(std::string_view content) {
    const auto id = ids_.find(content);
    const auto position = id == ids_.end() ? positions_.end() : positions_.find(id->second);
    return position == positions_.end() ? nullptr : &out_.added[position->second];
  }

  void rename(Token id, std::string_view content) {
    out_.spellings[static_cast<std::size_t>(id)] = content;
    ids_.emplace(content, id);
  }

  /// A new spelling gets the next id. A token that is special stays so. Returns the id.
  Token add(std::string_view content, AddedToken token) {
    const auto [known, is_new] = ids_.emplace(content, static_cast<Token>(out_.spellings.size()));
    if (is_new) out_.spellings.emplace_back(content);
    token.id = known->second;
    const std::size_t position = positions_.emplace(token.id, out_.added.size()).first->second;
    if (position == out_.added.size()) out_.added.emplace_back();
    token.special = token.special || out_.added[position].special;
    out_.added[position] = token;
    return token.id;
  }

 private:
  TokenizerDescription& out_;
  std::unordered_map<std::string_view, Token> ids_;
  std::unordered_map<Token, std::size_t> positions_;
};

}  // namespace

TokenizerConfig::TokenizerConfig(const std::filesystem::path& folder)
    : name_(display(folder / "tokenizer_config.json")),
      config_(read_json_if_present(folder / "tokenizer_config.json")) {
  choose_class(folder);
  read_named(JsonField(config_, name_));
  // transformers reads special_tokens_map.json only if the config has no `added_tokens_decoder`,
  // and then lets it override the config.
  if (!(*this)["added_tokens_decoder"].present()) {
    const std::filesystem::path path = folder / "special_tokens_map.json";
    const Json map = read_json_if_present(path);
    read_named(JsonField(map, display(path)));
  }
  read_listed(folder);
  const std::filesystem::path path = folder / "sentence_bert_config.json";
  const Json sentences = read_json_if_present(path);
  lowercases_ = JsonField(sentences, display(path))["do_lower_case"].boolean_or(false);
}

// A token is its spelling, or an object that has it as "content".
std::optional<TokenizerConfig::Entry> TokenizerConfig::read_entry(const JsonField& field,
                                                                  bool special) {
  if (field.is<std::string>()) return Entry{field.string(), {.id = no_token, .special = special}};
  if (!field.is<Json::Object>() || !field["content"].is<std::string>()) return std::nullopt;
  return Entry{field["content"].string(), read_added_token(field, no_token, special)};
}

// This follows AutoTokenizer, which distrusts the class that some families' configs name.
void TokenizerConfig::choose_class(const std::filesystem::path& folder) {
  const Json json = read_json_if_present(folder / "config.json");
  const JsonField model(json, display(folder / "config.json"));
  const std::string type = model["model_type"].string_or("");
  declared_class_ = (*this)["tokenizer_class"].string_or(model["tokenizer_class"].string_or(""));
  if (const JsonField list = model["architectures"]; list.is<Json::Array>()) {
    classifies_ = list.json().dump().find("ForSequenceClassification") != std::string::npos;
  }
  for (const char* generic : {"mistral", "ministral", "mixtral", "phi3", "granite"}) {
    if (type.starts_with(generic)) return;
  }
  const auto is = [&](std::string_view name, std::string_view default_for) {
    return declared_class_.empty() ? !default_for.empty() && type.starts_with(default_for)
                                   : declared_class_.starts_with(name);
  };
  const bool bert =
      is("BertTokenizer", "bert") || is("DistilBertTokenizer", "distilbert") ||
      is("ElectraTokenizer", "electra") || is("BertTokenizer", "nomic_bert") ||
      (declared_class_.empty() && type.empty() && !file_present(folder / "tokenizer.json") &&
       file_present(folder / "vocab.txt"));
  class_ = type == "qwen2" || is("Qwen2Tokenizer", "qwen") ? Class::qwen2
           : is("LlamaTokenizer", "")                      ? Class::llama
           : is("GemmaTokenizer", "gemma")                 ? Class::gemma
           : is("GPT2Tokenizer", "gpt2")                   ? Class::gpt2
           : is("MPNetTokenizer", "mpnet")                 ? Class::mpnet
           : is("XLMRobertaTokenizer", "xlm-roberta")      ? Class::xlm_roberta
           : bert                                          ? Class::bert
                                                           : Class::generic;
  const auto by_default = [&](const std::array<const char*, usual_names.size()>& contents) {
    for (std::size_t i = 0; i < contents.size(); ++i) {
      if (contents[i] == nullptr) continue;
      named_[usual_names[i]] = {contents[i], {.id = no_token, .special = true}};
    }
  };
  constexpr const char* end_of_text = "<|endoftext|>";
  if (class_ == Class::llama) by_default({"<s>", "</s>", "<unk>"});
  if (class_ == Class::gemma) by_default({"<bos>", "<eos>", "<unk>"});
  if (class_ == Class::gpt2) by_default({end_of_text, end_of_text, end_of_text});
  if (class_ == Class::qwen2) by_default({nullptr, end_of_text, end_of_text});
  if (class_ == Class::bert)
    by_default({nullptr, nullptr, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"});
  if (class_ == Class::mpnet || class_ == Class::xlm_roberta) {
    const char* unknown = class_ == Class::mpnet ? "[UNK]" : "<unk>";
    by_default({"<s>", "</s>", unknown, "</s>", "<pad>", "<s>", "<mask>"});
  }
}

void TokenizerConfig::read_named(const JsonField& owner) {
  if (!owner.is<Json::Object>()) return;
  const auto read = [&](const std::string& key, const Json& value) {
    if (auto entry =
            read_entry(JsonField(value, format_text("{}: {}", owner.where(), quote(key))), true)) {
      named_[key] = std::move(*entry);
    } else if (value.is_null()) {
      named_.erase(key);
    }
  };
  for (const auto& [key, value] : owner.object()) {
    if (key.ends_with("_token")) read(key, value);
  }
  for (const char* list : {"additional_special_tokens", "extra_special_tokens"}) {
    if (owner[list].is<Json::Object>()) {
      for (const auto& [key, value] : owner[list].object()) read(key, value);
    } else if (owner[list]) {
      for (const JsonField& item : owner[list].items()) {
        if (auto entry = read_entry(item, true)) extra_.push_back(std::move(*entry));
      }
    }
  }
}

void TokenizerConfig::read_listed(const std::filesystem::path& folder) {
  if (const JsonField decoder = (*this)["added_tokens_decoder"]) {
    for (const auto& [key, value] : decoder.object()) {
      const JsonField field(value, format_text("{}: {}", decoder.where(), quote(key)));
      Token id = 0;
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
      if (error != std::errc() || end != key.data() + key.size() || id < 0) {
        fail(ErrorCode::corrupt, "{}: expected a token id as the key", field.where());
      }
      listed_.push_back({field["content"].string(), read_added_token(field, id, false)});
    }
  } else if (const Json json = read_json_if_present(folder / "added_tokens.json");
             !json.is_null()) {
    const JsonField file(json, display(folder / "added_tokens.json"));
    std::set<std::string_view> specials;
    for (const auto& named : named_) specials.insert(named.second.content);
    for (const Entry& entry : extra_) specials.insert(entry.content);
    for (const auto& [content, value] : file.object()) {
      const JsonField id(value, format_text("{}: {}", file.where(), quote(content)));
      const bool special = specials.contains(content);
      listed_.push_back({content,
                         {.id = static_cast<Token>(id.integer(0, max_token_ids)),
                          .special = special,
                          .normalized = !special}});
    }
  }
  std::erase_if(listed_, [](const Entry& entry) { return entry.content.empty(); });
  std::stable_sort(listed_.begin(), listed_.end(),
                   [](const Entry& a, const Entry& b) { return a.token.id < b.token.id; });
}

std::map<std::string, std::string> TokenizerConfig::named_spellings() const {
  std::map<std::string, std::string> spellings;
  for (const auto& [name, entry] : named_) spellings.emplace(name, entry.content);
  return spellings;
}

// A class that does not suit the vocabulary is a mistake in the config.
bool TokenizerConfig::rebuilds(const TokenizerDescription& description) const {
  if (class_ == Class::bert || class_ == Class::mpnet) {
    return description.model == TokenizerModel::word_piece;
  }
  if (class_ == Class::xlm_roberta) {
    return description.model == TokenizerModel::unigram &&
           std::cmp_greater(description.model_size, xlm_roberta_unknown);
  }
  const bool byte_level = std::ranges::any_of(description.pre_tokenizer, spells_bytes);
  return class_ != Class::generic && description.model == TokenizerModel::bpe &&
         byte_level == (class_ == Class::gpt2 || class_ == Class::qwen2);
}

Token TokenizerConfig::named_id(const std::string& name,
                                const TokenizerDescription& description) const {
  const auto entry = named_.find(name);
  const std::string content = entry == named_.end() ? "" : entry->second.content;
  const auto found = std::ranges::find(description.spellings, content);
  if (content.empty() || found == description.spellings.end()) {
    fail(ErrorCode::corrupt,
         "{}: the vocabulary lacks the {} {}; check that it is this model's, and complete", name_,
         name, quote(content));
  }
  return static_cast<Token>(found - description.spellings.begin());
}

void TokenizerConfig::use_word_piece_stages(TokenizerDescription& description) const {
  const bool lowercase = (*this)["do_lower_case"].boolean_or(true);
  description.normalizer.clear();
  add_bert_normalizer(true, (*this)["tokenize_chinese_chars"].boolean_or(true),
                      (*this)["strip_accents"].boolean_or(lowercase), lowercase,
                      description.normalizer);
  description.pre_tokenizer = {{TextStep::Kind::split_punctuation}};
  description.subword_prefix = "##";
  description.max_word_characters = bert_max_word_characters;
  description.unknown = named_id("unk_token", description);
  description.unknown_rule = UnknownRule::each;
  description.decoder = {.join_with_spaces = true, .subword_prefix = "##", .clean_up = true};
}

void TokenizerConfig::use_encoder_frames(bool rebuilt, TokenizerDescription& description) const {
  description.takes_pairs = description.takes_pairs || classifies_;
  if (rebuilt && description.model != TokenizerModel::bpe) {
    const bool by_ends = class_ == Class::xlm_roberta;
    const Token open = named_id(by_ends ? "bos_token" : "cls_token", description);
    set_bert_frames(open, named_id(by_ends ? "eos_token" : "sep_token", description),
                    class_ != Class::bert, description);
  }
  // A model takes every token to be of type 0 unless transformers hands it the types.
  const JsonField inputs = (*this)["model_input_names"];
  const bool typed = inputs ? inputs.json().dump().find("token_type_ids") != std::string::npos
                            : class_ == Class::bert || declared_class_.empty();
  if (typed) return;
  description.types.clear();
  for (FrameItem& item : description.pair_frame) item.type = 0;
}

std::vector<std::string> TokenizerConfig::apply(TokenizerDescription& description) const {
  const bool rebuilt = rebuilds(description);
  if (!rebuilt && !description.has_stages) {
    fail(ErrorCode::unsupported,
         "{}: vocab.txt is read only for BertTokenizer and MPNetTokenizer; save the tokenizer as "
         "tokenizer.json with transformers, or set tokenizer_class",
         name_);
  }
  const JsonField prefix_space = (*this)["add_prefix_space"];
  if (rebuilt && class_ == Class::llama) {
    use_llama_stages(prefix_space.boolean_or(true), (*this)["legacy"].boolean_or(false),
                     description);
  } else if (rebuilt && (class_ == Class::gpt2 || class_ == Class::qwen2)) {
    set_byte_level_prefix(prefix_space.boolean_or(false), class_ == Class::gpt2,
                          description.pre_tokenizer);
  } else if (rebuilt && class_ == Class::xlm_roberta) {
    use_xlm_roberta_stages(prefix_space.boolean_or(!prefix_space.present()), description);
  } else if (rebuilt && description.model == TokenizerModel::word_piece) {
    use_word_piece_stages(description);
  }
  std::vector<std::string> ignored;
  add_tokens(rebuilt, description, ignored);
  use_encoder_frames(rebuilt, description);
  if (lowercases_) {
    description.normalizer.insert(description.normalizer.begin(), {TextStep::Kind::lowercase});
  }
  note_unfollowed(description, ignored);
  return ignored;
}

void TokenizerConfig::add_tokens(bool rebuilt, TokenizerDescription& description,
                                 std::vector<std::string>& ignored) const {
  std::set<std::string_view> wanted;
  for (const Entry& entry : listed_) wanted.insert(entry.content);
  for (const Entry& entry : extra_) wanted.insert(entry.content);
  for (const auto& named : named_) wanted.insert(named.second.content);
  AddedTokenEditor editor(description, wanted);

  // added_tokens_decoder overrides tokenizer.json, which overrides added_tokens.json.
  const bool overrides = static_cast<bool>((*this)["added_tokens_decoder"]);
  const std::size_t known = description.spellings.size();
  bool misplaced = false;
  for (const auto& [content, token] : listed_) {
    const auto id = static_cast<std::size_t>(token.id);
    const bool takes_added_id = !editor.has(content) && id >= description.model_size && id < known;
    if (!overrides && (takes_added_id || editor.find(content) != nullptr)) continue;
    if (rebuilt && takes_added_id && !wanted.contains(description.spellings[id])) {
      editor.rename(token.id, content);
    }
    const Token given = editor.add(content, token);
    if (given == token.id || std::exchange(misplaced, true)) continue;
    ignored.push_back(format_text(
        "the id {} of {} in {} is ignored: as in transformers, it is {}", id, quote(content),
        overrides ? "tokenizer_config.json" : "added_tokens.json", given));
  }

  const auto add_special = [&](const Entry& entry, bool promote) {
    if (AddedToken* added = editor.find(entry.content)) {
      added->special = added->special || promote;
    } else if (!entry.content.empty()) {
      editor.add(entry.content, entry.token);
    }
  };
  for (const char* name : usual_names) {
    if (const auto found = named_.find(name); found != named_.end()) {
      add_special(found->second, rebuilt);
    }
  }
  for (const auto& named : named_) add_special(named.second, rebuilt);
  for (const Entry& entry : extra_) add_special(entry, rebuilt && class_ == Class::qwen2);
  if (description.spellings.size() > max_token_ids) {
    fail(ErrorCode::limit_exceeded, "{}: expected at most {} tokens, found {}", name_,
         max_token_ids, description.spellings.size());
  }
}

void TokenizerConfig::note_unfollowed(const TokenizerDescription& description,
                                      std::vector<std::string>& ignored) const {
  const auto note = [&](bool applies, std::string_view key, std::string_view reason) {
    if (!applies) return;
    ignored.push_back(format_text("{} in tokenizer_config.json is ignored: {}", key, reason));
  };
  const auto is = [&](std::string_view key, bool value) {
    return (*this)[key].is<bool>() && (*this)[key].boolean() == value;
  };
  constexpr std::string_view overruled = "as in transformers, tokenizer.json decides";
  note(is("add_bos_token", description.prefix.empty()), "add_bos_token", overruled);
  note(is("add_eos_token", description.suffix.empty()), "add_eos_token", overruled);
  note(is("split_special_tokens", true), "split_special_tokens",
       "templates and raw prompts can always write special tokens");
  note(is("clean_up_tokenization_spaces", true) &&
           is("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", true),
       "clean_up_tokenization_spaces", "spaces before punctuation are kept");
  note(is("fix_mistral_regex", true), "fix_mistral_regex", "the pattern of tokenizer.json is used");
  note(static_cast<bool>((*this)["auto_map"]), "auto_map", "a model's own code is never run");
  note(static_cast<bool>((*this)["fast_tokenizer_files"]), "fast_tokenizer_files",
       "tokenizer.json is used");
}

}  // namespace drywood
