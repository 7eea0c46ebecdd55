// A plot as inline SVG, with its title and legend.
#pragma once

#include <string>
#include <vector>

#include "profile/html.hpp"

namespace drywood::profile {

struct Axis {
  enum class Scale {
    linear,   ///< Includes 0.
    count,    ///< The same, with ticks only at whole numbers.
    doubling  ///< Logarithmic, for values above 0.
  };

  std::string title{};
  Scale scale = Scale::linear;
};

struct Point {
  double x = 0;
  double y = 0;
  std::string tip{};  ///< Shown under the pointer.
};

struct Series {
  enum class Style {
    curve,  ///< A line through dots.
    line,
    dashed,
    dots,
    specks,  ///< Small dots, for many.
    rings,
    bars  ///< Each pair of points is the ends of a level bar.
  };

  std::string name{};  ///< Empty: not in the legend.
  html::Colour colour = html::Colour::blue;
  Style style = Style::curve;
  std::vector<Point> points{};
};

/// A labelled vertical line, left out if it is beyond the axis.
struct Mark {
  double x = 0;
  std::string label{};
};

struct Chart {
  std::string title{};
  Axis x{};
  Axis y{};
  std::vector<Series> series{};
  std::vector<Mark> marks{};

  std::string markup() const;
};

}  // namespace drywood::profile
