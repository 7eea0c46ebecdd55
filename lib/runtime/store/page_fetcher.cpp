#include "store/page_fetcher.hpp"

#include <algorithm>
#include <utility>

#include "base/thread_pool.hpp"

namespace drywood::store {
namespace {

// A call that is cancelled after this long without an answer counts as a failure of the store.
constexpr Time stall_time = 1000;

std::vector<std::string> names_of(const kv::MissingPages& list,
                                  std::span<const std::size_t> entries) {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const std::size_t entry : entries) names.push_back(page_name(list.id(entry)));
  return names;
}

}  // namespace

PageFetcher::PageFetcher(std::span<const std::shared_ptr<KvStore>> stores, TransferContext& context,
                         OnBadValue on_bad_value)
    : context_(context), on_bad_value_(std::move(on_bad_value)), tiers_(stores.size()) {
  const Status started = guard([&] {
    for (std::size_t number = 0; number < stores.size(); ++number) {
      tiers_[number].store = stores[number];
      tiers_[number].thread = start_thread([this, number] { run(number); });
    }
  });
  if (!started) close();
  unwrap(started);
}

PageFetcher::~PageFetcher() { close(); }

void PageFetcher::close() noexcept {
  Lock lock(mutex_);
  closing_ = true;
  changed_.notify_all();
  lock.unlock();
  for (Tier& tier : tiers_) {
    if (tier.thread.joinable()) tier.thread.join();
  }
}

std::shared_ptr<Fetch> PageFetcher::start(kv::MissingPages list, Time time_limit) {
  auto fetch = std::make_shared<Fetch>(std::move(list), time_limit);
  return assign_to_tier(fetch, 0) ? fetch : nullptr;
}

// Returns whether a tier took it.
bool PageFetcher::assign_to_tier(const std::shared_ptr<Fetch>& fetch, std::size_t first_tier) {
  const std::size_t useful = fetch->stop.stop_requested() ? 0 : fetch->list.useful();
  const Time now = steady_time();
  const Lock lock(mutex_);
  for (std::size_t number = first_tier; useful != 0 && number < tiers_.size(); ++number) {
    Tier& tier = tiers_[number];
    if (tier.backoff.active(now) || !tier.link.may_deliver_within(fetch->time_limit, now)) continue;
    tier.queue.push_back(fetch);
    fetch->tier = number;
    fetch->round_trips = 2;
    fetch->progress.coming = useful;
    fetch->progress.end = SIZE_MAX;
    fetch->progress.last_tier = number + 1 == tiers_.size();
    fetch->progress.front.reset();
    changed_.notify_all();
    return true;
  }
  return false;
}

void PageFetcher::cancel(Fetch& fetch) noexcept {
  fetch.stop.request_stop();
  const Lock lock(mutex_);
  std::erase_if(tiers_[fetch.tier].queue, [&](const auto& other) { return other.get() == &fetch; });
  changed_.notify_all();
}

FetchProgress PageFetcher::progress(const Fetch& fetch) const noexcept {
  const Lock lock(mutex_);
  const Tier& tier = tiers_[fetch.tier];
  FetchProgress progress = fetch.progress;
  progress.expected = tier.link.predict(fetch.round_trips, progress.coming);
  progress.page = tier.link.page();
  if (tier.silent_since) {
    const Time silence = steady_time() - *tier.silent_since;
    progress.expected = std::max(progress.expected.value_or(0), silence);
    progress.page = std::max(progress.page, silence);
  }
  return progress;
}

bool PageFetcher::untried() const noexcept {
  const Lock lock(mutex_);
  return std::ranges::none_of(tiers_,
                              [](const Tier& tier) { return tier.link.round_trip().has_value(); });
}

std::list<FetchedPage> PageFetcher::take() noexcept {
  const Lock lock(mutex_);
  if (!arrivals_.empty()) changed_.notify_all();
  return std::exchange(arrivals_, {});
}

void PageFetcher::run(std::size_t number) noexcept {
  Tier& tier = tiers_[number];
  while (true) {
    Lock lock(mutex_);
    changed_.wait(lock, [&] { return closing_ || !tier.queue.empty(); });
    if (closing_) return;
    const std::shared_ptr<Fetch> fetch = std::move(tier.queue.front());
    tier.queue.pop_front();
    const bool active = tier.backoff.active(steady_time());
    lock.unlock();
    if (!active) {
      record_outcome(tier, *fetch, guard([&] { download(tier, *fetch, look_up(tier, *fetch)); }));
    }
    if (const auto taken = guard([&] { return assign_to_tier(fetch, number + 1); });
        !taken || !*taken) {
      lock.lock();
      fetch->progress.over = true;
      lock.unlock();
    }
    context_.wake();
  }
}

// The entries to ask this tier for.
std::vector<std::size_t> PageFetcher::look_up(Tier& tier, Fetch& fetch) {
  const std::vector<std::size_t> missing = fetch.list.missing();
  const std::vector<std::string> names = names_of(fetch.list, missing);
  const Time start = steady_time();
  Lock lock(mutex_);
  tier.silent_since = start;
  lock.unlock();
  const std::vector<bool> found = find_names(*tier.store, names, fetch.stop.get_token());
  const Time now = steady_time();

  std::vector<std::size_t> offered;
  for (std::size_t i = 0; i < missing.size(); ++i) {
    if (found[i]) offered.push_back(missing[i]);
  }
  std::vector<std::size_t> chosen = fetch.list.choose(offered);
  lock.lock();
  tier.link.record_round_trip(now - start, now);
  tier.silent_since = now;
  fetch.round_trips = 1;
  fetch.progress.coming = chosen.size();
  if (!chosen.empty()) fetch.progress.end = fetch.list.end(chosen.front());
  return chosen;
}

void PageFetcher::download(Tier& tier, Fetch& fetch, std::span<const std::size_t> entries) {
  if (entries.empty()) return;
  const std::vector<std::string> names = names_of(fetch.list, entries);
  const std::vector<std::string_view> views(names.begin(), names.end());
  std::vector<bool> seen(entries.size());
  const auto reject = [&](std::size_t i) {
    ++context_.rejected;
    on_bad_value_(fetch.tier, fetch.list.id(entries[i]));
  };
  const auto receive = [&](std::size_t i, std::span<const std::byte> value) noexcept {
    if (i >= entries.size() || seen[i]) return;
    seen[i] = true;
    const auto page = unwrap_page(value, fetch.list.id(entries[i]), context_.page_bytes);
    // If an allocation fails, the page is computed instead.
    static_cast<void>(guard([&] { page ? deliver(tier, fetch, entries[i], *page) : reject(i); }));
  };
  unwrap(tier.store->get(views, page_header_bytes + context_.page_bytes, receive,
                         fetch.stop.get_token()));
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!seen[i]) reject(i);
  }
}

void PageFetcher::deliver(Tier& tier, Fetch& fetch, std::size_t entry,
                          std::span<const std::byte> page) {
  std::list<FetchedPage> node;
  node.push_back({fetch.list.id(entry), {page.begin(), page.end()}, fetch.tier});
  fetch.list.mark_present(entry);
  Lock lock(mutex_);
  const Time now = steady_time();
  const Time trips = tier.link.predict(std::exchange(fetch.round_trips, 0), 0).value_or(0);
  tier.link.record_page(now - std::exchange(tier.silent_since, std::nullopt).value_or(now) - trips,
                        now);
  changed_.wait(lock, [&] {
    return arrivals_.size() < context_.queue_pages || fetch.stop.stop_requested() || closing_;
  });
  tier.silent_since = steady_time();
  if (arrivals_.size() >= context_.queue_pages) return;
  arrivals_.splice(arrivals_.end(), node);
  FetchProgress& progress = fetch.progress;
  progress.front = fetch.list.start(entry);
  ++progress.arrived;
  --progress.coming;
  ++context_.fetched;
  lock.unlock();
  context_.wake();
}

void PageFetcher::record_outcome(Tier& tier, const Fetch& fetch, Status status) noexcept {
  Lock lock(mutex_);
  const Time now = steady_time();
  const Time silence = now - std::exchange(tier.silent_since, std::nullopt).value_or(now);
  if (status) return tier.backoff.succeeded();
  if (fetch.stop.stop_requested()) {
    // The fetch was cancelled, usually because computing finished first. That shows only that an
    // answer takes at least this long.
    if (fetch.round_trips != 0 && silence > tier.link.round_trip().value_or(0)) {
      tier.link.record_round_trip(silence, now);
    }
    if (silence < stall_time) return;
    status = guard([&] { fail(ErrorCode::io, "no answer in {:.0f} ms", silence); });
  }
  ++context_.failures;
  const bool first = tier.backoff.failed(now);
  lock.unlock();
  if (first) context_.warn(*tier.store, "read from", status.error());
}

}  // namespace drywood::store
