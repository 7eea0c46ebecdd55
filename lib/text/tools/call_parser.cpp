#include "tools/call_parser.hpp"

#include <algorithm>
#include <bit>

#include "chat/rendering.hpp"
#include "grammar/token_matcher.hpp"
#include "request/fields.hpp"

namespace drywood::tools {
namespace {

constexpr std::size_t max_tools_work = 4 * grammar::max_compile_work;

// A schema allows any further key unless it says otherwise, but a function takes only the arguments
// that it names. So a schema that is a plain list of them is closed, which loses no valid call.
std::string closed_schema(std::string_view source) {
  std::string text(source);
  const Json schema = parse_argument(source, "parameters");
  const Json* const properties = schema.find("properties");
  // A reference to the whole schema could stand under `not`, where closing would loosen it.
  if (properties == nullptr || text.find("\"#\"") != std::string::npos) return text;
  constexpr std::string_view plain_keys[]{"type",        "properties", "required", "title",
                                          "description", "$schema",    "$defs",    "definitions"};
  for (const auto& [key, value] : *schema.get<Json::Object>()) {
    if (std::ranges::count(plain_keys, key) == 0) return text;
    const auto* const required = key == "required" ? value.get<Json::Array>() : nullptr;
    for (std::size_t i = 0; required != nullptr && i < required->size(); ++i) {
      const auto* const name = (*required)[i].get<std::string>();
      if (name == nullptr || properties->find(*name) == nullptr) return text;
    }
  }
  // The text is edited, and not written anew, so that none of its numbers is rounded.
  return text.insert(text.rfind('}'), R"(, "additionalProperties": false)");
}

CallGrammar::Function compile_tool(const Tool& tool, grammar::ConstraintCache& cache) {
  auto schema =
      guard([&] { return cache.get(Constraint::json_schema(closed_schema(schema_of(tool)))); });
  if (!schema) {
    fail(schema.error().code, "tools: the parameters of {}: {}", quote(tool.name),
         schema.error().message);
  }
  const auto& program = std::get<grammar::JsonProgram>((*schema)->form);
  if (program.types[0][static_cast<std::size_t>(grammar::JsonKind::object)].empty()) {
    fail(ErrorCode::invalid_argument, "tools: the parameters of {} allow no object",
         quote(tool.name));
  }
  return {tool.name, *std::move(schema)};
}

}  // namespace

CallGrammar::CallGrammar(std::shared_ptr<const turn::TurnScanner> turn, const CallOptions& options)
    : scanner(std::move(turn)),
      vocabulary(grammar::TokenizerIndex::of(scanner->tokenizer()).vocabulary),
      arguments(*scanner->rules().calls, *scanner),
      first_id(options.first_id) {
  const auto add = [&](std::vector<Symbols>& list, const Spellings& spellings) {
    for (const char* markup : spellings) list.push_back(scanner->symbols_of(markup));
  };
  const CallSyntax& syntax = *scanner->rules().calls;
  add(openings, syntax.openings);
  add(before_arguments, syntax.before_arguments);
  add(after_arguments, syntax.closings);
  closings = after_arguments.size();
  if (options.parallel) add(after_arguments, syntax.separators);

  grammar::ConstraintCache& cache = grammar::TokenizerIndex::of(scanner->tokenizer()).cache;
  std::size_t work = 0;
  for (const Tool& tool : options.tools) {
    if (std::ranges::count(scanner->rules().names, tool.name) == 0) continue;
    work += functions.emplace_back(compile_tool(tool, cache)).schema->work;
    if (work <= max_tools_work) continue;
    fail(ErrorCode::limit_exceeded,
         "tools: the schemas take too much work to compile; offer fewer");
  }
  std::ranges::sort(functions, {}, &Function::name);
}

const std::vector<Symbols>& CallParser::spellings_of(Stage stage) const noexcept {
  if (stage == Stage::opening) return grammar_->openings;
  return stage == Stage::before_arguments ? grammar_->before_arguments : grammar_->after_arguments;
}

// The id is ours, so that the turn is rendered again as it was generated, and ids are distinct.
Symbol CallParser::markup_at(const Cursor& cursor, const Symbols& spelling) const {
  if (spelling[cursor.offset] != U'#') return spelling[cursor.offset];
  return static_cast<Symbol>(grammar_->id_of(cursor.call)[cursor.offset - spelling.find(U'#')]);
}

void CallParser::enter(Cursor& cursor, Stage stage, std::string* out) {
  if (stage == Stage::before_arguments && grammar_->before_arguments[0].empty()) {
    stage = Stage::arguments;
  }
  cursor.stage = stage;
  cursor.spellings = UINT16_MAX;
  cursor.offset = 0;
  if (stage == Stage::name) {
    cursor.first = 0;
    cursor.end = static_cast<std::uint16_t>(grammar_->functions.size());
  } else if (stage == Stage::arguments) {
    const auto& program =
        std::get<grammar::JsonProgram>(grammar_->functions[cursor.first].schema->form);
    cursor.parser = &parsers_
                         .try_emplace({cursor.call, cursor.first}, grammar_->arguments, program,
                                      grammar_->vocabulary, budget_)
                         .first->second;
    cursor.arguments = cursor.parser->start(out);
  }
}

bool CallParser::step(Cursor& cursor, Symbol symbol, std::string* out) {
  if (cursor.stage == Stage::name) return step_name(cursor, symbol, out);
  if (cursor.stage != Stage::arguments) return step_markup(cursor, symbol, out);
  if (!cursor.parser->step(cursor.arguments, symbol, out)) return false;
  if (ArgumentParser::is_complete(cursor.arguments)) enter(cursor, Stage::after_arguments, out);
  return true;
}

bool CallParser::step_markup(Cursor& cursor, Symbol symbol, std::string* out) {
  const std::vector<Symbols>& spellings = spellings_of(cursor.stage);
  const bool after = cursor.stage == Stage::after_arguments;
  std::uint16_t kept = 0;
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    if ((cursor.spellings >> i & 1U) == 0 || cursor.offset >= spellings[i].size() ||
        markup_at(cursor, spellings[i]) != symbol) {
      continue;
    }
    kept |= static_cast<std::uint16_t>(1U << i);
    if (cursor.offset + 1U < spellings[i].size() || (after && i < grammar_->closings)) continue;
    cursor.call += after ? 1 : 0;
    enter(cursor, cursor.stage == Stage::before_arguments ? Stage::arguments : Stage::name, out);
    return true;
  }
  cursor.spellings = kept;
  ++cursor.offset;
  return kept != 0;
}

// No character of a name begins the markup after it, so the longest match is the only one.
bool CallParser::step_name(Cursor& cursor, Symbol symbol, std::string* out) {
  const auto& all = grammar_->functions;
  const auto next_of = [&](const CallGrammar::Function& function) -> std::int64_t {
    const std::string& name = function.name;
    return cursor.offset < name.size() ? static_cast<unsigned char>(name[cursor.offset]) : -1;
  };
  const std::int64_t wanted = symbol;
  const auto limit = all.begin() + cursor.end;
  const auto first =
      std::ranges::lower_bound(all.begin() + cursor.first, limit, wanted, {}, next_of);
  const auto end = std::ranges::upper_bound(first, limit, wanted, {}, next_of);
  if (first != end) {
    cursor.first = static_cast<std::uint16_t>(first - all.begin());
    cursor.end = static_cast<std::uint16_t>(end - all.begin());
    ++cursor.offset;
    return true;
  }
  if (next_of(all[cursor.first]) >= 0) return false;
  enter(cursor, Stage::before_arguments, out);
  return step(cursor, symbol, out);
}

bool CallParser::is_complete(const Cursor& cursor) const noexcept {
  for (std::size_t i = 0; cursor.stage == Stage::after_arguments && i < grammar_->closings; ++i) {
    if ((cursor.spellings >> i & 1U) != 0 && grammar_->after_arguments[i].size() == cursor.offset) {
      return true;
    }
  }
  return false;
}

bool CallParser::is_finished(const Cursor& cursor) const noexcept {
  const auto all = static_cast<std::uint16_t>((1U << grammar_->after_arguments.size()) - 1);
  return is_complete(cursor) && std::has_single_bit<std::uint16_t>(cursor.spellings & all);
}

std::optional<CallParser::Guess> CallParser::guess(const Cursor& cursor) const {
  if (cursor.stage == Stage::arguments) {
    const std::optional<Symbol> symbol = cursor.parser->guess(cursor.arguments);
    return symbol ? std::optional(Guess{*symbol, *cursor.arguments.expected != 0}) : std::nullopt;
  }
  if (cursor.stage == Stage::name) {
    const std::string& first = grammar_->functions[cursor.first].name;
    const std::string& last = grammar_->functions[cursor.end - 1U].name;
    if (cursor.offset < first.size()) {
      if (first[cursor.offset] != last[cursor.offset]) return std::nullopt;
      return Guess{static_cast<unsigned char>(first[cursor.offset]), true};
    }
    if (cursor.end - cursor.first > 1) return std::nullopt;
    const Symbols& markup = grammar_->before_arguments[0];
    return Guess{markup.empty() ? *grammar_->arguments.open : markup[0], true};
  }
  if (is_complete(cursor)) return std::nullopt;
  std::optional<Guess> found;
  const std::vector<Symbols>& spellings = spellings_of(cursor.stage);
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    if ((cursor.spellings >> i & 1U) == 0) continue;
    const Symbol symbol = markup_at(cursor, spellings[i]);
    if (!found) found = Guess{symbol, true};
    found->forced = found->forced && symbol == found->symbol;
  }
  return found;
}

}  // namespace drywood::tools
