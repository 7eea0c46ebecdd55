// A tokenizer's split pattern: written for Oniguruma, run by PCRE2.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tokenizer/tokenizer_tables.hpp"

struct pcre2_real_code_8;
struct pcre2_real_match_context_8;
struct pcre2_real_match_data_8;

namespace drywood {

/// Immutable, and safe to share between threads that each bring their own `Scratch`.
class SplitPattern {
  struct Free {
    void operator()(pcre2_real_code_8* code) const noexcept;
    void operator()(pcre2_real_match_context_8* context) const noexcept;
    void operator()(pcre2_real_match_data_8* data) const noexcept;
  };

 public:
  /// Serves any number of patterns.
  class Scratch {
   public:
    Scratch();

   private:
    friend SplitPattern;
    std::unique_ptr<pcre2_real_match_context_8, Free> context_;
    std::unique_ptr<pcre2_real_match_data_8, Free> data_;
  };

  /// Refuses syntax that the two engines might read differently. `name` is for messages.
  SplitPattern(std::string_view pattern, std::string_view name);

  /// The first match from the character at `from` on. `text` must be valid UTF-8.
  std::optional<TextRange> find(std::string_view text, std::size_t from, Scratch& scratch) const;

 private:
  std::string subject_;  ///< The start of a message about this pattern.
  std::unique_ptr<pcre2_real_code_8, Free> code_;
};

}  // namespace drywood
