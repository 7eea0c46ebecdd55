// How a command ends early. `main` turns each of these into a message and an exit status.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "drywood/result.hpp"
#include "messages.hpp"

namespace drywood::cli {

/// Exit status 1.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Exit status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Kind = Failure, class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Kind(fmt::format(format, std::forward<Arguments>(arguments)...));
}

inline void need(const Status& status) {
  if (!status) throw Failure(in_command_terms(status.error().message));
}

template <class T>
T need(Result<T> result) {
  if (!result) throw Failure(in_command_terms(result.error().message));
  return *std::move(result);
}

}  // namespace drywood::cli
