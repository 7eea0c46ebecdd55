// Calibration text that the model writes itself, so that no corpus has to ship.
#include <algorithm>
#include <array>
#include <random>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/thread_pool.hpp"
#include "drywood/runner.hpp"
#include "quantize/calibration_text.hpp"

namespace drywood {
namespace {

/// The template's tokens up to where the user's first words go. Empty without a usable template.
std::vector<Token> chat_opening(const Model& model) {
  const Result<ChatTemplate> chat = model.chat_template();
  if (!chat) return {};
  const auto encode = [&](const char* words) {
    const std::array messages{Message{"user", words}};
    Result<std::vector<Token>> tokens =
        chat->encode(model.tokenizer(), messages, timeless_rendering());
    return tokens ? *std::move(tokens) : std::vector<Token>();
  };
  std::vector<Token> tokens = encode("A");
  const std::vector<Token> other = encode("7");
  tokens.erase(std::mismatch(tokens.begin(), tokens.end(), other.begin(), other.end()).first,
               tokens.end());
  return tokens;
}

/// One sequence while it is written. When a text ends, another begins.
class Author {
 public:
  Author(const Model& model, std::size_t number, std::span<const Token> chat, Sequence sequence)
      : model_(model),
        random_(number),
        chats_(number % 4 == 3 && !chat.empty()),
        sampler_(unwrap(
            Sampler::create(model.info().vocabulary, {.temperature = 1.0F, .seed = number}))),
        sequence_(std::move(sequence)) {
    if (chats_) {
      planned_.assign(chat.begin(), chat.end());
    } else {
      plan_text();
    }
  }

  /// The token that the model reads next.
  ForwardItem item() { return {&sequence_, {&planned_[sequence_.size()], 1}, 1}; }

  void choose(std::span<const float> logits) {
    if (planned_.size() > sequence_.size()) return;
    const Token token = unwrap(sampler_.sample(logits, planned_));
    planned_.push_back(token);
    if (!chats_ && is_control(token)) plan_text();
  }

  std::vector<Token> first_tokens(std::size_t count) const {
    return {planned_.data(), planned_.data() + count};
  }

 private:
  bool is_control(Token token) const {
    return unwrap(model_.tokenizer().decode({&token, 1}, {.continuation = true})).empty();
  }

  void plan_text() {
    if (const auto opening = opening_token(model_.tokenizer())) planned_.push_back(*opening);
    const std::size_t tokens = std::min(model_.tokenizer().size(), model_.info().vocabulary);
    planned_.push_back(static_cast<Token>(random_() % tokens));
  }

  const Model& model_;
  std::mt19937_64 random_;
  bool chats_;
  Sampler sampler_;
  Sequence sequence_;
  std::vector<Token> planned_;
};

}  // namespace

Sequences sample_sequences(const Model& model, std::size_t first, std::size_t count,
                           const std::shared_ptr<Executor>& executor, const ProgressMeter& meter) {
  constexpr std::size_t page_budget = std::size_t{1} << 30;
  const ModelInfo& info = model.info();
  const std::size_t length = calibration_length(Access::impl(model)->description);
  const KvCacheInfo one = unwrap(KvCache::create(model, {.context = length})).info();
  const std::size_t sequence_bytes = one.pages * one.page_bytes;
  const std::size_t most = std::clamp<std::size_t>(page_budget / sequence_bytes, 1, 48);
  const std::size_t batch = ceil_div(count, std::max<std::size_t>(ceil_div(count, most), 1));
  std::vector<Token> chat = chat_opening(model);
  if (chat.size() > length / 2) chat.clear();
  Runner runner = unwrap(Runner::create(model, {unwrap(make_backend({.executor = executor}))}));
  std::vector<float> logits(batch * info.vocabulary);

  Sequences all;
  while (all.size() < count) {
    const std::size_t size = std::min(batch, count - all.size());
    KvCache cache = unwrap(KvCache::create(model, {size * sequence_bytes, length}));
    std::vector<Author> authors;
    authors.reserve(size);
    for (std::size_t i = 0; i < size; ++i) {
      authors.emplace_back(model, first + all.size() + i, chat, unwrap(cache.sequence()));
    }
    std::vector<ForwardItem> items(size);
    for (std::size_t written = 1; written < length; ++written) {
      for (std::size_t i = 0; i < size; ++i) items[i] = authors[i].item();
      unwrap(runner.forward(items, logits));
      parallel_try(*executor, size, [&](std::size_t i, std::size_t) {
        authors[i].choose(std::span(logits).subspan(i * info.vocabulary, info.vocabulary));
      });
      meter.report("writing text", all.size() * length + size * (written + 1), count * length);
    }
    for (const Author& author : authors) all.push_back(author.first_tokens(length));
  }
  return all;
}

CalibrationText sample_calibration_text(const Model& model, std::size_t fitting,
                                        const std::shared_ptr<Executor>& executor,
                                        const ProgressMeter& meter) {
  const auto held = static_cast<std::ptrdiff_t>(held_out_count(fitting));
  const Sequences all =
      sample_sequences(model, 0, held_out_count(fitting) + fitting, executor, meter);
  return {{all.begin() + held, all.end()}, {all.begin(), all.begin() + held}};
}

}  // namespace drywood
