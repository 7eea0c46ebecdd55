// An engine's parts and its threads.
#pragma once

#include <memory>
#include <thread>

#include "engine/engine_core.hpp"
#include "engine/input_processor.hpp"

namespace drywood {

/// A request is tokenized on an input queue, computed and detokenized by the core, and read from
/// its reply's log. The host's callbacks run only on the registry's threads, so only there can an
/// engine be destroyed from inside.
struct detail::EngineImpl {
 public:
  /// `options.memory` must have been turned into a `kv_memory`.
  EngineImpl(const Model& model, const EngineOptions& options, std::shared_ptr<const Clock> clock);
  EngineImpl(const EngineImpl&) = delete;
  EngineImpl& operator=(const EngineImpl&) = delete;
  /// Cancels what is unfinished, and waits for the step and the callbacks that are under way.
  ~EngineImpl();

  /// Starts the threads, if there are to be any.
  void start();

  /// Runs the request for a reply from `make_reply`, or ends that reply with a `refusal`. The
  /// caller must hold the engine, as `hold_owner` does. The forwarder hears of the end only if the
  /// reply has not ended by the time that this returns.
  Reply submit(const std::shared_ptr<ReplyImpl>& reply, engine::Submission submission,
               Status refusal = {}, ReplyForwarder* forwarder = nullptr) noexcept;

  const Model& model() const noexcept { return input_.model(); }
  const std::shared_ptr<ReplyRegistry>& registry() const noexcept { return registry_; }
  engine::EngineCore& core() noexcept { return core_; }
  const engine::InputProcessor& input() const noexcept { return input_; }

 private:
  const std::size_t max_live_;
  const bool low_priority_;
  const std::shared_ptr<ReplyRegistry> registry_;
  engine::EngineCore core_;
  const engine::InputProcessor input_;
  const std::shared_ptr<TaskQueue> input_queue_;
  const std::shared_ptr<TaskQueue> long_input_queue_;
  std::thread compute_thread_;
};

namespace engine {

/// As `Engine::create`, but throws, and takes the clock that the engine goes by.
Engine make_engine(const Model& model, const EngineOptions& options,
                   std::shared_ptr<const Clock> clock);

}  // namespace engine
}  // namespace drywood
