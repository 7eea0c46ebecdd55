#include "grammar/json_parser.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <utility>

namespace drywood::grammar {
namespace {

constexpr std::string_view json_keywords = "null true false ";

std::optional<JsonKind> kind_begun_by(std::uint8_t byte) {
  switch (byte) {
    case 'n': return JsonKind::null;
    case 't': return JsonKind::true_value;
    case 'f': return JsonKind::false_value;
    case '"': return JsonKind::string;
    case '[': return JsonKind::array;
    case '{': return JsonKind::object;
    default: return byte == '-' || is_digit(byte) ? std::optional(JsonKind::number) : std::nullopt;
  }
}

/// Where a text is one of a list, what needs no escape must not have one.
/// Otherwise no byte of it would ever be forced.
constexpr std::array<CharRange, 4> always_escapable{
    {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x7F, last_char}}};

bool take_space(JsonParser::Cursor& cursor) { return cursor.spaces++ < max_whitespace; }

}  // namespace

JsonParser::JsonParser(const JsonProgram& program, Budget& budget)
    : program_(program), budget_(budget) {
  threads_.push(start_.thread_top, {});
  start_.options = {0, start_.thread_top};
  replace_frame(start_, {});
}

bool JsonParser::step(Cursor& cursor, std::uint8_t byte) {
  switch (cursor.phase) {
    case Phase::text: return step_text(cursor, byte);
    case Phase::number: return step_number(cursor, byte);
    case Phase::end: return false;
    case Phase::keyword:
      if (static_cast<char>(byte) != json_keywords[cursor.length]) return false;
      if (json_keywords[++cursor.length] == ' ') finish_value(cursor);
      return true;
    default: return is_json_space(byte) ? take_space(cursor) : step_between(cursor, byte);
  }
}

ByteFilter JsonParser::filter(const Cursor& cursor) const noexcept {
  constexpr ByteFilter marks = ByteFilter(json_spaces) | json_marks;
  constexpr ByteFilter value = marks | json_value_starts;
  constexpr ByteFilter number = marks | ByteFilter("0123456789.eE+-");
  if (cursor.phase <= Phase::first_item) return value;
  if (cursor.phase <= Phase::after_value) return marks;
  if (cursor.phase == Phase::number) return number;
  if (cursor.phase != Phase::text || !cursor.reader.between_characters()) {
    return ByteFilter::everything();
  }
  ByteFilter bytes;
  for (const Thread& thread : threads(cursor)) {
    bytes = bytes | program_.texts[thread.text].next_bytes[thread.at];
  }
  return bytes;
}

bool JsonParser::is_complete(Cursor cursor) {
  if (cursor.phase == Phase::number && !finish_number(cursor)) return false;
  return cursor.phase == Phase::end;
}

JsonParser::Cursor JsonParser::branch(Cursor earlier, const Cursor& latest) noexcept {
  earlier.thread_top = latest.thread_top;
  earlier.frame_top = latest.frame_top;
  earlier.char_top = latest.char_top;
  earlier.key_top = latest.key_top;
  return earlier;
}

// `change` returns whether to keep the thread. If nothing changes, nothing is stored.
template <class Change>
bool JsonParser::update_threads(Cursor& cursor, const Change& change) {
  budget_.spend(std::size_t{4} * cursor.threads.size());
  Extent next{cursor.thread_top, cursor.thread_top};
  bool same = true;
  for (std::uint32_t i = cursor.threads.begin; i < cursor.threads.end; ++i) {
    Thread thread = threads_[i];
    const bool kept = change(thread);
    same = same && kept && thread == threads_[i];
    if (kept) threads_.push(next.end, thread);
  }
  if (!same) {
    cursor.threads = next;
    cursor.thread_top = next.end;
  }
  return !next.empty();
}

// Options are kept in order of the type that they want, and threads in order of their own type.
Extent JsonParser::sorted_since(Cursor& cursor, std::uint32_t begin) {
  const std::span<Thread> list = threads_[Extent{begin, cursor.thread_top}];
  if (list.size() > 1) {
    budget_.spend(16 * list.size());
    std::sort(list.begin(), list.end(), [](const Thread& a, const Thread& b) {
      return std::tie(a.wanted, a.type, a.rule, a.state) <
             std::tie(b.wanted, b.type, b.rule, b.state);
    });
    const auto distinct = std::unique(list.begin(), list.end()) - list.begin();
    cursor.thread_top = begin + static_cast<std::uint32_t>(distinct);
  }
  return {begin, cursor.thread_top};
}

void JsonParser::replace_frame(Cursor& cursor, Frame frame) {
  cursor.frame = frames_.push(cursor.frame_top, frame);
}

bool JsonParser::step_between(Cursor& cursor, std::uint8_t byte) {
  cursor.spaces = 0;
  switch (cursor.phase) {
    case Phase::value: return begin_value(cursor, byte);
    case Phase::first_item: return byte == ']' ? close(cursor) : begin_value(cursor, byte);
    case Phase::first_key: return byte == '}' ? close(cursor) : byte == '"' && begin_key(cursor);
    case Phase::key: return byte == '"' && begin_key(cursor);
    case Phase::colon: cursor.phase = Phase::value; return byte == ':';
    default:
      if (byte == ',') return read_comma(cursor);
      return (frame(cursor).is_object ? byte == '}' : byte == ']') && close(cursor);
  }
}

bool JsonParser::begin_value(Cursor& cursor, std::uint8_t byte) {
  const std::optional<JsonKind> kind = kind_begun_by(byte);
  if (!kind) return false;
  const std::uint32_t begin = cursor.thread_top;
  for (std::uint32_t i = cursor.options.begin; i < cursor.options.end; ++i) {
    const std::uint32_t type = threads_[i].wanted;
    if (i > cursor.options.begin && type == threads_[i - 1].wanted) continue;
    for (const std::uint32_t rule : program_.types[type][static_cast<std::size_t>(*kind)]) {
      Thread thread{.type = type, .rule = rule};
      if (kind == JsonKind::string) thread.text = rule;
      if (kind == JsonKind::object) thread.missing = program_.objects[rule].required_count;
      threads_.push(cursor.thread_top, thread);
    }
  }
  cursor.threads = {begin, cursor.thread_top};
  budget_.spend(cursor.options.size() + cursor.threads.size());
  if (cursor.threads.empty()) return false;

  if (kind == JsonKind::string) {
    begin_text(cursor, false);
  } else if (kind == JsonKind::number) {
    cursor.phase = Phase::number;
    cursor.number = {};
    cursor.length = 0;
    return step_number(cursor, byte);
  } else if (kind == JsonKind::array || kind == JsonKind::object) {
    const bool is_object = kind == JsonKind::object;
    replace_frame(cursor, {.parent = cursor.frame,
                           .depth = frame(cursor).depth + 1,
                           .options = cursor.options,
                           .is_object = is_object});
    cursor.phase = is_object ? Phase::first_key : Phase::first_item;
    if (!is_object) offer_items(cursor);
  } else {
    cursor.phase = Phase::keyword;
    cursor.length = static_cast<std::uint32_t>(json_keywords.find(static_cast<char>(byte)) + 1);
  }
  return true;
}

// The cursor's threads are those that accept the value.
void JsonParser::finish_value(Cursor& cursor) {
  cursor.length = 0;
  cursor.phase = frame(cursor).depth == 0 ? Phase::end : Phase::after_value;
  const std::uint32_t begin = cursor.thread_top;
  std::uint32_t accepted = cursor.threads.begin;
  for (std::uint32_t i = cursor.options.begin; i < cursor.options.end; ++i) {
    Thread option = threads_[i];
    const std::uint32_t wanted = std::exchange(option.wanted, 0);
    while (accepted < cursor.threads.end && threads_[accepted].type < wanted) ++accepted;
    if (accepted == cursor.threads.end) break;
    if (threads_[accepted].type == wanted) threads_.push(cursor.thread_top, option);
  }
  budget_.spend(cursor.options.size());
  cursor.threads = sorted_since(cursor, begin);
}

void JsonParser::offer_items(Cursor& cursor) {
  const std::uint32_t begin = cursor.thread_top;
  const std::uint32_t size = frame(cursor).index + 1;
  for (std::uint32_t i = cursor.threads.begin; i < cursor.threads.end; ++i) {
    const Thread thread = threads_[i];
    const ArrayRule& rule = program_.arrays[thread.rule];
    budget_.spend(1 + rule.steps[thread.state].size());
    for (const ValueStep next : rule.steps[thread.state]) {
      if (!rule.lengths.fits(next.outcome, size)) continue;
      threads_.push(cursor.thread_top, {next.type, thread.type, thread.rule, next.outcome});
    }
  }
  cursor.options = sorted_since(cursor, begin);
}

bool JsonParser::read_comma(Cursor& cursor) {
  Frame next = frame(cursor);
  ++next.index;
  if (std::exchange(next.has_key, false)) {
    budget_.spend(std::size_t{4} * next.key.size());
    next.earlier_keys = keys_.with(next.earlier_keys, chars_[next.key], cursor.key_top);
  }
  replace_frame(cursor, next);
  cursor.phase = next.is_object ? Phase::key : Phase::value;
  if (!next.is_object) {
    offer_items(cursor);
    return !cursor.options.empty();
  }
  return update_threads(cursor, [&](const Thread& thread) {
    const ObjectRule& rule = program_.objects[thread.rule];
    return next.index < std::min(rule.max_size, program_.texts[rule.keys].word_counts[0]);
  });
}

bool JsonParser::close(Cursor& cursor) {
  const Frame closed = frame(cursor);
  const std::uint32_t size = cursor.phase == Phase::after_value ? closed.index + 1 : 0;
  const bool accepted = update_threads(cursor, [&](const Thread& thread) {
    if (!closed.is_object) {
      const ArrayRule& rule = program_.arrays[thread.rule];
      return rule.accepting[thread.state] && size >= rule.lengths.min();
    }
    const ObjectRule& rule = program_.objects[thread.rule];
    return thread.missing == 0 && thread.state == rule.all_witnesses && size >= rule.min_size;
  });
  if (!accepted) return false;
  cursor.frame = closed.parent;
  cursor.options = closed.options;
  finish_value(cursor);
  return true;
}

bool JsonParser::begin_key(Cursor& cursor) {
  const std::uint32_t index = frame(cursor).index;
  const bool possible = update_threads(cursor, [&](Thread& thread) {
    const ObjectRule& rule = program_.objects[thread.rule];
    thread.text = rule.keys;
    thread.required_only = rule.max_size - index == thread.missing;
    return index < std::min(rule.max_size, program_.texts[rule.keys].word_counts[0]);
  });
  if (possible) begin_text(cursor, true);
  return possible;
}

void JsonParser::begin_text(Cursor& cursor, bool in_key) {
  const std::span<const Thread> all = threads(cursor);
  cursor.phase = Phase::text;
  cursor.length = 0;
  cursor.in_key = in_key;
  cursor.keeps_text = std::any_of(all.begin(), all.end(), [&](const Thread& thread) {
    return program_.texts[thread.text].unique;
  });
  cursor.same_start = cursor.keeps_text ? frame(cursor).earlier_keys : KeySets::empty;
}

bool JsonParser::may_be_next(const Cursor& cursor, const ObjectRule::Property& property) const {
  const auto start = cursor.phase == Phase::text ? kept_text(cursor) : std::span<const char32_t>();
  budget_.spend(4 + property.key.size());
  return property.key.starts_with(std::u32string_view(start.data(), start.size())) &&
         !keys_.contains(frame(cursor).earlier_keys, property.key);
}

// Whether the thread's text can be completed after `c`, which leads to `target`.
bool JsonParser::can_go_on(const Cursor& cursor, const Thread& thread, char32_t c,
                           State target) const {
  const TextRule& rule = program_.texts[thread.text];
  if (!rule.unique) return rule.lengths.fits(target, cursor.length + 1);
  return rule.word_counts[target] > keys_.count(keys_.child(cursor.same_start, c));
}

bool JsonParser::can_read_any(const Cursor& cursor, const Thread& thread, CharRange chars) const {
  const TextRule& rule = program_.texts[thread.text];
  const auto has_char = [&](CharRange range) {
    if (range.empty()) return false;
    if (thread.required_only) {
      const std::vector<ObjectRule::Property>& all = program_.objects[thread.rule].properties;
      budget_.spend(all.size());
      return std::any_of(all.begin(), all.end(), [&](const ObjectRule::Property& property) {
        return property.required && property.key.size() > cursor.length &&
               property.key[cursor.length] >= range.first &&
               property.key[cursor.length] <= range.last && may_be_next(cursor, property);
      });
    }
    for (const Edge& edge : edges_from(rule.dfa->edges(thread.at), range.first)) {
      const CharRange both = edge.chars.overlap(range);
      if (both.empty()) break;
      // The characters of an edge differ only by the earlier keys, which rule out few of them.
      for (char32_t c = both.first; c <= both.last; c = char_after(c)) {
        budget_.spend(2);
        if (can_go_on(cursor, thread, c, edge.target)) return true;
        if (!rule.unique) break;
      }
    }
    return false;
  };
  if (!cursor.reader.escaped() || rule.word_counts[thread.at] > max_listed_words) {
    return has_char(chars);
  }
  return std::any_of(always_escapable.begin(), always_escapable.end(),
                     [&](CharRange range) { return has_char(range.overlap(chars)); });
}

bool JsonParser::step_text(Cursor& cursor, std::uint8_t byte) {
  const CharReader::Outcome outcome = cursor.reader.read_json(byte);
  if (outcome == CharReader::Outcome::invalid) return false;
  if (outcome == CharReader::Outcome::closing_quote) return finish_text(cursor);
  if (outcome == CharReader::Outcome::unfinished) {
    const std::array<CharRange, 2> possible = cursor.reader.possible();
    const std::span<const Thread> all = threads(cursor);
    budget_.spend(2 * all.size());
    return std::any_of(all.begin(), all.end(), [&](const Thread& thread) {
      return can_read_any(cursor, thread, possible[0]) || can_read_any(cursor, thread, possible[1]);
    });
  }

  return read_char(cursor, cursor.reader.character());
}

bool JsonParser::read_char(Cursor& cursor, char32_t c) {
  const auto follow = [&](const Thread& thread) {
    const State target = program_.texts[thread.text].dfa->next(thread.at, c);
    if (target == no_state) return target;
    const bool is_ordinary = !thread.required_only && !cursor.reader.escaped();
    const bool viable =
        is_ordinary ? can_go_on(cursor, thread, c, target) : can_read_any(cursor, thread, {c, c});
    return viable ? target : no_state;
  };
  // Masks spend most of their time here, and nearly always with one thread.
  if (cursor.threads.size() == 1) {
    const Thread& thread = threads_[cursor.threads.begin];
    const State target = follow(thread);
    if (target == no_state) return false;
    if (target != thread.at) {
      const std::uint32_t moved = threads_.push(cursor.thread_top, thread);
      threads_[moved].at = target;
      cursor.threads = {moved, moved + 1};
    }
  } else if (!update_threads(cursor, [&](Thread& thread) {
               thread.at = follow(thread);
               return thread.at != no_state;
             })) {
    return false;
  }
  ++cursor.length;
  if (cursor.keeps_text) {
    chars_.push(cursor.char_top, c);
    cursor.same_start = keys_.child(cursor.same_start, c);
  }
  return true;
}

bool JsonParser::finish_text(Cursor& cursor) {
  const bool accepted = update_threads(cursor, [&](const Thread& thread) {
    const TextRule& rule = program_.texts[thread.text];
    const Label label = rule.dfa->label(thread.at);
    if (label == 0) return false;
    if (thread.required_only) {
      if (!program_.objects[thread.rule].classes[label - 1].required) return false;
    }
    return rule.unique ? !keys_.is_key(cursor.same_start) : cursor.length >= rule.lengths.min();
  });
  if (!accepted) return false;
  if (cursor.keeps_text) {
    Frame next = frame(cursor);
    next.key = {cursor.char_top - cursor.length, cursor.char_top};
    next.has_key = true;
    replace_frame(cursor, next);
  }
  if (!cursor.in_key) {
    finish_value(cursor);
    return true;
  }

  const std::uint32_t begin = cursor.thread_top;
  for (std::uint32_t i = cursor.threads.begin; i < cursor.threads.end; ++i) {
    const Thread thread = threads_[i];
    const Label label = program_.texts[thread.text].dfa->label(thread.at);
    const ObjectRule::KeyClass& keys = program_.objects[thread.rule].classes[label - 1];
    for (const ValueStep next : keys.steps) {
      threads_.push(cursor.thread_top,
                    {next.type, thread.type, thread.rule, thread.state | next.outcome,
                     thread.missing - (keys.required ? 1 : 0)});
    }
  }
  cursor.options = sorted_since(cursor, begin);
  cursor.phase = Phase::colon;
  return true;
}

bool JsonParser::step_number(Cursor& cursor, std::uint8_t byte) {
  if (!cursor.number.read(byte)) {
    const bool may_follow = is_json_space(byte) || byte == ',' || byte == ']' || byte == '}';
    return may_follow && finish_number(cursor) && step(cursor, byte);
  }
  if (is_digit(byte) && cursor.number.part < NumberSyntax::Part::exponent_mark) {
    chars_.push(cursor.char_top, byte);
    ++cursor.length;
  }
  return update_threads(cursor, [&](const Thread& thread) {
    return program_.numbers[thread.rule].is_viable(cursor.number, kept_text(cursor), budget_);
  });
}

bool JsonParser::finish_number(Cursor& cursor) {
  const bool accepted =
      cursor.number.is_complete() && update_threads(cursor, [&](const Thread& thread) {
        return program_.numbers[thread.rule].accepts(cursor.number, kept_text(cursor), budget_);
      });
  if (accepted) finish_value(cursor);
  return accepted;
}

}  // namespace drywood::grammar
