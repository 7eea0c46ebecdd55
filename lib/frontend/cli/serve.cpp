// The serve command and its flags.
#include "cli/interrupt.hpp"
#include "cli/mapped_files.hpp"
#include "cli/served_models.hpp"
#include "cli/shared_flags.hpp"
#include "server/authenticator.hpp"
#include "server/cors.hpp"
#include "server/server.hpp"

namespace drywood::cli {
namespace {

void serve_command(const Options& given) {
  disable_mapped_file_watch();
  Options options = given;
  const ServeFlags& flags = options.serve;
  server::ServerOptions& settings = options.serve.server;
  if (flags.models.empty() && flags.upstreams.empty()) {
    fail_usage("MODEL or --upstream is required. See `drywood serve --help`");
  }
  if (!flags.small && (flags.escalated_share || settings.default_class != RequestClass::core)) {
    fail_usage("--class and --escalate need --small");
  }
  if (flags.upstreams.empty() && (flags.upstream_key_file || !flags.upstream_ca_file.empty())) {
    fail_usage("--upstream-key-file and --upstream-ca-file need --upstream");
  }
  if (flags.api_key_file)
    std::ranges::copy(read_keys(*flags.api_key_file), std::back_inserter(settings.api_keys));
  settings.defaults = options.generate;
  settings.max_requests = options.concurrency + flags.max_queue;
  settings.log = note;
  settings.reword = in_command_terms;
  const server::Port port(settings.host, flags.port);  // A taken port shows before a download.
  server::ModelRegistry models;
  const std::optional<Router> router = open_served_models(options, models);
  server::serve(port, settings, router, models, [&](const std::function<void()>& sweep) {
    const InterruptScope scope;
    const std::string& first = router ? models.default_model : models.embedders.front().id;
    print_record(Json().add("url", port.url()).add("model", first), options.json);
    if (router) show_on_terminal("To chat in a browser, open " + port.url() + '\n');
    for (; !interrupted(); sweep()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  });
}

void declare_seconds(Declaration& command, const char* name, Time& target, double least,
                     const char* help) {
  command.real(name, "SECONDS", target, {least, 86400}, help, 1000);
}

void declare_gateway(Declaration& command, ServeFlags& flags) {
  const Declaration::InSection section(command, Section::gateway);
  command.list("--upstream", "[NAME=]URL", flags.upstreams,
               "An OpenAI-compatible server, and its model (default: all); may be repeated");
  command.text("--upstream-key-file", "FILE", flags.upstream_key_file,
               "The upstreams' API key: one line for all, or one for each");
  command.text("--upstream-ca-file", "FILE", flags.upstream_ca_file,
               "Certificates to trust for https upstreams (default: the system's)");
  command.text("--small", "MODEL", flags.small,
               "For requests of class non-core and auto; may be an upstream's model");
  const std::vector<std::pair<std::string, RequestClass>> classes{
      {"core", RequestClass::core},
      {"non-core", RequestClass::non_core},
      {"auto", RequestClass::automatic}};
  command.choice("--class", flags.server.default_class, classes,
                 "For requests that name none (default: core)");
  command.real("--escalate", "X", flags.escalated_share, {0, 1},
               "Share of auto requests that go on to the large model (default: 0.3)");
  command.size("--memory", flags.memory,
               "Load models on use, and unload the least recently used to stay within this");
  command.flag("--mmap", flags.mmap,
               "Map the model files to share their memory; they must then never be overwritten");
}

void declare_limits(Declaration& command, ServeFlags& flags) {
  const Declaration::InSection section(command, Section::limits);
  command.whole("--max-queue", flags.max_queue, {0, 65536},
                "Requests that may wait beyond --concurrency; more get 429 (default: 256)");
  command.size("--max-body", flags.server.max_body, "Larger bodies get 413 (default: 4Mi)");
  command.size("--body-memory", flags.server.body_memory,
               "Budget for the bodies of unfinished requests, split among keys (default: 32Mi)");
  declare_seconds(command, "--client-timeout", flags.server.client_timeout, 0.01,
                  "How long a client may take to send a request, idle, or not read (default: 60)");
  declare_seconds(command, "--heartbeat", flags.server.heartbeat, 0.01,
                  "The longest silence in a stream (default: 5)");
  declare_seconds(command, "--grace", flags.server.grace, 0,
                  "How long a paused request waits for its client to come back (default: 10)");
  declare_seconds(command, "--keep", flags.server.keep, 0,
                  "How long a finished answer can be fetched again (default: 60)");
  command.size("--resume-memory", flags.server.resume_memory,
               "Budget for those answers (default: 64Mi)");
  declare_seconds(command, "--drain-timeout", flags.server.drain_timeout, 0,
                  "How long requests may take to finish after SIGTERM (default: 30)");
}

}  // namespace

void declare_serve(CLI::App& program, Options& options) {
  Declaration command(program, options, "serve", "Serve models over OpenAI's and Anthropic's APIs",
                      "drywood serve smollm2.dw --port 8080", serve_command);
  ServeFlags& flags = options.serve;
  const std::string help = std::string(model_help) + "; write NAME=MODEL to name it";
  command.list("MODEL", "", flags.models, help.c_str());
  command.text("--host", "ADDRESS", flags.server.host, "Where to listen (default: 127.0.0.1)");
  command.whole("--port", flags.port, {0, 65535}, "0 takes a free one (default: 8080)");
  const auto add_key = [&flags](const std::string& key) {
    check_key(flags.server.api_keys.emplace_back(key), "");
  };
  command.value("--api-key", "KEY", "Ask for a key; may be repeated, and each is a tenant", add_key)
      .repeated();
  command.text("--api-key-file", "FILE", flags.api_key_file,
               "API keys, one on a line, hidden from the machine's other users");
  const auto add_host = [&flags](const std::string& host) {
    if (!server::is_header_word(host, 255) || host.find_first_of("/*") != host.npos) {
      fail("expected a name such as llm.example.com, found \"{}\"", host);
    }
    flags.server.allowed_hosts.push_back(host);
  };
  command
      .value("--allow-host", "NAME",
             "Without keys, answer to this name as well as to localhost; may be repeated", add_host)
      .repeated();
  const auto add_origin = [&flags](const std::string& given) {
    const std::optional<std::string> origin = server::parse_origin(given);
    if (!origin) fail("expected an origin such as http://localhost:3000, found \"{}\"", given);
    flags.server.cors_origins.push_back(*origin);
  };
  command
      .value("--cors", "ORIGIN", "Let web pages of this origin use the server; may be repeated",
             add_origin)
      .repeated();
  command.flag("--any-model", flags.any_model,
               "Answer a request for an unknown model with the default one");
  command.flag("--allow-priority", flags.server.allow_priority,
               "Let a request's priority put it ahead of other keys' requests");
  declare_generation(command, options);  // These are the defaults for requests.
  command.withdraw("--tenant");
  command.withdraw("--memory");
  command.withdraw("--lora");
  command.list("--lora", "[NAME=]FOLDER", flags.adapters,
               "A LoRA adapter for the first language model, offered as a model; may be repeated");
  declare_gateway(command, flags);
  command.whole("--concurrency", options.concurrency, {1, 65536},
                "Most requests that a model runs at once (default: 32)");
  declare_limits(command, flags);
  command.move_to(Section::access,
                  {"--api-key-file", "--allow-host", "--cors", "--allow-priority"});
  command.move_to(Section::gateway, {"--any-model"});
  command.move_to(Section::model, {"--lora"});
  command.move_to(Section::answers, {"--max-tokens"});
  command.move_to(Section::sampling, {"--temperature"});
}

}  // namespace drywood::cli
