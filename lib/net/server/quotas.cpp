#include "server/quotas.hpp"

#include <algorithm>

#include "base/tenant.hpp"
#include "protocols/errors.hpp"

namespace drywood::server {

std::string TenantUsage::largest(const std::string& newcomer) const {
  using OwnerOf = std::string_view (*)(std::string_view) noexcept;
  const OwnerOf itself = [](std::string_view tenant) noexcept { return tenant; };
  std::map<std::string, std::size_t> left = held_;
  for (const OwnerOf owner_of : {&tenant_group, &tenant_share, itself}) {
    std::map<std::string_view, std::size_t> sums;
    for (const auto& [tenant, amount] : left) sums[owner_of(tenant)] += amount;
    const auto rank = [&](const auto& sum) {
      return std::pair(sum.second, sum.first == owner_of(newcomer));
    };
    const std::string owner(std::ranges::max_element(sums, {}, rank)->first);
    std::erase_if(left, [&](const auto& held) { return owner_of(held.first) != owner; });
  }
  return left.begin()->first;
}

BodyBudget::Charge::Charge(BodyBudget& budget, const std::string& tenant)
    : budget_(budget), key_(tenant_group(tenant)) {}

BodyBudget::Charge::~Charge() {
  if (bytes_ == 0) return;
  const std::lock_guard lock(budget_.mutex_);
  budget_.used_.find(key_)->second -= bytes_;
}

void BodyBudget::Charge::grow_to(std::size_t bytes) {
  if (bytes <= std::max(small_body, bytes_)) return;
  const std::lock_guard lock(budget_.mutex_);
  std::size_t& used = budget_.used_[key_];
  if (used - bytes_ + bytes > budget_.bytes_per_key_) {
    throw openai::ApiError(
        429, "busy",
        "your unfinished requests fill their share of --body-memory. Try again when "
        "some have ended");
  }
  used += bytes - bytes_;
  bytes_ = bytes;
}

}  // namespace drywood::server
