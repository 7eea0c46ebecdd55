// Signals. Outside an `InterruptScope` they end the process at once, as usual.
#pragma once

#include <exception>
#include <thread>

#include "os/program.hpp"

namespace drywood::cli {

/// Unwinds the stack, so that files are cleaned up before `main` lets the signal end the process.
struct Interrupted : std::exception {
  explicit Interrupted(int number) : signal_number(number) {}
  int signal_number;
};

/// While this lives, the signals are only noted. Scopes do not nest.
class InterruptScope {
 public:
  explicit InterruptScope(os::Interrupts which = os::Interrupts::all) {
    os::catch_interrupts(which);
  }
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope() { os::release_interrupts(); }
};

/// Whether the current scope has noted a signal. Safe on any thread.
inline bool interrupted() noexcept { return os::caught_interrupt() != 0; }

void throw_if_interrupted();

/// An `InterruptScope` that turns a signal into a stop request, which a handler may not make
/// itself.
class InterruptWatcher {
 public:
  explicit InterruptWatcher(os::Interrupts which = os::Interrupts::all);
  std::stop_token token() const { return signalled_.get_token(); }

 private:
  InterruptScope scope_;
  std::stop_source signalled_;
  std::jthread thread_;
};

}  // namespace drywood::cli
