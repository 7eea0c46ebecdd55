// What a tokenizer does, whichever kind of file it came from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drywood/tokenizer.hpp"
#include "format/json.hpp"

namespace drywood {

constexpr std::size_t max_token_ids = std::size_t{1} << 22;
constexpr std::size_t max_merges = std::size_t{1} << 23;
constexpr std::size_t max_token_bytes = std::size_t{1} << 16;
constexpr std::size_t max_subword_bytes = 1024;  ///< For a token of WordPiece or Unigram.
constexpr std::size_t max_text_steps = 32;
constexpr std::size_t max_decoder_content_bytes = 64;

constexpr Token no_token = -1;

/// U+2581, which stands for a space in SentencePiece vocabularies.
constexpr std::string_view space_mark = "\xE2\x96\x81";

/// How GPT-2 splits text into words.
constexpr const char* byte_level_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// One step on the way from text to words. The tables store these numbers: only append to them.
struct TextStep {
  enum class Kind : std::uint8_t {
    nfc = 0,
    replace = 1,         ///< Each `pattern` becomes `content`.
    prepend = 2,         ///< `content` goes before each piece.
    ensure_prefix = 3,   ///< The same, unless the piece starts with it.
    ensure_opening = 4,  ///< As `ensure_prefix`, for the piece that opens the whole text.
    spell_bytes = 5,     ///< Bytes become the characters of the byte-level alphabet.
    split_literal = 6,   ///< At each `pattern`.
    split_regex = 7,     ///< At each match of `pattern`, which is in Oniguruma's syntax.
    nfd = 8,
    nfkc = 9,
    nfkd = 10,
    lowercase = 11,
    remove_marks = 12,
    remove_nonspacing_marks = 13,
    clean_text = 14,   ///< Control characters go, and all white space becomes spaces.
    pad_chinese = 15,  ///< Each ideograph gets a space on both sides.
    strip_left = 16,
    strip_right = 17,
    charsmap = 18,           ///< `content` is a `Charsmap`.
    replace_regex = 19,      ///< Each match of `pattern` becomes `content`.
    split_spaces = 20,       ///< At white space, which is removed.
    split_punctuation = 21,  ///< The same, and around each punctuation mark.
    split_symbols = 22,      ///< At white space, and between `\w` and other characters.
  };
  /// What a split does with the matches.
  enum class Matches : std::uint8_t {
    isolated = 0,
    removed = 1,
    merged_with_previous = 2,
    merged_with_next = 3,
    contiguous = 4,
  };

  Kind kind = Kind::nfc;
  std::string pattern{};
  std::string content{};
  Matches matches = Matches::isolated;
  bool invert = false;  ///< The gaps between matches count as the matches.
};

/// The steps from spellings back to text, which apply in the order of these fields.
struct DecoderRules {
  bool join_with_spaces = false;
  std::string pattern{};  ///< If not empty, each match in a token becomes `content`.
  std::string content{};
  bool drop_in_first = false;  ///< In the text's first token, matches are removed instead.
  bool byte_level = false;
  bool byte_fallback = false;
  /// A character that is stripped from the start of the text, up to `strip_count` times.
  std::string strip{};
  std::uint32_t strip_count = 0;
  /// With `join_with_spaces`: a token that starts with this loses it, and gets no space.
  std::optional<std::string> subword_prefix{};
  bool clean_up = false;  ///< No space goes before some punctuation and English contractions.
};

/// A token that is cut out of the text before the text is split into words.
struct AddedToken {
  Token id = 0;
  bool special = false;
  bool normalized = false;  ///< Looked for after normalizing, in its own normalized form.
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;
};

struct BpeMerge {
  Token left = 0;
  Token right = 0;
  Token result = 0;   ///< Spelled as `left` followed by `right`.
  bool tied = false;  ///< It shares the rank of the merge before it, so the leftmost goes first.
};

/// What becomes of a character that has neither a token nor byte tokens. The tables store these
/// numbers, so only append to them.
enum class UnknownRule : std::uint8_t { drop = 0, each = 1, fuse = 2, refuse = 3 };

/// How a word becomes tokens. The tables store these numbers, so only append to them.
enum class TokenizerModel : std::uint8_t { bpe = 0, word_piece = 1, unigram = 2 };

/// A token or a text in the input that a model gets for a pair of texts.
struct FrameItem {
  static constexpr Token first_text = -2;
  static constexpr Token second_text = -1;

  Token id = 0;
  std::uint8_t type = 0;
};

/// Every id in it is an index into `spellings`.
struct TokenizerDescription {
  TokenizerModel model = TokenizerModel::bpe;
  std::vector<std::string> spellings;   ///< By id. Empty where an id has no token.
  std::size_t model_size = 0;           ///< Tokens from this id on are only added tokens.
  std::vector<BpeMerge> merges;         ///< By rank. Of a repeated pair, the last counts.
  bool ignore_merges = false;           ///< A word that is a token stays whole.
  std::string subword_prefix;           ///< WordPiece spells a token inside a word with this.
  std::size_t max_word_characters = 0;  ///< A longer word is unknown to WordPiece.
  std::vector<double> scores;           ///< Unigram's log probabilities, by id.
  bool byte_fallback = false;
  UnknownRule unknown_rule = UnknownRule::drop;
  Token unknown = 0;
  std::vector<AddedToken> added;
  bool has_stages = true;            ///< False if the file had only the tokens.
  std::vector<TextStep> normalizer;  ///< Without splits.
  std::vector<TextStep> pre_tokenizer;
  std::vector<Token> prefix;  ///< What `add_special` puts around a text.
  std::vector<Token> suffix;
  std::vector<std::uint8_t> types;    ///< Of the prefix's tokens, the text and the suffix's tokens.
  std::vector<FrameItem> pair_frame;  ///< Empty if the file has no usable one.
  /// Whether to store the last two even if nothing else needs more than version 1 of the tables.
  bool takes_pairs = false;
  DecoderRules decoder;
};

/// Throws `limit_exceeded` if a list in a tokenizer's file has more than `most` entries.
void check_list_size(const JsonField& list, std::size_t size, std::size_t most);

/// Reads the flags of an added token. With `special`, it is special whatever `entry` says.
AddedToken read_added_token(const JsonField& entry, Token id, bool special);

TokenizerDescription read_tokenizer_json(const std::filesystem::path& file);

/// Reads the vocab.txt of WordPiece. The stages are left to `TokenizerConfig`.
TokenizerDescription read_vocabulary_lines(const std::filesystem::path& file);

/// `name` is for messages.
std::vector<std::byte> build_tokenizer_tables(const TokenizerDescription& description,
                                              std::string_view name);

}  // namespace drywood
