// The page's sections on single steps: their speed, and how well it is predicted.
#include "profile/chart.hpp"
#include "profile/formatting.hpp"
#include "profile/profile.hpp"

namespace drywood::profile {
namespace {

using html::Colour;
using Style = Series::Style;

constexpr std::array palette{Colour::blue, Colour::orange, Colour::green, Colour::purple};

Axis context_axis() { return {"Context, tokens", Axis::Scale::doubling}; }

template <class Value>
std::vector<Point> plotted(const std::vector<Sample>& samples, std::size_t Shape::*x,
                           const Value& value, std::string_view unit) {
  std::vector<Point> points;
  for (const Sample& sample : samples) {
    const double y = value(sample);
    points.push_back({real(sample.shape.*x), y,
                      format_text("{}: {} {}", shape_text(sample.shape), number_text(y), unit)});
  }
  return points;
}

std::vector<Point> speeds(const std::vector<Sample>& samples, std::size_t Shape::*x) {
  return plotted(
      samples, x, [](const Sample& sample) { return sample.tokens_a_second(); }, "tokens/s");
}

Chart decode_by_context(const Sweep& sweep) {
  Chart chart{"Decode against context length", context_axis(), {"Tokens/s, all streams"}};
  for (std::size_t i = 0, streams = 1; i < 3; ++i, streams *= 4) {
    const std::vector<Point> points = speeds(sweep.decodes(streams), &Shape::context);
    chart.series.push_back({count_text(streams, "stream"), palette[i], Style::curve, points});
    const auto knee = sweep.knee(streams);
    for (std::size_t next = 1; knee && next < points.size(); ++next) {
      const Point& a = points[next - 1];
      const Point& b = points[next];
      const double x = real(*knee);
      if (x <= a.x || x > b.x) continue;
      const double y = a.y + (b.y - a.y) * std::log(x / a.x) / std::log(b.x / a.x);
      const Point ring{x, y, "The knee: " + count_text(*knee, "token")};
      chart.series.push_back({"", palette[i], Style::rings, {ring}});
    }
  }
  return chart;
}

Chart step_by_part(const Sweep& sweep) {
  // The largest batch that was timed at the longest context gets furthest past its knee.
  const std::size_t streams =
      sweep.batches(sweep.decodes(1).back().shape.context).back().shape.streams;
  const auto part = [&](const char* name, Colour colour, const auto& ms) {
    return Series{name, colour, Style::curve,
                  plotted(sweep.decodes(streams), &Shape::context, ms, "ms")};
  };
  Chart chart{"A decode step of " + count_text(streams, "stream") + ", by part",
              context_axis(),
              {"Milliseconds"}};
  chart.series = {
      part("weights", Colour::purple,
           [](const Sample& s) { return s.cost.ms() - s.cost.attention.ms; }),
      part("attention", Colour::red, [](const Sample& s) { return s.cost.attention.ms; })};
  if (const auto knee = sweep.knee(streams)) {
    chart.marks.push_back({real(*knee), "the knee: " + count_text(*knee, "token")});
  }
  return chart;
}

Chart decode_by_batch(const Profile& profile) {
  Chart chart{
      "Decode against batch size", {"Streams", Axis::Scale::doubling}, {"Tokens/s, all streams"}};
  const std::vector<Sample> alone = profile.sweep.decodes(1);
  const std::size_t stride = (alone.size() + palette.size() - 1) / palette.size();
  for (std::size_t i = 0; i < alone.size(); i += stride) {
    const std::size_t context = alone[i].shape.context;
    chart.series.push_back({"context " + whole_text(real(context)), palette[i / stride],
                            Style::curve, speeds(profile.sweep.batches(context), &Shape::streams)});
  }
  chart.marks.push_back({profile.ridge(), "multiplying overtakes reading"});
  return chart;
}

Chart prefill_by_context(const Sweep& sweep) {
  const std::vector<Sample> prefills = sweep.prefills();
  const std::string name = "the last " + count_text(prefills.front().shape.prompt, "token");
  return {"Prefill against context length",
          context_axis(),
          {"Tokens/s"},
          {{name + " of a prompt", Colour::blue, Style::curve, speeds(prefills, &Shape::context)}}};
}

std::string knee_text(const Profile& profile) {
  const Sweep& sweep = profile.sweep;
  const auto at = [&](std::size_t streams) {
    const auto knee = sweep.knee(streams);
    const std::string who = count_text(streams, "stream");
    if (!knee) return "never with " + who + ", because of sliding windows";
    return format_text("at {} with {}{}", count_text(*knee, "token"), who,
                       *knee > profile.model.context ? ", which is beyond the context" : "");
  };
  return format_text(
      "A decode step reads {} of weights, and {} of keys and values for each token that its "
      "streams "
      "attend to. The knee is the context at which those overtake the weights: {}; {}; {}. Rings "
      "mark it. Before the knee, streams share most of what a step reads; after it, each pays its "
      "own way.",
      size_text(static_cast<std::uint64_t>(sweep.weight_bytes())),
      size_text(static_cast<std::uint64_t>(sweep.kv_bytes_a_token())), at(1), at(4), at(16));
}

Chart predicted_against_measured(const Profile& profile) {
  Series fitted{"fitted on", Colour::grey, Style::dots};
  Series held_out{"held out", Colour::orange, Style::dots};
  double least = profile.sweep.samples.front().cost.ms();
  double most = least;
  for (const Sample& sample : profile.sweep.samples) {
    const double ms = sample.cost.ms();
    const Point point{ms, 100 * profile.step_model.error(sample.cost), shape_text(sample.shape)};
    (sample.shape.held_out ? held_out : fitted).points.push_back(point);
    least = std::min(least, ms);
    most = std::max(most, ms);
  }
  const auto level = [&](const char* name, double y) {
    return Series{name, Colour::green, Style::dashed, {{least, y}, {most, y}}};
  };
  return {"The error of each prediction",
          {"Measured, milliseconds", Axis::Scale::doubling},
          {"Percent"},
          {level("±15%", -15), level("", 15), fitted, held_out}};
}

}  // namespace

std::string speed_section(const Profile& profile) {
  const Sweep& sweep = profile.sweep;
  return html::text("h2", "Speed against context and batch size") +
         html::text("p", knee_text(profile)) +
         html::wrap("div",
                    decode_by_context(sweep).markup() + step_by_part(sweep).markup() +
                        decode_by_batch(profile).markup() + prefill_by_context(sweep).markup(),
                    "plots");
}

std::string step_model_section(const Profile& profile) {
  const Errors held_out = profile.held_out_errors();
  const Errors load = profile.load_errors();
  const auto tile = [](std::optional<double> share, const std::string& caption) {
    return html::tile(share ? format_text("{:.1f}%", 100 * *share) : "none", caption);
  };
  const std::string tiles =
      tile(held_out.worst, "worst error on " + count_text(held_out.steps, "held-out shape")) +
      tile(held_out.median, "median error on them") +
      tile(load.median, "median error on the load test's " + count_text(load.steps, "step")) +
      tile(profile.sweep.noise(), "noise: a typical step over its fastest repeat");
  std::string rows;
  for (const Sample& sample : profile.sweep.samples) {
    if (!sample.shape.held_out) continue;
    rows += html::row({shape_text(sample.shape), time_text(sample.cost.ms()),
                       format_text("{:+.1f}%", 100 * profile.step_model.error(sample.cost))});
  }
  return html::text("h2", "How well the step times are understood") +
         html::text("p",
                    "A model predicts a step's time from its bytes and multiply-adds. It is fitted "
                    "on a grid of shapes, and tested on other shapes and on the load test. Small "
                    "errors mean that those two counts explain where the time goes.") +
         html::wrap("div", tiles, "tiles") +
         html::wrap("div",
                    predicted_against_measured(profile).markup() +
                        html::table({"Held-out step", "Measured", "Error"}, rows),
                    "plots");
}

}  // namespace drywood::profile
