// An engine's pipeline and its threads.
#pragma once

#include <memory>
#include <thread>

#include "engine/intake.hpp"
#include "engine/stepper.hpp"

namespace drywood {

/// A request passes an intake lane (text to tokens), the stepper, the text lane (tokens to text)
/// and the hub's lane of callbacks. Only the last runs the host's callbacks, so only there can an
/// engine be destroyed from inside.
struct detail::EngineImpl {
 public:
  EngineImpl(const Model& model, const EngineOptions& options);
  EngineImpl(const EngineImpl&) = delete;
  EngineImpl& operator=(const EngineImpl&) = delete;
  /// Cancels what is unfinished, and waits for the step and the callbacks that are under way.
  ~EngineImpl();

  /// Starts the threads, if there are to be any.
  void start();

  /// Takes the callbacks out of `options`. Null if there is no memory.
  std::shared_ptr<ReplyImpl> make_reply(GenerateOptions& options) const noexcept;

  /// Runs the request for a reply from `make_reply`; or, with a `refusal`, ends that reply with it.
  Reply submit(const std::shared_ptr<ReplyImpl>& reply, engine::Submission submission,
               Status refusal = {}) noexcept;

  void set_duty(double duty) { stepper_.set_duty(duty); }
  EngineStats stats() const noexcept { return stepper_.stats(); }
  const Model& model() const noexcept { return intake_.model(); }
  const std::shared_ptr<engine::Hub>& hub() const noexcept { return hub_; }
  const engine::Stepper& stepper() const noexcept { return stepper_; }
  engine::Stepper& stepper() noexcept { return stepper_; }
  const engine::Intake& intake() const noexcept { return intake_; }

 private:
  void check_room(const engine::Lock& lock, const std::string& tenant) const;

  const std::size_t max_running_;
  const std::size_t max_queued_;
  const bool low_priority_;
  const std::shared_ptr<engine::Hub> hub_;
  engine::Stepper stepper_;
  const engine::Intake intake_;
  const std::shared_ptr<engine::Lane> intake_lane_;
  const std::shared_ptr<engine::Lane> long_intake_lane_;
  const std::shared_ptr<engine::Lane> text_lane_;
  std::thread compute_thread_;
};

namespace engine {

/// A reply that has failed for want of an engine. Its `on_done` has been called.
Reply orphan_reply(const GenerateOptions& options, Status failure) noexcept;

}  // namespace engine
}  // namespace drywood
