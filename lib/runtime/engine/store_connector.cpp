#include "engine/store_connector.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/cpu.hpp"
#include "model/model_impl.hpp"
#include "scheduler/job.hpp"

namespace drywood::engine {
namespace {

using scheduler::CostModel;
using scheduler::Job;

// An engine's first fetch may wait this long, since it has to connect and nothing has been measured
// yet.
constexpr Time first_wait = 50;
// The weights that the fastest cores multiply in a millisecond. Until the cost model has a
// measurement, this makes computing look fast, so that a job never waits too long for a store.
constexpr double best_weights_per_core = 2e8;

// Checks the store's options, and returns the model's file once its weights have been verified.
const DwFile& verified_weights(const Model& model, const EngineOptions& options) {
  if (std::ranges::count(options.store.tiers, nullptr) != 0) {
    fail(ErrorCode::invalid_argument, "store.tiers: one of them is null");
  }
  check_store_time("store.wait", options.store.wait);
  check_store_time("store.flush_limit", options.store.flush_limit);
  if (!options.prefix_cache) fail(ErrorCode::invalid_argument, "a store needs prefix_cache");
  const std::optional<DwFile>& file = Access::impl(model)->file;
  if (!file || !model.info().quantized) {
    fail(ErrorCode::unsupported,
         "a float model is not exact, so it cannot use a store; quantize it");
  }
  // Stored pages are named after the model's fingerprint, so the weights must really match it.
  file->verify_used();
  return *file;
}

}  // namespace

void check_store_time(std::string_view name, Milliseconds time) {
  if (time >= Milliseconds(0) && time <= std::chrono::hours(24)) return;
  fail(ErrorCode::invalid_argument, "{}: expected 0 to 86400000 ms, found {}", name, time.count());
}

class StoreConnector::StoreLoad final : public Load {
 public:
  explicit StoreLoad(StoreConnector& owner)
      : owner_(owner), place_(owner.loads_.insert(owner.loads_.end(), this)) {}
  StoreLoad(const StoreLoad&) = delete;
  StoreLoad& operator=(const StoreLoad&) = delete;
  ~StoreLoad() override {
    if (fetch_) fetcher().cancel(*fetch_);
    owner_.loads_.erase(place_);
  }

  bool start(const Job& job, const CostModel& cost) {
    least_wait_ = std::max(owner_.wait_, fetcher().untried() ? first_wait : 0);
    tokens_ = job.remaining();
    first_ = kv::SequenceMemory::last_boundary(job.memory->size());
    const Time time_limit = std::max(least_wait_, owner_.compute_time(job, cost));
    fetch_ = owner_.transfers_.fetch(job.root, *job.memory, job.tokens, time_limit);
    if (!fetch_) return false;
    refresh();
    // Even if all pages have arrived, they enter the cache only in the next exchange.
    progress_.over = false;
    return true;
  }

  void refresh() noexcept { progress_ = fetcher().progress(*fetch_); }

  LoadPlan update(const Job& job, const CostModel& cost, Time now) noexcept override {
    if (job.load.waiting) waited_ += now - updated_at_;
    updated_at_ = now;
    const std::size_t size = job.memory->size();
    const bool met = progress_.last_tier && progress_.coming != 0 && size >= progress_.end;
    LoadPlan plan{.over = progress_.over || met || !job.next_key};

    const Time rest = owner_.compute_time(job, cost);
    const Time token = rest / static_cast<double>(job.remaining());
    const std::size_t pages = progress_.arrived + progress_.coming;
    const auto span = static_cast<double>(std::min(tokens_, progress_.covered_tokens(first_)));
    const Time page = token * span / static_cast<double>(std::max<std::size_t>(pages, 1));
    plan.wait = store::time_to_wait({.waited = waited_,
                                     .least_wait = least_wait_,
                                     .prompt = token * static_cast<double>(tokens_),
                                     .arrived = page * static_cast<double>(progress_.arrived),
                                     .coming = page * static_cast<double>(progress_.coming),
                                     .fetch = progress_.expected});
    if (const std::size_t front = progress_.front.value_or(0); front > size) {
      plan.fetched_from = store::meeting_point(size, front, page, progress_.page);
    }
    return plan;
  }

 private:
  store::PageFetcher& fetcher() const noexcept { return owner_.transfers_.fetcher(); }

  StoreConnector& owner_;
  const std::list<StoreLoad*>::iterator place_;
  std::shared_ptr<store::Fetch> fetch_;
  store::FetchProgress progress_;
  std::size_t tokens_ = 0;  // The tokens that the job lacked when the load started.
  std::size_t first_ = 0;
  Time least_wait_ = 0;
  Time waited_ = 0;
  Time updated_at_ = owner_.clock_.now();
};

StoreConnector::StoreConnector(ReplyRegistry& registry, detail::KvCacheImpl& cache,
                               const EngineOptions& options)
    : clock_(registry.clock()),
      wait_(options.store.wait.count()),
      least_token_time_(
          static_cast<double>(cache.model.info().active_parameters) / best_weights_per_core /
          static_cast<double>(options.threads != 0 ? options.threads : default_threads())),
      transfers_(
          cache.pool, verified_weights(cache.model, options), options.store,
          [&registry] { registry.notify(); },
          [&registry](LogLevel level, std::string_view line) { registry.log(level, line); }) {}

// Read the progress first, so that every page that it counts is in the cache after the exchange.
void StoreConnector::exchange() noexcept {
  for (StoreLoad* load : loads_) load->refresh();
  transfers_.exchange();
}

Time StoreConnector::compute_time(const Job& job, const CostModel& cost) const noexcept {
  if (!cost.has_scale()) return least_token_time_ * static_cast<double>(job.remaining());
  return cost.predict(job.added_to({}, job.remaining()));
}

std::unique_ptr<scheduler::KvConnector::Load> StoreConnector::start_load(
    const Job& job, const CostModel& cost) noexcept {
  auto made = guard([&] {
    auto load = std::make_unique<StoreLoad>(*this);
    return load->start(job, cost) ? std::move(load) : nullptr;
  });
  return made ? *std::move(made) : nullptr;
}

void StoreConnector::computed(const Job& job, std::size_t position) noexcept {
  transfers_.offer(job.root, *job.memory, position);
}

void StoreConnector::stopping(const Job& job) noexcept { transfers_.finish(*job.memory); }

}  // namespace drywood::engine
