#include "format/file_diagnostics.hpp"

#include <array>
#include <string>

#include "base/error.hpp"
#include "base/file.hpp"

namespace drywood {
namespace {

namespace fs = std::filesystem;

/// How the error bodies of the Hugging Face hub begin, in lower case.
constexpr std::array<std::string_view, 6> hub_errors{
    "entry not found", "repository not found", "revision not found", "invalid username or password",
    "access to model", R"({"error":)"};

/// The first by name of the entries that `matches`, or an empty path.
template <class Predicate>
fs::path first_entry(const fs::path& folder, const Predicate& matches) {
  fs::path first;
  for (const fs::path& path : entries_of(folder)) {
    if (matches(path) && (first.empty() || path < first)) first = path;
  }
  return first;
}

fs::path first_with_extension(const fs::path& folder, std::string_view extension) {
  return first_entry(folder, [&](const fs::path& path) { return path.extension() == extension; });
}

/// The snapshot of the main branch, or else any. Empty if `folder` is no entry of the hub's cache.
fs::path main_snapshot(const fs::path& folder) {
  const auto commit = guard([&] { return read_text_file(folder / "refs" / "main", 256); });
  const fs::path named = first_entry(folder / "snapshots", [&](const fs::path& path) {
    return commit && commit->starts_with(utf8_of(path.filename()));
  });
  return named.empty() ? first_entry(folder / "snapshots", [](const fs::path&) { return true; })
                       : named;
}

/// Unfinished files lie in the cache's blobs/, or below a folder that was filled with --local-dir.
void reject_unfinished_download(const fs::path& folder) {
  std::vector<fs::path> places{folder, folder / ".cache" / "huggingface" / "download"};
  std::error_code ignored;
  const fs::path parent = fs::canonical(folder, ignored).parent_path();
  if (parent.filename() == "snapshots") places.push_back(parent.parent_path() / "blobs");
  for (const fs::path& place : places) {
    const fs::path part = first_with_extension(place, ".incomplete");
    if (part.empty()) continue;
    fail(ErrorCode::not_found, "{}: the download did not finish ({}). Download the model again",
         display(folder), display(part));
  }
}

}  // namespace

void reject_wrong_file(std::string_view content, std::string_view name) {
  if (content.empty()) fail(ErrorCode::corrupt, "{}: it is empty", name);
  if (content.starts_with("GGUF")) {
    fail(ErrorCode::unsupported,
         "{}: this is a GGUF file. Open it by its own path, in place of a folder or bytes", name);
  }
  if (content.starts_with("PK\x03\x04") || content.starts_with("\x80\x02\x8A\x0A")) {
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
  for (const std::string_view error : hub_errors) {
    if (!head.starts_with(error)) continue;
    fail(ErrorCode::corrupt,
         "{}: this is a server's error message, not a model file: {}. Check the link and your "
         "login, and download it again",
         name, quote(content));
  }
}

void reject_wrong_weights_file(std::string_view content, std::string_view name) {
  reject_wrong_file(content, name);
  // Both containers have a zero byte among their first eight.
  if (content.size() < 8 || content.size() > 4096 || content.find('\0') != std::string_view::npos)
    return;
  fail(ErrorCode::corrupt,
       "{}: expected weights, found {} bytes of text: {}. If that is a server's error, check the "
       "link and download it again",
       name, content.size(), quote(content));
}

void fail_truncated(std::string_view name, std::uint64_t expected, std::size_t found) {
  fail(ErrorCode::corrupt,
       "{}: the file is truncated: expected at least {} bytes, found {}. Download or copy it again",
       name, expected, found);
}

void reject_wrong_folder(const fs::path& folder) {
  if (const fs::path snapshot = main_snapshot(folder); !snapshot.empty()) {
    fail(ErrorCode::not_found,
         "{}: this is a whole entry of the Hugging Face cache. Give its snapshot, {}",
         display(folder), display(snapshot));
  }
  if (const fs::path gguf = first_with_extension(folder, ".gguf"); !gguf.empty()) {
    fail(ErrorCode::invalid_argument,
         "{}: this is not a whole Hugging Face model. To use a GGUF file, give its own path, such "
         "as {}",
         display(folder), display(gguf));
  }
  reject_unfinished_download(folder);
}

void reject_pickle_folder(const fs::path& folder) {
  const fs::path pickle = first_entry(folder, [](const fs::path& path) {
    return path.extension() == ".pth" ||
           (path.extension() == ".bin" && utf8_of(path.filename()).starts_with("pytorch_model"));
  });
  if (pickle.empty() || !first_with_extension(folder, ".safetensors").empty()) return;
  fail(ErrorCode::unsupported,
       "{}: pickle checkpoints can run code, and are not read. Get the safetensors or GGUF version",
       display(pickle));
}

std::string shape_text(const std::vector<std::size_t>& shape) {
  std::string text;
  for (const std::size_t size : shape) text += format_text("{}{}", text.empty() ? "" : ", ", size);
  return '[' + text + ']';
}

}  // namespace drywood
