// How drywood reports failure. No function of the library throws, aborts or prints.
#pragma once

#include <optional>
#include <string>
#include <utility>

namespace drywood {

namespace detail {
struct Access;  // Lets the library reach the hidden state of its own handles. Not for hosts.
}

/// What kind of failure happened. Later releases may append codes.
enum class ErrorCode {
  invalid_argument,  ///< The caller passed a value that cannot be right.
  not_found,         ///< A file, or a part of a model, is missing.
  io,                ///< The system refused a read or a write, for instance on a full disk.
  corrupt,           ///< A file is damaged, or is not what its name says.
  unsupported,       ///< The input is valid but uses a feature that drywood lacks.
  limit_exceeded,    ///< The input passes a stated limit of size, nesting or work.
  out_of_memory,     ///< An allocation failed, or a memory budget is used up.
  context_full,      ///< The tokens do not fit the context.
  cancelled,         ///< The host asked to stop.
  deadline_exceeded,
  busy,         ///< The queue is full; the same call may succeed later.
  internal,     ///< A fault in drywood, or an exception from one of the host's callbacks.
  unavailable,  ///< What should answer cannot be reached, or has failed; it may be back later.
};

struct Error {
  ErrorCode code = ErrorCode::internal;
  /// One line for people: the file or field, what was expected and found, and the remedy.
  /// The wording may change between releases; branch on `code`.
  std::string message{};
};

/// Success, or an error.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(Error error) : error_(std::move(error)) {}

  explicit operator bool() const noexcept { return !error_.has_value(); }
  /// Requires failure.
  const Error& error() const noexcept { return *error_; }

 private:
  std::optional<Error> error_;
};

/// A value, or the error that kept it from being made.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const noexcept { return value_.has_value(); }
  /// Requires failure.
  const Error& error() const noexcept { return error_; }

  /// These require success.
  T& operator*() & noexcept { return *value_; }
  const T& operator*() const& noexcept { return *value_; }
  T operator*() && { return std::move(*value_); }
  T* operator->() noexcept { return &*value_; }
  const T* operator->() const noexcept { return &*value_; }

 private:
  std::optional<T> value_;
  Error error_;
};

}  // namespace drywood
