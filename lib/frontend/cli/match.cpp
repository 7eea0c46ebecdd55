// Checks texts against constraints, token by token as generation would. It needs no weights.
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>

#include "console.hpp"
#include "declaration.hpp"
#include "drywood/constraint.hpp"
#include "files.hpp"
#include "json.hpp"
#include "models.hpp"
#include "shared_flags.hpp"

namespace drywood::cli {
namespace {

float microseconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<float, std::micro>(std::chrono::steady_clock::now() - start).count();
}

std::vector<std::string> strings_of(const Json& list) {
  std::vector<std::string> strings;
  for (const Json& item : list.items()) strings.push_back(item.string());
  return strings;
}

Constraint read_case_constraint(const Json& fields, std::string_view line) {
  std::vector<Constraint> given;
  // The schema is passed on as it was written, with its order of keys and its exact numbers.
  if (fields.find("schema")) {
    given.push_back(Constraint::json_schema(std::string(member_text(line, "schema"))));
  }
  if (const auto text = fields.find("regex")) given.push_back(Constraint::regex(text->string()));
  if (const auto text = fields.find("grammar"))
    given.push_back(Constraint::grammar(text->string()));
  if (const auto list = fields.find("choices"))
    given.push_back(Constraint::choice(strings_of(*list)));
  if (given.size() != 1) fields.reject("expected one of schema, regex, grammar and choices");
  return given[0];
}

class CaseChecker {
 public:
  explicit CaseChecker(Tokenizer tokenizer)
      : tokenizer_(std::move(tokenizer)), mask_((tokenizer_.size() + 63) / 64) {
    // The first matcher indexes the vocabulary, which is no part of any case's time.
    need(Matcher::create(tokenizer_, {}));
  }

  void check(std::string_view line, const std::string& origin, bool as_json) {
    const Json fields = Json::parse(line, origin);
    const Constraint constraint = read_case_constraint(fields, line);
    const std::vector<std::string> texts = strings_of(fields.at("texts"));
    const auto start = std::chrono::steady_clock::now();
    Result<Matcher> matcher = Matcher::create(tokenizer_, constraint);
    const float compile_us = microseconds_since(start);
    if (!matcher) fields.reject(matcher.error().message);

    mask_us_.clear();
    std::vector<bool> accepted;
    for (const std::string& text : texts) {
      const std::optional<std::string> refusal = follow(*matcher, text, fields);
      accepted.push_back(!refusal);
      if (as_json) continue;
      print(
          fmt::format("{}, text {}: {}\n", origin, accepted.size(), refusal.value_or("accepted")));
    }
    if (!as_json) return;
    print(fmt::format(R"({{"accepted": [{}], "compile_us": {:.2f}, "mask_us": [{:.2f}]}})"
                      "\n",
                      fmt::join(accepted.cbegin(), accepted.cend(), ", "), compile_us,
                      fmt::join(mask_us_, ", ")));
  }

 private:
  /// Some tokenizers put a space before a text, which a reply does not have.
  std::vector<Token> reply_tokens(const std::string& text) const {
    std::vector<Token> tokens = need(tokenizer_.encode(text));
    if (need(tokenizer_.decode(tokens, {.continuation = true})) != ' ' + text) return tokens;
    tokens = need(tokenizer_.encode('\n' + text));
    const auto line_break = std::find_if(tokens.begin(), tokens.end(), [&](Token token) {
      return need(tokenizer_.token_bytes(token)).ends_with('\n');
    });
    return {line_break == tokens.end() ? tokens.begin() : line_break + 1, tokens.end()};
  }

  /// Says where the text is refused, if it is. Leaves the matcher as it was.
  std::optional<std::string> follow(Matcher& matcher, const std::string& text, const Json& fields) {
    const std::vector<Token> tokens = reply_tokens(text);
    std::size_t taken = 0;
    for (const Token token : tokens) {
      const auto start = std::chrono::steady_clock::now();
      Status status = matcher.fill_mask(mask_);
      const bool allowed = status && (mask_[token / 64] >> token % 64 & 1) != 0;
      if (allowed) status = matcher.advance(token);
      mask_us_.push_back(microseconds_since(start));
      if (!status) fields.reject(status.error().message);
      if (!allowed) break;
      ++taken;
    }
    const bool complete = matcher.is_complete();
    need(matcher.roll_back(taken));
    if (taken == tokens.size()) {
      return complete ? std::nullopt : std::optional<std::string>("refused, since it ends early");
    }
    const auto shown = [&](std::size_t begin, std::size_t end) {
      return need(tokenizer_.decode({&tokens[begin], end - begin}, {.continuation = true}));
    };
    constexpr std::size_t context_tokens = 12;
    return fmt::format("refused at token {}: {:?} after {:?}", taken + 1, shown(taken, taken + 1),
                       shown(taken - std::min(taken, context_tokens), taken));
  }

  Tokenizer tokenizer_;
  std::vector<std::uint64_t> mask_;
  std::vector<float> mask_us_;
};

void match_command(const Options& options) {
  CaseChecker checker(open_tokenizer(locate_model(options.model, Parts::text)));
  const std::string text = read_lines(options.requests.empty() ? "-" : options.requests);
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (trimmed(line).empty()) continue;
    try {
      checker.check(line, fmt::format("line {}", number), options.json);
    } catch (const Failure& problem) {
      Record().add("error", problem.what()).print(options.json);
    }
  }
}

}  // namespace

void declare_match(CLI::App& program, Options& options) {
  Declaration command(program, options, "match", "Check texts against a schema, regex or grammar",
                      R"(echo '{"regex": "[0-9]+", "texts": ["42"]}' | drywood match smollm2.dw)",
                      match_command);
  command.operand("MODEL", options.model, model_help);
  command.text("CASES", "", options.requests, "One JSON object a line (default: stdin)");
}

}  // namespace drywood::cli
