// Reads tokenizer.json: the vocabulary, merges and added tokens. Also reads vocab.txt.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/error.hpp"
#include "base/file.hpp"
#include "tokenizer/stages.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {
namespace {

constexpr std::size_t max_tokenizer_json_bytes = std::size_t{128} << 20;

TokenizerModel read_model_type(const JsonField& model) {
  if (!model) model.expected("an object");
  // Old files name no type.
  const std::string type = model["type"].string_or(model["vocab"].is<Json::Array>()    ? "Unigram"
                                                   : model["max_input_chars_per_word"] ? "WordPiece"
                                                                                       : "BPE");
  if (type == "Unigram") return TokenizerModel::unigram;
  if (type == "WordPiece") return TokenizerModel::word_piece;
  if (type != "BPE") refuse_tokenizer_value(model["type"], "BPE, Unigram or WordPiece");
  return TokenizerModel::bpe;
}

void check_bpe_model(const JsonField& model) {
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

  void read_scored_vocabulary(const JsonField& vocab) {
    const Json::Array& entries = vocab.array();
    check_list_size(vocab, entries.size(), max_token_ids);
    ids_.reserve(entries.size());
    for (const Json& entry : entries) {
      const std::size_t id = out_.scores.size();
      const auto* pair = entry.get<Json::Array>();
      const auto* spelling =
          pair != nullptr && pair->size() == 2 ? pair->front().get<std::string>() : nullptr;
      const double score = spelling != nullptr ? number_or_nan(pair->back()) : 0;
      if (spelling == nullptr || !std::isfinite(score)) {
        fail(ErrorCode::corrupt, "{}: expected a token and its score for the id {}, found {}",
             vocab.where(), id, quote(entry.dump()));
      }
      out_.scores.push_back(score);
      ids_[*spelling] = static_cast<Token>(id);
      place(id, *spelling, vocab);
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
    std::size_t next = out_.model == TokenizerModel::bpe ? ids_.size() : out_.model_size;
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

  static double number_or_nan(const Json& value) noexcept {
    if (const auto* whole = value.get<std::int64_t>()) return static_cast<double>(*whole);
    return value.get<double>() != nullptr ? *value.get<double>() : std::nan("");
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

  TokenizerDescription description;
  description.model = read_model_type(model);
  description.byte_fallback = model["byte_fallback"].boolean_or(false);
  if (description.model == TokenizerModel::bpe) check_bpe_model(model);
  VocabularyReader reader(description);
  if (description.model == TokenizerModel::unigram) {
    reader.read_scored_vocabulary(model["vocab"]);
  } else {
    reader.read_vocabulary(model["vocab"]);
  }
  if (description.spellings.empty()) model["vocab"].expected("at least one token");
  if (description.model == TokenizerModel::bpe) {
    description.ignore_merges = model["ignore_merges"].boolean_or(false);
    if (model["merges"] || !model["type"]) reader.read_merges(model["merges"]);
    reader.read_unknown(model);
  } else if (description.model == TokenizerModel::word_piece) {
    const JsonField longest = model["max_input_chars_per_word"];
    description.max_word_characters =
        longest ? longest.integer(0, UINT32_MAX) : bert_max_word_characters;
    description.subword_prefix = model["continuing_subword_prefix"].string_or("##");
    description.unknown_rule = UnknownRule::refuse;
    reader.read_unknown(model);
  } else if (const JsonField id = model["unk_id"]) {
    description.unknown = static_cast<Token>(id.integer(0, description.model_size - 1));
    description.unknown_rule = UnknownRule::fuse;
  } else {
    description.unknown_rule = UnknownRule::refuse;
  }
  reader.read_added(root["added_tokens"]);
  read_stages(root, description);
  return description;
}

TokenizerDescription read_vocabulary_lines(const std::filesystem::path& file) {
  const std::string text = read_text_file(file, max_tokenizer_json_bytes);
  TokenizerDescription description;
  description.model = TokenizerModel::word_piece;
  description.has_stages = false;
  std::vector<std::string>& spellings = description.spellings;
  std::unordered_map<std::string_view, Token> ids;
  for (std::string_view rest = text; !rest.empty();) {
    if (spellings.size() == max_token_ids) {
      fail(ErrorCode::limit_exceeded, "{}: expected at most {} lines", display(file),
           max_token_ids);
    }
    const std::size_t end = std::min(rest.find('\n'), rest.size());
    const std::string_view line = rest.substr(0, skip_spaces_back(rest, end, 0));
    rest.remove_prefix(std::min(end + 1, rest.size()));
    // Of a repeated line, the last counts.
    const auto id = static_cast<Token>(spellings.size());
    const auto [known, is_new] = ids.emplace(line, id);
    if (!is_new) spellings[static_cast<std::size_t>(std::exchange(known->second, id))].clear();
    spellings.emplace_back(line);
  }
  description.model_size = spellings.size();
  return description;
}

}  // namespace drywood
