// What the command needs to know about GGUF files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "drywood/quantizer.hpp"
#include "json.hpp"

namespace drywood::cli {

/// Whether `path` is a file that is named or begins as a GGUF file does.
bool is_gguf_file(const std::filesystem::path& path);

/// For a name such as "m-00001-of-00003.gguf", that of every part. Otherwise the name itself.
std::vector<std::string> gguf_part_names(const std::string& name);

// Both do nothing unless the report is of a GGUF file.

/// Tells on stderr what the import did and what it cost.
void note_import(const QuantizeReport& report);
void add_import(Record& record, const QuantizeReport& report, bool details);

}  // namespace drywood::cli
