// The Jinja that transformers renders: sandboxed, with trim_blocks and lstrip_blocks.
// docs/models.md lists the language.
#pragma once

#include <ctime>
#include <string>
#include <string_view>

#include "jinja/syntax.hpp"
#include "jinja/value.hpp"

namespace drywood::jinja {

/// Immutable, and safe to share between threads. Failures begin with the name and the line.
class Template {
 public:
  Template(std::string_view source, std::string name);
  Template(const Template&) = delete;
  Template& operator=(const Template&) = delete;

  /// `now` is what `strftime_now` sees.
  Text render(Budget& budget, const Dict& variables, std::time_t now) const;

  /// The text between the tags and all string constants, joined.
  std::string literals() const;

 private:
  [[noreturn]] void locate(const Failure& failure, int line) const;

  std::string name_;
  Tree tree_;
};

}  // namespace drywood::jinja
