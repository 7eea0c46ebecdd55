#include "batch_file.hpp"

#include "failure.hpp"

namespace drywood::cli {

Job parse_job(const Line& line, const GenerateOptions& defaults) {
  Job job{.origin = fmt::format("line {}", line.number), .request = {.options = defaults}};
  try {
    line.require_whole(job.origin);
    const Json json = Json::parse(line.text, job.origin, {.depth = 64, .values = 100'000});
    read_job(json, job);
    // The line's own limit replaces all that --max-tokens implied.
    if (json.find("max_tokens")) job.request.options.stop_on_repetition.reset();
  } catch (const Failure& problem) {
    job.error = problem.what();
    const std::string_view text = trimmed(line.text);
    if (text.starts_with('[') || text == "{") job.error += ". Write one whole object on each line";
  }
  return job;
}

std::vector<Job> read_jobs(const std::string& path, const GenerateOptions& defaults) {
  constexpr std::size_t most_requests = 1'000'000;
  std::vector<Job> jobs;
  std::size_t bytes = 0;
  LineReader reader(path);
  while (const std::optional<Line> line = reader.next()) {
    bytes += line->text.size();
    if (jobs.size() == most_requests || bytes > most_input_bytes) {
      fail("{}: more than {} requests or {} MiB. Split the file", input_name(path), most_requests,
           most_input_bytes >> 20);
    }
    jobs.push_back(parse_job(*line, defaults));
  }
  return jobs;
}

}  // namespace drywood::cli
