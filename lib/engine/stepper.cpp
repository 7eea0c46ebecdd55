#include "engine/stepper.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/cpu.hpp"
#include "engine/memory_plan.hpp"
#include "engine/reply_impl.hpp"
#include "engine/store_supplier.hpp"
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
                                  scheduler::Supplier* supplier) {
  const std::size_t chunk = step_tokens(options);
  const kv::PagePool& pool = Access::impl(cache)->pool;
  const bool exact = is_exact(model, backend);
  const Checks checks = options.health.checks;
  if (checks == Checks::strict && !exact) {
    fail(ErrorCode::invalid_argument,
         "strict checks need a quantized model and an exact backend, since they compare bits");
  }
  return {
      .vocabulary = model.info().vocabulary,
      .chunk = chunk,
      // A running request takes a token of each step, and a page of each group.
      .max_running = std::min({options.max_running, chunk, pool.capacity() / pool.groups().size()}),
      .step_target = options.step_target.count(),
      .prefix_cache = options.prefix_cache,
      .merge = options.merge_requests,
      .root = page_root(*Access::impl(cache), backend),
      .check_finite = checks != Checks::off,
      .hold = checks == Checks::strict,
      .replay = checks == Checks::standard && exact,
      .supplier = supplier,
      .rules = &Access::impl(model)->generation.rules,
      .idle_pages = idle_pages(cache, options)};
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

Stepper::Stepper(Hub& hub, const Model& model, const EngineOptions& options)
    : Stepper(hub, model, options, choose_backend(model, options)) {}

Stepper::Stepper(Hub& hub, const Model& model, const EngineOptions& options,
                 const std::shared_ptr<Backend>& backend)
    : hub_(hub),
      cache_(make_cache(model, options)),
      cache_info_(cache_.info()),
      supplier_(options.store.tiers.empty()
                    ? nullptr
                    : std::make_unique<StoreSupplier>(hub, *Access::impl(cache_), options)),
      flush_limit_(options.store.flush_limit),
      settings_(make_settings(model, options, cache_, *backend, supplier_.get())),
      runner_(unwrap(Runner::create(model, {.backend = backend, .chunk = settings_.chunk}))),
      drafters_(options, cache_, backend, settings_),
      scheduler_(Access::impl(cache_)->pool, drafters_.added_to(settings_)),
      logits_(checked_mul(std::max(scheduler_.max_logit_rows(), audit_rows),
                          settings_.vocabulary * sizeof(float))),
      inspector_(hub, options.health, *Access::impl(runner_), *Access::impl(cache_), logits()),
      pacer_(hub, options.health) {
  Access::impl(runner_)->check_cache(*Access::impl(cache_));
  items_.reserve(settings_.max_running);
  add_memory(memory_, memory_of(cache_));
  add_memory(memory_, drafters_.memory());
  add_memory(
      memory_,
      {.working = runner_.working_memory() + SamplerScratch::most_bytes(settings_.vocabulary) +
                  logits_.size() + inspector_.scratch_bytes() + queue_memory(options.store)});
}

Stepper::~Stepper() = default;

PageOrigin Stepper::Pause::origin() const noexcept {
  const bool damaged = stepper_.supplier_ && stepper_.supplier_->mover().found_damage();
  return {cache().model, stepper_.inspector_.repair_epoch(), damaged};
}

void Stepper::add(const detail::ReplyImpl& reply, scheduler::Caller caller, scheduler::Work work) {
  std::list<Arrival> node;
  node.push_back({std::move(caller), std::move(work)});
  const Lock lock(hub_.mutex);
  if (reply.ended(lock)) return;
  arrivals_.splice(arrivals_.end(), node);
  hub_.rouse(lock);
}

void Stepper::run() noexcept {
  Lock lock(hub_.mutex);
  while (true) {
    hub_.changed.wait(lock, [&] {
      return hub_.closing || hub_.roused || !hub_.ended.empty() || !scheduler_.idle();
    });
    if (hub_.closing) return;
    if (hub_.await_pages(lock)) continue;
    lock.unlock();
    step();
    lock.lock();
  }
}

void Stepper::catch_up() noexcept {
  const auto start = Clock::now();
  std::list<Arrival> came;
  ReplyList went;
  const std::lock_guard lock(mutex_);
  {
    const Lock hub_lock(hub_.mutex);
    came.swap(arrivals_);
    went.swap(hub_.ended);
  }
  // In this order, since a caller may be in both lists.
  for (Arrival& arrival : came) scheduler_.add(arrival.caller, std::move(arrival.work));
  for (const auto& reply : went) scheduler_.remove(reply->id());
  used_pages_ = cache_.info().used_pages;
  scheduling_time_ += Clock::now() - start;
}

bool Stepper::plan() noexcept {
  const auto start = Clock::now();
  const std::lock_guard lock(mutex_);
  const bool planned = scheduler_.plan(scheduler_time(start));
  used_pages_ = cache_.info().used_pages;
  scheduling_time_ += Clock::now() - start;
  return planned;
}

bool Stepper::rest() noexcept {
  const std::optional<Milliseconds> rested = pacer_.rest();
  if (!rested) return false;
  const std::lock_guard lock(mutex_);
  rest_time_ += *rested;
  scheduler_.expire(scheduler_time(Clock::now()));
  used_pages_ = cache_.info().used_pages;
  return true;
}

void Stepper::step() noexcept {
  const FloatMode mode;
  {
    const Lock lock(hub_.mutex);
    hub_.roused = false;
    hub_.resume_at.reset();
  }
  catch_up();
  exchange();
  if (scheduler_.idle() || rest()) return;
  const Lock turn = take_turn();
  const auto start = Clock::now();
  if (plan()) {
    compute();
    pacer_.worked(start);
  } else if (const auto time = scheduler_.wake_time()) {
    const Lock lock(hub_.mutex);
    hub_.resume_at = Clock::time_point(std::chrono::ceil<Clock::duration>(Milliseconds(*time)));
  }
}

Lock Stepper::take_turn() noexcept {
  const std::lock_guard gate(gate_);
  return Lock(turn_);
}

void Stepper::exchange() noexcept {
  if (!supplier_) return;
  const auto start = Clock::now();
  const std::lock_guard lock(mutex_);
  supplier_->exchange();
  scheduling_time_ += Clock::now() - start;
}

void Stepper::flush(Milliseconds limit) {
  check_store_time("limit", limit);
  if (!supplier_) return;
  store::Mover& mover = supplier_->mover();
  const auto deadline = Clock::now() + std::chrono::ceil<Clock::duration>(limit);
  using Writes = store::Mover::Writes;
  Writes state = mover.await_writes(deadline);
  for (; state == Writes::need_copies && Clock::now() < deadline;
       state = mover.await_writes(deadline)) {
    const Pause pause(*this);
    mover.exchange();
  }
  mover.check_written(state != Writes::done);
}

// A store's own failures were logged when they happened.
void Stepper::flush_at_exit() noexcept {
  if (!supplier_) return;
  const Status status = guard([&] { flush(flush_limit_); });
  if (!status && status.error().code == ErrorCode::deadline_exceeded) {
    hub_.log(LogLevel::warning, status.error().message);
  }
}

std::span<float> Stepper::logits() const noexcept {
  return {logits_.as<float>(), logits_.size() / sizeof(float)};
}

void Stepper::compute() noexcept {
  const auto planned = Clock::now();
  const Milliseconds drafting(scheduler_.draft());
  items_.clear();
  for (const scheduler::Item& item : scheduler_.items()) {
    items_.push_back({item.sequence, item.tokens, item.logits});
  }

  const auto start = Clock::now();
  Status status =
      guard([&] { Access::impl(runner_)->forward(*Access::impl(cache_), items_, logits()); });
  if (status) scheduler_.sample(logits());
  const Milliseconds elapsed = Clock::now() - start;

  std::unique_lock lock(mutex_);
  Milliseconds checking{};
  if (status) {
    scheduler_.complete(elapsed.count());
    lock.unlock();
    if (supplier_ && supplier_->mover().found_damage()) inspector_.suspect_memory();
    const scheduler::Damage damage =
        inspector_.inspect(scheduler_.batch(), elapsed.count(), pacer_.state().sensors);
    lock.lock();
    checking = inspector_.stats().check_time - checked_.check_time;
    checked_ = inspector_.stats();
    scheduler_.release(damage);
    if (supplier_) supplier_->exchange();  // After a fault, no page that waits may be written.
  } else {
    scheduler_.fail_step(std::move(status));
  }
  used_pages_ = cache_.info().used_pages;
  compute_time_ += drafting + elapsed;
  scheduling_time_ += Clock::now() - planned - drafting - elapsed - checking;
}

EngineStats Stepper::stats() const noexcept {
  const health::Thermostat::State heat = pacer_.state();
  const std::lock_guard lock(mutex_);
  const scheduler::Counts counts = scheduler_.counts();
  HealthStats health = checked_;
  health.sensors = heat.sensors;
  health.duty = heat.duty;
  health.rest_time = rest_time_;
  health.unrecovered = counts.given_up;
  const Lock hub_lock(hub_.mutex);
  return {.submitted = hub_.submitted,
          .finished = hub_.finished,
          .merged = counts.merged,
          .preemptions = counts.preemptions,
          .steps = counts.steps,
          .prefill_tokens = counts.prefill_tokens,
          .cached_tokens = counts.cached_tokens,
          .generated_tokens = counts.generated_tokens,
          .compute_time = compute_time_,
          .scheduling_time = scheduling_time_,
          .queued = hub_.queued,
          .running = hub_.live.size() - hub_.queued,
          .pages = cache_info_.pages,
          .used_pages = used_pages_,
          .drafted_tokens = counts.drafted_tokens,
          .accepted_tokens = counts.accepted_tokens,
          .health = health,
          .store = supplier_ ? supplier_->mover().stats() : StoreStats()};
}

}  // namespace drywood::engine
