#include "turn/turn_scanner.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood::turn {
namespace {

// Templates put at most this many line breaks on either side of a marker. They are markup too.
constexpr std::uint8_t max_line_breaks = 2;

constexpr std::uint8_t bit_of(Section section) {
  return static_cast<std::uint8_t>(1U << static_cast<unsigned>(section));
}

/// The added token that the vocabulary spells exactly so, if there is one.
std::optional<Token> find_added(const Tokenizer& tokenizer, std::string_view spelling) {
  const std::optional<Token> token = tokenizer.find(spelling);
  const tables::View& view = detail::TokenizerImpl::of(tokenizer).view;
  const tables::Column& ids = view[tables::added_ids];
  for (std::size_t i = 0; token && i < ids.size(); ++i) {
    if (view.token(ids[i]) == *token) return token;
  }
  return std::nullopt;
}

bool emit(TurnScanner::State& state, Symbol symbol, TurnScanner::Sink& sink) {
  if (state.section != Section::reasoning) state.section = Section::text;
  return sink.put(state.section, symbol);
}

}  // namespace

TurnScanner::TurnScanner(Tokenizer tokenizer, TurnRules rules)
    : tokenizer_(std::move(tokenizer)), rules_(std::move(rules)) {
  if (rules_.reasoning != nullptr) add_reasoning_markers(*rules_.reasoning);
  if (rules_.calls != nullptr) add_call_markers(*rules_.calls);
  std::sort(markup_tokens_.begin(), markup_tokens_.end());
}

void TurnScanner::add_reasoning_markers(const ReasoningSyntax& syntax) {
  using enum Section;
  add_marker(syntax.open, {start, syntax.reopens ? opening : start}, reasoning);
  add_marker(syntax.close, {reasoning}, opening);
  // A model that was not asked to reason may still write the end of its reasoning.
  if (!rules_.constrained && rules_.choice != ToolChoice::required) {
    add_marker(syntax.close, {start}, opening);
    if (!syntax.answer_close.empty()) add_marker(syntax.answer_close, {text}, opening);
  }
  if (rules_.choice == ToolChoice::required) return;
  for (const char* markup : syntax.answer_open) add_marker(markup, {start, opening}, text);
}

void TurnScanner::add_call_markers(const CallSyntax& syntax) {
  using enum Section;
  const bool forbidden = rules_.choice == ToolChoice::none;
  // Some models call without ending their reasoning.
  const Section in_reasoning = syntax.leads || forbidden ? start : reasoning;
  const Section in_text = syntax.leads || rules_.constrained ? start : text;
  // The start of a forbidden call is held back only if it could still become text.
  const auto add_trigger = [&](std::string_view markup, std::initializer_list<Section> from) {
    if (forbidden && (rules_.constrained || !std::ranges::all_of(symbols_of(markup), is_byte)))
      return;
    add_marker(markup, from, calls);
  };
  for (const char* trigger : syntax.triggers)
    add_trigger(trigger, {start, opening, in_reasoning, in_text});
  for (const std::string_view markup : syntax.openings) {
    if (std::any_of(syntax.triggers.begin(), syntax.triggers.end(),
                    [&](const char* trigger) { return markup.starts_with(trigger); })) {
      continue;
    }
    for (const std::string& name : rules_.names)
      add_trigger(std::string(markup) + name + '"', {start, opening});
  }
  for (const Spellings* spellings :
       {&syntax.openings, &syntax.before_arguments, &syntax.separators, &syntax.closings}) {
    for (const char* markup : *spellings) add_tokens(markup);
  }
  add_tokens(syntax.quote);
  add_tokens(result_markup);
}

void TurnScanner::add_marker(std::string_view markup, std::initializer_list<Section> from,
                             Section to) {
  Marker& marker = markers_.emplace_back(Marker{symbols_of(markup), 0, to});
  for (const Section section : from) marker.from |= bit_of(section);
  sections_with_markers_ |= marker.from;
  add_tokens(markup);
  if (is_byte(marker.symbols.back()) && final_bytes_.find(markup.back()) == std::string::npos) {
    final_bytes_ += markup.back();
  }
}

void TurnScanner::add_tokens(std::string_view markup) {
  for (const Symbol symbol : symbols_of(markup)) {
    if (is_byte(symbol) || std::ranges::count(markup_tokens_, token_of(symbol)) != 0) continue;
    markup_tokens_.push_back(token_of(symbol));
  }
}

Symbols TurnScanner::symbols_of(std::string_view markup) const {
  Symbols symbols;
  while (!markup.empty()) {
    const char first = markup.front();
    const std::size_t last = first == '<' ? markup.find('>') : first == '[' ? markup.find(']') : 0;
    const bool is_tag = last != 0 && last != std::string_view::npos;
    const auto token = is_tag ? find_added(tokenizer_, markup.substr(0, last + 1)) : std::nullopt;
    symbols += token ? symbol_of(*token) : static_cast<unsigned char>(first);
    markup.remove_prefix(token ? last + 1 : 1);
  }
  return symbols;
}

bool TurnScanner::is_markup(Token token) const noexcept {
  return std::binary_search(markup_tokens_.begin(), markup_tokens_.end(), token);
}

std::string TurnScanner::text_of(Token token) const {
  if (detail::TokenizerImpl::of(tokenizer_).view.is_special(token)) return {};
  return unwrap(tokenizer_.token_bytes(token));
}

TurnScanner::State TurnScanner::start() const noexcept {
  switch (rules_.start) {
    case TurnStart::reasoning_opened: return {Section::reasoning, max_line_breaks};
    case TurnStart::in_reasoning: return {Section::reasoning};
    case TurnStart::reasoning_closed: return {Section::opening};
    case TurnStart::in_answer: return {Section::text};
    default: return {};
  }
}

bool TurnScanner::read(State& state, Token token, std::string_view bytes, Sink& sink) const {
  if (is_markup(token)) return step(state, symbol_of(token), sink);
  return std::all_of(bytes.begin(), bytes.end(),
                     [&](unsigned char byte) { return step(state, byte, sink); });
}

bool TurnScanner::step(State& state, Symbol symbol, Sink& sink) const {
  if (state.section == Section::calls) return sink.put(Section::calls, symbol);
  if (symbol == '\n' && state.skippable != 0) {
    --state.skippable;
    return true;
  }
  state.skippable = 0;
  const std::uint8_t section = bit_of(state.section);
  if ((sections_with_markers_ & section) == 0) return emit(state, symbol, sink);
  if (symbol == '\n' && state.matched == 0 && state.line_breaks < max_line_breaks) {
    ++state.line_breaks;
    return true;
  }

  const auto held = std::u32string_view(markers_[state.marker].symbols).substr(0, state.matched);
  for (const Marker& marker : markers_) {
    if ((marker.from & section) == 0 || marker.symbols.size() <= held.size() ||
        marker.symbols[held.size()] != symbol || !marker.symbols.starts_with(held)) {
      continue;
    }
    state.marker = static_cast<std::uint16_t>(&marker - markers_.data());
    if (++state.matched < marker.symbols.size()) return true;
    state = {marker.to, marker.to == Section::text ? std::uint8_t{0} : max_line_breaks};
    return marker.to != Section::calls ||
           std::all_of(marker.symbols.begin(), marker.symbols.end(),
                       [&](Symbol own) { return sink.put(Section::calls, own); });
  }
  if (!state.holds()) return emit(state, symbol, sink);
  return release_first(state, sink) && step(state, symbol, sink);
}

// The symbols after the first are read again, since a marker may begin among them.
bool TurnScanner::release_first(State& state, Sink& sink) const {
  const State old = state;
  state = {old.section};
  for (std::size_t i = 0; i < std::size_t{old.line_breaks} + old.matched; ++i) {
    const Symbol symbol =
        i < old.line_breaks ? U'\n' : markers_[old.marker].symbols[i - old.line_breaks];
    if (!(i == 0 ? emit(state, symbol, sink) : step(state, symbol, sink))) return false;
  }
  return true;
}

bool TurnScanner::flush(State& state, Sink& sink) const {
  while (state.holds()) {
    if (!release_first(state, sink)) return false;
  }
  return true;
}

}  // namespace drywood::turn
