// Catch2 in either major version, and checks on drywood's results.
#pragma once

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_all.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <string_view>

#include "base/error.hpp"

namespace drywood::test {

/// Requires an error with this code whose message holds `words`. Wrap internal calls in `guard`;
/// `unwrap` is the check for success.
template <class Outcome>
void require_error(const Outcome& outcome, ErrorCode code, std::string_view words) {
  INFO("expected an error with: " << std::string(words));
  REQUIRE_FALSE(static_cast<bool>(outcome));
  INFO("found: " << outcome.error().message);
  REQUIRE(outcome.error().code == code);
  REQUIRE(outcome.error().message.find(words) != std::string::npos);
}

}  // namespace drywood::test
