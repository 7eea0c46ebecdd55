// Numbers that people type. Each function fails on a bad one, and says what it expected.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace drywood::cli {

struct WholeRange {
  std::uint64_t least = 0;
  std::uint64_t most = UINT64_MAX;

  bool holds(std::uint64_t value) const { return value >= least && value <= most; }
  std::string describe() const;
};

struct RealRange {
  double least = 0;
  double most = 0;

  bool holds(double value) const { return value >= least && value <= most; }
  std::string describe() const;
};

// Flags and the lines of a batch share these.
constexpr std::uint64_t most_tokens = std::uint64_t{1} << 24;
constexpr WholeRange token_count_range{0, most_tokens};
constexpr RealRange temperature_range{0, 1000};
constexpr RealRange top_p_range{1e-9, 1};
constexpr RealRange min_p_range{0, 1};
constexpr RealRange penalty_range{0.001, 1000};

std::uint64_t parse_whole(std::string_view text, WholeRange range);
double parse_real(const std::string& text, RealRange range);

/// Bytes, from such as "4096", "64M" (powers of 1,000) or "1.5Gi" (powers of 1,024).
std::uint64_t parse_size(const std::string& text);

}  // namespace drywood::cli
