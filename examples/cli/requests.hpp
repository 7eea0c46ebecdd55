// Requests as JSON: their common fields, and a line of a batch file.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "drywood/engine.hpp"
#include "json.hpp"
#include "numbers.hpp"

namespace drywood::cli {

template <class Range, class Number>
Number within(const Json& field, const Range& range, Number number) {
  if (range.holds(number)) return number;
  field.reject(fmt::format("expected {}, found {}", range.describe(), number));
}

/// The fields of `object` that are not null.
std::vector<std::pair<std::string, Json>> given_fields(const Json& object);

/// Whether a request's field is a label, or a hint about caching or billing, and so changes no
/// text.
bool is_hint(std::string_view key);

/// A message as OpenAI's clients write it, or send it back.
Message read_message(const Json& message);

/// If the request has a limit under any name for it, or -1 for none, drops the default limit in
/// `options` and returns true. Call it before `read_option`.
bool drop_default_limit(const Json& request, GenerateOptions& options);

/// Reads the limit, `stop` or an option of sampling. False if `key` is none of them.
bool read_option(std::string_view key, const Json& field, GenerateOptions& options);

struct Job {
  std::string origin{};  ///< Such as "line 3".
  Request request{};
  Milliseconds arrival{};
  std::string error{};  ///< Why the line is not a request, if it is not.
  std::optional<Reply> reply{};
};

/// Fills in `job` from a line of a batch file. Options that the line leaves out stay as they are.
void read_job(const Json& line, Job& job);

}  // namespace drywood::cli
