// The parts of `Constraint` that every request needs. They use nothing else of this folder.
#include "grammar/constraint_impl.hpp"

#include <algorithm>

#include "base/access.hpp"
#include "base/error.hpp"

namespace drywood {

const detail::ConstraintImpl& detail::ConstraintImpl::of(const Constraint& constraint) {
  const auto& impl = Access::impl(constraint);
  if (!impl) {
    fail(ErrorCode::out_of_memory,
         "memory ran out when this Constraint was made, or it was moved from");
  }
  return *impl;
}

std::string_view Constraint::source() const noexcept {
  return impl_ ? impl_->source : std::string_view();
}

std::span<const std::string> Constraint::choices() const noexcept {
  return impl_ ? impl_->choices : std::span<const std::string>();
}

bool Constraint::operator==(const Constraint& other) const noexcept {
  return kind_ == other.kind_ && source() == other.source() &&
         std::equal(choices().begin(), choices().end(), other.choices().begin(),
                    other.choices().end());
}

}  // namespace drywood
