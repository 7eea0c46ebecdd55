// The readers of untrusted files, as fuzz targets. A target accepts or refuses any bytes cleanly;
// where it does neither, it throws or a sanitizer stops it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace drywood::test {

struct FuzzTarget {
  /// Returns whether the input was accepted.
  std::function<bool(std::string_view)> run;
  std::vector<std::string> seeds;
};

/// "safetensors", "dw", "gguf", "tokenizer", "jinja", "page", "snapshot", "schema", "regex",
/// "grammar" or "turn". Reads its seeds from the current folder, which must be tests/.
FuzzTarget make_fuzz_target(std::string_view name);

}  // namespace drywood::test
