#include "router/residence.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "engine/engine_impl.hpp"
#include "model/model_impl.hpp"

namespace drywood::router {
namespace {

// The most that it takes for weights and pages. A long-lived engine gets there.
std::size_t footprint(const Engine& engine) {
  return Access::impl(engine)->stepper().memory().total;
}

Result<Engine> open_engine(const std::filesystem::path& path, const EngineOptions& options) {
  const auto model = Model::open(path, {.context = options.context});
  return model ? Engine::create(*model, options) : model.error();
}

// The balancer takes a heat of 1 to halve the speed, so a duty counts for what it costs. A rising
// temperature counts before it costs anything.
double heat_of(const HealthStats& health) noexcept {
  constexpr double warm = 60;  // In °C.
  constexpr double hot = 80;   // Where a Raspberry Pi starts to throttle.
  const SensorReading& sensors = health.sensors;
  if (sensors.throttled.value_or(false) || sensors.under_voltage.value_or(false)) return 1;
  const double warmth = (sensors.temperature.value_or(warm) - warm) / (hot - warm);
  return std::clamp(std::max(warmth, 1 / health.duty - 1), 0.0, 1.0);
}

// Runs `body` with the lock released.
template <class Body>
void unlocked(engine::Lock& lock, const Body& body) {
  lock.unlock();
  const Status status = guard(body);
  lock.lock();
  unwrap(status);
}

}  // namespace

EndpointInfo describe(const Engine& engine) {
  const engine::Stepper& stepper = Access::impl(engine)->stepper();
  const ModelInfo& model = engine.model().info();
  const EngineStats stats = engine.stats();
  const std::size_t context = stepper.cache_info().context;
  const std::size_t blocks = stats.pages / stepper.cache().layout.groups.size();
  // The root covers the RoPE table, the KV type, the arithmetic and a backend that is not exact.
  // The context decides where a reply without `max_tokens` ends. A host may have replaced the
  // template that the fingerprint covers.
  const Hash128 chat = hash128(text_bytes(Access::impl(engine.model())->chat.text));
  return {
      .fingerprint = model.fingerprint,
      .settings = format_text("{}-{}-{}", to_hex(stepper.settings().root), context, to_hex(chat)),
      .context = context,
      .greedy = model.sampling.temperature.value_or(0) == 0,
      .running = stats.running,
      .queued = stats.queued,
      .max_running = stepper.settings().max_running,
      .cache_tokens = blocks * stepper.cache_info().page_tokens,
      .heat = heat_of(stats.health)};
}

std::size_t Residence::add(const std::string& name, const EndpointOptions& options) {
  Slot& slot = slots_.emplace_back();
  slot.name = name;
  if (options.engine) {
    slot.stay = std::make_shared<Stay>();
    slot.stay->engine = options.engine;
  } else if (options.load) {
    slot.load = options.load;
  } else {
    slot.load = std::bind_front(open_engine, options.path, options.engine_options);
  }
  return slots_.size() - 1;
}

std::shared_ptr<Engine> Residence::acquire(std::size_t slot, const std::stop_token& cancel) {
  Slot& own = slots_[slot];
  // The claim is made first, so that nothing can fail between counting a user and owning the count.
  struct Claim {
    Residence& residence;
    Slot& slot;
    std::shared_ptr<Stay> stay;
    Claim(Residence& owner, Slot& claimed) : residence(owner), slot(claimed) {}
    ~Claim() {
      if (stay) residence.release(slot, *stay);
    }
  };
  const auto claim = std::make_shared<Claim>(*this, own);

  engine::Lock lock(mutex_);
  if (!changed_.wait(lock, cancel, [&] { return !own.stay || !own.stay->leaving; })) {
    fail(ErrorCode::cancelled, "cancelled");
  }
  const bool first = !own.stay;
  if (first) own.stay = std::make_shared<Stay>();
  claim->stay = own.stay;
  Stay& stay = *claim->stay;
  ++stay.users;
  if (first) load(lock, own, cancel);
  changed_.wait(lock, cancel, [&] { return stay.engine || stay.failure; });
  if (stay.failure) throw Failure(*stay.failure);
  if (!stay.engine) fail(ErrorCode::cancelled, "cancelled");
  return {claim, &*stay.engine};
}

void Residence::release(Slot& slot, Stay& stay) noexcept {
  const engine::Lock lock(mutex_);
  slot.last_use = ++uses_;
  if (--stay.users <= 1) changed_.notify_all();
}

void Residence::load(engine::Lock& lock, Slot& slot, const std::stop_token& cancel) {
  const std::uint64_t turn = turns_given_++;
  changed_.wait(lock, [&] { return !budget_ || turns_taken_ == turn; });
  std::optional<Engine> made;
  const Status status = guard([&] {
    if (cancel.stop_requested() && slot.stay->users == 1) fail(ErrorCode::cancelled, "cancelled");
    make_engine(lock, slot, cancel, made);
    slot.stay->engine.swap(made);
    used_ += slot.bytes;
    ++loads_;
  });
  ++turns_taken_;
  changed_.notify_all();
  if (!status) std::exchange(slot.stay, nullptr)->failure = status.error();
  if (made) unlocked(lock, [&] { made.reset(); });  // Nobody wanted it in the end.
}

Engine Residence::open(const Slot& slot) const {
  Engine engine = unwrap(slot.load());
  if (!Access::impl(engine)) fail(ErrorCode::invalid_argument, "its Engine has been moved from");
  if (budget_ && footprint(engine) > *budget_) {
    const std::size_t pages = Access::impl(engine)->stepper().memory().pages;
    const bool cache_decides = footprint(engine) - pages < *budget_;
    fail(ErrorCode::out_of_memory, "{} needs {} bytes, and the router's memory is {}; raise that{}",
         quote(slot.name), footprint(engine), *budget_, cache_decides ? " or lower kv_memory" : "");
  }
  return engine;
}

EndpointInfo Residence::try_loading(std::size_t slot) {
  const Engine engine = open(slots_[slot]);
  slots_[slot].bytes = footprint(engine);
  return describe(engine);
}

// A new engine's size is known only once it is made. Its weights are mapped and its pages untouched
// by then, so it takes little memory until the others have gone.
void Residence::make_engine(engine::Lock& lock, Slot& slot, const std::stop_token& cancel,
                            std::optional<Engine>& made) {
  make_room(lock, slot, cancel);
  std::size_t bytes = 0;
  unlocked(lock, [&] {
    bytes = footprint(made.emplace(open(slot)));
    hub_.log(LogLevel::info, format_text("router: loaded {}, {} bytes", quote(slot.name), bytes));
  });
  slot.bytes = bytes;
  make_room(lock, slot, cancel);
}

// Gives up once nobody wants `newcomer` any more.
void Residence::make_room(engine::Lock& lock, const Slot& newcomer, const std::stop_token& cancel) {
  while (budget_ && newcomer.bytes > *budget_ - used_) {
    const auto age = [](const Slot& slot) { return std::pair(slot.stay->users, slot.last_use); };
    Slot* oldest = nullptr;
    for (Slot& slot : slots_) {
      const bool loaded = slot.load && slot.stay && slot.stay->engine;
      if (loaded && (oldest == nullptr || age(slot) < age(*oldest))) oldest = &slot;
    }
    if (oldest == nullptr) return;
    // Later requests for it wait for a new load, or a steady stream of them would keep it for ever.
    const std::shared_ptr<Stay> stay = oldest->stay;
    stay->leaving = true;
    changed_.wait(lock, cancel, [&] { return stay->users == 0; });
    changed_.wait(lock, [&] { return stay->users == 0 || newcomer.stay->users == 1; });
    stay->leaving = false;
    changed_.notify_all();
    if (stay->users != 0) fail(ErrorCode::cancelled, "cancelled");
    oldest->stay = nullptr;
    used_ -= oldest->bytes;
    ++unloads_;
    unlocked(lock, [&] {
      stay->engine.reset();
      hub_.log(LogLevel::info, format_text("router: unloaded {}", quote(oldest->name)));
    });
  }
}

std::optional<EndpointInfo> Residence::info(std::size_t slot) const {
  const engine::Lock lock(mutex_);
  const auto& stay = slots_[slot].stay;
  if (!stay || !stay->engine || stay->leaving) return std::nullopt;
  return describe(*stay->engine);
}

std::optional<Engine> Residence::engine(std::size_t slot) const {
  const engine::Lock lock(mutex_);
  return slots_[slot].stay ? slots_[slot].stay->engine : std::nullopt;
}

void Residence::count(RouterStats& stats) const {
  const engine::Lock lock(mutex_);
  stats.loads = loads_;
  stats.unloads = unloads_;
  stats.memory = used_;
}

}  // namespace drywood::router
