#include "tokenizer/gguf_vocabulary.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "base/error.hpp"

namespace drywood {
namespace {

/// Limits `scored_merges`, where trying every split of a token costs the square of its length.
constexpr std::uint64_t max_cut_work = std::uint64_t{1} << 32;

bool is_padding(std::string_view spelling) {
  return spelling.starts_with("[PAD") && spelling.size() > 5 &&
         spelling.find_first_not_of("0123456789", 4) == spelling.size() - 1 &&
         spelling.back() == ']';
}

bool is_turn_marker(std::string_view spelling) {
  constexpr std::string_view others[] = {"<start_of_turn>",
                                         "<|im_start|>",
                                         "<|im_sep|>",
                                         "<|start_header_id|>",
                                         "<|end_header_id|>",
                                         "<|system|>",
                                         "<|user|>",
                                         "<|assistant|>",
                                         "[INST]",
                                         "[/INST]"};
  return ends_a_turn(spelling) || std::ranges::find(others, spelling) != std::end(others);
}

/// The stretches of the file's templates that look like <tag> or [TAG].
std::unordered_set<std::string_view> tags_in_templates(const Gguf& file) {
  constexpr std::size_t max_tag_bytes = 64;
  constexpr std::string_view capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
  constexpr std::string_view small_letters = "abcdefghijklmnopqrstuvwxyz";
  std::unordered_set<std::string_view> tags;
  for (const char* key : {"tokenizer.chat_template", "tokenizer.chat_template.tool_use"}) {
    if (!file[key].is<std::string>()) continue;
    const std::string_view text = file[key].string();
    for (std::size_t at = 0; (at = text.find_first_of("<[", at)) != std::string_view::npos; ++at) {
      const bool angled = text[at] == '<';
      std::string_view tag = text.substr(at, max_tag_bytes);
      tag = tag.substr(0, tag.find(angled ? '>' : ']') + 1);  // Empty if it is not closed.
      const bool upper = tag.find_first_of(capitals) != std::string_view::npos;
      const bool lower = tag.find_first_of(small_letters) != std::string_view::npos;
      if (angled ? upper || lower : upper && !lower) tags.insert(tag);
    }
  }
  return tags;
}

}  // namespace

bool ends_a_turn(std::string_view spelling) {
  constexpr std::string_view endings[] = {
      "<|eot_id|>",    "<|eom_id|>",    "<|im_end|>",      "<|end|>",
      "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<eos>",
      "<EOT>",         "_<EOT>",        "[EOT]",           "<end_of_utterance>",
      "<|return|>",    "<|call|>",      "<turn|>",         "<｜end▁of▁sentence｜>"};
  return std::ranges::find(endings, spelling) != std::end(endings);
}

GgufVocabulary::GgufVocabulary(const Gguf& file)
    : file_(file), spellings_(file.strings("tokenizer.ggml.tokens")) {
  const JsonField tokens = file["tokenizer.ggml.tokens"];
  if (spellings_.empty()) tokens.expected("at least one token");
  check_list_size(tokens, size(), max_token_ids);
  kinds_.assign(size(), Kind::normal);
  read_kinds();
  correct_kinds();
}

// Many converters label a template's markers as ordinary tokens. They are relabelled here, because
// the template must be able to write them and a user must not.
void GgufVocabulary::correct_kinds() {
  const std::unordered_set<std::string_view> tags = tags_in_templates(file_);
  for (std::size_t id = 0; id < size(); ++id) {
    const std::string_view spelling = spellings_[id];
    Kind& kind = kinds_[id];
    if (kind == Kind::normal && tags.contains(spelling)) {
      // A tag such as <think> must still show in a reply, which a control token does not.
      const bool barred = spelling.starts_with("<|") || spelling.starts_with("<｜");
      kind = barred ? Kind::control : Kind::user_defined;
    }
    if ((kind == Kind::normal || kind == Kind::user_defined) && is_turn_marker(spelling)) {
      kind = Kind::control;
    }
  }
  for (const char* role : {"bos", "eos", "eot", "eom"}) {
    const std::optional<Token> token = named(role);
    if (!token) continue;
    const auto id = static_cast<std::size_t>(*token);
    if (kinds_[id] != Kind::byte && spellings_[id].starts_with('<')) kinds_[id] = Kind::control;
  }
}

void GgufVocabulary::read_kinds() {
  constexpr std::string_view key = "tokenizer.ggml.token_type";
  if (!file_[key]) return;
  const std::vector<double> kinds = one_for_each_token(key);
  for (std::size_t id = 0; id < size(); ++id) {
    if (kinds[id] < 1 || kinds[id] > 6 || kinds[id] != std::floor(kinds[id])) {
      fail(ErrorCode::corrupt, "{}: expected 1 to 6 for token {}, found {}", file_[key].where(), id,
           kinds[id]);
    }
    kinds_[id] = static_cast<Kind>(static_cast<std::uint8_t>(kinds[id]));
    if (kinds_[id] != Kind::normal && is_padding(spellings_[id])) spellings_[id] = {};
  }
}

std::vector<double> GgufVocabulary::one_for_each_token(std::string_view key) const {
  std::vector<double> values = file_.numbers(key);
  if (values.size() != size()) {
    fail(ErrorCode::corrupt, "{}: expected {} entries, one for each token, found {}",
         file_[key].where(), size(), values.size());
  }
  if (std::any_of(values.begin(), values.end(), [](double x) { return std::isnan(x); })) {
    fail(ErrorCode::corrupt, "{}: expected numbers, found NaN", file_[key].where());
  }
  return values;
}

std::optional<Token> GgufVocabulary::named(std::string_view role) const {
  const JsonField field = file_[format_text("tokenizer.ggml.{}_token_id", role)];
  if (!field && file_["tokenizer.ggml.model"].string_or("") == "llama") {
    // llama.cpp assumes SentencePiece's default ids.
    const std::size_t id = role == "unknown" ? 0 : role == "bos" ? 1 : role == "eos" ? 2 : size();
    if (id < size() && spellings_[id].starts_with('<') && kinds_[id] != Kind::byte) {
      return static_cast<Token>(id);
    }
  }
  // Some converters write "none" as -1, signed or not.
  if (!field || field.number() == -1 || field.number() == UINT32_MAX) return std::nullopt;
  return static_cast<Token>(field.integer(0, size() - 1));
}

std::vector<BpeMerge> GgufVocabulary::listed_merges() const {
  const JsonField field = file_["tokenizer.ggml.merges"];
  const std::vector<std::string_view> lines = file_.strings("tokenizer.ggml.merges");
  check_list_size(field, lines.size(), max_merges);
  std::unordered_map<std::string_view, Token> ids(size());
  for (std::size_t id = 0; id < size(); ++id) ids.emplace(spellings_[id], static_cast<Token>(id));
  const auto find = [&](std::string_view spelling) {
    const auto found = ids.find(spelling);
    if (found != ids.end()) return found->second;
    fail(ErrorCode::corrupt, "{}: a merge needs the token {}, which the vocabulary lacks",
         field.where(), quote(spelling));
  };

  std::vector<BpeMerge> merges;
  std::string joined;
  for (const std::string_view line : lines) {
    const std::size_t space = line.find(' ', 1);
    if (space == std::string_view::npos || space + 1 == line.size()) {
      fail(ErrorCode::corrupt, "{}: expected two tokens in each merge, found {}", field.where(),
           quote(line));
    }
    joined.assign(line).erase(space, 1);
    merges.push_back({find(line.substr(0, space)), find(line.substr(space + 1)), find(joined)});
  }
  return merges;
}

std::vector<BpeMerge> GgufVocabulary::scored_merges() const {
  const std::vector<double> scores = one_for_each_token("tokenizer.ggml.scores");
  // Control tokens stay out, so that no text can be merged into one.
  std::unordered_map<std::string_view, Token> ids(size());
  std::vector<std::size_t> results;
  std::uint64_t work = 0;
  for (std::size_t id = 0; id < size(); ++id) {
    if (kinds_[id] != Kind::normal && kinds_[id] != Kind::user_defined) continue;
    if (ids.emplace(spellings_[id], static_cast<Token>(id)).second) results.push_back(id);
    work += std::uint64_t{spellings_[id].size()} * spellings_[id].size();
    if (work > max_cut_work) {
      fail(ErrorCode::limit_exceeded, "{}: the squares of the tokens' lengths add up to over {}",
           file_.name, max_cut_work);
    }
  }
  std::stable_sort(results.begin(), results.end(),
                   [&](std::size_t a, std::size_t b) { return scores[a] > scores[b]; });

  std::vector<BpeMerge> merges;
  for (const std::size_t id : results) {
    const std::string_view whole = spellings_[id];
    for (std::size_t cut = 1; cut < whole.size(); ++cut) {
      const auto left = ids.find(whole.substr(0, cut));
      const auto right = left == ids.end() ? left : ids.find(whole.substr(cut));
      if (right == ids.end()) continue;
      const bool tied =
          !merges.empty() && scores[static_cast<std::size_t>(merges.back().result)] == scores[id];
      merges.push_back({left->second, right->second, static_cast<Token>(id), tied});
    }
    if (merges.size() > max_merges) {
      fail(ErrorCode::limit_exceeded, "{}: the tokens can be merged in over {} ways", file_.name,
           max_merges);
    }
  }
  return merges;
}

}  // namespace drywood
