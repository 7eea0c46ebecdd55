// Ends streamed text at a stop string.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace drywood {

/// The text ends before the stop that completes first, the longest of them on a tie, so the result
/// does not depend on how the text was cut into pieces.
class StopFilter {
 public:
  /// Throws `invalid_argument` for a stop that is empty or not valid UTF-8.
  explicit StopFilter(std::vector<std::string> stops);

  /// The whole characters that can no longer be part of a stop; nothing after a stop was found.
  /// Valid until the next call.
  std::string_view push(std::string_view text);

  /// Ends the text and gives what was held back. Valid until the next call.
  std::string_view finish();

  bool stopped() const noexcept { return stopped_; }

 private:
  /// A Knuth-Morris-Pratt matcher.
  struct Stop {
    std::string text;
    std::vector<std::size_t> border;  ///< [n]: longest proper prefix that ends the first n bytes.
    std::size_t matched = 0;

    std::size_t extend(std::size_t length, char next) const noexcept;
  };

  std::string_view release_until(std::size_t end) noexcept;

  std::vector<Stop> stops_;
  std::string buffer_;
  std::size_t released_ = 0;  ///< Bytes at the start of `buffer_` that were given out.
  bool stopped_ = false;
};

}  // namespace drywood
