#include "drywood/engine.hpp"

#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "engine/engine_impl.hpp"
#include "engine/memory_plan.hpp"

namespace drywood {
namespace {

EngineOptions settle(const Model& model, const EngineOptions& options) {
  if (!Access::impl(model)) fail(ErrorCode::invalid_argument, "this Model has been moved from");
  return engine::fit_to_memory(model, options);
}

detail::EngineImpl& usable(const std::shared_ptr<detail::EngineImpl>& impl) {
  if (!impl) fail(ErrorCode::invalid_argument, "this Engine has been moved from");
  impl->hub()->owner.require("Engine");
  return *impl;
}

}  // namespace

Engine::Engine(std::shared_ptr<detail::EngineImpl> impl) noexcept : impl_(std::move(impl)) {}

Result<Engine> Engine::create(const Model& model, const EngineOptions& options) {
  return guard([&] {
    auto impl = make_shared_in_process<detail::EngineImpl>(model, settle(model, options));
    impl->start();
    return Engine(std::move(impl));
  });
}

Result<MemoryNeed> Engine::memory_need(const Model& model, const EngineOptions& options) {
  return guard([&] { return engine::measure_memory(model, settle(model, options)); });
}

Reply Engine::submit(Request request) noexcept {
  if (Status status = guard([&] { usable(impl_); }); !status) {
    return engine::orphan_reply(request.options, std::move(status));
  }
  const auto reply = impl_->make_reply(request.options);
  return impl_->submit(reply, {std::move(request)});
}

bool Engine::step() noexcept {
  if (!impl_ || !impl_->hub()->stepped || impl_->hub()->owner.inherited()) return false;
  const std::shared_ptr<engine::Hub> hub = impl_->hub();  // A callback may destroy the engine.
  engine::Lock lock(hub->mutex);
  hub->step(lock);
  return !hub->live.empty() || !hub->ended.empty() || !hub->callbacks->empty();
}

Status Engine::set_duty(double duty) noexcept {
  return guard([&] { usable(impl_).set_duty(duty); });
}

Status Engine::flush(Milliseconds limit) noexcept {
  return guard([&] { usable(impl_).stepper().flush(limit); });
}

EngineStats Engine::stats() const noexcept {
  return impl_ && !impl_->hub()->owner.inherited() ? impl_->stats() : EngineStats();
}

const Model& Engine::model() const noexcept { return impl_->model(); }

}  // namespace drywood
