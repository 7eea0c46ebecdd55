#include "cli/interrupt.hpp"

#include "base/reporter.hpp"

namespace drywood::cli {

void throw_if_interrupted() {
  if (interrupted()) throw Interrupted(os::caught_interrupt());
}

InterruptWatcher::InterruptWatcher(os::Interrupts which)
    : scope_(which), thread_([this](const std::stop_token& over) {
        const Status signalled = guard([&] {
          while (!interrupted()) cancellable_sleep(50, over);
        });
        if (signalled) signalled_.request_stop();
      }) {}

}  // namespace drywood::cli
