// The command: its flags, and the server's life from start to drain.
#include <cmath>
#include <thread>

#include "console.hpp"
#include "interrupt.hpp"
#include "json.hpp"
#include "listener.hpp"
#include "mapped_files.hpp"
#include "service.hpp"
#include "shared_flags.hpp"

namespace drywood::cli {
namespace {

void sweep_until(Ledger& ledger, const std::function<bool()>& done) {
  for (ledger.sweep(); !done(); ledger.sweep()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

void drain(Ledger& ledger, const Listener& listener, Clock::duration timeout) {
  ledger.drain();
  note(fmt::format("Finishing {} requests. Another signal ends the server at once",
                   ledger.stats().unfinished));
  const Clock::time_point deadline = Clock::now() + timeout;
  sweep_until(ledger, [&] {
    return (ledger.drained() && listener.pinned() == 0) || Clock::now() > deadline;
  });
  // Those who still read get a moment to learn why their answers end.
  ledger.cancel_all(shutting_down());
  const Clock::time_point end = Clock::now() + std::chrono::seconds(2);
  sweep_until(ledger, [&] { return listener.pinned() == 0 || Clock::now() > end; });
}

void serve_command(const Options& options) {
  disable_mapped_file_watch();
  const ServeFlags& flags = options.serve;
  if (flags.models.empty() && flags.upstreams.empty()) {
    fail<UsageError>("MODEL or --upstream is required. See `drywood serve --help`");
  }
  if (!flags.small && (flags.escalated_share || flags.default_class != "core")) {
    fail<UsageError>("--class and --escalate need --small");
  }
  if (flags.upstreams.empty() && (flags.upstream_key_file || !flags.upstream_ca_file.empty())) {
    fail<UsageError>("--upstream-key-file and --upstream-ca-file need --upstream");
  }
  const Tenants tenants(flags);
  const Port port(flags.host, flags.port);  // A taken port shows before a download.
  const Fleet fleet(options);
  Service service(options, tenants, fleet);
  // Twice as many, because a client may be back before its old connection is seen to be dead.
  const Listener listener(port, 2 * most_requests(options), flags.client_timeout,
                          [&service](Connection& connection) { service.attend(connection); });
  if (!port.loopback() && !tenants.need_keys()) {
    note("Whoever can reach this port can use the server. Consider --api-key-file");
  }
  {
    const InterruptScope scope;
    Record().add("url", port.url()).add("model", fleet.default_model()).print(options.json);
    sweep_until(service.ledger(), interrupted);
  }
  drain(service.ledger(), listener, flags.drain_timeout);
}

Declaration::Receiver appender(std::vector<std::string>& list) {
  return [&list](const std::string& given) { list.push_back(given); };
}

void declare_seconds(Declaration& command, const char* name, std::chrono::milliseconds& target,
                     double least, const char* help) {
  command.value(name, "SECONDS", help, [&target, least](const std::string& given) {
    target = std::chrono::milliseconds(std::llround(1000 * parse_real(given, {least, 86400})));
  });
}

void declare_gateway(Declaration& command, ServeFlags& flags) {
  command
      .value("--upstream", "[NAME=]URL",
             "An OpenAI-compatible server, and its model (default: all); may be repeated",
             appender(flags.upstreams))
      .repeated();
  command.text("--upstream-key-file", "FILE", flags.upstream_key_file,
               "The upstreams' API key: one line for all, or one for each");
  command.text("--upstream-ca-file", "FILE", flags.upstream_ca_file,
               "Certificates to trust for https upstreams (default: the system's)");
  command.text("--small", "MODEL", flags.small,
               "For requests of class non-core and auto; may be an upstream's model");
  const std::vector<std::pair<std::string, std::string>> classes{
      {"core", "core"}, {"non-core", "non-core"}, {"auto", "auto"}};
  command.choice("--class", flags.default_class, classes,
                 "For requests that name none (default: core)");
  command.real("--escalate", flags.escalated_share, {0, 1},
               "Share of auto requests that go on to the large model (default: 0.3)");
  command.size("--memory", flags.memory,
               "Load models on use, and unload the least recently used to stay within this");
  command.flag("--mmap", flags.mmap,
               "Map the model files to share their memory; they must then never be overwritten");
}

void declare_limits(Declaration& command, ServeFlags& flags) {
  command.whole("--max-queue", flags.max_queue, {0, 65536},
                "Requests that may wait beyond --concurrency; more get 429 (default: 256)");
  command.size("--max-body", flags.max_body, "Larger bodies get 413 (default: 4Mi)");
  command.size("--body-memory", flags.body_memory,
               "Budget for the bodies of unfinished requests, split among keys (default: 32Mi)");
  declare_seconds(command, "--client-timeout", flags.client_timeout, 0.01,
                  "How long a client may take to send a request, idle, or not read (default: 60)");
  declare_seconds(command, "--heartbeat", flags.heartbeat, 0.01,
                  "The longest silence in a stream (default: 5)");
  declare_seconds(command, "--grace", flags.grace, 0,
                  "How long a request runs on after its client is gone (default: 10)");
  declare_seconds(command, "--keep", flags.keep, 0,
                  "How long a finished answer can be fetched again (default: 60)");
  command.size("--resume-memory", flags.resume_memory, "Budget for those answers (default: 64Mi)");
  declare_seconds(command, "--drain-timeout", flags.drain_timeout, 0,
                  "How long requests may take to finish after SIGTERM (default: 30)");
}

}  // namespace

void declare_serve(CLI::App& program, Options& options) {
  Declaration command(program, options, "serve", "Serve models over OpenAI's HTTP API",
                      "drywood serve smollm2.dw --port 8080", serve_command);
  ServeFlags& flags = options.serve;
  const std::string help = std::string(model_help) + "; write NAME=MODEL to name it";
  command.value("MODEL", "", help.c_str(), appender(flags.models)).repeated();
  command.text("--host", "ADDRESS", flags.host, "Where to listen (default: 127.0.0.1)");
  command.whole("--port", flags.port, {0, 65535}, "0 takes a free one (default: 8080)");
  command
      .value("--api-key", "KEY", "Ask for a key; may be repeated, and each is a tenant",
             appender(flags.api_keys))
      .repeated();
  command.text("--api-key-file", "FILE", flags.api_key_file,
               "The same, one on a line, hidden from the machine's other users");
  command
      .value("--allow-host", "NAME",
             "Without keys, answer to this name as well as to localhost; may be repeated",
             appender(flags.allowed_hosts))
      .repeated();
  command.flag("--allow-priority", flags.allow_priority,
               "Let a request's priority put it ahead of other keys' requests");
  declare_generation(command, options);  // These are the defaults for requests.
  command.withdraw("--tenant");
  command.withdraw("--memory");
  declare_gateway(command, flags);
  command.whole("--concurrency", options.concurrency, {1, 65536},
                "Most requests that a model runs at once (default: 32)");
  declare_limits(command, flags);
}

}  // namespace drywood::cli
