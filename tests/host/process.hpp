// What Linux says of this process.
#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace drywood::test {

/// The numbers that name the entries of a folder of /proc/self, in order.
inline std::vector<int> own_entries(const std::string& folder) {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/" + folder)) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  std::ranges::sort(numbers);
  return numbers;
}

/// A thread that has been joined stays in the list for a moment.
inline bool threads_come_down_to(std::size_t count) {
  for (int tries = 0; tries < 10'000 && own_entries("task").size() > count; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return own_entries("task").size() <= count;
}

inline bool maps_a_file_in(const std::filesystem::path& folder) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(folder.string()) != std::string::npos) return true;
  }
  return false;
}

}  // namespace drywood::test
