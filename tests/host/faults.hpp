// Makes one allocation or one call for files fail, anywhere in the program that links this.
#pragma once

namespace drywood::test {

enum class Fault { allocation, file };

/// The call of this kind that follows `skipped` others will fail.
void arm(Fault kind, long skipped) noexcept;
/// Returns whether it has.
bool disarm() noexcept;

/// What the program holds now.
struct Holdings {
  long blocks = 0;  ///< From operator new.
  long mappings = 0;
  long files = 0;

  bool operator==(const Holdings&) const = default;
};
Holdings holdings() noexcept;

}  // namespace drywood::test
