// How much of the server's scarce resources each tenant holds.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <string>

namespace drywood::server {

class TenantUsage {
 public:
  void add(const std::string& tenant, std::size_t amount = 1) { held_[tenant] += amount; }
  void remove(const std::string& tenant, std::size_t amount = 1) {
    if ((held_.at(tenant) -= amount) == 0) held_.erase(tenant);
  }

  /// The tenant that must give way. It is chosen level by level, so that a client gains nothing by
  /// dividing its key. A tie goes against `newcomer`. Requires that something is held.
  std::string largest(const std::string& newcomer = {}) const;

 private:
  std::map<std::string, std::size_t> held_;
};

/// A request is held in a few copies from its first byte to its end, so its body's size stands for
/// its memory. Safe to share between threads. It must outlive its charges.
class BodyBudget {
 public:
  /// Bodies of up to this size are not counted, so that large ones cannot shut them out.
  static constexpr std::size_t small_body = 16384;

  /// One body's part of the budget, until this is destroyed.
  class Charge {
   public:
    Charge(BodyBudget& budget, const std::string& tenant);
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge();

    /// Throws `ApiError` if the key has no room for a body of so many bytes.
    void grow_to(std::size_t bytes);
    /// The same for a response, which may be larger than a key's share, and then takes all of it.
    void cover(std::size_t bytes) { grow_to(std::min(bytes, budget_.bytes_per_key_)); }

   private:
    BodyBudget& budget_;
    std::string key_;
    std::size_t bytes_ = 0;
  };

  explicit BodyBudget(std::size_t bytes_per_key) : bytes_per_key_(bytes_per_key) {}

 private:
  std::size_t bytes_per_key_;
  std::mutex mutex_;
  std::map<std::string, std::size_t> used_;  ///< By API key.
};

}  // namespace drywood::server
