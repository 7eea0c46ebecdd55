#include <csignal>
#include <exception>
#include <new>
#include <string>

#include "commands.hpp"
#include "console.hpp"
#include "failure.hpp"
#include "interrupt.hpp"
#include "mapped_files.hpp"

int main(int argc, char** argv) {
  namespace cli = drywood::cli;
  const auto report = [](const char* cause, int status) {
    cli::exit_if_mapped_file_changed();  // That would be the true cause.
    cli::note(std::string("drywood: ") + cause);
    return status;
  };
  try {
    cli::prepare_streams();
    cli::dispatch(argc, argv);
    return 0;
  } catch (const cli::Interrupted& stop) {
    // Ending by the signal tells a calling shell to stop its script as well.
    std::raise(stop.signal_number);
    return 1;
  } catch (const cli::UsageError& error) {
    return report(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}
