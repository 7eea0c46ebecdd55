#include "router/simulation.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "router/balancer.hpp"
#include "support/random.hpp"

namespace drywood::test {
namespace {

constexpr std::size_t fleet_size = 100;
constexpr std::size_t user_count = 400;
constexpr std::size_t turns_each = 12;
constexpr std::size_t batch_places = 8;
constexpr std::size_t chunk_tokens = 128;
constexpr std::size_t replica_cache_tokens = 16384;
constexpr std::size_t system_tokens = 200;
constexpr std::size_t system_prompts = 4;
constexpr std::size_t bytes_a_token = 3;  // Not what the router assumes at first.
constexpr Time weights_time = 20;         // Of any step, on an average replica.
constexpr Time row_time = 2;
constexpr Time report_interval = 2000;

struct SimUser {
  Random random;
  std::size_t turns_left = turns_each;
  std::size_t chat_turns_left = 0;
  std::size_t chat = 0;
  std::size_t system = 0;
  std::size_t tokens = 0;  // Of the chat, after its system prompt.
  Request request{};

  // Of the turn in flight.
  router::Assignment assignment{};
  std::size_t unread = 0;
  std::size_t unwritten = 0;
  Completion reply{};
};

struct SimReplica {
  double slowness = 1;
  bool hot = false;
  bool stepping = false;
  std::deque<SimUser*> queue;
  std::vector<SimUser*> running;
  std::vector<bool> has_system = std::vector<bool>(system_prompts);
  std::deque<std::pair<std::size_t, std::size_t>> cache;  // Chat and tokens; the oldest first.
  // The step that is under way.
  SimUser* reader = nullptr;
  std::size_t chunk = 0;
  std::size_t rounds = 0;

  std::size_t take_cached(std::size_t chat) {
    const auto entry = std::ranges::find(cache, chat, &decltype(cache)::value_type::first);
    if (entry == cache.end()) return 0;
    const std::size_t tokens = entry->second;
    cache.erase(entry);
    return tokens;
  }

  void keep(std::size_t chat, std::size_t tokens) {
    cache.emplace_back(chat, tokens);
    std::size_t held = 0;
    for (const auto& entry : cache) held += entry.second;
    for (; held > replica_cache_tokens; cache.pop_front()) held -= cache.front().second;
  }
};

std::string text_of(std::size_t mark, std::size_t tokens) {
  std::string text = std::to_string(mark);
  text.resize(tokens * bytes_a_token, '.');
  return text;
}

class Simulation {
 public:
  Simulation(Policy policy, std::uint64_t seed) : policy_(policy) {
    Random random(seed);
    for (SimReplica& replica : replicas_) {
      replica.hot = random.below(10) == 0;
      replica.slowness = (1 + 0.25 * random.real()) * (replica.hot ? 1.5 : 1);
    }
    for (std::size_t i = 0; i < user_count; ++i) {
      users_.push_back({Random(random.below(1U << 30))});
      think(users_.back());
    }
  }

  Simulated run() {
    for (Time next_report = 0; !events_.empty(); events_.erase(events_.begin())) {
      now_ = events_.begin()->first;
      if (now_ >= next_report) {
        report();
        next_report = now_ + report_interval;
      }
      const auto [user, replica] = events_.begin()->second;
      user != nullptr ? speak(*user) : end_step(*replica);
    }
    std::ranges::sort(waits_);
    return {prefill_tokens_, waits_[waits_.size() / 2], waits_[waits_.size() * 99 / 100]};
  }

 private:
  void report() {
    for (std::size_t i = 0; i < fleet_size; ++i) {
      balancer_.report(i, {.running = replicas_[i].running.size(),
                           .queued = replicas_[i].queue.size(),
                           .max_running = batch_places,
                           .cache_tokens = replica_cache_tokens,
                           .heat = replicas_[i].hot ? 1.0 : 0.0});
    }
  }

  void think(SimUser& user) {
    if (user.turns_left-- == 0) return;
    events_.insert({now_ + 1000 + double(user.random.below(28'000)), {&user, nullptr}});
  }

  router::Assignment choose(const Request& request) {
    if (policy_ == Policy::balancer) {
      return balancer_.choose(router::PromptHashes(request), all_, now_)
          .value_or(router::Assignment());
    }
    const auto load = [&](std::size_t i) {
      return replicas_[i].running.size() + replicas_[i].queue.size();
    };
    std::size_t best = turn_++ % fleet_size;
    for (std::size_t i = 0; policy_ == Policy::least_loaded && i < fleet_size; ++i) {
      if (load(i) < load(best)) best = i;
    }
    return {.replica = best, .sent = now_};
  }

  void speak(SimUser& user) {
    if (user.chat_turns_left == 0) {
      user.chat_turns_left = 2 + user.random.below(11);
      user.chat = ++chats_;
      user.system = user.random.below(system_prompts);
      user.tokens = 0;
      user.request.messages = {{"system", text_of(user.system, system_tokens)}};
    }
    --user.chat_turns_left;
    const std::size_t said = 20 + user.random.below(120);
    user.tokens += said;
    user.request.messages.push_back({"user", text_of(user.chat, said)});
    user.unwritten = 20 + user.random.below(160);
    user.reply = {.text = text_of(0, user.unwritten), .prompt_tokens = system_tokens + user.tokens};
    user.assignment = choose(user.request);
    SimReplica& replica = replicas_[user.assignment.replica];
    replica.queue.push_back(&user);
    if (!replica.stepping) start_step(replica);
  }

  // As in an engine, every reply gets a token and the shortest prompt gets a chunk. With no prompt
  // to read, four steps are taken as one.
  void start_step(SimReplica& replica) {
    for (; !replica.queue.empty() && replica.running.size() < batch_places;
         replica.queue.pop_front()) {
      SimUser& user = *replica.running.emplace_back(replica.queue.front());
      user.unread = user.tokens - replica.take_cached(user.chat);
      if (!replica.has_system[user.system]) user.unread += system_tokens;
      replica.has_system[user.system] = true;
      prefill_tokens_ += user.unread;
    }
    replica.stepping = !replica.running.empty();
    if (!replica.stepping) return;
    replica.reader = nullptr;
    for (SimUser* user : replica.running) {
      const bool shorter = replica.reader == nullptr || user->unread < replica.reader->unread;
      if (user->unread != 0 && shorter) replica.reader = user;
    }
    replica.chunk = replica.reader != nullptr ? std::min(replica.reader->unread, chunk_tokens) : 0;
    replica.rounds = replica.reader != nullptr ? 1 : 4;
    const Time step = weights_time + row_time * double(replica.running.size() + replica.chunk);
    events_.insert({now_ + step * double(replica.rounds) * replica.slowness, {nullptr, &replica}});
  }

  void end_step(SimReplica& replica) {
    for (SimUser* user : replica.running) {
      if (user->unread == 0) user->unwritten -= std::min(user->unwritten, replica.rounds);
      if (user->unwritten == 0) finish(replica, *user);
    }
    std::erase_if(replica.running, [](const SimUser* user) { return user->unwritten == 0; });
    if (replica.reader != nullptr) {
      replica.reader->unread -= replica.chunk;
      if (replica.reader->unread == 0) first_token(*replica.reader);
    }
    start_step(replica);
  }

  void first_token(SimUser& user) {
    waits_.push_back(now_ - user.assignment.sent);
    if (policy_ == Policy::balancer) balancer_.first_text(user.assignment, now_);
  }

  void finish(SimReplica& replica, SimUser& user) {
    if (policy_ == Policy::balancer) {
      balancer_.remember(user.assignment.replica, router::PromptHashes(user.request), user.reply,
                         now_);
      balancer_.end(user.assignment, router::AttemptResult::answered, now_);
    }
    user.tokens += user.reply.text.size() / bytes_a_token;
    user.request.messages.push_back({"assistant", user.reply.text});
    replica.keep(user.chat, user.tokens);
    think(user);
  }

  const Policy policy_;
  router::Balancer balancer_{fleet_size, {3, 1000}};
  const std::vector<bool> all_ = std::vector<bool>(fleet_size, true);
  std::vector<SimReplica> replicas_{fleet_size};
  std::deque<SimUser> users_;
  std::multimap<Time, std::pair<SimUser*, SimReplica*>> events_;
  Time now_ = 0;
  std::size_t turn_ = 0;
  std::size_t chats_ = 0;
  std::size_t prefill_tokens_ = 0;
  std::vector<Time> waits_;
};

}  // namespace

Simulated simulate(Policy policy, std::uint64_t seed) { return Simulation(policy, seed).run(); }

}  // namespace drywood::test
