#include "engine/engine_impl.hpp"

#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/thread_pool.hpp"
#include "engine/ticket.hpp"
#include "os/process.hpp"

namespace drywood {
namespace {

// One thread prepares most requests, so that they reach the scheduler in the order of submission.
// Long ones have threads of their own, so that they do not hold up the rest.
constexpr std::size_t max_long_intake_threads = 3;

}  // namespace

using detail::EngineImpl;

EngineImpl::EngineImpl(const Model& model, const EngineOptions& options)
    : max_running_(options.max_running),
      max_queued_(options.max_queued),
      low_priority_(options.low_priority),
      hub_(std::make_shared<engine::Hub>(options.own_thread, options.log)),
      stepper_(*hub_, model, options),
      intake_(model, stepper_.cache_info().context, stepper_.budget_tokens()),
      intake_lane_(std::make_shared<engine::Lane>(options.own_thread ? 1 : 0)),
      long_intake_lane_(
          std::make_shared<engine::Lane>(options.own_thread ? max_long_intake_threads : 0)),
      text_lane_(std::make_shared<engine::Lane>(options.own_thread ? 1 : 0)) {}

void EngineImpl::start() {
  if (hub_->stepped) {
    hub_->engine_step = [this] {
      intake_lane_->drain();
      long_intake_lane_->drain();
      stepper_.step();
      text_lane_->drain();
      stepper_.catch_up();  // Frees the pages of replies that met a stop string.
    };
  } else {
    for (const auto& lane : {intake_lane_, text_lane_, hub_->callbacks}) lane->open();
    compute_thread_ = start_thread([this] {
      if (low_priority_) os::lower_thread_priority();
      stepper_.run();
    });
  }
  const KvCacheInfo& cache = stepper_.cache_info();
  hub_->log(LogLevel::info,
            format_text("engine: {} backend, context of {} tokens, up to {} pages of {} bytes",
                        stepper_.backend_name(), cache.context, cache.pages, cache.page_bytes));
  for (const std::string& line : model().info().ignored_settings) {
    hub_->log(LogLevel::warning, line);
  }
}

EngineImpl::~EngineImpl() {
  {
    engine::Lock lock(hub_->mutex);
    hub_->closing = true;
    while (!hub_->live.empty()) hub_->live.front()->cancel(lock);
    hub_->changed.notify_all();
    hub_->changed.wait(lock, [&] { return !hub_->stepping; });
  }
  if (compute_thread_.joinable()) compute_thread_.join();
  intake_lane_->close();
  long_intake_lane_->close();
  stepper_.catch_up();  // Lets go of the replies, which hold the hub.
  text_lane_->close();
  hub_->callbacks->close();
  stepper_.flush_at_exit();
}

void EngineImpl::check_room(const engine::Lock& lock, const std::string& tenant) const {
  if (hub_->closing) fail(ErrorCode::cancelled, "the engine is being destroyed");
  if (const std::size_t live = hub_->live.size(); live >= max_running_ &&
                                                  live - max_running_ >= max_queued_ &&
                                                  !hub_->make_room_for(lock, tenant)) {
    fail(ErrorCode::busy,
         "the engine is busy: {} requests are unfinished; try again later or raise max_queued",
         live);
  }
}

std::shared_ptr<detail::ReplyImpl> EngineImpl::make_reply(GenerateOptions& options) const noexcept {
  const auto made = guard([&] { return make_shared_in_process<ReplyImpl>(hub_, options); });
  return made ? *made : nullptr;
}

Reply EngineImpl::submit(const std::shared_ptr<ReplyImpl>& reply, engine::Submission submission,
                         Status refusal) noexcept {
  if (!reply) return Access::make<Reply>(nullptr);
  const std::stop_token cancel = submission.request.options.cancel;
  engine::Lane& lane = engine::is_long(submission.request) ? *long_intake_lane_ : *intake_lane_;

  std::shared_ptr<engine::Ticket> ticket;
  if (refusal) {
    refusal = guard([&] {
      const engine::Stages stages{intake_, lane, stepper_, *text_lane_};
      ticket = std::make_shared<engine::Ticket>(stages, std::move(submission), reply);
    });
  }
  {
    // Once this is released, a callback may run and destroy the engine.
    const engine::Lock lock(hub_->mutex);
    ++hub_->submitted;
    if (refusal) {
      refusal = guard([&] {
        check_room(lock, reply->tenant());
        lane.open();
        reply->enlist(lock);
      });
    }
    if (!refusal) {
      reply->end(lock, std::move(refusal));
    } else if (cancel.stop_requested()) {
      reply->cancel(lock);
    } else {
      ticket->start();
      if (hub_->stepped) hub_->rouse(lock);
    }
  }
  reply->watch(cancel);
  return Access::make<Reply>(reply);
}

Reply engine::orphan_reply(const GenerateOptions& options, Status failure) noexcept {
  auto made = guard([&] {
    GenerateOptions copy = options;
    const auto hub = std::make_shared<Hub>(false, nullptr);
    const auto reply = std::make_shared<detail::ReplyImpl>(hub, copy);
    reply->end(std::move(failure));
    hub->callbacks->drain();
    return Access::make<Reply>(reply);
  });
  return made ? *std::move(made) : Access::make<Reply>(nullptr);
}

}  // namespace drywood
