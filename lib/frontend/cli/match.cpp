// Checks texts against constraints, token by token as generation would. It needs no weights.
#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/strings.hpp"
#include "cli/input.hpp"
#include "cli/models.hpp"
#include "cli/shared_flags.hpp"
#include "drywood/constraint.hpp"

namespace drywood::cli {
namespace {

/// Rounded to two decimals.
double microseconds_since(std::chrono::steady_clock::time_point start) {
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  return std::round(time.count() * 100) / 100;
}

/// The value of an object's last member with this key, as it is written. Empty if there is none.
std::string_view member_text(std::string_view object, std::string_view key) {
  std::string_view found;
  std::size_t depth = 0;
  std::size_t start = 0;
  bool quoted = false;
  bool wanted = false;
  for (std::size_t at = 0; at < object.size(); ++at) {
    const char c = object[at];
    if (c == '"') quoted = !quoted;
    if (c == '\\') ++at;
    if (quoted || std::string_view("[]{},:").find(c) == std::string_view::npos) continue;
    if (c == '[' || c == '{') ++depth;
    if (depth == 1) {
      const std::string_view before = object.substr(start, at - start);
      if (wanted) found = trimmed(before);
      wanted = false;
      if (c == ':') {
        const auto name = guard([&] { return parse_strict_json(before, "key").dump(); });
        wanted = name && *name == Json(key).dump();
      }
      start = at + 1;
    }
    if ((c == ']' || c == '}') && depth > 0) --depth;
  }
  return found;
}

struct MatchCase {
  Constraint constraint;
  std::vector<std::string> texts;
};

MatchCase read_match_case(std::string_view line, const std::string& origin) {
  std::vector<Constraint> given;
  std::string rest(line);
  // The schema is passed on as it was written, since a `Json` would round its numbers and limit its
  // depth. A zero of the same width takes its place, so that messages name the right columns.
  const std::string_view schema = member_text(line, "schema");
  if (!schema.empty() && schema != "null") {
    given.push_back(Constraint::json_schema(std::string(schema)));
    const auto at = static_cast<std::size_t>(schema.data() - line.data());
    rest.replace(at, schema.size(), schema.size(), ' ')[at] = '0';
  }
  constexpr std::size_t most_depth = 1024;
  const Json json = parse_strict_json(rest, origin, most_depth);
  const JsonField fields = JsonField::of_message(json, origin);
  if (const auto text = fields["regex"]) given.push_back(Constraint::regex(text.string()));
  if (const auto text = fields["grammar"]) given.push_back(Constraint::grammar(text.string()));
  if (const auto list = fields["choices"]) {
    given.push_back(Constraint::choice(list.strings_or_none()));
  }
  if (given.size() != 1) fields.reject("expected one of schema, regex, grammar and choices");
  if (!fields["texts"]) fields["texts"].expected("an array");
  return {given[0], fields["texts"].strings_or_none()};
}

class CaseChecker {
 public:
  explicit CaseChecker(Tokenizer tokenizer)
      : tokenizer_(std::move(tokenizer)), mask_((tokenizer_.size() + 63) / 64) {
    // The first matcher indexes the vocabulary, which is no part of any case's time.
    unwrap(Matcher::create(tokenizer_, {}));
  }

  void check(std::string_view line, const std::string& origin, bool as_json) {
    const auto [constraint, texts] = read_match_case(line, origin);
    const auto start = std::chrono::steady_clock::now();
    Result<Matcher> matcher = Matcher::create(tokenizer_, constraint);
    const double compile_us = microseconds_since(start);
    if (!matcher) fail("{}: {}", origin, matcher.error().message);

    mask_us_.clear();
    Json::Array accepted;
    for (const std::string& text : texts) {
      const std::optional<std::string> refusal = follow(*matcher, text, origin);
      accepted.emplace_back(!refusal);
      if (as_json) continue;
      print(
          format_text("{}, text {}: {}\n", origin, accepted.size(), refusal.value_or("accepted")));
    }
    if (!as_json) return;
    print_record(Json()
                     .add("accepted", std::move(accepted))
                     .add("compile_us", compile_us)
                     .add("mask_us", mask_us_),
                 true);
  }

 private:
  /// Some tokenizers put a space before a text, which a reply does not have.
  std::vector<Token> reply_tokens(const std::string& text) const {
    std::vector<Token> tokens = unwrap(tokenizer_.encode(text));
    if (unwrap(tokenizer_.decode(tokens, {.continuation = true})) != ' ' + text) return tokens;
    tokens = unwrap(tokenizer_.encode('\n' + text));
    const auto line_break = std::find_if(tokens.begin(), tokens.end(), [&](Token token) {
      return unwrap(tokenizer_.token_bytes(token)).ends_with('\n');
    });
    return {line_break == tokens.end() ? tokens.begin() : line_break + 1, tokens.end()};
  }

  /// Says where the text is refused, if it is. Leaves the matcher as it was.
  std::optional<std::string> follow(Matcher& matcher, const std::string& text,
                                    const std::string& origin) {
    const std::vector<Token> tokens = reply_tokens(text);
    std::size_t taken = 0;
    for (const Token token : tokens) {
      const auto start = std::chrono::steady_clock::now();
      Status status = matcher.fill_mask(mask_);
      const bool allowed = status && (mask_[token / 64] >> token % 64 & 1) != 0;
      if (allowed) status = matcher.advance(token);
      mask_us_.push_back(microseconds_since(start));
      if (!status) fail("{}: {}", origin, status.error().message);
      if (!allowed) break;
      ++taken;
    }
    const bool complete = matcher.is_complete();
    unwrap(matcher.roll_back(taken));
    if (taken == tokens.size()) {
      return complete ? std::nullopt : std::optional<std::string>("refused, since it ends early");
    }
    const auto shown = [&](std::size_t begin, std::size_t end) {
      return unwrap(tokenizer_.decode({&tokens[begin], end - begin}, {.continuation = true}));
    };
    constexpr std::size_t context_tokens = 12;
    return format_text("refused at token {}: {:?} after {:?}", taken + 1, shown(taken, taken + 1),
                       shown(taken - std::min(taken, context_tokens), taken));
  }

  Tokenizer tokenizer_;
  std::vector<std::uint64_t> mask_;
  std::vector<double> mask_us_;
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
      checker.check(line, format_text("line {}", number), options.json);
    } catch (const Failure& problem) {
      print_record(Json().add("error", problem.what()), options.json);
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
