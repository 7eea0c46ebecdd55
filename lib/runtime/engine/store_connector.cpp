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

// An engine's first fetch has a connection to make, and no measurement to go by.
constexpr Time first_wait = 50;
// About what the fastest cores do in a millisecond, so that a guess never overrates waiting.
constexpr double best_weights_per_core = 2e8;

// Checks the options too.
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
  // Pages are named after the fingerprint, which vouches only for weights that match it.
  unwrap(model.verify());
  return *file;
}

}  // namespace

void check_store_time(std::string_view name, Milliseconds time) {
  if (time >= Milliseconds(0) && time <= std::chrono::hours(24)) return;
  fail(ErrorCode::invalid_argument, "{}: expected 0 to 86400000 ms, found {}", name, time.count());
}

class StoreConnector::StoreOrder final : public Order {
 public:
  explicit StoreOrder(StoreConnector& owner)
      : owner_(owner), place_(owner.orders_.insert(owner.orders_.end(), this)) {}
  StoreOrder(const StoreOrder&) = delete;
  StoreOrder& operator=(const StoreOrder&) = delete;
  ~StoreOrder() override {
    if (fetch_) fetcher().cancel(*fetch_);
    owner_.orders_.erase(place_);
  }

  bool start(const Job& job, const CostModel& cost) {
    least_wait_ = std::max(owner_.wait_, fetcher().untried() ? first_wait : 0);
    tokens_ = job.remaining();
    first_block_ = job.sequence->size() / kv::page_tokens;
    const Time worth = std::max(least_wait_, owner_.compute_time(job, cost));
    fetch_ = owner_.transfers_.fetch(job.root, *job.sequence, job.tokens, worth);
    if (!fetch_) return false;
    refresh();
    // Pages may have come already, but they are not in the cache before the next exchange.
    progress_.over = false;
    return true;
  }

  void refresh() noexcept { progress_ = fetcher().progress(*fetch_); }

  Advice advise(const Job& job, const CostModel& cost, Time now) noexcept override {
    if (job.supply.waiting) waited_ += now - advised_at_;
    advised_at_ = now;
    const std::size_t block = job.sequence->size() / kv::page_tokens;
    const bool met = progress_.last_tier && progress_.coming != 0 && block >= progress_.end_block;
    Advice advice{.over = progress_.over || met || !job.next_page};

    const Time rest = owner_.compute_time(job, cost);
    const Time token = rest / static_cast<double>(job.remaining());
    const std::size_t pages = progress_.arrived + progress_.coming;
    // With several groups of layers, a block of tokens takes more than one page.
    const std::size_t blocks = std::min(pages, progress_.end_block - first_block_);
    const auto span = static_cast<double>(std::min(tokens_, blocks * kv::page_tokens));
    const Time page = token * span / static_cast<double>(std::max<std::size_t>(pages, 1));
    advice.wait = store::time_to_wait({.waited = waited_,
                                       .least_wait = least_wait_,
                                       .prompt = token * static_cast<double>(tokens_),
                                       .arrived = page * static_cast<double>(progress_.arrived),
                                       .coming = page * static_cast<double>(progress_.coming),
                                       .fetch = progress_.expected});
    if (const std::size_t front = progress_.front.value_or(0); front > block) {
      advice.meeting = store::meeting_point(job.sequence->size(), front, page, progress_.page);
    }
    return advice;
  }

 private:
  store::PageFetcher& fetcher() const noexcept { return owner_.transfers_.fetcher(); }

  StoreConnector& owner_;
  const std::list<StoreOrder*>::iterator place_;
  std::shared_ptr<store::Fetch> fetch_;
  store::FetchProgress progress_;
  std::size_t tokens_ = 0;  // That the job lacked at the start.
  std::size_t first_block_ = 0;
  Time least_wait_ = 0;
  Time waited_ = 0;
  Time advised_at_ = owner_.clock_.now();
};

StoreConnector::StoreConnector(ReplyRegistry& registry, detail::KvCacheImpl& cache,
                               const EngineOptions& options)
    : clock_(registry.clock()),
      wait_(options.store.wait.count()),
      least_token_time_(
          static_cast<double>(cache.model.info().parameters) / best_weights_per_core /
          static_cast<double>(options.threads != 0 ? options.threads : default_threads())),
      transfers_(
          cache.pool, verified_weights(cache.model, options), options.store,
          [&registry] { registry.notify(); },
          [&registry](LogLevel level, std::string_view line) { registry.log(level, line); }) {}

// In this order, all the pages that an order knows of are in the cache.
void StoreConnector::exchange() noexcept {
  for (StoreOrder* order : orders_) order->refresh();
  transfers_.exchange();
}

Time StoreConnector::compute_time(const Job& job, const CostModel& cost) const noexcept {
  if (!cost.has_scale()) return least_token_time_ * static_cast<double>(job.remaining());
  return cost.predict(job.added_to({}, job.remaining()));
}

std::unique_ptr<scheduler::KvConnector::Order> StoreConnector::order(
    const Job& job, const CostModel& cost) noexcept {
  auto made = guard([&] {
    auto order = std::make_unique<StoreOrder>(*this);
    return order->start(job, cost) ? std::move(order) : nullptr;
  });
  return made ? *std::move(made) : nullptr;
}

void StoreConnector::computed(const Job& job, std::size_t position) noexcept {
  transfers_.offer(job.root, *job.sequence, position);
}

}  // namespace drywood::engine
