#include "drywood/engine.hpp"

#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/thread_pool.hpp"
#include "engine/engine_impl.hpp"
#include "engine/memory_plan.hpp"
#include "os/process.hpp"

namespace drywood {
namespace {

// One thread prepares most requests, so that they reach the scheduler in the order of submission.
// Long ones have threads of their own, so that they do not hold up the rest.
constexpr std::size_t max_long_input_threads = 3;

EngineOptions fitted(const Model& model, const EngineOptions& options) {
  if (!Access::impl(model)) fail(ErrorCode::invalid_argument, "this Model has been moved from");
  return engine::fit_to_memory(model, options);
}

}  // namespace

using detail::EngineImpl;

EngineImpl::EngineImpl(const Model& model, const EngineOptions& options,
                       std::shared_ptr<const Clock> clock)
    : max_live_(options.max_running + std::min(options.max_queued, SIZE_MAX - options.max_running)),
      low_priority_(options.low_priority),
      registry_(
          std::make_shared<ReplyRegistry>(!options.own_thread, options.log, std::move(clock))),
      core_(*registry_, model, options),
      input_(model, core_.cache_info().context, core_.budget_tokens(), options.merge_requests),
      input_queue_(std::make_shared<TaskQueue>(options.own_thread ? 1 : 0)),
      long_input_queue_(
          std::make_shared<TaskQueue>(options.own_thread ? max_long_input_threads : 0)) {}

void EngineImpl::start() {
  input_queue_->open();
  registry_->open([this] {
    input_queue_->drain();
    long_input_queue_->drain();
    return core_.step();
  });
  if (!registry_->host_steps()) {
    compute_thread_ =
        start_thread([this, step = ReplyRegistry::Step([this] { return core_.step(); })] {
          if (low_priority_) os::lower_thread_priority();
          registry_->run(step);
        });
  }
  const KvCacheInfo& cache = core_.cache_info();
  registry_->log(LogLevel::info,
                 format_text("engine: {} backend, context of {} tokens, up to {} pages of {} bytes",
                             core_.backend_name(), cache.context, cache.pages, cache.page_bytes));
  for (const std::string& line : model().info().ignored_settings) {
    registry_->log(LogLevel::warning, line);
  }
}

EngineImpl::~EngineImpl() {
  registry_->close();
  if (compute_thread_.joinable()) compute_thread_.join();
  input_queue_->close();
  long_input_queue_->close();
  core_.shut_down();
}

Reply EngineImpl::submit(const std::shared_ptr<ReplyImpl>& reply, engine::Submission submission,
                         Status refusal, ReplyForwarder* forwarder) noexcept {
  if (!reply) return Access::make<Reply>(nullptr);
  const std::stop_token cancel = submission.request.options.cancel;
  TaskQueue& queue = engine::is_long(submission.request) ? *long_input_queue_ : *input_queue_;
  Status status = guard([&] {
    unwrap(refusal);
    if (cancel.stop_requested()) return reply->cancel();
    const auto log = std::make_shared<ReplyLog>(registry_, forwarder);
    const auto request =
        std::make_shared<engine::RequestState>(input_, core_, std::move(submission), reply, log);
    queue.open();
    if (!registry_->admit(*reply, max_live_)) {
      fail(ErrorCode::busy,
           "the engine is busy: {} requests are unfinished; try again later or raise max_queued",
           max_live_);
    }
    log->subscribe(*reply);
    request->start(queue);
    if (registry_->host_steps()) registry_->notify();
  });
  if (!status) reply->fail(std::move(status));
  reply->watch(cancel);
  return Access::make<Reply>(reply);
}

Engine engine::make_engine(const Model& model, const EngineOptions& options,
                           std::shared_ptr<const Clock> clock) {
  auto impl = make_shared_in_process<EngineImpl>(model, fitted(model, options), std::move(clock));
  impl->start();
  return Access::make<Engine>(std::move(impl));
}

Engine::Engine(std::shared_ptr<EngineImpl> impl) noexcept : impl_(std::move(impl)) {}

Result<Engine> Engine::create(const Model& model, const EngineOptions& options) {
  return guard([&] { return engine::make_engine(model, options, std::make_shared<Clock>()); });
}

Result<MemoryNeed> Engine::memory_need(const Model& model, const EngineOptions& options) {
  return guard([&] { return engine::measure_memory(model, fitted(model, options)); });
}

Reply Engine::submit(Request request) noexcept {
  std::shared_ptr<EngineImpl> impl;
  if (Status status = guard([&] { impl = hold_owner(impl_, "Engine"); }); !status) {
    return orphan_reply(request.options, std::move(status));
  }
  const auto reply = make_reply(impl->registry(), request.options);
  return impl->submit(reply, {std::move(request)});
}

Result<std::vector<Reply>> Engine::submit(const Request& request, std::size_t n) {
  return submit_many(request, n, [this](Request own) { return submit(std::move(own)); });
}

bool Engine::step() noexcept {
  if (!impl_) return false;
  const auto registry = impl_->registry();  // A callback may destroy the engine.
  return registry->host_steps() && !registry->process().inherited() && registry->step_once();
}

Status Engine::set_duty(double duty) noexcept {
  return guard([&] { hold_owner(impl_, "Engine")->core().set_duty(duty); });
}

Status Engine::flush(Milliseconds limit) noexcept {
  return guard([&] { hold_owner(impl_, "Engine")->core().flush(limit); });
}

EngineStats Engine::stats() const noexcept {
  return impl_ && !impl_->registry()->process().inherited() ? impl_->core().stats() : EngineStats();
}

const Model& Engine::model() const noexcept { return impl_->model(); }

}  // namespace drywood
