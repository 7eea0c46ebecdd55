// Files for tests.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace drywood::test {

/// A new folder that is removed, with its contents, when this goes.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view content);

/// The folder that DRYWOOD_TEST_DATA names: published configs, tokenizers and templates.
/// Without it, prints that the test is skipped.
std::optional<std::filesystem::path> test_data();

/// The same for DRYWOOD_TEST_MODEL: the folder of HuggingFaceTB/SmolLM2-135M-Instruct.
std::optional<std::filesystem::path> test_model();

}  // namespace drywood::test
