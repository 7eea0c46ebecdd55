#include "profile/chart.hpp"

#include "profile/formatting.hpp"

namespace drywood::profile {
namespace {

// The edges of the plotting area.
constexpr double plot_left = 58;
constexpr double plot_right = 490;
constexpr double plot_top = 18;
constexpr double plot_bottom = 250;

/// Maps one coordinate of all points onto the picture, with ticks at round values.
class AxisScale {
 public:
  AxisScale(const Chart& chart, const Axis& axis, double Point::*coordinate, double from, double to)
      : doubling_(axis.scale == Axis::Scale::doubling), from_(from), to_(to) {
    std::vector<double> levels;
    for (const Series& series : chart.series) {
      for (const Point& point : series.points) levels.push_back(level(point.*coordinate));
    }
    if (!doubling_ || levels.empty()) levels.push_back(0);
    low_ = *std::min_element(levels.begin(), levels.end());
    high_ = *std::max_element(levels.begin(), levels.end());
    if (high_ == low_) high_ += 1;
    const double range = high_ - low_;
    if (doubling_) {
      step_ = std::ceil(range / 8);
    } else {
      step_ = std::pow(10, std::floor(std::log10(range / 7)));
      const double steps = range / step_;
      step_ *= steps <= 7 ? 1 : steps <= 14 ? 2 : steps <= 35 ? 5 : 10;
      if (axis.scale == Axis::Scale::count) step_ = std::max(step_, 1.0);
    }
    low_ = doubling_ ? std::floor(low_) : std::floor(low_ / step_) * step_;
    // A time line ends where its data do.
    if (coordinate == &Point::y) high_ = low_ + std::ceil((high_ - low_) / step_) * step_;
  }

  double operator()(double value) const {
    return from_ + (to_ - from_) * (level(value) - low_) / (high_ - low_);
  }

  bool holds(double value) const { return level(value) >= low_ && level(value) <= high_; }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; low_ + i * step_ < high_ + step_ / 100; ++i) {
      const double at = low_ + i * step_;
      values.push_back(doubling_ ? std::exp2(at) : std::round(at / step_) * step_);
    }
    return values;
  }

 private:
  double level(double value) const { return doubling_ ? std::log2(value) : value; }

  bool doubling_;
  double from_;
  double to_;
  double low_ = 0;
  double high_ = 0;
  double step_ = 1;
};

std::string label(double x, double y, std::string_view anchor, std::string_view words) {
  return format_text(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     html::escape(words));
}

std::string stroke(std::string_view css_class, double x, double y, double to_x, double to_y) {
  return format_text(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", css_class, x, y,
                     to_x, to_y);
}

std::string frame(const Chart& chart, const AxisScale& x, const AxisScale& y) {
  std::string svg;
  for (const double tick : x.ticks()) {
    svg += stroke("grid", x(tick), plot_bottom, x(tick), plot_bottom + 5);
    svg += label(x(tick), plot_bottom + 19, "middle", number_text(tick));
  }
  for (const double tick : y.ticks()) {
    svg += stroke("grid", plot_left, y(tick), plot_right, y(tick));
    svg += label(plot_left - 7, y(tick) + 4, "end", number_text(tick));
  }
  svg += label((plot_left + plot_right) / 2, plot_bottom + 37, "middle", chart.x.title);
  svg += R"svg(<g transform="rotate(-90)">)svg" +
         label(-(plot_top + plot_bottom) / 2, 11, "middle", chart.y.title) + "</g>";
  for (const Mark& mark : chart.marks) {
    if (!x.holds(mark.x)) continue;
    const double at = x(mark.x);
    svg += stroke("line dashed c5", at, plot_top - 14, at, plot_bottom);
    const bool room_on_left = at > (plot_left + plot_right) / 2;
    svg += label(at + (room_on_left ? -5 : 5), plot_top - 5, room_on_left ? "end" : "start",
                 mark.label);
  }
  return svg;
}

std::string tip(const Point& point) {
  return point.tip.empty() ? "" : html::text("title", point.tip);
}

std::string draw(const Series& series, const AxisScale& x, const AxisScale& y) {
  using enum Series::Style;
  const Series::Style style = series.style;
  const std::vector<Point>& points = series.points;
  std::string svg;
  if (style == curve || style == line || style == dashed) {
    svg += format_text(R"(<polyline class="line{}" points=")", style == dashed ? " dashed" : "");
    for (const Point& point : points) svg += format_text("{:.1f},{:.1f} ", x(point.x), y(point.y));
    svg += R"("/>)";
  }
  if (style == curve || style == dots || style == specks || style == rings) {
    const std::string_view look = style == rings    ? R"(r="7" class="ring")"
                                  : style == specks ? R"(r="1.6")"
                                                    : R"(r="3.2")";
    for (const Point& point : points) {
      svg += format_text(R"(<circle cx="{:.1f}" cy="{:.1f}" {}>{}</circle>)", x(point.x),
                         y(point.y), look, tip(point));
    }
  }
  if (style == bars) {
    const double height = std::clamp(0.8 * (y(0) - y(1)), 0.8, 12.0);
    for (std::size_t i = 0; i + 1 < points.size(); i += 2) {
      const Point& start = points[i];
      svg += format_text(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}">{}</rect>)",
                         x(start.x), y(start.y) - height / 2, x(points[i + 1].x) - x(start.x),
                         height, tip(start));
    }
  }
  return html::wrap("g", svg, html::colour_class(series.colour)) + '\n';
}

}  // namespace

std::string Chart::markup() const {
  const AxisScale across(*this, x, &Point::x, plot_left, plot_right);
  const AxisScale up(*this, y, &Point::y, plot_bottom, plot_top);
  std::string svg = frame(*this, across, up);
  std::string legend;
  for (const Series& one : series) {
    if (one.points.empty()) continue;
    svg += draw(one, across, up);
    if (!one.name.empty()) legend += html::legend_entry(one.name, one.colour);
  }
  const std::string picture =
      format_text(R"(<svg viewBox="0 0 512 292" role="img" aria-label="{}">{}</svg>)",
                  html::escape(title), svg);
  return html::wrap("figure", html::text("figcaption", title) + picture + legend) + '\n';
}

}  // namespace drywood::profile
