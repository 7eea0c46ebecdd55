#include "sampling/reasoning_budget.hpp"

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "turn/turn_scanner.hpp"

namespace drywood {
namespace {

class ReasoningBudget final : public LogitProcessor {
 public:
  explicit ReasoningBudget(const ProcessorSettings& settings)
      : scanner_(*settings.request->turn),
        budget_(settings.request->reasoning_budget),
        prompt_size_(settings.prompt_size),
        steps_{{scanner_.start()}} {
    const ReasoningSyntax& syntax = *scanner_.rules().reasoning;
    const std::string close = std::string(syntax.padding) += syntax.close;
    closing_ = unwrap(scanner_.tokenizer().encode(close, {.parse_special = true}));
  }

  void apply(std::span<float> logits, std::span<const Token> /*context*/) override {
    const std::optional<Token> token = forced();
    if (!token || std::cmp_greater_equal(*token, logits.size())) return;
    std::ranges::fill(logits, -std::numeric_limits<float>::infinity());
    logits[static_cast<std::size_t>(*token)] = 0;
  }

  void advance(std::span<const Token> context, std::size_t /*first*/) override {
    turn::TurnScanner::Sink anything;
    for (std::size_t i = prompt_size_ + steps_.size() - 1; i < context.size(); ++i) {
      Step step = steps_.back();
      const bool reasons = step.state.section == turn::Section::reasoning;
      step.closing = forced() ? step.closing + 1 : 0;
      step.spent += reasons ? 1 : 0;
      scanner_.read(step.state, context[i], scanner_.text_of(context[i]), anything);
      steps_.push_back(step);
    }
  }

  void roll_back(std::size_t size) noexcept override {
    steps_.resize(std::min(steps_.size(), size - std::min(size, prompt_size_) + 1));
  }

  bool allows(Token token) override { return forced().value_or(token) == token; }

 private:
  struct Step {
    turn::TurnScanner::State state{};
    std::size_t spent = 0;
    std::size_t closing = 0;  ///< Tokens of the end marker that have been forced.
  };

  std::optional<Token> forced() const noexcept {
    const Step& step = steps_.back();
    if (step.state.section != turn::Section::reasoning || step.spent < budget_ ||
        step.closing >= closing_.size()) {
      return std::nullopt;
    }
    return closing_[step.closing];
  }

  const turn::TurnScanner& scanner_;
  std::size_t budget_;
  std::size_t prompt_size_;
  std::vector<Token> closing_;
  std::vector<Step> steps_;  // One for each token of the reply, after one for its start.
};

}  // namespace

std::unique_ptr<LogitProcessor> make_reasoning_budget(const ProcessorSettings& settings) {
  return std::make_unique<ReasoningBudget>(settings);
}

}  // namespace drywood
