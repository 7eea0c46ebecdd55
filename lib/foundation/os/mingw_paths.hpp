// GCC 12.2 for Windows reads a narrow path as Latin-1, though it writes one as UTF-8 (GCC bug
// 95048). The command makes paths of its UTF-8 arguments throughout, so with that compiler the
// build includes this first in each of the command's files.
#pragma once

#include <filesystem>
#include <string>

template <>
inline auto std::filesystem::path::_S_convert(const char* first, const char* last) {
  return path(std::u8string(first, last)).native();
}
