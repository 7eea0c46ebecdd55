#include "drywood/router.hpp"

#include <utility>

#include "base/error.hpp"
#include "engine/engine_impl.hpp"
#include "router/router_impl.hpp"

namespace drywood {
namespace {

void check_usable(const std::shared_ptr<detail::RouterImpl>& impl) {
  if (!impl) fail(ErrorCode::invalid_argument, "this Router has been moved from");
  impl->owner().require("Router");
}

}  // namespace

Router::Router(std::shared_ptr<detail::RouterImpl> impl) noexcept : impl_(std::move(impl)) {}

Result<Router> Router::create(const RouterOptions& options) {
  return guard([&] {
    auto impl = make_shared_in_process<detail::RouterImpl>(options);
    impl->start();
    return Router(std::move(impl));
  });
}

Reply Router::submit(Request request, RouteOptions route) noexcept {
  const auto impl = impl_;  // A callback may destroy this router before the call returns.
  if (Status status = guard([&] { check_usable(impl); }); !status) {
    return engine::orphan_reply(request.options, std::move(status));
  }
  return impl->submit(std::move(request), std::move(route));
}

Result<RouterStats> Router::stats() const {
  return guard([&] {
    check_usable(impl_);
    return impl_->stats();
  });
}

}  // namespace drywood
