#include "batch_file.hpp"

#include <algorithm>

#include "failure.hpp"
#include "files.hpp"

namespace drywood::cli {

std::vector<Job> read_jobs(const std::string& path, const GenerateOptions& defaults) {
  constexpr std::size_t most_requests = 1'000'000;
  const std::string text = read_lines(path);
  std::vector<Job> jobs;
  for (std::size_t start = 0, number = 1; start < text.size(); ++number) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    std::string_view line = std::string_view(text).substr(start, end - start);
    start = end + 1;
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);  // Where two files were joined.
    if (trimmed(line).empty()) continue;
    if (jobs.size() == most_requests) {
      fail("{}: more than {} requests. Split the file", path, most_requests);
    }
    Job& job = jobs.emplace_back();
    job.origin = fmt::format("line {}", number);
    job.request.options = defaults;
    try {
      read_job(Json::parse(line, job.origin), job);
    } catch (const Failure& problem) {
      job.error = problem.what();
    }
  }
  return jobs;
}

}  // namespace drywood::cli
