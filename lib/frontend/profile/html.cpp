#include "profile/html.hpp"

#include "profile/formatting.hpp"

namespace drywood::profile::html {
namespace {

constexpr std::string_view style = R"(
:root { color-scheme: light dark; --paper: #fff; --card: #f5f6f8; --ink: #1c2128; --soft: #59626d;
  --rule: #dde1e6; --c0: #1f6fc5; --c1: #d4700f; --c2: #238a5c; --c3: #8457c5; --c4: #c93c4d;
  --c5: #7b848f; }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14171b; --card: #1e2329; --ink: #e4e8ed; --soft: #9ba5b1; --rule: #333a43;
    --c0: #5ba3f0; --c1: #f09a45; --c2: #4cc08b; --c3: #b08ef0; --c4: #f07482; --c5: #8c96a2; }
}
.c0 { color: var(--c0); } .c1 { color: var(--c1); } .c2 { color: var(--c2); }
.c3 { color: var(--c3); } .c4 { color: var(--c4); } .c5 { color: var(--c5); }
body { max-width: 66rem; margin: 0 auto; padding: 1.5rem 1rem 3rem; background: var(--paper);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; }
h1 { font-size: 1.7rem; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.25rem; margin: 2.2rem 0 .6rem; padding-top: 1rem; border-top: 1px solid var(--rule); }
h3, figcaption { font-size: 1rem; font-weight: 600; margin: 1.2rem 0 .3rem; }
p, li { max-width: 56rem; overflow-wrap: anywhere; }
a { color: var(--c0); }
small, .soft { color: var(--soft); }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(10rem, 1fr)); gap: .7rem; margin: 1rem 0; }
.tile { background: var(--card); border-radius: 6px; padding: .7rem .9rem; }
.tile small { display: block; line-height: 1.35; }
.tile b { display: block; font-size: 1.4rem; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)); gap: 0 2rem; }
figure { margin: 0; }
svg { display: block; width: 100%; max-width: 36rem; }
svg text { fill: var(--soft); font-size: 12px; }
svg .grid { stroke: var(--rule); }
svg .line { fill: none; stroke: currentColor; stroke-width: 1.8; stroke-linejoin: round; }
svg .dashed { stroke-dasharray: 5 4; stroke-width: 1.2; }
svg .ring { fill: none; stroke: currentColor; stroke-width: 1.8; }
svg g { fill: currentColor; }
.key { display: inline-block; margin-right: 1rem; font-size: .87rem; }
.key i { display: inline-block; width: .7em; height: .7em; margin-right: .4em; border-radius: 2px; background: currentColor; }
.scroll { overflow: auto; max-height: 34rem; margin: .6rem 0; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap; }
th { position: sticky; top: 0; background: var(--paper); color: var(--soft); font-size: .87rem; }
th:first-child, td:first-child { text-align: left; white-space: normal; }
.gauge { display: inline-block; width: 6rem; height: .65em; background: var(--rule); }
.gauge i, .stack i { display: block; height: 100%; background: currentColor; }
.gauge + span { display: inline-block; width: 2.8em; }
.stack { display: flex; height: 1.6rem; margin: .4rem 0; border-radius: 4px; overflow: hidden; }
summary { margin-top: 1rem; font-weight: 600; cursor: pointer; }
.verdict { padding: .2rem 1.2rem; background: var(--card); border-left: 4px solid var(--c0); border-radius: 6px; }
)";

}  // namespace

std::string colour_class(Colour colour) { return format_text("c{}", static_cast<int>(colour)); }

std::string escape(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos) {
      escaped += format_text("&#{};", static_cast<int>(letter));
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::string wrap(std::string_view tag, std::string_view markup, std::string_view css_class) {
  const std::string attribute = css_class.empty() ? "" : format_text(R"( class="{}")", css_class);
  return format_text("<{0}{1}>{2}</{0}>", tag, attribute, markup);
}

std::string text(std::string_view tag, std::string_view text, std::string_view css_class) {
  return wrap(tag, escape(text), css_class);
}

std::string tile(std::string_view figure_text, std::string_view caption_text) {
  return wrap("div", text("b", figure_text) + text("small", caption_text), "tile");
}

std::string gauge(double share, Colour colour) {
  const std::string bar =
      format_text(R"(<i style="width:{:.1f}%"></i>)", 100 * std::min(share, 1.0));
  return wrap("span", bar, "gauge " + colour_class(colour)) + text("span", percent_text(share));
}

std::string legend_entry(std::string_view text, Colour colour) {
  return wrap("span", wrap("i", "", colour_class(colour)) + escape(text), "key");
}

std::string row(const std::vector<std::string>& texts, std::string_view more_markup) {
  std::string cells;
  for (const std::string& cell : texts) cells += text("td", cell);
  return wrap("tr", cells.append(more_markup)) + '\n';
}

std::string table(const std::vector<std::string>& heading_texts, std::string_view rows_markup) {
  std::string cells;
  for (const std::string& cell : heading_texts) cells += text("th", cell);
  return wrap("div", wrap("table", wrap("tr", cells).append(rows_markup)), "scroll") + '\n';
}

std::string document(std::string_view title_text, std::string_view markup) {
  return format_text(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{}
<style>{}</style>
</head>
<body>
{}
</body>
</html>
)",
                     text("title", title_text), style, markup);
}

}  // namespace drywood::profile::html
