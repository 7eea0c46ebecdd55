// How much of something scarce each tenant holds.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

namespace drywood::cli {

/// A tenant is named "KEY", or "KEY/PART" if the client has divided its key.
inline std::string_view key_of_tenant(std::string_view tenant) {
  return tenant.substr(0, tenant.find('/'));
}

class Shares {
 public:
  void add(const std::string& tenant, std::size_t amount = 1);
  void remove(const std::string& tenant, std::size_t amount = 1);

  /// The tenant that must give way: the largest of the largest key, so that a client gains nothing
  /// by dividing its key. A tie goes against `newcomer`. Requires that something is held.
  std::string largest(const std::string& newcomer = {}) const;

 private:
  std::map<std::string, std::size_t> held_;
};

}  // namespace drywood::cli
