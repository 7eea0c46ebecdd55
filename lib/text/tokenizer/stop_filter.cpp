#include "tokenizer/stop_filter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "drywood/request.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood {

void check_stop_strings(std::span<const std::string> stops) {
  std::size_t bytes = 0;
  for (const std::string& text : stops) bytes += text.size();
  if (stops.size() > max_stop_count || bytes > max_stop_bytes) {
    fail(ErrorCode::limit_exceeded,
         "stop: expected at most {} strings and {} bytes in all, found {} and {}", max_stop_count,
         max_stop_bytes, stops.size(), bytes);
  }
  for (std::size_t i = 0; i < stops.size(); ++i) {
    if (!stops[i].empty() && is_well_formed(stops[i])) continue;
    fail(ErrorCode::invalid_argument, "stop string {}: expected non-empty UTF-8 text, found {}",
         i + 1, quote(stops[i]));
  }
}

std::size_t StopFilter::Stop::extend(std::size_t length, char next) const noexcept {
  while (length > 0 && text[length] != next) length = border[length];
  return text[length] == next ? length + 1 : 0;
}

bool StopFilter::Stop::feed(char next) noexcept {
  ++seen;
  matched = extend(matched, next);
  return matched == text.size();
}

std::size_t StopFilter::Stop::matched_text() const noexcept {
  std::size_t bytes = matched;
  for (const auto& [begin, end] : controls) {
    const std::size_t first = std::max(begin, seen - matched);
    bytes -= std::max(first, std::min(end, seen)) - first;
  }
  return bytes;
}

StopFilter::StopFilter(std::vector<std::string> stops) {
  std::size_t longest = 0;
  for (std::string& text : stops) {
    const std::size_t size = text.size();
    Stop stop{std::move(text), std::vector<std::uint32_t>(size + 1)};
    for (std::size_t i = 1; i < size; ++i) {
      stop.border[i + 1] = static_cast<std::uint32_t>(stop.extend(stop.border[i], stop.text[i]));
    }
    stops_.push_back(std::move(stop));
    longest = std::max(longest, size);
  }
  buffer_.reserve(2 * longest + reserved_token_bytes);
}

std::string_view StopFilter::push(std::string_view text) {
  if (stopped()) return {};
  // Compacting only once half of the buffer is released keeps the time linear for long stops.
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
      if (stop.feed(byte)) note_match(stop, complete);
    }
    if (stopped()) return release_until(end - complete);
  }
  return release_certain();
}

bool StopFilter::spells(std::string_view control) const noexcept {
  return std::ranges::any_of(
      stops_, [&](const Stop& stop) { return stop.text.find(control) != std::string::npos; });
}

std::string_view StopFilter::push_control(std::string_view control) {
  if (stopped()) return {};
  std::size_t complete = 0;
  for (Stop& stop : stops_) {
    if (stop.text.find(control) == std::string::npos) continue;
    std::erase_if(stop.controls,
                  [&](const auto& range) { return range.second <= stop.seen - stop.matched; });
    stop.controls.emplace_back(stop.seen, stop.seen + control.size());
    if (std::ranges::none_of(control, [&](char byte) { return stop.feed(byte); })) continue;
    note_match(stop, complete);
  }
  return stopped() ? release_until(buffer_.size() - complete) : release_certain();
}

void StopFilter::note_match(const Stop& stop, std::size_t& longest) noexcept {
  if (stopped() && stop.matched_text() <= longest) return;
  longest = stop.matched_text();
  found_ = static_cast<std::size_t>(&stop - stops_.data());
}

std::string_view StopFilter::release_certain() noexcept {
  std::size_t held = unfinished_tail(std::string_view(buffer_).substr(released_));
  for (const Stop& stop : stops_) held = std::max(held, stop.matched_text());
  return release_until(buffer_.size() - held);
}

std::string_view StopFilter::finish() {
  if (stopped()) return {};
  for (Stop& stop : stops_) stop.matched = 0;
  return release_until(buffer_.size());
}

std::string_view StopFilter::release_until(std::size_t end) noexcept {
  const std::string_view text(buffer_.data() + released_, end - released_);
  released_ = end;
  return text;
}

}  // namespace drywood
