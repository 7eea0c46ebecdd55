// Requests as JSON: their common fields, and a file with one on each line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "drywood/engine.hpp"
#include "json.hpp"
#include "numbers.hpp"

namespace drywood::cli {

template <class Range, class Number>
Number within(const Json& field, const Range& range, Number number) {
  if (range.holds(number)) return number;
  field.reject(fmt::format("expected {}, found {}", range.describe(), number));
}

/// Reads `max_tokens`, `stop` or an option of sampling. False if `key` is none of them.
bool read_option(std::string_view key, const Json& field, GenerateOptions& options);

struct Job {
  std::string origin{};  ///< Such as "line 3".
  Request request{};
  Milliseconds arrival{};
  std::string error{};  ///< Why the line is not a request, if it is not.
  std::optional<Reply> reply{};
};

/// One for each line that is not blank.
std::vector<Job> read_jobs(const std::string& path, const GenerateOptions& defaults);

}  // namespace drywood::cli
