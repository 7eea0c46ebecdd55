// Keeps a child of fork() away from the threads and locks that stayed behind in its parent.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "base/error.hpp"
#include "os/process.hpp"

namespace drywood {

/// Remembers the process that constructed it. Unlike `pthread_atfork`, this needs no global state.
class OwnerProcess {
 public:
  /// Whether this is a copy that fork() has made.
  bool inherited() const noexcept { return os::process_id() != id_; }

  /// Throws `unavailable` in a child of fork(). `what` names the public handle.
  void require(std::string_view what) const {
    if (!inherited()) return;
    fail(ErrorCode::unavailable,
         "this {} was made before fork(), and its threads are in the parent; make another in this "
         "process",
         what);
  }

 private:
  std::uint64_t id_ = os::process_id();
};

/// Like `std::make_shared`, but a child of fork() never destroys its copy of the object, since that
/// would join threads that it does not have.
template <class T, class... Args>
std::shared_ptr<T> make_shared_in_process(Args&&... arguments) {
  return std::shared_ptr<T>(new T(std::forward<Args>(arguments)...),
                            [owner = OwnerProcess()](T* object) {
                              if (!owner.inherited()) delete object;
                            });
}

}  // namespace drywood
