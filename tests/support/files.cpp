#include "support/files.hpp"

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>
#include <stdexcept>

namespace drywood::test {
namespace {

std::optional<std::filesystem::path> folder_from(const char* variable) {
  const char* value = std::getenv(variable);
  if (value != nullptr && *value != '\0') return value;
  std::cout << "skipped a test: " << variable << " is not set\n";
  return std::nullopt;
}

}  // namespace

TempDir::TempDir() {
  namespace fs = std::filesystem;
  std::random_device device;
  do {
    path_ = fs::temp_directory_path() / ("drywood-test-" + std::to_string(device()));
  } while (!fs::create_directory(path_));
  fs::permissions(path_, fs::perms::owner_all);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << content << std::flush)) throw std::runtime_error("cannot write " + path.string());
}

std::optional<std::filesystem::path> test_data() { return folder_from("DRYWOOD_TEST_DATA"); }
std::optional<std::filesystem::path> test_model() { return folder_from("DRYWOOD_TEST_MODEL"); }

}  // namespace drywood::test
