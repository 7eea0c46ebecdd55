// Published test files are packed with xz.
#pragma once

#include <cstdlib>
#include <filesystem>

#include "support/test.hpp"

namespace drywood::test {

inline void unpack_xz(const std::filesystem::path& from, const std::filesystem::path& to) {
  // The paths travel in the environment, so the shell never reads them as code.
  setenv("PACKED", from.c_str(), 1);
  setenv("UNPACKED", to.c_str(), 1);
  REQUIRE(std::system(R"(xz -dc <"$PACKED" >"$UNPACKED")") == 0);
}

}  // namespace drywood::test
