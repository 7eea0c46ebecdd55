// A file of requests, one JSON object a line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "drywood/engine.hpp"

namespace drywood::cli {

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
