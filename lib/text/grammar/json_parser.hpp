// Follows a JSON text through a `JsonProgram`, one byte at a time, and refuses the first byte after
// which no valid text is possible.
//
// JSON's own syntax says where each value begins and ends, whatever the schema. So one stack of
// open arrays and objects serves all of a schema's alternatives. Those still possible for the
// current value are its threads, which run side by side and drop out as they fail. Before an inner
// value, each thread states its options: the type that it wants there, and what it then becomes.
// After the value, the options whose type it turned out to have are the threads again.
//
// All that a text has built lives in arenas and never changes, so a state is a small cursor, and
// any earlier cursor stays valid. Stepping from a cursor invalidates those that came after it.
#pragma once

#include <cstdint>
#include <span>

#include "grammar/char_reader.hpp"
#include "grammar/json_program.hpp"
#include "grammar/key_sets.hpp"

namespace drywood::grammar {

class JsonParser {
 public:
  /// What comes next. Whitespace may precede each of those up to `after_value`.
  enum class Phase : std::uint8_t {
    value,
    first_item,
    first_key,
    key,
    colon,
    after_value,
    text,     ///< The inside of a string or a key.
    number,   ///< More of it, or what follows it.
    keyword,  ///< More of true, false or null.
    end,
  };

  struct Thread {
    std::uint32_t wanted = 0;  ///< For an option, the type of the inner value.
    std::uint32_t type = 0;    ///< What the current value is, if this thread lasts.
    std::uint32_t rule = 0;
    std::uint32_t state = 0;    ///< Of an `ArrayRule`, or an object's witnesses so far.
    std::uint32_t missing = 0;  ///< Required keys.
    std::uint32_t text = 0;     ///< Inside a string or a key: its `TextRule`, and the state there.
    State at = 0;
    bool required_only = false;  ///< The object has room for no other key.
    friend bool operator==(const Thread&, const Thread&) = default;
  };

  /// An open array or object.
  struct Frame {
    std::uint32_t parent = 0;
    std::uint32_t depth = 0;                      ///< Zero for the frame around the whole text.
    Extent options{};                             ///< Those that wait for it.
    std::uint32_t index = 0;                      ///< Of the current item or member.
    KeySets::Node earlier_keys = KeySets::empty;  ///< Or earlier strings, if they must be unique.
    Extent key{};                                 ///< The current one, once it is whole.
    bool has_key = false;
    bool is_object = false;
  };

  struct Cursor {
    Extent threads{};
    Extent options{};
    std::uint32_t frame = 0;
    std::uint32_t length = 0;  ///< Characters of a text, digits of a number, or bytes of a keyword.
    KeySets::Node same_start = KeySets::empty;  ///< The earlier keys that begin as this text does.
    std::uint32_t thread_top = 0;
    std::uint32_t frame_top = 0;
    std::uint32_t char_top = 0;
    std::uint32_t key_top = KeySets::first_free;
    CharReader reader{};
    NumberSyntax number{};
    Phase phase = Phase::value;
    std::uint8_t spaces = 0;
    bool in_key = false;
    bool keeps_text = false;
  };

  /// A text with no more ways to go on than this is one of a list, as in an enum.
  static constexpr std::uint32_t max_listed_words = 1 << 16;

  JsonParser(const JsonProgram& program, Budget& budget);

  Cursor start() const noexcept { return start_; }
  bool step(Cursor& cursor, std::uint8_t byte);
  bool is_complete(Cursor cursor);
  /// The `earlier` cursor, which is before a value, made so that steps from it leave `latest` and
  /// all between them valid.
  static Cursor branch(Cursor earlier, const Cursor& latest) noexcept;

  /// See `TrieWalker`.
  ByteFilter filter(const Cursor& cursor) const noexcept;

  const JsonProgram& program() const noexcept { return program_; }
  std::span<const Thread> threads(const Cursor& cursor) const { return threads_[cursor.threads]; }
  const Frame& frame(const Cursor& cursor) const { return frames_[cursor.frame]; }
  /// The characters so far of a key, or the digits of a number.
  std::span<const char32_t> kept_text(const Cursor& cursor) const {
    return chars_[Extent{cursor.char_top - cursor.length, cursor.char_top}];
  }
  /// Whether the property is not yet in the object, and begins with what there is of a key.
  bool may_be_next(const Cursor& cursor, const ObjectRule::Property& property) const;

 private:
  template <class Change>
  bool update_threads(Cursor& cursor, const Change& change);
  Extent sorted_since(Cursor& cursor, std::uint32_t begin);
  void replace_frame(Cursor& cursor, Frame frame);

  bool step_between(Cursor& cursor, std::uint8_t byte);
  bool begin_value(Cursor& cursor, std::uint8_t byte);
  void finish_value(Cursor& cursor);
  void offer_items(Cursor& cursor);
  bool read_comma(Cursor& cursor);
  bool close(Cursor& cursor);

  bool begin_key(Cursor& cursor);
  void begin_text(Cursor& cursor, bool in_key);
  bool step_text(Cursor& cursor, std::uint8_t byte);
  bool read_char(Cursor& cursor, char32_t c);
  bool can_go_on(const Cursor& cursor, const Thread& thread, char32_t c, State target) const;
  bool can_read_any(const Cursor& cursor, const Thread& thread, CharRange chars) const;
  bool finish_text(Cursor& cursor);

  bool step_number(Cursor& cursor, std::uint8_t byte);
  bool finish_number(Cursor& cursor);

  const JsonProgram& program_;
  Budget& budget_;
  Arena<Thread> threads_;
  Arena<Frame> frames_;
  Arena<char32_t> chars_;
  KeySets keys_;
  Cursor start_;
};

}  // namespace drywood::grammar
