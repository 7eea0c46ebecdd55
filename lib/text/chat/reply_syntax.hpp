// How each family of models writes its reasoning and its tool calls. The tables in the .cpp file
// are all that a new syntax needs, unless it has a new style of arguments.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace drywood {

/// Ways to write one piece of markup. The first is the template's own.
struct Spellings {
  std::array<const char*, 6> texts{};

  const char* const* begin() const noexcept { return texts.data(); }
  const char* const* end() const noexcept { return std::find(begin(), begin() + 6, nullptr); }
  bool empty() const noexcept { return texts[0] == nullptr; }
  std::string_view usual() const noexcept { return texts[0]; }
};

struct ReasoningSyntax {
  std::string_view signature;  ///< A template of the family has this among its own texts.
  std::string_view open;
  std::string_view close;
  std::string_view padding{};  ///< It stands between each of those and the reasoning.
  Spellings answer_open{};     ///< Markup before the answer, which a model may leave out.
  std::string_view answer_close{};
  bool reopens = false;  ///< A turn may have several pieces of reasoning.
};

enum class ArgumentStyle : std::uint8_t {
  json,       ///< `{"a": "x", "b": true}`
  python,     ///< `(a='x', b=True)`
  delimited,  ///< `{a:<|"|>x<|"|>,b:true}`
  xml,        ///< `<parameter=a>\nx\n</parameter>\n</function>`
};

/// A call's id has this many letters and digits, which is what Mistral's templates demand.
constexpr std::size_t call_id_size = 9;
/// Where markup holds the call's id, the tables have this.
constexpr std::string_view id_placeholder = "#########";

/// Tags around a tool's result, which some templates leave to the host.
constexpr std::string_view result_markup = "<tool_response></tool_response><|tool_response|>";

/// The calls of one turn are an opening, a name, `before_arguments` and the arguments, then for
/// each further call a separator and the same again, and then a closing.
struct CallSyntax {
  std::string_view name;
  /// The first row is taken for which one of these is in the rendering of a sample conversation.
  Spellings signatures;
  /// These end the text and begin the calls. Each is the start of an opening. An opening that has
  /// no trigger is plain JSON, and begins a call only once a tool's name has followed it.
  Spellings triggers;
  Spellings openings;
  Spellings before_arguments;
  Spellings separators;  ///< Empty if a turn has only one call.
  Spellings closings;
  ArgumentStyle style = ArgumentStyle::json;
  std::string_view quote = "\"";  ///< Around a string.
  bool leads = false;             ///< A call cannot begin in the middle of text.
  /// The model does not keep to the template's spacing in JSON, so it must not be held to it.
  bool free_spacing = false;
  /// The template cannot write text beside a call, so such text is shown again as reasoning.
  bool text_as_reasoning = false;
  bool tools_in_system_message = false;  ///< As a JSON string, in that message's `tools`.

  bool has_ids() const noexcept;
};

std::span<const ReasoningSyntax> reasoning_syntaxes() noexcept;
std::span<const CallSyntax> call_syntaxes() noexcept;

/// The syntax that is explained to a model whose template has none.
const CallSyntax& generic_call_syntax() noexcept;

/// An id of `call_id_size` characters that depends on nothing but the number.
std::string make_call_id(std::uint64_t number);

}  // namespace drywood
