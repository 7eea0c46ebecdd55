// Turns the tokens of a reply into its text, up to a stop string.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "drywood/tokenizer.hpp"
#include "tokenizer/stop_filter.hpp"

namespace drywood {

/// For one thread at a time. The text that a call returns is valid until the next call.
class Detokenizer {
 public:
  /// The stops must have passed `check_stop_strings`. With `continuation`, the reply goes on from
  /// a raw prompt, and so keeps its leading space.
  Detokenizer(const Tokenizer& tokenizer, std::vector<std::string> stops, bool continuation);

  /// The text that becomes certain with this token.
  std::string_view push(Token token);
  /// Ends the text, and gives what was held back.
  std::string_view finish();
  const StopFilter& stop_filter() const noexcept { return filter_; }

 private:
  Tokenizer tokenizer_;
  TextDecoder decoder_;
  StopFilter filter_;
  bool began_ = false;  // A token with text has come.
  std::string joined_;
};

}  // namespace drywood
