#include "router/engine_cache.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "engine/engine_impl.hpp"
#include "health/pacing.hpp"
#include "model/model_impl.hpp"

namespace drywood::router {
namespace {

// The most memory that the engine takes, which a long-lived engine does reach.
std::size_t footprint(const Engine& engine) { return Access::impl(engine)->core().memory().total; }

Result<Engine> open_engine(const std::filesystem::path& path, const EngineOptions& options) {
  const auto model = Model::open(path, {.context = options.context});
  return model ? Engine::create(*model, options) : model.error();
}

// The balancer assumes that a heat of 1 halves the speed, so a reduced duty is converted to the
// slowdown that it causes. A rising temperature counts too, before it slows anything.
double heat_of(const HealthStats& health) noexcept {
  constexpr double warm = 60;  // In °C.
  const SensorReading& sensors = health.sensors;
  if (sensors.throttled.value_or(false) || sensors.under_voltage.value_or(false)) return 1;
  const double warmth =
      (sensors.temperature.value_or(warm) - warm) / (health::throttling_temperature - warm);
  return std::clamp(std::max(warmth, 1 / health.duty - 1), 0.0, 1.0);
}

// Runs `body` with the lock released.
template <class Body>
void unlocked(Lock& lock, const Body& body) {
  lock.unlock();
  const Status status = guard(body);
  lock.lock();
  unwrap(status);
}

}  // namespace

EndpointInfo describe(const Engine& engine) {
  const engine::EngineCore& core = Access::impl(engine)->core();
  const ModelInfo& model = engine.model().info();
  const EngineStats stats = engine.stats();
  const std::size_t context = core.cache_info().context;
  // Recurrent states take about as many pages as the tokens between them.
  const kv::PagePool& pool = core.cache().pool;
  const std::size_t blocks =
      stats.pages / pool.groups().size() / (model.recurrent_layers != 0 ? 2 : 1);
  // The settings identify all else that affects a reply. The root covers the RoPE table, the KV
  // type, the arithmetic and an inexact backend. The context decides where a reply without
  // `max_tokens` ends. The template is included because a host may have replaced the one that the
  // fingerprint covers.
  const Hash128 chat = hash128(text_bytes(Access::impl(engine.model())->chat.text));
  return {.fingerprint = model.fingerprint,
          .settings = format_text("{}-{}-{}", to_hex(core.settings().root), context, to_hex(chat)),
          .context = context,
          .greedy = model.sampling.temperature.value_or(0) == 0,
          .running = stats.running,
          .queued = stats.queued,
          .max_running = core.settings().max_running,
          .cache_tokens = blocks * core.cache_info().page_tokens,
          .heat = heat_of(stats.health)};
}

std::size_t EngineCache::add(const std::string& name, const EndpointOptions& options) {
  Slot& slot = slots_.emplace_back();
  slot.name = name;
  if (options.engine) {
    slot.resident = std::make_shared<Resident>();
    slot.resident->engine = options.engine;
  } else if (options.load) {
    slot.load = options.load;
  } else {
    slot.load = std::bind_front(open_engine, options.path, options.engine_options);
  }
  return slots_.size() - 1;
}

// Owns one count of `Resident::users`. It is allocated before the count is raised, so that no
// failure can leak the count.
struct EngineCache::Lease {
  Lease(EngineCache& owner, Slot& leased) : cache(owner), slot(leased) {}
  ~Lease() {
    if (resident) cache.release(slot, *resident);
  }

  EngineCache& cache;
  Slot& slot;
  std::shared_ptr<Resident> resident;
};

std::shared_ptr<Engine> EngineCache::acquire_if_loaded(std::size_t slot) {
  Slot& own = slots_[slot];
  const auto lease = std::make_shared<Lease>(*this, own);
  const Lock lock(mutex_);
  if (!own.resident || !own.resident->engine || own.resident->draining) return nullptr;
  lease->resident = own.resident;
  ++own.resident->users;
  return {lease, &*own.resident->engine};
}

std::shared_ptr<Engine> EngineCache::acquire(std::size_t slot, const std::stop_token& cancel) {
  Slot& own = slots_[slot];
  const auto lease = std::make_shared<Lease>(*this, own);
  Lock lock(mutex_);
  if (!changed_.wait(lock, cancel, [&] { return !own.resident || !own.resident->draining; })) {
    fail(ErrorCode::cancelled, "cancelled");
  }
  const bool first = !own.resident;
  if (first) own.resident = std::make_shared<Resident>();
  lease->resident = own.resident;
  Resident& resident = *lease->resident;
  ++resident.users;
  if (first) load(lock, own, cancel);
  changed_.wait(lock, cancel, [&] { return resident.engine || resident.failure; });
  if (resident.failure) throw Failure(*resident.failure);
  if (!resident.engine) fail(ErrorCode::cancelled, "cancelled");
  return {lease, &*resident.engine};
}

void EngineCache::release(Slot& slot, Resident& resident) noexcept {
  const Lock lock(mutex_);
  slot.last_use = ++uses_;
  if (--resident.users <= 1) changed_.notify_all();
}

void EngineCache::load(Lock& lock, Slot& slot, const std::stop_token& cancel) {
  const std::uint64_t turn = turns_given_++;
  changed_.wait(lock, [&] { return !budget_ || turns_taken_ == turn; });
  std::optional<Engine> made;
  const Status status = guard([&] {
    if (cancel.stop_requested() && slot.resident->users == 1)
      fail(ErrorCode::cancelled, "cancelled");
    make_engine(lock, slot, cancel, made);
    slot.resident->engine.swap(made);
    used_ += slot.bytes;
    ++loads_;
  });
  ++turns_taken_;
  changed_.notify_all();
  if (!status) std::exchange(slot.resident, nullptr)->failure = status.error();
  // The load was cancelled after the engine was made.
  if (made) unlocked(lock, [&] { made.reset(); });
}

Engine EngineCache::open(const Slot& slot) const {
  Engine engine = unwrap(slot.load());
  if (!Access::impl(engine)) fail(ErrorCode::invalid_argument, "its Engine has been moved from");
  if (budget_ && footprint(engine) > *budget_) {
    const std::size_t pages = Access::impl(engine)->core().memory().pages;
    const bool cache_decides = footprint(engine) - pages < *budget_;
    fail(ErrorCode::out_of_memory, "{} needs {} bytes, and the router's memory is {}; raise that{}",
         quote(slot.name), footprint(engine), *budget_, cache_decides ? " or lower kv_memory" : "");
  }
  return engine;
}

EndpointInfo EngineCache::try_loading(std::size_t slot) {
  const Engine engine = open(slots_[slot]);
  slots_[slot].bytes = footprint(engine);
  return describe(engine);
}

// A new engine's size is known only once it is made, so room is made again afterwards. Until then
// it takes little memory, since its weights are only mapped and its pages are untouched.
void EngineCache::make_engine(Lock& lock, Slot& slot, const std::stop_token& cancel,
                              std::optional<Engine>& made) {
  make_room(lock, slot, cancel);
  std::size_t bytes = 0;
  unlocked(lock, [&] {
    bytes = footprint(made.emplace(open(slot)));
    registry_.log(LogLevel::info,
                  format_text("router: loaded {}, {} bytes", quote(slot.name), bytes));
  });
  slot.bytes = bytes;
  make_room(lock, slot, cancel);
}

// Unloads idle or least recently used engines until `newcomer` fits. Throws `cancelled` if every
// request for it is cancelled meanwhile.
void EngineCache::make_room(Lock& lock, const Slot& newcomer, const std::stop_token& cancel) {
  while (budget_ && newcomer.bytes > *budget_ - used_) {
    const auto age = [](const Slot& slot) {
      return std::pair(slot.resident->users, slot.last_use);
    };
    Slot* oldest = nullptr;
    for (Slot& slot : slots_) {
      const bool loaded = slot.load && slot.resident && slot.resident->engine;
      if (loaded && (oldest == nullptr || age(slot) < age(*oldest))) oldest = &slot;
    }
    if (oldest == nullptr) return;
    // Make new requests for this engine wait for a new load, or a steady stream of them would keep
    // it loaded for ever.
    const std::shared_ptr<Resident> resident = oldest->resident;
    resident->draining = true;
    changed_.wait(lock, cancel, [&] { return resident->users == 0; });
    changed_.wait(lock, [&] { return resident->users == 0 || newcomer.resident->users == 1; });
    resident->draining = false;
    changed_.notify_all();
    if (resident->users != 0) fail(ErrorCode::cancelled, "cancelled");
    oldest->resident = nullptr;
    used_ -= oldest->bytes;
    ++unloads_;
    unlocked(lock, [&] {
      resident->engine.reset();
      registry_.log(LogLevel::info, format_text("router: unloaded {}", quote(oldest->name)));
    });
  }
}

std::optional<EndpointInfo> EngineCache::info(std::size_t slot) const {
  const Lock lock(mutex_);
  const auto& resident = slots_[slot].resident;
  if (!resident || !resident->engine || resident->draining) return std::nullopt;
  return describe(*resident->engine);
}

std::optional<Engine> EngineCache::engine(std::size_t slot) const {
  const Lock lock(mutex_);
  return slots_[slot].resident ? slots_[slot].resident->engine : std::nullopt;
}

void EngineCache::count(RouterStats& stats) const {
  const Lock lock(mutex_);
  stats.loads = loads_;
  stats.unloads = unloads_;
  stats.memory = used_;
}

}  // namespace drywood::router
