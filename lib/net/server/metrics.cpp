#include "server/metrics.hpp"

#include "base/error.hpp"
#include "protocols/response_writer.hpp"

namespace drywood::server {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = format_text("{}=\"", name);
  for (const char c : value) {
    if (c == '"' || c == '\\' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

}  // namespace

class Metrics::Page {
 public:
  /// The name of a counter ends in "_total".
  void family(std::string_view name, std::string_view help, std::string_view type = "gauge") {
    text_ += format_text("# HELP drywood_{0} {1}\n# TYPE drywood_{0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : type);
    name_ = name;
  }

  void sample(const std::string& labels, double value, std::string_view suffix = {}) {
    text_ += format_text("drywood_{}{}{} {}\n", name_, suffix,
                         labels.empty() ? "" : '{' + labels + '}', value);
  }

  void single(std::string_view name, std::string_view help, std::uint64_t value) {
    family(name, help);
    sample({}, static_cast<double>(value));
  }

  void counters(std::string_view name, std::string_view help, const Counters& all) {
    family(name, help);
    for (const auto& [labels, count] : all) sample(labels, static_cast<double>(count));
  }

  void histograms(std::string_view name, std::string_view help, const Histograms& all) {
    family(name, help, "histogram");
    for (const auto& [labels, histogram] : all) {
      for (std::size_t i = 0; i < bounds.size(); ++i) {
        sample(format_text("{},le=\"{}\"", labels, bounds[i]),
               static_cast<double>(histogram.at_most[i]), "_bucket");
      }
      sample(labels + ",le=\"+Inf\"", static_cast<double>(histogram.count), "_bucket");
      sample(labels, histogram.sum, "_sum");
      sample(labels, static_cast<double>(histogram.count), "_count");
    }
  }

  void endpoints(const std::vector<EndpointStatus>& all) {
    const auto each = [&](std::string_view name, std::string_view help, auto read) {
      family(name, help);
      for (const auto& endpoint : all)
        sample(labels(endpoint), static_cast<double>(read(endpoint)));
    };
    each("endpoint_up", "1 unless it is down or paused", [](const EndpointStatus& endpoint) {
      return endpoint.state == EndpointState::ready || endpoint.state == EndpointState::unloaded;
    });
    each("endpoint_running", "Requests that it computes", [](auto& e) { return e.info.running; });
    each("endpoint_queued", "Requests that wait there", [](auto& e) { return e.info.queued; });
    each("endpoint_heat", "From 0, cool, to 1, at its limit", [](auto& e) { return e.info.heat; });
    each("endpoint_requests_total", "Requests sent to it", [](auto& e) { return e.requests; });
    each("endpoint_failures_total", "Requests that it failed", [](auto& e) { return e.failures; });
  }

  void engines(const std::vector<EndpointStatus>& all) {
    std::vector<std::pair<std::string, EngineStats>> loaded;
    for (const EndpointStatus& endpoint : all) {
      if (endpoint.engine) loaded.emplace_back(labels(endpoint), endpoint.engine->stats());
    }
    const auto each = [&](std::string_view name, std::string_view help, auto read) {
      family(name, help);
      for (const auto& [text, stats] : loaded) {
        sample(text, static_cast<double>(std::invoke(read, stats)));
      }
    };
    each("engine_prefill_tokens_total", "Prompt tokens computed", &EngineStats::prefill_tokens);
    each("engine_generated_tokens_total", "Tokens generated", &EngineStats::generated_tokens);
    each("engine_drafted_tokens_total", "Guesses checked", &EngineStats::drafted_tokens);
    each("engine_accepted_tokens_total", "Guesses that were right", &EngineStats::accepted_tokens);
    each("engine_preemptions_total", "Requests that gave up pages", &EngineStats::preemptions);
    each("engine_pages", "KV pages in the budget", &EngineStats::pages);
    each("engine_used_pages", "KV pages that requests hold", &EngineStats::used_pages);
    each("engine_fetched_pages_total", "KV pages read from stores",
         [](const EngineStats& stats) { return stats.store.fetched_pages; });
    each("engine_stored_pages_total", "KV pages written to stores",
         [](const EngineStats& stats) { return stats.store.stored_pages; });
    each("engine_store_failures_total", "Calls to stores that failed or stalled",
         [](const EngineStats& stats) { return stats.store.failures; });
    each("engine_duty", "The share of the time that it may compute",
         [](const EngineStats& stats) { return stats.health.duty; });
    each("engine_rest_seconds_total", "Time spent resting with work waiting",
         [](const EngineStats& stats) { return stats.health.rest_time.count() / 1000; });
    each("engine_check_seconds_total", "Time spent on checks of memory and arithmetic",
         [](const EngineStats& stats) { return stats.health.check_time.count() / 1000; });
    each("engine_audited_tokens_total", "Tokens computed again as a check",
         [](const EngineStats& stats) { return stats.health.audited_tokens; });
    each("engine_scrub_cycles_total", "Passes over all checksums",
         [](const EngineStats& stats) { return stats.health.scrub_cycles; });
    const auto sensor = [&](std::string_view name, std::string_view help, auto reading) {
      family(name, help);
      for (const auto& [text, stats] : loaded) {
        if (const auto value = stats.health.sensors.*reading) sample(text, *value);
      }
    };
    sensor("engine_celsius", "The CPU's temperature, if known", &SensorReading::temperature);
    sensor("engine_under_voltage", "1 while the supply is too weak", &SensorReading::under_voltage);
    sensor("engine_throttled", "1 while the firmware slows the CPU", &SensorReading::throttled);
    each("engine_faults_total", "Damaged weights, pages and sums that were found",
         [](const EngineStats& stats) {
           const HealthStats& health = stats.health;
           return health.weight_faults + health.page_faults + health.arithmetic_faults;
         });
  }

  const std::string& text() const { return text_; }

 private:
  static std::string labels(const EndpointStatus& endpoint) {
    return label("model", endpoint.model) + ',' + label("endpoint", endpoint.name);
  }

  std::string text_;
  std::string_view name_;
};

void Metrics::Histogram::add(Milliseconds time) {
  const double seconds = time.count() / 1000;
  for (std::size_t i = 0; i < bounds.size(); ++i) at_most[i] += seconds <= bounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

void Metrics::count_response(int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[label("status", std::to_string(status))];
}

void Metrics::count_request(const Completion& completion) {
  const std::lock_guard lock(mutex_);
  const std::string model = label("model", completion.route.model);
  const auto with = [&model](std::string_view name, std::string_view value) {
    return model + ',' + label(name, value);
  };
  ++requests_[with("reason", to_string(completion.route.reason)) + ',' +
              label("finish", openai::finish_name(completion.finish))];
  if (!completion.status) return;
  tokens_[with("kind", "prompt")] += completion.prompt_tokens;
  tokens_[with("kind", "cached")] += completion.cached_tokens;
  tokens_[with("kind", "completion")] += completion.tokens.size();
  const Timings& timings = completion.timings;
  for (const auto& [name, phase] : openai::phases) phases_[with("phase", name)].add(timings.*phase);
  first_tokens_[model].add(timings.first_token);
}

void Metrics::count_embedding(const std::string& model, std::size_t texts, std::size_t tokens,
                              Milliseconds time) {
  const std::lock_guard lock(mutex_);
  const std::string labels = label("model", model);
  embedded_texts_[labels] += texts;
  tokens_[labels + ',' + label("kind", "prompt")] += tokens;
  embedding_times_[labels].add(time);
}

std::string Metrics::text(const RouterStats& router, const ResponseStore::Stats& store) const {
  Page page;
  {
    const std::lock_guard lock(mutex_);
    page.counters("http_responses_total", "Responses", responses_);
    page.counters("requests_total", "Requests that have ended", requests_);
    page.counters("tokens_total", "Tokens of the requests that succeeded", tokens_);
    page.histograms("phase_seconds", "Where a request's time went", phases_);
    page.histograms("first_token_seconds", "Time to the first token", first_tokens_);
    page.counters("embedded_texts_total", "Texts embedded or reranked", embedded_texts_);
    page.histograms("embedding_seconds", "Time to embed or rerank a request", embedding_times_);
  }
  page.single("unfinished_requests", "Requests that run or wait", store.unfinished);
  page.single("unread_requests", "Those whose clients are gone", store.unread);
  page.single("resume_bytes", "Memory of the answers kept for resuming", store.kept_bytes);
  page.single("resumed_total", "Streams taken up with Last-Event-ID", store.resumed);
  page.single("retried_total", "Retries that were not computed again", store.retried);
  page.single("abandoned_total", "Requests cancelled because nobody read them", store.abandoned);
  page.single("merged_total", "Requests that shared an identical one's work", router.merged);
  page.single("failovers_total", "Times that a request went to another replica", router.failovers);
  page.single("replays_total", "Failovers in the middle of the text", router.replays);
  page.single("judged_total", "Requests of class auto, kept or escalated", router.judged);
  page.single("escalated_total", "Those that went on to the large model", router.escalated);
  page.single("model_loads_total", "Models loaded on demand", router.loads);
  page.single("model_unloads_total", "Models unloaded to make room", router.unloads);
  page.endpoints(router.endpoints);
  page.engines(router.endpoints);
  return page.text();
}

}  // namespace drywood::server
