// Inside the library a failure is a thrown `Failure`; `guard` turns it into a value at the
// boundary.
#pragma once

#include <fmt/core.h>

#include <exception>
#include <filesystem>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "drywood/result.hpp"

namespace drywood {

class Failure : public std::exception {
 public:
  explicit Failure(Error error) noexcept : error_(std::move(error)) {}
  const char* what() const noexcept override { return error_.message.c_str(); }
  const Error& error() const noexcept { return error_; }

 private:
  Error error_;
};

/// Out of line, so that only one file compiles fmt's formatting code.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string format_text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
#if FMT_VERSION >= 110000
  return format_arguments(pattern.get(), fmt::make_format_args(arguments...));
#else
  return format_arguments(pattern, fmt::make_format_args(arguments...));
#endif
}

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Args&...> pattern,
                       const Args&... arguments) {
  throw Failure({code, format_text<Args...>(pattern, arguments...)});
}

/// Text from a file or a user, made fit for a one-line message: quoted, escaped and shortened.
std::string quote(std::string_view text);

/// A path as UTF-8 on one line, for messages.
std::string display(const std::filesystem::path& path);

/// The exception being handled. Call it only inside a `catch` block.
Error current_error() noexcept;

/// Runs `body`, and returns its value as a `Result` or, if it has none, a `Status`.
template <class Body, class T = std::invoke_result_t<Body>>
std::conditional_t<std::is_void_v<T>, Status, Result<T>> guard(Body&& body) noexcept {
  try {
    if constexpr (std::is_void_v<T>) {
      std::forward<Body>(body)();
      return {};
    } else {
      return std::forward<Body>(body)();
    }
  } catch (...) {
    return current_error();
  }
}

/// The inverse of `guard`: throws the error of a failed `Status` or `Result`.
inline void unwrap(const Status& status) {
  if (!status) throw Failure(status.error());
}

template <class T>
T unwrap(Result<T> result) {
  if (!result) throw Failure(result.error());
  return *std::move(result);
}

/// Whether the system failed rather than the input. The input may be fine, and a retry may work.
inline bool is_system_failure(const Error& error) noexcept {
  return error.code == ErrorCode::io || error.code == ErrorCode::out_of_memory;
}

}  // namespace drywood
