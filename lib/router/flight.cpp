#include "router/flight.hpp"

#include <type_traits>
#include <utility>

#include "base/error.hpp"

namespace drywood::router {
namespace {

// Every replica must draw the same tokens. 31 bits pass through any server's JSON and integers.
// A greedy request stays unseeded, so that its engine can merge it with those of other clients.
std::optional<std::uint64_t> fixed_seed(const SamplingOptions& sampling) {
  const Sampler checked = unwrap(Sampler::create(1, sampling));
  if (sampling.seed || sampling.temperature == 0.0F) return sampling.seed;
  return checked.options().seed.value_or(0) >> 33;
}

// Writes values so that different ones never give the same bytes. A key is compared in full: with a
// hash, a forged collision would read another tenant's reply.
class KeyWriter {
 public:
  template <class... Values>
  void operator()(const Values&... values) {
    (write(values), ...);
  }
  std::string take() noexcept { return std::move(key_); }

 private:
  template <class T>
  requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void write(T value) { key_.append(reinterpret_cast<const char*>(&value), sizeof value); }
  void write(const std::string& text) {
    write(text.size());
    key_ += text;
  }
  void write(const Message& message) { (*this)(message.role, message.content); }
  void write(std::chrono::system_clock::time_point time) { write(time.time_since_epoch().count()); }
  template <class T>
  void write(const std::optional<T>& value) {
    write(value.has_value());
    if (value) write(*value);
  }
  template <class T>
  void write(const std::vector<T>& values) {
    write(values.size());
    for (const T& value : values) write(value);
  }

  std::string key_;
};

}  // namespace

Flight::Flight(std::shared_ptr<Fleet> fleet, Request request, RouteOptions options, bool may_merge)
    : fleet_(std::move(fleet)),
      request_(std::move(request)),
      options_(std::move(options)),
      model_(fleet_->find_model(options_.model)),
      seed_(fixed_seed(request_.options.sampling)),
      audience_(seed_.value_or(0)) {
  if (fleet_->small_model().value_or(model_) == model_) options_.request_class = RequestClass::core;
  if (options_.request_class != RequestClass::automatic) {
    options_.accept = nullptr;
  } else if (!request_.tokens.empty() || !request_.options.stop_tokens.empty()) {
    fail(ErrorCode::invalid_argument,
         "an automatic request cannot hold token ids, which belong to one model; give text");
  }
  if (may_merge && !options_.accept && repeatable()) key_ = make_key();
  request_.options.sampling.seed = seed_;
  request_.options.cancel = cancel_.get_token();
}

bool Flight::repeatable() const {
  const SamplingOptions& sampling = request_.options.sampling;
  if (sampling.seed) return true;
  if (sampling.temperature) return *sampling.temperature == 0;
  const RequestClass kind = options_.request_class;
  return (kind == RequestClass::non_core || fleet_->greedy(model_)) &&
         (kind == RequestClass::core || fleet_->greedy(fleet_->small_model().value_or(model_)));
}

std::string Flight::make_key() const {
  const GenerateOptions& options = request_.options;
  const SamplingOptions& sampling = options.sampling;
  const RenderOptions& render = request_.render;
  KeyWriter write;
  write(model_, options_.request_class, options_.stream, options.tenant);
  write(request_.prompt, request_.messages, request_.tokens);
  write(render.add_generation_prompt, render.variables, render.now);
  write(options.max_tokens, options.stop, options.stop_tokens, options.ignore_eos, options.logprobs,
        options.stop_on_repetition);
  write(sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
        sampling.repetition_penalty, sampling.seed);
  return write.take();
}

void Flight::run() noexcept {
  auto outcome = guard([&] { return answer(); });
  audience_.finish(outcome ? *std::move(outcome) : Completion{outcome.error()});
  // Here, since it may hold the last router, whose other threads could not wait for themselves.
  options_.accept = nullptr;
}

Completion Flight::answer() {
  const std::size_t small = fleet_->small_model().value_or(model_);
  switch (options_.request_class) {
    case RequestClass::automatic: return answer_automatically(small);
    case RequestClass::non_core: route_.reason = RouteReason::non_core; return ask(small);
    default: return ask(model_);
  }
}

Completion Flight::answer_automatically(std::size_t small) {
  route_.reason = RouteReason::confident;
  Completion first = ask(small, Delivery::none);
  if (!first.status) {
    route_.reason = RouteReason::small_failed;
    return ask(model_);
  }
  route_.confidence = confidence_of(first);
  Route kept = route_;
  first.route = route_;
  const bool rejected = host_rejects(first);
  if (!fleet_->escalates(model_, route_.confidence.value_or(0), rejected)) {
    return keep(std::move(first), kept);
  }

  route_.reason = rejected ? RouteReason::rejected : RouteReason::low_confidence;
  Completion second = ask(model_);
  if (second.status || rejected || audience_.has_text()) return second;
  kept.reason = RouteReason::large_failed;
  kept.attempts = route_.attempts;
  return keep(std::move(first), kept);
}

bool Flight::host_rejects(const Completion& answer) const {
  if (!options_.accept) return false;
  const auto accepted = guard([&] { return options_.accept(answer); });
  if (accepted) return !*accepted;
  fail(ErrorCode::internal, "the accept callback threw {}", quote(accepted.error().message));
}

Completion Flight::keep(Completion answer, const Route& route) {
  audience_.announce(route);
  audience_.release(answer.text);
  if (!request_.options.logprobs) answer.logprobs.clear();
  return answer;
}

Completion Flight::ask(std::size_t model) {
  return ask(model, options_.stream ? Delivery::streamed : Delivery::whole);
}

Completion Flight::ask(std::size_t model, Delivery delivery) {
  Request request = request_;
  // It is held back to be judged by them.
  if (delivery == Delivery::none) request.options.logprobs = true;
  return Errand(*fleet_, model, std::move(request), audience_, delivery, route_).run();
}

}  // namespace drywood::router
