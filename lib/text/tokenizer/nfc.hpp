// Unicode's normalization form C.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace drywood {

/// Walks over the stretches of a text that NFC changes. Bytes that are not UTF-8 stay as they are.
class NfcChanges {
 public:
  explicit NfcChanges(std::string_view text) noexcept : text_(text) {}

  /// Moves to the next stretch. False if there is none.
  bool next();

  std::size_t begin() const noexcept { return begin_; }
  std::size_t end() const noexcept { return end_; }
  std::string_view composed() const noexcept { return composed_; }

 private:
  void compose(std::string_view stretch);

  std::string_view text_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::vector<std::int32_t> codes_;
  std::string composed_;
};

}  // namespace drywood
