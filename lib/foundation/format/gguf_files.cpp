// GGUF files on disk, whole or split into parts.
#include "base/error.hpp"
#include "format/gguf.hpp"
#include "format/safetensors.hpp"

namespace drywood {
namespace {

constexpr std::size_t max_gguf_parts = 1024;

std::string part_suffix(std::size_t index, std::size_t count) {
  return format_text("-{:05}-of-{:05}.gguf", index + 1, count);
}

Gguf load_gguf_part(const std::filesystem::path& path, std::size_t index, std::size_t count,
                    bool map) {
  if (!file_present(path)) {
    fail(ErrorCode::not_found, "{}: part {} of {} is missing. Download it into the same folder",
         display(path), index + 1, count);
  }
  Gguf part = parse_gguf(load_file(path, map), display(path));
  const std::size_t found_count = part["split.count"].integer(1, max_gguf_parts);
  const std::size_t found_index = part["split.no"].integer(0, found_count - 1);
  if (found_index != index || found_count != count) {
    fail(ErrorCode::corrupt, "{}: expected part {} of {}, found part {} of {}. Download it again",
         part.name, index + 1, count, found_index + 1, found_count);
  }
  return part;
}

}  // namespace

bool is_gguf(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  return path.extension() == ".gguf" || file_starts_with(path, "GGUF");
}

Gguf open_gguf(const std::filesystem::path& path, bool map) {
  Gguf given = parse_gguf(load_file(path, map), display(path));
  // A file that was merged from parts says 0.
  const std::size_t count =
      given["split.count"] ? given["split.count"].integer(0, max_gguf_parts) : 0;
  if (count <= 1) return given;

  const std::size_t own = given["split.no"].integer(0, count - 1);
  const std::string suffix = part_suffix(own, count);
  std::string stem = utf8_of(path);  // Unresolved: in the hub's cache only the links have names.
  if (!stem.ends_with(suffix)) {
    fail(ErrorCode::invalid_argument,
         "{}: this is part {} of {}. Its name must end in {} for the others to be found",
         given.name, own + 1, count, suffix);
  }
  stem.resize(stem.size() - suffix.size());
  const auto part = [&](std::size_t index) {
    if (index == own) return std::exchange(given, {});
    return load_gguf_part(path_from_utf8(stem + part_suffix(index, count)), index, count, map);
  };

  Gguf whole = part(0);
  const std::size_t expected = whole["split.tensors.count"].integer(0, max_tensors);
  for (std::size_t index = 1; index < count && whole.tensors.size() <= expected; ++index) {
    Gguf next = part(index);
    whole.tensors.merge(next.tensors);
    if (!next.tensors.empty()) {
      fail(ErrorCode::corrupt, "{}: tensor {} is in an earlier part too. Download all parts again",
           next.name, quote(next.tensors.begin()->first));
    }
  }
  if (whole.tensors.size() != expected) {
    fail(ErrorCode::corrupt,
         "{}: expected {} tensors in all parts, found {}. Download all parts again", whole.name,
         expected, whole.tensors.size());
  }
  return whole;
}

}  // namespace drywood
