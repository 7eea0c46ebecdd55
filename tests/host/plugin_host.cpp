// Loads, uses and unloads a plugin 50 times, and compares the process with what it was before.
// It does not link the library itself.
#include <dlfcn.h>

#include <cfenv>
#include <clocale>
#include <csignal>
#include <cstdint>
#include <exception>
#include <iostream>
#include <limits>
#include <locale>
#include <map>
#include <new>

#include "host/process.hpp"

namespace {

using namespace drywood::test;

template <class Function>
std::string address_of(Function* function) {
  return std::to_string(reinterpret_cast<std::uintptr_t>(function));
}

std::map<std::string, std::string> process_state() {
  std::map<std::string, std::string> state;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    state["signal " + std::to_string(number)] =
        address_of(action.sa_handler) + (sigismember(&blocked, number) == 1 ? " blocked" : "");
  }
  state["terminate handler"] = address_of(std::get_terminate());
  state["new handler"] = address_of(std::get_new_handler());
  state["locale"] = std::setlocale(LC_ALL, nullptr) + (' ' + std::locale().name());
  const volatile float least = std::numeric_limits<float>::min();
  state["floating-point mode"] = std::to_string(std::fegetround()) + ' ' +
                                 std::to_string(fegetexcept()) + (least / 4 == 0 ? " flush" : "");
  for (const int file : own_entries("fd")) state["open files"] += std::to_string(file) + ' ';
  return state;
}

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::runtime_error(problem);
}

std::string use_plugin(const char* path, const char* source, const char* folder) {
  void* plugin = dlopen(path, RTLD_NOW);
  if (plugin == nullptr) throw std::runtime_error(dlerror());
  using Run = bool(const char*, const char*, std::string*);
  auto* run = reinterpret_cast<Run*>(dlsym(plugin, "run_plugin"));
  std::string results = "run_plugin is missing";
  const bool passed = run != nullptr && run(source, folder, &results);
  require(passed, results);
  dlclose(plugin);
  require(dlopen(path, RTLD_NOW | RTLD_NOLOAD) == nullptr, "the plugin cannot be unloaded");
  return results;
}

void run_rounds(const char* plugin, const char* source, const char* folder) {
  std::fesetround(FE_DOWNWARD);
  std::thread([] {}).join();  // A sanitizer may start a thread of its own with the first.
  const std::size_t threads = own_entries("task").size();
  const auto before = process_state();
  std::string first;
  for (int round = 0; round < 50; ++round) {
    const std::string results = use_plugin(plugin, source, folder);
    if (round == 0) first = results;
    require(results == first, "the results changed");
    require(threads_come_down_to(threads), "a thread is left");
    require(!maps_a_file_in(folder), "a file is still mapped");
    for (const auto& [name, value] : process_state()) {
      require(value == before.at(name), "this changed: " + name);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    require(argc == 4, "usage: plugin_host PLUGIN TINY_MODEL WORK_FOLDER");
    run_rounds(argv[1], argv[2], argv[3]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
