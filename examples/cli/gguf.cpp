#include "gguf.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>

#include "console.hpp"

namespace drywood::cli {
namespace {

constexpr unsigned most_gguf_parts = 1024;

struct ImportSummary {
  explicit ImportSummary(const QuantizeReport& report) {
    for (const Conversion& part : report.conversions) {
      source_bytes += part.source_bytes;
      bytes += part.bytes;
      lossy = lossy || part.lossy;
      was_quantized = was_quantized || part.source_error > 0;
    }
  }

  const char* outcome() const {
    return !was_quantized ? "quantized" : lossy ? "requantized" : "kept";
  }

  std::uint64_t source_bytes = 0;
  std::uint64_t bytes = 0;
  bool lossy = false;
  bool was_quantized = false;
};

}  // namespace

bool is_gguf_file(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  std::array<char, 4> magic{};
  std::ifstream(path, std::ios::binary).read(magic.data(), magic.size());
  return path.extension() == ".gguf" || std::string_view(magic.data(), magic.size()) == "GGUF";
}

std::vector<std::string> gguf_part_names(const std::string& name) {
  constexpr std::string_view example = "-00001-of-00002.gguf";
  if (name.size() < example.size()) return {name};
  const std::string stem = name.substr(0, name.size() - example.size());
  const char* digits = name.data() + stem.size() + example.find("00002");
  unsigned count = 0;
  std::from_chars(digits, digits + 5, count);
  std::vector<std::string> names;
  for (unsigned part = 1; part <= count && count <= most_gguf_parts; ++part) {
    names.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", stem, part, count));
  }
  return std::find(names.begin(), names.end(), name) != names.end() ? names : std::vector{name};
}

void note_import(const QuantizeReport& report) {
  if (report.conversions.empty()) return;
  const ImportSummary all(report);
  const char* what = !all.was_quantized ? "Quantized the file's float weights"
                     : all.lossy        ? "Requantized, at a further loss of quality"
                                        : "Kept the file's quality";
  note(fmt::format("{}: {} of matrices became {}", what, size_text(all.source_bytes),
                   size_text(all.bytes)));
  for (const Conversion& part : report.conversions) {
    note(fmt::format(
        "  {} x {} to {} bits{}: {} to {}, adding an error of {:.2f}%{}", part.matrices,
        part.source_type, part.bits, part.codes_kept ? ", same codes" : "",
        size_text(part.source_bytes), size_text(part.bytes), 100 * part.added_error,
        part.source_error > 0 ? fmt::format(" (the file's own: {:.2f}%)", 100 * part.source_error)
                              : ""));
  }
  if (all.was_quantized && !all.lossy && all.bytes > all.source_bytes) {
    note("`drywood quantize --bits 4` makes a smaller and faster model, at a further loss");
  }
}

void add_import(Record& record, const QuantizeReport& report, bool details) {
  if (report.conversions.empty()) return;
  record.add("import", std::string_view(ImportSummary(report).outcome()));
  if (!details) return;
  std::vector<Record> parts;
  for (const Conversion& part : report.conversions) {
    parts.emplace_back()
        .add("source_type", part.source_type)
        .add("bits", part.bits)
        .add("codes_kept", part.codes_kept)
        .add("lossy", part.lossy)
        .add("matrices", part.matrices)
        .add("source_bytes", part.source_bytes)
        .add("bytes", part.bytes)
        .add("added_error", part.added_error)
        .add("source_error", part.source_error);
  }
  record.add("conversions", parts);
}

}  // namespace drywood::cli
