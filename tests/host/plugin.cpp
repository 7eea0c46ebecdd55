// A plugin that holds the library, for plugin_host.cpp.
#include <stdexcept>

#include "host/tour.hpp"

/// Sets `results` to the tour's, or to the cause of its failure.
extern "C" [[gnu::visibility("default")]] bool run_plugin(const char* source, const char* folder,
                                                          std::string* results) {
  try {
    *results = drywood::test::tour(source, folder);
    return true;
  } catch (const std::exception& error) {
    *results = error.what();
    return false;
  }
}
