#include "profile/sweep.hpp"

#include <bit>
#include <cmath>
#include <tuple>

#include "drywood/runner.hpp"
#include "limits/limits.hpp"

namespace drywood::profile {
namespace {

constexpr std::size_t most_streams = 32;
constexpr std::size_t shortest_context = 128;
constexpr std::size_t prefill_piece = 64;
// In a round, a shape is repeated until it has had this many steps or this much time.
constexpr std::size_t steps_a_round = 3;
constexpr double ms_a_round = 30;

/// By default, enough to go well past the knee.
std::size_t sweep_memory(const Model& model, const EngineOptions& engine) {
  const auto wanted = std::max<std::size_t>(3 * model.info().weight_bytes, std::size_t{256} << 20);
  return engine.kv_memory.value_or(std::min(wanted, limits::spare_memory()));
}

/// A grid of powers of two, and held-out shapes between its points. Memory is counted in tokens.
std::vector<Shape> plan_shapes(const KvCacheInfo& cache, double token_bytes) {
  const std::size_t page_tokens = cache.page_tokens;
  const auto tokens_in = [&](std::size_t pages) {
    return real(pages * cache.page_bytes) / token_bytes;
  };
  const auto state = static_cast<std::size_t>(std::ceil(tokens_in(cache.state_pages)));
  const std::size_t room =
      std::max(static_cast<std::size_t>(tokens_in(cache.pages)), shortest_context + state);
  const std::size_t longest = std::bit_floor(std::min(cache.context, room - state));
  const std::size_t base = std::max(shortest_context, longest / 64);
  std::vector<Shape> shapes{{.prompt = 16, .context = shortest_context},
                            {.prompt = shortest_context, .context = shortest_context}};
  for (std::size_t length = shortest_context; length <= longest;) {
    for (std::size_t streams = 1; streams <= most_streams; streams *= 2) {
      shapes.push_back({.streams = streams, .context = length});
    }
    shapes.push_back({.prompt = prefill_piece, .context = length});
    length = length == longest ? SIZE_MAX : std::min(longest, std::max(2 * length, 4 * base));
  }
  for (const Shape& shape :
       {Shape{1, 0, 3 * longest / 4}, Shape{3, 0, 3 * longest / 16}, Shape{6, 0, 3 * longest / 8},
        Shape{7, 0, 3 * base / 4}, Shape{12, 0, 6 * base}, Shape{24, 0, 3 * base},
        Shape{0, 150, 3 * base}, Shape{0, 45, 3 * longest / 8}, Shape{5, 35, 5 * base},
        Shape{10, 80, 3 * base / 2}}) {
    shapes.push_back({shape.streams, shape.prompt, shape.context, true});
  }
  std::erase_if(shapes, [&](const Shape& shape) {
    const std::size_t pages = (shape.context + page_tokens - 1) / page_tokens;
    return shape.context > longest || shape.sequences() * (pages * page_tokens + state) > room;
  });
  // In this order, a round fills few pages twice.
  std::sort(shapes.begin(), shapes.end(), [](const Shape& a, const Shape& b) {
    return std::tuple(a.context, a.sequences(), a.tokens()) <
           std::tuple(b.context, b.sequences(), b.tokens());
  });
  return shapes;
}

/// Runs steps of any shape, on sequences that share no pages.
class StepRunner {
 public:
  StepRunner(const Model& model, const EngineOptions& engine)
      : filler_(std::make_shared<Filler>(engine.backend)),
        runner_(unwrap(Runner::create(model, {filler_, engine.chunk}))),
        cache_(unwrap(KvCache::create(
            model, {.memory = sweep_memory(model, engine), .type = engine.kv_type}))),
        vocabulary_(model.info().vocabulary),
        logits_(most_streams * vocabulary_) {}

  KvCacheInfo cache() const { return cache_.info(); }

  KvBytes token_bytes() {
    Sequence sequence = unwrap(cache_.sequence());
    return extend(sequence, 1);
  }

  StepCost step(const Shape& shape) {
    while (sequences_.size() < shape.sequences()) sequences_.push_back(unwrap(cache_.sequence()));
    const auto added = [&](std::size_t i) { return i < shape.streams ? 1 : shape.prompt; };
    const auto held = [&](std::size_t i) {
      return i < shape.sequences() ? shape.context - added(i) : 0;
    };
    // The first pass after going back replays recurrent layers, so it must not be the timed one.
    const std::size_t refilled = cache().state_pages != 0 ? 1 : 0;
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      sequences_[i].truncate(held(i) - std::min(held(i), refilled));
    }
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      extend(sequences_[i], held(i) - sequences_[i].size());
    }
    const std::vector<Token> tokens = draw(shape.tokens());
    std::vector<ForwardItem> items;
    for (std::size_t i = 0; i < shape.sequences(); ++i) {
      items.push_back({&sequences_[i], std::span(tokens).subspan(i, added(i)), 1});
    }
    return filler_->measure([&] { unwrap(runner_.forward(items, logits_)); });
  }

 private:
  std::vector<Token> draw(std::size_t count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % vocabulary_);
    return tokens;
  }

  KvBytes extend(Sequence& sequence, std::size_t count) {
    if (count == 0) return {};
    const std::vector<Token> tokens = draw(count);
    const ForwardItem item{&sequence, tokens, 0};
    return filler_->fill([&] { unwrap(runner_.forward({&item, 1}, logits_)); });
  }

  std::shared_ptr<Filler> filler_;
  Runner runner_;
  KvCache cache_;
  std::size_t vocabulary_;
  std::vector<float> logits_;
  std::vector<Sequence> sequences_;
  std::minstd_rand random_;
};

Sample fastest_sample(const Shape& shape, std::vector<StepCost>& steps) {
  std::sort(steps.begin(), steps.end(),
            [](const StepCost& a, const StepCost& b) { return a.ms() < b.ms(); });

  return {shape, steps.front(), steps[steps.size() / 2].ms() / steps.front().ms() - 1};
}

template <class Test>
std::vector<Sample> grid_where(std::vector<Sample> samples, const Test& test) {
  std::erase_if(samples, [&](const Sample& one) { return one.shape.held_out || !test(one.shape); });
  return samples;
}

}  // namespace

std::vector<Sample> Sweep::prefills() const {
  return grid_where(samples, [](const Shape& shape) { return shape.prompt == prefill_piece; });
}

std::vector<Sample> Sweep::decodes(std::size_t streams) const {
  return grid_where(samples, [&](const Shape& shape) { return shape.streams == streams; });
}

std::vector<Sample> Sweep::batches(std::size_t context) const {
  return grid_where(samples, [&](const Shape& s) { return s.streams > 0 && s.context == context; });
}

double Sweep::kv_bytes_a_token() const {
  double sum = 0;
  for (const auto& entry : kv_bytes) sum += entry.second;
  return sum;
}

std::optional<std::size_t> Sweep::knee(std::size_t streams) const {
  double left = weight_bytes() / real(streams);
  double growth = kv_bytes_a_token();
  std::size_t growing = kv_bytes.size();
  for (const auto& [window, bytes] : kv_bytes) {  // Shorter windows fill first.
    if (window == 0) continue;
    if (growth * real(window) >= left) break;
    left -= bytes * real(window);
    growth -= bytes;
    --growing;
  }
  if (growing == 0) return std::nullopt;
  return static_cast<std::size_t>(std::ceil(left / growth));
}

double Sweep::noise() const {
  std::vector<double> spreads(samples.size());
  std::transform(samples.begin(), samples.end(), spreads.begin(), std::mem_fn(&Sample::spread));
  return percentile(spreads, 50).value_or(0);
}

void check_room(const Model& model, const EngineOptions& engine) {
  if (const std::size_t context = model.info().context; context < shortest_context) {
    fail(ErrorCode::invalid_argument, "a profile needs a context of {} tokens, found {}",
         shortest_context, context);
  }
  const KvCacheInfo least =
      unwrap(KvCache::create(model, {.context = shortest_context, .type = engine.kv_type})).info();
  if (const std::size_t bytes = least.pages * least.page_bytes;
      sweep_memory(model, engine) < bytes) {
    fail(ErrorCode::invalid_argument,
         "a profile needs pages for {} tokens. Raise --kv-memory to {}", shortest_context, bytes);
  }
}

Sweep run_sweep(const Model& model, const ProfileOptions& options) {
  StepRunner runner(model, options.engine);
  const KvCacheInfo cache = runner.cache();
  Sweep sweep{.kv_bytes = runner.token_bytes(), .kv_type = cache.type};
  const std::vector<Shape> shapes = plan_shapes(cache, sweep.kv_bytes_a_token());

  // Every round takes all shapes in turn, so that a slow moment of the machine spoils none of them.
  const std::size_t turns = options.rounds * shapes.size();
  std::vector<std::vector<StepCost>> steps(shapes.size());
  const ProgressUpdate progress = options.reporter.start_task("Timing steps");
  progress(0, turns);
  runner.step(shapes.front());  // Pages in the weights and wakes the threads.
  for (std::size_t turn = 0; turn < turns; ++turn) {
    const std::size_t index = turn % shapes.size();
    double spent = 0;
    for (std::size_t count = 0; count < steps_a_round && spent < ms_a_round; ++count) {
      spent += steps[index].emplace_back(runner.step(shapes[index])).ms();
    }
    progress(turn + 1, turns);
  }
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    sweep.samples.push_back(fastest_sample(shapes[i], steps[i]));
  }
  return sweep;
}

}  // namespace drywood::profile
