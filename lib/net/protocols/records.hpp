// The JSON results, and the spellings of options, that the command and the C API have in common.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "drywood/health.hpp"
#include "drywood/quantizer.hpp"
#include "drywood/request.hpp"
#include "format/json.hpp"

namespace drywood {

template <class Value>
using Spellings = std::vector<std::pair<std::string, Value>>;

Spellings<Effort> effort_spellings();
Spellings<Checks> checks_spellings();
Spellings<KvType> kv_type_spellings();

/// An error's code in the C API, where 0 is success.
constexpr int error_number(ErrorCode code) noexcept { return static_cast<int>(code) + 1; }

/// The effort for options that name none: the least that puts all of them to full use.
Effort implied_effort(const QuantizeOptions& options);

Json completion_record(const Completion& completion);
Json call_record(const ToolCall& call);

/// Its `memory` is for an engine with so many threads.
Json model_record(const Model& model, std::size_t threads,
                  const std::vector<std::string>& ignored_settings);

/// Without `details`, it is short enough for people.
Json quantize_record(const QuantizeReport& report, bool details);

/// The sums over a GGUF file's conversions.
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

}  // namespace drywood
