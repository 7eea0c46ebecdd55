// Ends streamed text at a stop string.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace drywood {

constexpr std::size_t max_stop_count = 1024;

/// Throws `invalid_argument` for a stop that is empty or not valid UTF-8, and `limit_exceeded` past
/// `max_stop_count` or `max_stop_bytes`.
void check_stop_strings(std::span<const std::string> stops);

/// The text ends before the stop that completes first, the longest of them on a tie, so the result
/// does not depend on how the text was cut into pieces.
class StopFilter {
 public:
  /// The stops must have passed `check_stop_strings`.
  explicit StopFilter(std::vector<std::string> stops);

  /// The whole characters that can no longer be part of a stop; nothing after a stop was found.
  /// Valid until the next call.
  std::string_view push(std::string_view text);

  /// Whether a stop holds the spelling of this control token.
  bool spells(std::string_view control) const noexcept;
  /// Like `push`, for a control token. It adds nothing to the text, and only the stops that hold
  /// its spelling see it, so the others still match across it.
  std::string_view push_control(std::string_view control);

  /// Ends the text and gives what was held back. Valid until the next call.
  std::string_view finish();

  bool stopped() const noexcept { return found_.has_value(); }
  /// The stop that ended the text, or else nothing.
  std::string_view found() const noexcept {
    return found_ ? std::string_view(stops_[*found_].text) : std::string_view();
  }

 private:
  /// A Knuth-Morris-Pratt matcher.
  struct Stop {
    std::string text;
    std::vector<std::uint32_t> border;  ///< [n]: longest proper prefix that ends the first n bytes.
    std::size_t matched = 0;
    /// Where the control tokens of a partial match lie among all the bytes that this stop has seen.
    std::vector<std::pair<std::size_t, std::size_t>> controls{};
    std::size_t seen = 0;

    std::size_t extend(std::size_t length, char next) const noexcept;
    /// Takes the next byte, and returns whether that completes the stop.
    bool feed(char next) noexcept;
    /// The bytes of the match so far that are in the text, unlike those of control tokens.
    std::size_t matched_text() const noexcept;
  };

  void note_match(const Stop& stop, std::size_t& longest) noexcept;
  std::string_view release_certain() noexcept;
  std::string_view release_until(std::size_t end) noexcept;

  std::vector<Stop> stops_;
  std::string buffer_;
  std::size_t released_ = 0;  ///< Bytes at the start of `buffer_` that were given out.
  std::optional<std::size_t> found_;
};

}  // namespace drywood
