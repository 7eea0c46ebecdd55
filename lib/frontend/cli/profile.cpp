// The profile command: measures, and then reports.
#include "profile/profile.hpp"

#include "cli/batch.hpp"
#include "cli/models.hpp"

namespace drywood::cli {
namespace {

/// Fails now, rather than after a minute of measuring, if the page cannot or should not go there.
fs::path page_path(const std::string& name, const Options& options) {
  if (name.empty() || name == "-") fail_usage("--html: expected the name of a file");
  std::error_code error;
  const fs::path path = fs::weakly_canonical(fs::absolute(name), error);
  check_file(error, "write it", name);
  if (!path.has_filename() || (fs::exists(path, error) && !fs::is_regular_file(path, error))) {
    fail("{}: not a plain file. Give --html the name of one", name);
  }
  for (const std::string& input : {options.model, options.profile.requests.value_or("")}) {
    if (fs::equivalent(path, input, error)) fail_usage("--html would overwrite {}", input);
  }
  create_folders(path.parent_path());
  const AtomicFile trial(path, 0);
  return path;
}

}  // namespace

void profile_command(const Options& options) {
  profile::ProfileOptions profile = options.profile;
  if (options.compute.use_float) {
    fail_usage("--float: a profile compares with the int8 peak, so it needs quantized weights");
  }
  if (profile.requests && (profile.rate || profile.count || profile.prompt_tokens)) {
    fail_usage("--requests excludes --rate, --count and --prompt");
  }
  const fs::path page = profile.html ? page_path(*profile.html, options) : fs::path();
  std::vector<profile::LoadRequest> requests;
  if (profile.requests)
    requests = read_batch_file(*profile.requests, {.max_tokens = profile.generate_tokens});
  profile.model = options.model;
  profile.engine = engine_options(
      options, {.threads = options.compute.threads, .max_running = options.concurrency});
  profile.reporter = console_reporter();
  const profile::Profile found =
      profile::measure(open_model(options.model, options.compute), profile, std::move(requests));
  if (const std::size_t failed = found.summary.failed; failed > 0) {
    note(format_text("{} of {} requests failed", failed, found.load.requests.size()));
  }
  if (profile.html) replace_text_file(page, profile::to_page(found));
  print(options.json ? profile::to_json(found).dump_strict() + '\n' : profile::to_text(found));
}

}  // namespace drywood::cli
