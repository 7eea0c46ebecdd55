#include <algorithm>
#include <array>
#include <iostream>

#include "base/error.hpp"
#include "drywood/router.hpp"
#include "runs.hpp"
#include "support/random.hpp"

namespace drywood::bench {
namespace {

constexpr std::size_t chat_count = 8;
constexpr std::size_t chat_turns = 8;
constexpr std::size_t chats_at_once = 4;
constexpr std::size_t questions_a_turn = 3;
constexpr std::size_t reply_tokens = 48;

using Submit = std::function<Reply(Request)>;

/// In each round every chat has a turn, in a seeded order. Returns all that the model said.
std::string talk(std::uint64_t seed, const Submit& submit) {
  test::Random random(seed);
  const std::vector<Question> questions = make_questions(300, false);
  std::vector<std::vector<Message>> chats(chat_count, {{"system", "You are a patient teacher."}});
  std::string said;
  for (std::size_t first = 0; first < chat_count * chat_turns; first += chats_at_once) {
    for (std::size_t i = chat_count; first % chat_count == 0 && i > 1; --i) {
      chats[i - 1].swap(chats[random.below(i)]);
    }
    const auto speakers = std::span(chats).subspan(first % chat_count, chats_at_once);
    std::vector<Reply> replies;
    for (std::vector<Message>& chat : speakers) {
      std::string words = "Explain these to me.";
      for (std::size_t i = 0; i < questions_a_turn; ++i) {
        words += ' ' + questions[random.below(questions.size())].text;
      }
      chat.push_back({"user", words});
      replies.push_back(
          submit({.messages = chat,
                  .options = {.max_tokens = reply_tokens, .sampling = {.temperature = 0.0F}}}));
    }
    for (std::size_t i = 0; i < replies.size(); ++i) {
      const Completion& reply = replies[i].wait();
      unwrap(reply.status);
      speakers[i].push_back({"assistant", reply.text});
      said += reply.text;
    }
  }
  return said;
}

struct Replicas {
  explicit Replicas(const Model& model)
      : engines{unwrap(Engine::create(model, {.threads = 1})),
                unwrap(Engine::create(model, {.threads = 1}))} {}

  std::uint64_t prefill_tokens() const {
    return engines[0].stats().prefill_tokens + engines[1].stats().prefill_tokens;
  }

  std::array<Engine, 2> engines;
};

}  // namespace

void hold_chats(const Model& model) {
  std::cout
      << "| Seed | Prefill tokens, round-robin | Router | Share | Requests of each replica |\n"
         "|---|---|---|---|---|\n";
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    Replicas turns(model);
    std::size_t turn = 0;
    const std::string said = talk(seed, [&](Request request) {
      return turns.engines[turn++ % 2].submit(std::move(request));
    });

    const Replicas routed(model);
    Router router =
        unwrap(Router::create({.endpoints = {{.model = "m", .engine = routed.engines[0]},
                                             {.model = "m", .engine = routed.engines[1]}}}));
    if (talk(seed, [&](Request request) { return router.submit(std::move(request)); }) != said) {
      fail(ErrorCode::internal, "the routed chats went otherwise than those that took turns");
    }
    std::cout << format_text("| {} | {} | {} | {:.1f}% | {}, {} |\n", seed, turns.prefill_tokens(),
                             routed.prefill_tokens(),
                             100 * double(routed.prefill_tokens()) / double(turns.prefill_tokens()),
                             routed.engines[0].stats().finished, routed.engines[1].stats().finished)
              << std::flush;
  }
}

}  // namespace drywood::bench
