// Pieces of a page. Every `text` is escaped; only a parameter named `markup` is taken as HTML.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace drywood::profile::html {

/// The page's style gives each a shade for light and for dark screens.
enum class Colour { blue, orange, green, purple, red, grey };

/// The class that sets an element's colour.
std::string colour_class(Colour colour);

std::string escape(std::string_view text);

std::string text(std::string_view tag, std::string_view text, std::string_view css_class = {});
std::string wrap(std::string_view tag, std::string_view markup, std::string_view css_class = {});

/// A large figure with a caption under it.
std::string tile(std::string_view figure_text, std::string_view caption_text);

/// A share from 0 to 1 as a bar and a percentage.
std::string gauge(double share, Colour colour);

std::string legend_entry(std::string_view text, Colour colour);

/// A row of a table. The first cell is aligned left, and the others right.
std::string row(const std::vector<std::string>& texts, std::string_view more_markup = {});
std::string table(const std::vector<std::string>& heading_texts, std::string_view rows_markup);

/// A whole page, which loads nothing and runs no script.
std::string document(std::string_view title_text, std::string_view markup);

}  // namespace drywood::profile::html
