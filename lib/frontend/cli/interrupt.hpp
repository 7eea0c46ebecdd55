// Signals. Outside an `InterruptScope` they end the process at once, as usual.
#pragma once

#include <csignal>
#include <exception>
#include <initializer_list>
#include <thread>
#include <utility>
#include <vector>

namespace drywood::cli {

/// Unwinds the stack, so that files are cleaned up before `main` lets the signal end the process.
struct Interrupted : std::exception {
  explicit Interrupted(int number) : signal_number(number) {}
  int signal_number;
};

/// While this lives, the signals are only noted. Scopes do not nest.
class InterruptScope {
 public:
  explicit InterruptScope(std::initializer_list<int> signals = {SIGINT, SIGTERM, SIGHUP});
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  std::vector<std::pair<int, struct sigaction>> previous_;
};

/// Whether the current scope has noted a signal. Safe on any thread.
bool interrupted() noexcept;

void throw_if_interrupted();

/// An `InterruptScope` that turns a signal into a stop request, which a handler may not make
/// itself.
class InterruptWatcher {
 public:
  explicit InterruptWatcher(std::initializer_list<int> signals = {SIGINT, SIGTERM, SIGHUP});
  std::stop_token token() const { return signalled_.get_token(); }

 private:
  InterruptScope scope_;
  std::stop_source signalled_;
  std::jthread thread_;
};

}  // namespace drywood::cli
