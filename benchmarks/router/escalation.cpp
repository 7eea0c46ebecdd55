#include <ctime>
#include <iostream>

#include "base/error.hpp"
#include "drywood/router.hpp"
#include "runs.hpp"
#include "support/random.hpp"

namespace drywood::bench {
namespace {

constexpr std::size_t answer_tokens = 12;
constexpr std::size_t random_draws = 10'000;

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// One way of routing. Its name is its tenant, so it reuses no page that another has paid for.
struct Trial {
  std::string name;
  Router router;
  RequestClass request_class;
  std::vector<int> marks{};  // 1 for each right answer, and 0 for each wrong one.
  int right = 0;
  std::size_t escalated = 0;
  double seconds = 0;

  void ask(const Question& question) {
    const Request request{.prompt = question.prompt(),
                          .options = {.max_tokens = answer_tokens,
                                      .sampling = {.temperature = 0.0F},
                                      .stop = {"\n"},
                                      .tenant = name}};
    const double start = cpu_seconds();
    const Completion reply = router.submit(request, {.request_class = request_class}).wait();
    seconds += cpu_seconds() - start;
    unwrap(reply.status);
    right += marks.emplace_back(question.accepts(reply.text) ? 1 : 0);
    if (reply.route.model == "large") ++escalated;
  }
};

/// The share of random choices of as many questions for the large model that do at least as well.
double luck(const Trial& trial, const Trial& small, const Trial& large) {
  std::vector<int> gains;
  for (std::size_t i = 0; i < small.marks.size(); ++i) {
    gains.push_back(large.marks[i] - small.marks[i]);
  }
  test::Random random(1);
  double as_good = 0;
  for (std::size_t draw = 0; draw < random_draws; ++draw) {
    int right = small.right;
    for (std::size_t i = 0; i < trial.escalated; ++i) {
      std::swap(gains[i], gains[i + random.below(gains.size() - i)]);
      right += gains[i];
    }
    if (right >= trial.right) ++as_good;
  }
  return as_good / random_draws;
}

// Routing at random asks only one model, so its expected figures lie between the two models' own.
void print(const Trial& trial, const Trial& small, const Trial& large) {
  const auto count = static_cast<double>(trial.marks.size());
  const double share = static_cast<double>(trial.escalated) / count;
  const auto accuracy_at = [&](double part) {
    return 100 * (small.right + part * (large.right - small.right)) / count;
  };
  const double extra_seconds = large.seconds - small.seconds;
  std::cout << format_text("| {} | {:.1f}% | {:.1f}% | {:.1f} |", trial.name, 100 * share,
                           100 * trial.right / count, trial.seconds);
  if (trial.request_class != RequestClass::automatic) {
    std::cout << " | | | |\n";
    return;
  }
  std::cout << format_text(" {:.1f}% | {:.1f} | {:.2f}% | {:.1f}% |\n", accuracy_at(share),
                           small.seconds + share * extra_seconds, 100 * luck(trial, small, large),
                           accuracy_at((trial.seconds - small.seconds) / extra_seconds));
}

}  // namespace

void escalate(const Model& small, const Model& large, const std::vector<Question>& questions) {
  const auto endpoint = [](const char* name, const Model& model) {
    return EndpointOptions{.model = name, .engine = unwrap(Engine::create(model, {.threads = 1}))};
  };
  RouterOptions options{.endpoints = {endpoint("large", large), endpoint("small", small)},
                        .small_model = "small"};
  std::vector<Trial> trials;
  trials.push_back({"non-core", unwrap(Router::create(options)), RequestClass::non_core});
  for (const double target : {0.1, 0.3, 0.5, 0.7}) {
    options.escalated_share = target;
    trials.push_back({format_text("auto, {:.0f}%", 100 * target), unwrap(Router::create(options)),
                      RequestClass::automatic});
  }
  trials.push_back({"core", unwrap(Router::create(options)), RequestClass::core});

  // They take turns at each question, so a change in the machine's speed touches all alike.
  for (const Question& question : questions) {
    for (Trial& trial : trials) trial.ask(question);
  }
  std::cout << "| Class, target | To the large model | Right | CPU seconds "
               "| At random, same share: right | CPU seconds | Draws as good "
               "| At random, same CPU: right |\n|---|---|---|---|---|---|---|---|\n";
  for (const Trial& trial : trials) print(trial, trials.front(), trials.back());
}

}  // namespace drywood::bench
