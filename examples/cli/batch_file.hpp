// A file with one request on each line.
#pragma once

#include <string>
#include <vector>

#include "requests.hpp"

namespace drywood::cli {

/// One for each line that is not blank.
std::vector<Job> read_jobs(const std::string& path, const GenerateOptions& defaults);

}  // namespace drywood::cli
