#include "server/page.hpp"

#include <algorithm>

namespace drywood::server {
namespace {

#include "page_files.inc"

struct PageFile {
  std::string_view name;
  const char* type;
  std::string_view text;
};

constexpr PageFile page_files[]{
    {"", "text/html; charset=utf-8", {index_html, sizeof index_html}},
    {"page.css", "text/css; charset=utf-8", {page_css, sizeof page_css}},
    {"page.js", "text/javascript; charset=utf-8", {page_js, sizeof page_js}}};

// With Trusted Types and no policy for them, no script can turn a string into markup.
constexpr const char* page_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

}  // namespace

std::optional<HttpResponse> page_file(std::string_view path) {
  // Unlike the routes, these are not under /v1, so a proxy that passes on only that hides them.
  path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
  for (const PageFile& file : page_files) {
    if (file.name != path) continue;
    return HttpResponse{.body = std::string(file.text),
                        .type = file.type,
                        .headers = {{"Content-Security-Policy", page_policy},
                                    {"X-Content-Type-Options", "nosniff"},
                                    {"Cache-Control", "no-cache"}}};
  }
  return std::nullopt;
}

}  // namespace drywood::server
