#include "format/mishap.hpp"

#include <string>

#include "base/error.hpp"

namespace drywood {

void reject_known_mishap(std::string_view content, std::string_view name) {
  if (content.empty()) fail(ErrorCode::corrupt, "{}: it is empty", name);
  if (content.starts_with("GGUF")) {
    fail(ErrorCode::unsupported,
         "{}: this is a GGUF file. Open it by its own path, in place of a folder or bytes", name);
  }
  if (content.starts_with("PK\x03\x04")) {
    fail(ErrorCode::unsupported,
         "{}: this is a zip archive or a pickle checkpoint. Use the safetensors or GGUF version",
         name);
  }
  std::string head(content.substr(0, 512));
  for (char& c : head) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  head.erase(0, head.find_first_not_of(" \t\r\n\xEF\xBB\xBF"));
  if (head.starts_with("version https://git-lfs.github.com/spec/")) {
    const std::size_t line = head.find("\nsize ");
    std::string size = line == std::string::npos ? "" : head.substr(line + 6);
    size = size.substr(0, size.find_first_not_of("0123456789"));
    fail(ErrorCode::corrupt,
         "{}: this is a Git LFS pointer, not the {} file. Run `git lfs pull` or download it again",
         name, size.empty() ? "real" : size + "-byte");
  }
  if (head.starts_with("<!doctype") || head.starts_with("<html")) {
    fail(ErrorCode::corrupt,
         "{}: this is a web page, not a model file. Download from the /resolve/ link, not /blob/; "
         "gated models need a login",
         name);
  }
}

void fail_truncated(std::string_view name, std::uint64_t expected, std::size_t found) {
  fail(ErrorCode::corrupt,
       "{}: the file is truncated: expected at least {} bytes, found {}. Download or copy it again",
       name, expected, found);
}

void reject_gguf_folder(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() != ".gguf") continue;
    fail(ErrorCode::invalid_argument,
         "{}: this is not a whole Hugging Face model. To use a GGUF file, give its own path, such "
         "as {}",
         display(folder), display(entry.path()));
  }
}

std::string shape_text(const std::vector<std::size_t>& shape) {
  std::string text;
  for (const std::size_t size : shape) text += format_text("{}{}", text.empty() ? "" : ", ", size);
  return '[' + text + ']';
}

}  // namespace drywood
