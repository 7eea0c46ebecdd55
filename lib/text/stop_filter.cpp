#include "text/stop_filter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/unicode.hpp"

namespace drywood {

std::size_t StopFilter::Stop::extend(std::size_t length, char next) const noexcept {
  while (length > 0 && text[length] != next) length = border[length];
  return text[length] == next ? length + 1 : 0;
}

StopFilter::StopFilter(std::vector<std::string> stops) {
  std::size_t longest = 0;
  for (std::string& text : stops) {
    if (text.empty() || !is_well_formed(text)) {
      fail(ErrorCode::invalid_argument, "stop string {}: expected non-empty UTF-8 text, found {}",
           stops_.size() + 1, quote(text));
    }
    const std::size_t size = text.size();
    Stop stop{std::move(text), std::vector<std::size_t>(size + 1)};
    for (std::size_t i = 1; i < size; ++i) {
      stop.border[i + 1] = stop.extend(stop.border[i], stop.text[i]);
    }
    stops_.push_back(std::move(stop));
    longest = std::max(longest, size);
  }
  buffer_.reserve(2 * longest + roomy_token_bytes);
}

std::string_view StopFilter::push(std::string_view text) {
  if (stopped_) return {};
  // Moving the held bytes only when as many were released keeps the time linear for long stops.
  if (released_ >= buffer_.size() - released_) {
    buffer_.erase(0, released_);
    released_ = 0;
  }
  std::size_t end = buffer_.size();
  buffer_ += text;
  for (const char byte : text) {
    ++end;
    std::size_t complete = 0;
    for (Stop& stop : stops_) {
      stop.matched = stop.extend(stop.matched, byte);
      if (stop.matched == stop.text.size()) complete = std::max(complete, stop.matched);
    }
    if (complete > 0) {
      stopped_ = true;
      return release_until(end - complete);
    }
  }
  std::size_t held = unfinished_tail(std::string_view(buffer_).substr(released_));
  for (const Stop& stop : stops_) held = std::max(held, stop.matched);
  return release_until(end - held);
}

std::string_view StopFilter::finish() {
  if (stopped_) return {};
  for (Stop& stop : stops_) stop.matched = 0;
  return release_until(buffer_.size());
}

std::string_view StopFilter::release_until(std::size_t end) noexcept {
  const std::string_view text(buffer_.data() + released_, end - released_);
  released_ = end;
  return text;
}

}  // namespace drywood
