#include "body_budget.hpp"

#include "api_error.hpp"
#include "shares.hpp"

namespace drywood::cli {

BodyBudget::Charge::Charge(BodyBudget& budget, const std::string& tenant)
    : budget_(budget), key_(key_of_tenant(tenant)) {}

BodyBudget::Charge::~Charge() {
  if (bytes_ == 0) return;
  const std::lock_guard lock(budget_.mutex_);
  budget_.used_.find(key_)->second -= bytes_;
}

void BodyBudget::Charge::grow_to(std::size_t bytes) {
  if (bytes <= small_body) return;
  const std::lock_guard lock(budget_.mutex_);
  std::size_t& used = budget_.used_[key_];
  if (used - bytes_ + bytes > budget_.bytes_per_key_) {
    throw ApiError(429, "busy",
                   "your unfinished requests fill their share of --body-memory. Try again when "
                   "some have ended");
  }
  used += bytes - bytes_;
  bytes_ = bytes;
}

}  // namespace drywood::cli
