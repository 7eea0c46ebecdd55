// The sealed format, version 1, which docs/formats.md specifies.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace drywood {

/// Immutable, so safe to share between threads.
class Sealer {
 public:
  using Key = std::array<unsigned char, 32>;

  static constexpr std::size_t salt_bytes = 24;
  static constexpr std::size_t tag_bytes = 16;
  /// A sealed value is a version byte, the salt, the encrypted value and the tag.
  static constexpr std::size_t overhead = 1 + salt_bytes + tag_bytes;
  static constexpr std::size_t max_value_bytes = std::size_t{1} << 30;

  explicit Sealer(std::string_view secret);
  Sealer(const Sealer&) = delete;
  Sealer& operator=(const Sealer&) = delete;
  ~Sealer();

  /// 64 hex digits.
  std::string hide_name(std::string_view name) const;
  std::vector<std::byte> seal(std::string_view name, std::span<const std::byte> value) const;
  /// Returns whether `sealed` was made for this name and secret. If not, `value` is rubbish.
  bool open(std::string_view name, std::span<const std::byte> sealed,
            std::vector<std::byte>& value) const;

 private:
  Key name_key_{};
  Key value_key_{};
};

}  // namespace drywood
