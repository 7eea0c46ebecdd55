// Bounds the memory that requests take outside the engines.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <string>

namespace drywood::cli {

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

}  // namespace drywood::cli
