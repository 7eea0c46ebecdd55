// Why and where a reply ends, and who may wait in a full queue.
#include "drywood/quantizer.hpp"
#include "engine/fixture.hpp"
#include "sampling/repetition.hpp"
#include "support/files.hpp"
#include "support/random.hpp"

namespace drywood::test {
namespace {

std::string repeated(std::string_view text, std::size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

Completion reply_with(std::string_view script, const GenerateOptions& options) {
  return make_engine({.backend = scripted(script), .own_thread = false})
      .submit(ask("Go", options))
      .wait();
}

TEST_CASE("a reply without a limit ends once it is stuck in a cycle") {
  const std::string loop = "Well: " + repeated("and so on, ", 60) + "<|im_end|>";
  const Completion stuck = reply_with(loop, {});
  unwrap(stuck.status);
  CHECK(stuck.finish == Finish::repetition);
  CHECK(stuck.text == loop.substr(0, 5 + min_cycle_tokens));

  CHECK(reply_with(loop, {.max_tokens = 1000}).finish == Finish::stop);
  CHECK(reply_with(loop, {.stop_on_repetition = false}).finish == Finish::stop);
  CHECK(reply_with(loop, {.max_tokens = 1000, .stop_on_repetition = true}).text == stuck.text);
}

TEST_CASE("tables and lists are no cycles, and a long block must come four times") {
  const auto loops = [](const std::vector<Token>& tokens) {
    for (std::size_t size = 1; size <= tokens.size(); ++size) {
      if (ends_in_cycle(std::span(tokens).first(size))) return size;
    }
    return std::size_t{0};
  };
  std::string list;
  for (int i = 1; i <= 300; ++i) list += "| " + std::to_string(i) + " | yes | yes | 0 |\n";
  CHECK(loops(tokens_of(list)) == 0);
  CHECK(loops(tokens_of("|a|b|\n" + repeated("| 0 | 0 | 0 |\n", 30) + "Done.")) == 0);

  Random random(1);
  for (const std::size_t period : {1, 2, 127, 128, 129, 700, 1024}) {
    const std::vector<Token> block = random.tokens(period, 1000);
    std::vector<Token> tokens{1000, 1001};
    while (tokens.size() < 5000) tokens.insert(tokens.end(), block.begin(), block.end());
    CHECK(loops(tokens) == 2 + std::max<std::size_t>(512, 4 * period));
  }
}

TEST_CASE("a stop string may spell a control token") {
  const std::string_view script = "One<|endoftext|>two\n<|im_start|>user three<|im_end|>";
  CHECK(reply_with(script, {}).text == "Onetwo\nuser three");
  CHECK(reply_with(script, {.stop = {"<|endoftext|>"}}).text == "One");
  CHECK(reply_with(script, {.stop = {"\n<|im_start|>user"}}).text == "Onetwo");
  CHECK(reply_with(script, {.stop = {"<|im_start|>system"}}).text == "Onetwo\nuser three");
  const Completion past_eos = reply_with(script, {.stop = {"<|im_end|>"}, .ignore_eos = true});
  CHECK(past_eos.finish == Finish::stop);
  CHECK(past_eos.text == "Onetwo\nuser three");
}

TEST_CASE("stop strings are limited in their bytes and their number") {
  const std::string half(max_stop_bytes / 2, 'q');
  unwrap(reply_with("a<|im_end|>", {.stop = {half, half}}).status);
  require_error(reply_with("a", {.stop = {half, half, "q"}}).status, ErrorCode::limit_exceeded,
                "16384 bytes");
  require_error(reply_with("a", {.stop = std::vector<std::string>(1025, "q")}).status,
                ErrorCode::limit_exceeded, "1024 strings");
}

TEST_CASE("an engine follows the model's generation settings, and logs those that it does not") {
  const TempDir folder;
  write_tiny_model(folder.path(), {.layers = 1});
  std::vector<std::string> warnings;
  const auto reply_under = [&](const std::string& settings, std::string_view script,
                               const GenerateOptions& options = {}) {
    write_file(folder / "generation_config.json", R"({"eos_token_id": 2, )" + settings + "}");
    unwrap(
        Quantizer({.effort = Effort::fast, .threads = 1}).run(folder.path(), folder / "tiny.dw"));
    const LogSink log = [&](LogLevel level, std::string_view line) {
      if (level == LogLevel::warning) warnings.emplace_back(line);
    };
    return unwrap(Engine::create(unwrap(Model::open(folder / "tiny.dw")),
                                 {.backend = scripted(script),
                                  .own_thread = false,
                                  .log = log,
                                  .speculate = false,
                                  .health = {.audit_share = 0}}))
        .submit(ask("Go", options))
        .wait();
  };
  const std::string_view script = "abcde<|im_end|>";
  CHECK(reply_under(R"("max_new_tokens": 3)", script).text == "abc");
  CHECK(reply_under(R"("max_new_tokens": 3)", script, {.max_tokens = 4}).text == "abcd");
  CHECK(reply_under(R"("max_length": 4)", script).text == "ab");
  CHECK(reply_under(R"("stop_strings": ["cd"])", script).text == "ab");
  CHECK(reply_under(R"("min_new_tokens": 8)", script).tokens.size() == 8);
  const Token b = tokens_of("b")[0];
  const Completion without = reply_under(format_text(R"("suppress_tokens": [{}])", b), script);
  CHECK(without.tokens.size() == 5);
  CHECK(std::ranges::count(without.tokens, b) == 0);
  CHECK(warnings.empty());
  CHECK(reply_under(R"("num_beams": 4)", script).text == "abcde");
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].find("num_beams") != std::string::npos);
}

TEST_CASE("raising the context is offered as a remedy only where the model has more") {
  const auto refusal = [](std::optional<std::size_t> context) {
    return make_engine({.context = context, .own_thread = false})
        .submit(ask(std::string(3000, 'a'), {}))
        .wait()
        .status;
  };
  require_error(refusal(100), ErrorCode::context_full, "raise the context");
  require_error(refusal({}), ErrorCode::context_full, "no longer context");
}

TEST_CASE("a tenant that has filled the queue gives places up to another") {
  Engine engine = make_engine({.max_running = 2, .max_queued = 4, .own_thread = false});
  std::uint64_t seed = 0;
  const auto submit = [&](const char* tenant) {
    GenerateOptions options = sampled(5, ++seed);
    options.tenant = tenant;
    return engine.submit(ask("Go", options));
  };
  std::vector<Reply> replies;
  for (const char* tenant : {"a", "a", "a", "a", "a", "a", "a", "b", "b", "b", "b"}) {
    replies.push_back(submit(tenant));
  }
  std::string outcomes;
  for (Reply& reply : replies) {
    const Status& status = reply.wait().status;
    outcomes += status ? '+' : status.error().code == ErrorCode::busy ? '-' : '?';
  }
  CHECK(outcomes == "+++----+++-");
}

}  // namespace
}  // namespace drywood::test
