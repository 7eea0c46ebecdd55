#include "drywood/router.hpp"

#include <utility>

#include "base/error.hpp"
#include "engine/engine_impl.hpp"
#include "router/router_impl.hpp"

namespace drywood {
namespace {

[[noreturn]] void fail_as_moved() {
  fail(ErrorCode::invalid_argument, "this Router has been moved from");
}

}  // namespace

Router::Router(std::shared_ptr<detail::RouterImpl> impl) noexcept : impl_(std::move(impl)) {}

Result<Router> Router::create(const RouterOptions& options) {
  return guard([&] {
    auto impl = std::make_shared<detail::RouterImpl>(options);
    impl->start();
    return Router(std::move(impl));
  });
}

Reply Router::submit(Request request, RouteOptions route) noexcept {
  const auto impl = impl_;  // A callback may destroy this router before the call returns.
  if (!impl) return engine::orphan_reply(request.options, guard(fail_as_moved));
  return impl->submit(std::move(request), std::move(route));
}

Result<RouterStats> Router::stats() const {
  return guard([&] {
    if (!impl_) fail_as_moved();
    return impl_->stats();
  });
}

}  // namespace drywood
