// The known-answer test that a built-in backend passes before it is used.
#pragma once

#include <optional>
#include <string>

#include "drywood/backend.hpp"

namespace drywood {

/// Runs every kernel on small, fixed inputs. Describes the first result that lacks the bits which
/// docs/formats.md defines, if any. Throws if an operation fails.
std::optional<std::string> find_wrong_answer(Backend& backend);

}  // namespace drywood
