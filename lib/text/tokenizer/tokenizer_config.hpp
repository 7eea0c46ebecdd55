// What a Hugging Face folder says about its tokenizer outside tokenizer.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "format/json.hpp"
#include "tokenizer/tokenizer_description.hpp"

namespace drywood {

/// tokenizer_config.json, special_tokens_map.json and added_tokens.json, as transformers 5 reads
/// them, and the one key that sentence-transformers adds. Each of the files may be missing.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const std::filesystem::path& folder);

  /// A key of tokenizer_config.json.
  JsonField operator[](std::string_view key) const { return JsonField(config_, name_)[key]; }

  /// The spellings of "bos_token", "eos_token" and the like.
  std::map<std::string, std::string> named_spellings() const;

  /// Changes what tokenizer.json described. Returns a sentence for each key that is not followed.
  std::vector<std::string> apply(TokenizerDescription& description) const;

 private:
  /// For all but `generic`, transformers builds some stages itself, from the config's keys.
  enum class Class : std::uint8_t { generic, llama, gemma, gpt2, qwen2, bert, mpnet, xlm_roberta };

  /// An added token as a config lists it. Its id is `no_token` if none is given.
  struct Entry {
    std::string content;
    AddedToken token;
  };

  static std::optional<Entry> read_entry(const JsonField& field, bool special);
  void choose_class(const std::filesystem::path& folder);
  void read_named(const JsonField& owner);
  void read_listed(const std::filesystem::path& folder);
  /// Whether the class is one that builds this kind of tokenizer.
  bool rebuilds(const TokenizerDescription& description) const;
  Token named_id(const std::string& name, const TokenizerDescription& description) const;
  void use_word_piece_stages(TokenizerDescription& description) const;
  void use_encoder_frames(bool rebuilt, TokenizerDescription& description) const;
  void add_tokens(bool rebuilt, TokenizerDescription& description,
                  std::vector<std::string>& ignored) const;
  void note_unfollowed(const TokenizerDescription& description,
                       std::vector<std::string>& ignored) const;

  std::string name_;
  Json config_;
  std::string declared_class_;
  Class class_ = Class::generic;
  bool classifies_ = false;             ///< The model is a classifier, such as a cross-encoder.
  bool lowercases_ = false;             ///< sentence-transformers lowers the case of every text.
  std::map<std::string, Entry> named_;  ///< By variable.
  std::vector<Entry> extra_;            ///< Special tokens without a name.
  std::vector<Entry> listed_;           ///< Those with ids, ascending.
};

}  // namespace drywood
