// A file with one request on each line.
#pragma once

#include <string>
#include <vector>

#include "line_reader.hpp"
#include "requests.hpp"

namespace drywood::cli {

/// A line that is no request gives a job with an `error`.
Job parse_job(const Line& line, const GenerateOptions& defaults);

/// One for each line that is not blank, up to a million lines and 256 MiB.
std::vector<Job> read_jobs(const std::string& path, const GenerateOptions& defaults);

}  // namespace drywood::cli
