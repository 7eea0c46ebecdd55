// The page's section on the load test.
#include <span>

#include "profile/chart.hpp"
#include "profile/formatting.hpp"
#include "profile/profile.hpp"

namespace drywood::profile {
namespace {

using html::Colour;
using Style = Series::Style;

// These keep the page of a long test small.
constexpr std::size_t most_bars = 200;
constexpr std::size_t most_points = 800;
constexpr std::size_t most_log_rows = 2000;

struct Stage {
  const char* name;
  Colour colour;
  Milliseconds Timings::*time;
  double LatencyShares::*share;
};

constexpr std::array stages{
    Stage{"queue", Colour::red, &Timings::queue, &LatencyShares::queue},
    Stage{"I/O", Colour::purple, &Timings::io, &LatencyShares::io},
    Stage{"prefill", Colour::orange, &Timings::prefill, &LatencyShares::prefill},
    Stage{"decode", Colour::blue, &Timings::decode, &LatencyShares::decode}};

std::string load_text(const Profile& profile) {
  const LoadSummary& summary = profile.summary;
  const std::vector<RequestEntry>& requests = profile.load.requests;
  const std::string source =
      profile.load.rate
          ? format_text("arrived at random (Poisson), {} a second", number_text(*profile.load.rate))
          : "came from " + profile.options.requests.value_or("");
  std::string text = format_text(
      "{} {}. On average a prompt had {} tokens and an answer {}. The test took {}, without "
      "speculation. Health: {}.",
      count_text(requests.size(), "request"), source,
      whole_text(real(summary.prompt_tokens) / real(summary.completed)),
      whole_text(real(summary.generated_tokens) / real(summary.completed)),
      time_text(1000 * summary.seconds), health_text(summary));
  for (const RequestEntry& request : requests) {
    if (request.error.empty()) continue;
    return text + format_text(" {} failed, first of all {}", summary.failed, request.error);
  }
  return text;
}

std::string load_tiles(const Profile& profile) {
  const LoadSummary& summary = profile.summary;
  const ProfileOptions& options = profile.options;
  return html::wrap(
      "div",
      html::tile(number_text(summary.goodput()) + " /s",
                 "goodput: requests that met both targets") +
          html::tile(format_text("{} of {}", summary.good, profile.load.requests.size()),
                     format_text("had a first token within {} and a mean gap within {}",
                                 time_text(real(options.first_token_ms)),
                                 time_text(real(options.gap_ms)))) +
          html::tile(number_text(real(summary.generated_tokens) / summary.seconds) + " /s",
                     "tokens generated") +
          html::tile(percent_text(summary.utilisation()), "of the time, the engine was busy"),
      "tiles");
}

std::string percentile_table(const LoadSummary& summary) {
  const auto row = [](const char* name, const Percentiles& times) {
    return html::row({name, time_text(times.p50), time_text(times.p90), time_text(times.p99),
                      time_text(times.most)});
  };
  return html::table({"Time", "Median", "p90", "p99", "Longest"},
                     row("First token", summary.first_token) + row("Token gap", summary.gap) +
                         row("Whole request", summary.latency));
}

std::string share_bar(const LoadSummary& summary) {
  std::string bar;
  std::string legend;
  for (const Stage& stage : stages) {
    const double share = summary.shares.*stage.share;
    bar += format_text(R"(<i class="{}" style="width:{:.2f}%"></i>)",
                       html::colour_class(stage.colour), 100 * share);
    legend +=
        html::legend_entry(format_text("{} {}", stage.name, percent_text(share)), stage.colour);
  }
  const std::string waiting =
      format_text("Waiting, in the queue or in prefill behind other prompts: {}.",
                  percent_text(summary.waiting));
  return html::wrap("figure", html::text("figcaption", "LatencyShares of the latency") +
                                  html::wrap("div", bar, "stack") + legend +
                                  html::text("p", waiting, "soft"));
}

Chart request_chart(const Load& load) {
  const std::size_t stride = (load.requests.size() + most_bars - 1) / most_bars;
  Chart chart{stride == 1 ? "Each request" : format_text("One request in {}", stride),
              {"Seconds"},
              {"Request", Axis::Scale::count}};
  for (const Stage& stage : stages) chart.series.push_back({stage.name, stage.colour, Style::bars});
  for (std::size_t i = 0; i < load.requests.size(); i += stride) {
    const RequestEntry& request = load.requests[i];
    double at = request.arrival;
    for (std::size_t s = 0; s < stages.size(); ++s) {
      const double ms = (request.timings.*stages[s].time).count();
      if (ms <= 0) continue;
      const std::string tip =
          format_text("Request {}: {} {}", i + 1, stages[s].name, time_text(ms));
      chart.series[s].points.push_back({at / 1000, real(i + 1), tip});
      at += ms;
      chart.series[s].points.push_back({at / 1000, real(i + 1)});
    }
  }
  return chart;
}

/// Of each run of neighbours, the step with the greatest `value`.
template <class Value>
std::vector<const StepEntry*> peaks(std::span<const StepEntry> steps, const Value& value) {
  const std::size_t stride = (steps.size() + most_points - 1) / most_points;
  std::vector<const StepEntry*> kept;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (i % stride == 0) kept.push_back(&steps[i]);
    if (value(steps[i]) > value(*kept.back())) kept.back() = &steps[i];
  }
  return kept;
}

Chart step_chart(const Load& load) {
  Series decode{"decode only", Colour::blue, Style::specks};
  Series prompt{"with prompt tokens", Colour::orange, Style::specks};
  for (const StepEntry* step : peaks(load.steps, [](const StepEntry& s) { return s.cost.ms(); })) {
    (step->prompt_tokens > 0 ? prompt : decode)
        .points.push_back({step->start / 1000, step->cost.ms()});
  }
  return {
      "The time of a step", {"Seconds"}, {"Milliseconds", Axis::Scale::doubling}, {decode, prompt}};
}

/// A line that holds each step's value until the next step, and is 0 while the engine is idle.
template <class Value>
Series staircase(const char* name, Colour colour, const Load& load, const Value& value) {
  Series series{name, colour, Style::line};
  const StepEntry* last = nullptr;
  for (const StepEntry* step : peaks(load.steps, value)) {
    if (last != nullptr) {
      double held = value(*last);
      for (const StepEntry* before = last; before != step && held != 0; ++before) {
        if (!before[1].after_idle) continue;
        const double end = (before->start + before->cost.ms()) / 1000;
        series.points.push_back({end, held});
        series.points.push_back({end, held = 0});
      }
      series.points.push_back({step->start / 1000, held});
    }
    series.points.push_back({step->start / 1000, value(*step)});
    last = step;
  }
  return series;
}

Chart occupancy_chart(const Load& load) {
  return {
      "Requests in the engine",
      {"Seconds"},
      {"Requests", Axis::Scale::count},
      {staircase("queued", Colour::red, load, [](const StepEntry& s) { return real(s.queued); }),
       staircase("running", Colour::blue, load,
                 [](const StepEntry& s) { return real(s.running); })}};
}

Chart page_chart(const Load& load) {
  const auto used = [&](const StepEntry& s) { return 100 * real(s.used_pages) / real(load.pages); };
  return {"KV pages in use",
          {"Seconds"},
          {"Percent of the budget"},
          {staircase("", Colour::green, load, used)}};
}

/// Nothing if there is no sensor.
std::string heat_chart(const Profile& profile) {
  if (!profile.summary.hottest) return {};
  Series calm{"no flag raised", Colour::blue, Style::specks};
  Series strained{"throttled or under-volted", Colour::red, Style::specks};
  const auto degrees = [](const StepEntry& step) { return step.sensors.temperature; };
  for (const StepEntry* step : peaks(profile.load.steps, degrees)) {
    const SensorReading& sensors = step->sensors;
    if (!sensors.temperature) continue;
    (sensors.throttled == true || sensors.under_voltage == true ? strained : calm)
        .points.push_back({step->start / 1000, *sensors.temperature});
  }
  return Chart{"CPU temperature", {"Seconds"}, {"°C"}, {calm, strained}}.markup();
}

std::string sensors_text(const SensorReading& sensors) {
  std::string text = sensors.temperature ? format_text("{:.1f}", *sensors.temperature) : "unknown";
  if (sensors.throttled == true) text += ", throttled";
  if (sensors.under_voltage == true) text += ", under-volted";
  return text;
}

std::string step_log(const Profile& profile) {
  const std::vector<StepEntry>& steps = profile.load.steps;
  std::string rows;
  for (const StepEntry& step : std::span(steps).first(std::min(steps.size(), most_log_rows))) {
    const auto ms = [](double value) { return format_text("{:.2f}", value); };
    rows += html::row({ms(step.start), ms(step.cost.ms()),
                       ms(profile.step_model.predict(step.cost)), ms(step.cost.attention.ms),
                       std::to_string(step.prompt_tokens), std::to_string(step.generated_tokens),
                       std::to_string(step.running), std::to_string(step.queued),
                       std::to_string(step.used_pages), std::to_string(step.preemptions),
                       percent_text(step.duty), sensors_text(step.sensors)});
  }
  std::string title = "Log of " + count_text(steps.size(), "step");
  if (steps.size() > most_log_rows) {
    title += format_text(": the first {}, and --json has all", whole_text(real(most_log_rows)));
  }
  return html::wrap("details", html::text("summary", title) +
                                   html::table({"Start, ms", "Time, ms", "Predicted", "Attention",
                                                "Prompt tokens", "Generated", "Running", "Queued",
                                                "Pages", "Preempted", "Duty", "°C"},
                                               rows));
}

}  // namespace

std::string load_section(const Profile& profile) {
  const Load& load = profile.load;
  return html::text("h2", "Load test") + html::text("p", load_text(profile)) + load_tiles(profile) +
         html::wrap("div",
                    percentile_table(profile.summary) + share_bar(profile.summary) +
                        request_chart(load).markup() + step_chart(load).markup() +
                        occupancy_chart(load).markup() + page_chart(load).markup() +
                        heat_chart(profile),
                    "plots") +
         step_log(profile);
}

}  // namespace drywood::profile
