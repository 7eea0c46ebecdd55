#include "base/error.hpp"

#include <fmt/format.h>

#include <new>
#include <system_error>

#include "base/utf8.hpp"

namespace drywood {
namespace {

std::string escape_for_message(std::string_view text, std::size_t limit) {
  std::string out;
  while (!text.empty() && out.size() < limit) {
    const Utf8Char next = read_utf8(text);
    const std::string_view bytes = text.substr(0, next.size);
    const bool control = next.code < 0x20 || (next.code >= 0x7F && next.code < 0xA0);
    if (bytes == "\n") {
      out += "\\n";
    } else if (next.valid && !control) {
      out += bytes;
    } else {
      for (const char byte : bytes)
        out += format_text("\\x{:02X}", static_cast<unsigned char>(byte));
    }
    text.remove_prefix(next.size);
  }
  return text.empty() ? out : out + "...";
}

// The text fits a std::string's inline buffer, so making this error cannot fail.
Error memory_error() noexcept { return {ErrorCode::out_of_memory, "out of memory"}; }

}  // namespace

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string quote(std::string_view text) { return '"' + escape_for_message(text, 80) + '"'; }

std::string display(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return escape_for_message({reinterpret_cast<const char*>(text.data()), text.size()}, 4096);
}

Error current_error() noexcept {
  try {
    try {
      throw;
    } catch (const Failure& failure) {
      return failure.error();
    } catch (const std::bad_alloc&) {
      return memory_error();
    } catch (const std::system_error& error) {
      return {ErrorCode::io, error.what()};
    } catch (const std::exception& error) {
      return {ErrorCode::internal, error.what()};
    } catch (...) {
      return {ErrorCode::internal, "an exception of unknown type"};
    }
  } catch (...) {
    return memory_error();
  }
}

}  // namespace drywood
