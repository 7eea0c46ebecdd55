#include "shares.hpp"

#include <algorithm>
#include <utility>

namespace drywood::cli {
namespace {

using Amounts = std::map<std::string_view, std::size_t>;

std::string_view largest_of(const Amounts& amounts, std::string_view on_a_tie) {
  const auto less = [&](const auto& a, const auto& b) {
    return std::pair(a.second, a.first == on_a_tie) < std::pair(b.second, b.first == on_a_tie);
  };
  return std::max_element(amounts.begin(), amounts.end(), less)->first;
}

}  // namespace

void Shares::add(const std::string& tenant, std::size_t amount) { held_[tenant] += amount; }

void Shares::remove(const std::string& tenant, std::size_t amount) {
  if ((held_.at(tenant) -= amount) == 0) held_.erase(tenant);
}

std::string Shares::largest(const std::string& newcomer) const {
  Amounts keys;
  for (const auto& [tenant, amount] : held_) keys[key_of_tenant(tenant)] += amount;
  const std::string_view key = largest_of(keys, key_of_tenant(newcomer));
  Amounts parts;
  for (const auto& [tenant, amount] : held_) {
    if (key_of_tenant(tenant) == key) parts.emplace(tenant, amount);
  }
  return std::string(largest_of(parts, newcomer));
}

}  // namespace drywood::cli
