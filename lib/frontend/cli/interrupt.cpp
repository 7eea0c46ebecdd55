#include "cli/interrupt.hpp"

#include <atomic>

#include "base/reporter.hpp"

namespace drywood::cli {
namespace {

std::atomic<int> noted_signal{0};

void note_signal(int number) { noted_signal = number; }

}  // namespace

InterruptScope::InterruptScope(std::initializer_list<int> signals) {
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : signals) {
    struct sigaction old {};
    sigaction(number, nullptr, &old);
    if (old.sa_handler == SIG_IGN) continue;  // As `nohup` asked.
    previous_.emplace_back(number, old);
    sigaction(number, &action, nullptr);
  }
}

InterruptScope::~InterruptScope() {
  for (const auto& [number, old] : previous_) sigaction(number, &old, nullptr);
  noted_signal = 0;
}

bool interrupted() noexcept { return noted_signal != 0; }

void throw_if_interrupted() {
  if (interrupted()) throw Interrupted(noted_signal);
}

InterruptWatcher::InterruptWatcher(std::initializer_list<int> signals)
    : scope_(signals), thread_([this](const std::stop_token& over) {
        const Status signalled = guard([&] {
          while (!interrupted()) cancellable_sleep(50, over);
        });
        if (signalled) signalled_.request_stop();
      }) {}

}  // namespace drywood::cli
