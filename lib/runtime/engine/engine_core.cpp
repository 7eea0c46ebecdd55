#include "engine/engine_core.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/cpu.hpp"
#include "engine/memory_plan.hpp"
#include "engine/store_connector.hpp"
#include "model/kv_cache_impl.hpp"

namespace drywood::engine {
namespace {

void check_options(const EngineOptions& options) {
  if (options.max_running == 0) {
    fail(ErrorCode::invalid_argument, "max_running: expected at least 1, found 0");
  }
  if (!(options.step_target.count() > 0)) {
    fail(ErrorCode::invalid_argument, "step_target: expected more than 0 ms, found {}",
         options.step_target.count());
  }
  health::check_options(options.health);
}

scheduler::Settings make_settings(const Model& model, const EngineOptions& options,
                                  const KvCache& cache, const Backend& backend,
                                  scheduler::KvConnector* connector) {
  const std::size_t chunk = step_tokens(options);
  const kv::PagePool& pool = Access::impl(cache)->pool;
  const bool exact = is_exact(model, backend);
  const Checks checks = options.health.checks;
  if (checks == Checks::strict && !exact) {
    fail(ErrorCode::invalid_argument,
         "strict checks need a quantized model and an exact backend, since they compare bits");
  }
  return {.vocabulary = model.info().vocabulary,
          .chunk = chunk,
          // A running request takes a token of each step, and a page of each group.
          .max_running = std::min({options.max_running, chunk, pool.capacity() / pool.min_pages()}),
          .step_target = options.step_target.count(),
          .prefix_cache = options.prefix_cache,
          .root = page_root(*Access::impl(cache), backend),
          .check_finite = checks != Checks::off,
          .hold = checks == Checks::strict,
          .replay = checks == Checks::standard && exact,
          .connector = connector,
          .rules = &Access::impl(model)->generation.rules,
          .idle_pages = idle_pages(cache, options),
          .turn_ends = model.info().stop_tokens,
          .expert_share = expert_share(Access::impl(model)->config)};
}

}  // namespace

std::shared_ptr<Backend> choose_backend(const Model& model, const EngineOptions& options) {
  check_options(options);
  if (options.kv_type == KvType::f32 && model.info().quantized) {
    fail(ErrorCode::invalid_argument, "kv_type: f32 is for float models. Choose int8 or f16");
  }
  if (options.backend) return options.backend;
  const bool reference = options.isa.empty() && !model.info().quantized;
  return unwrap(make_backend({.isa = reference ? "reference" : options.isa,
                              .threads = options.threads,
                              .executor = options.executor,
                              .low_priority = options.low_priority,
                              .log = options.log}));
}

EngineCore::EngineCore(ReplyRegistry& registry, const Model& model, const EngineOptions& options)
    : EngineCore(registry, model, options, choose_backend(model, options)) {}

EngineCore::EngineCore(ReplyRegistry& registry, const Model& model, const EngineOptions& options,
                       const std::shared_ptr<Backend>& backend)
    : registry_(registry),
      clock_(registry.clock()),
      cache_(make_cache(model, options)),
      cache_info_(cache_.info()),
      connector_(options.store.tiers.empty()
                     ? nullptr
                     : std::make_unique<StoreConnector>(registry, *Access::impl(cache_), options)),
      flush_limit_(options.store.flush_limit),
      settings_(make_settings(model, options, cache_, *backend, connector_.get())),
      runner_(unwrap(Runner::create(model, {.backend = backend, .chunk = settings_.chunk}))),
      drafters_(options, cache_, Access::impl(runner_)->backend, settings_, clock_),
      scheduler_(Access::impl(cache_)->pool, drafters_.added_to(settings_)),
      logits_(checked_mul(std::max(scheduler_.max_logit_rows(), audit_rows),
                          settings_.vocabulary * sizeof(float))),
      checker_(registry, options.health, *Access::impl(runner_), *Access::impl(cache_), logits()),
      throttle_(registry, options.health) {
  Access::impl(runner_)->check_cache(*Access::impl(cache_));
  items_.reserve(settings_.max_running);
  add_memory(memory_, memory_of(cache_));
  add_memory(memory_, drafters_.memory());
  add_memory(
      memory_,
      {.working = runner_.working_memory() + SamplerScratch::most_bytes(settings_.vocabulary) +
                  logits_.size() + checker_.scratch_bytes() + queue_memory(options.store)});
}

EngineCore::~EngineCore() = default;

PageOrigin EngineCore::Pause::origin() const noexcept {
  const bool damaged = core_.connector_ && core_.connector_->transfers().found_damage();
  return {cache().model, core_.checker_.repair_epoch(), damaged};
}

void EngineCore::add(RequestList requests) noexcept {
  {
    const std::lock_guard lock(mailbox_);
    arrivals_.splice(arrivals_.end(), requests);
  }
  registry_.notify();
}

void EngineCore::take_arrivals() noexcept {
  RequestList arrivals;
  {
    const std::lock_guard lock(mailbox_);
    arrivals.swap(arrivals_);
  }
  for (const auto& request : arrivals) request->add_to(scheduler_);
  // This comes second, since a reply may be cancelled just after it has been added.
  for (const auto& reply : registry_.take_ended()) scheduler_.remove(reply->id());
  scheduler_.update_pauses(registry_.take_pause_news());
}

NextStep EngineCore::step() noexcept {
  const FloatMode mode;
  const std::lock_guard turn(turn_);
  const Time start = clock_.now();
  take_arrivals();
  if (connector_) connector_->exchange();
  const NextStep next = schedule(start);
  step_time_ += clock_.now() - start;
  publish();
  // The replies that this step has ended are not news to it.
  for (const auto& reply : registry_.take_ended()) scheduler_.remove(reply->id());
  return next;
}

NextStep EngineCore::schedule(Time start) noexcept {
  const std::optional<Time> rest = throttle_.rest_until(start, !scheduler_.idle());
  if (rest) {
    scheduler_.expire(start);
    return {*rest, true};
  }
  if (!scheduler_.plan(start)) return {scheduler_.wake_time().value_or(never)};
  publish();  // A reply that planning has ended should not wait for the forward pass.
  compute();
  throttle_.worked(start, clock_.now());
  return {start};
}

void EngineCore::compute() noexcept {
  const Time drafting = scheduler_.draft();
  items_.clear();
  for (const scheduler::Item& item : scheduler_.items()) {
    items_.push_back({item.sequence, item.tokens, item.logits, Access::impl(*item.adapter).get()});
  }

  const Time start = clock_.now();
  Status status =
      guard([&] { Access::impl(runner_)->forward(*Access::impl(cache_), items_, logits()); });
  if (status) scheduler_.sample(logits());
  const Time elapsed = clock_.now() - start;
  compute_time_ += drafting + elapsed;
  if (!status) return scheduler_.fail_step(std::move(status));

  scheduler_.complete(elapsed);
  if (connector_ && connector_->transfers().found_damage()) checker_.suspect_memory();
  scheduler_.release(checker_.inspect(scheduler_.batch(), elapsed, throttle_.state().sensors));
  if (connector_) connector_->exchange();  // After a fault, no page that waits may be written.
}

// Replies end only after the statistics are out, so a host that has seen one end sees it counted.
void EngineCore::publish() noexcept {
  for (const auto& request : ending_) scheduler_.remove(request->id());
  const scheduler::Counts counts = scheduler_.counts();
  HealthStats health = checker_.stats();
  health.rest_time = Milliseconds(throttle_.rest_time());
  health.unrecovered = counts.given_up;
  const Time scheduling = step_time_ - compute_time_ - health.check_time.count();
  {
    const std::lock_guard lock(mailbox_);
    published_ = {.merged = counts.merged,
                  .preemptions = counts.preemptions,
                  .steps = counts.steps,
                  .prefill_tokens = counts.prefill_tokens,
                  .cached_tokens = counts.cached_tokens,
                  .generated_tokens = counts.generated_tokens,
                  .compute_time = Milliseconds(compute_time_),
                  .scheduling_time = Milliseconds(std::max(0.0, scheduling)),
                  .used_pages = cache_.info().used_pages,
                  .drafted_tokens = counts.drafted_tokens,
                  .accepted_tokens = counts.accepted_tokens,
                  .health = health};
  }
  for (; !ending_.empty(); ending_.pop_front()) ending_.front()->deliver_ending();
}

EngineStats EngineCore::stats() const noexcept {
  const ReplyRegistry::Counts replies = registry_.counts();
  const health::Thermostat::State heat = throttle_.state();
  Lock lock(mailbox_);
  EngineStats stats = published_;
  lock.unlock();
  stats.submitted = replies.submitted;
  stats.finished = replies.finished;
  stats.queued = replies.queued;
  stats.running = replies.live - replies.queued;
  stats.pages = cache_info_.pages;
  stats.health.sensors = heat.sensors;
  stats.health.duty = heat.duty;
  if (connector_) stats.store = connector_->transfers().stats();
  return stats;
}

void EngineCore::set_duty(double duty) {
  throttle_.set_duty(duty);
  registry_.notify();
}

// The stores' threads go by real time, whatever the engine's clock is.
void EngineCore::flush(Milliseconds limit) {
  check_store_time("limit", limit);
  if (!connector_) return;
  using Writes = store::TransferManager::Writes;
  using std::chrono::steady_clock;
  store::TransferManager& transfers = connector_->transfers();
  const auto deadline = steady_clock::now() + std::chrono::ceil<steady_clock::duration>(limit);
  Writes state = transfers.await_writes(deadline);
  for (; state == Writes::need_copies && steady_clock::now() < deadline;
       state = transfers.await_writes(deadline)) {
    const Pause pause(*this);
    transfers.exchange();
  }
  transfers.check_written(state != Writes::done);
}

void EngineCore::shut_down() noexcept {
  {
    const Pause pause(*this);
    take_arrivals();
  }
  registry_.finish_callbacks();
  // A store's own failures were logged when they happened.
  const Status status = guard([&] { flush(flush_limit_); });
  if (!status && status.error().code == ErrorCode::deadline_exceeded) {
    registry_.log(LogLevel::warning, status.error().message);
  }
}

std::span<float> EngineCore::logits() const noexcept {
  return {logits_.as<float>(), logits_.size() / sizeof(float)};
}

}  // namespace drywood::engine
