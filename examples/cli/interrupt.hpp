// Signals. Outside an `InterruptScope` they end the process at once, as usual.
#pragma once

#include <chrono>
#include <csignal>
#include <exception>
#include <initializer_list>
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

/// Sleeps, but throws `Interrupted` soon after a signal.
void pause_for(std::chrono::milliseconds duration);

}  // namespace drywood::cli
