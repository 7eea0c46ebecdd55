// Follows the calls of one turn, symbol by symbol, and refuses the first symbol after which no
// valid call is possible.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "grammar/compiler.hpp"
#include "tools/argument_parser.hpp"
#include "tools/tool_support.hpp"

namespace drywood::tools {

/// A syntax of calls with the tools of one request. Immutable, and safe to share between threads.
struct CallGrammar {
  struct Function {
    std::string name;
    std::shared_ptr<const grammar::CompiledConstraint> schema;
  };

  /// Throws if a schema is wrong, cannot be enforced or allows no object.
  CallGrammar(std::shared_ptr<const turn::TurnScanner> turn, const CallOptions& options);

  std::string id_of(std::size_t call) const { return make_call_id(first_id + call); }

  std::shared_ptr<const turn::TurnScanner> scanner;
  const grammar::Vocabulary& vocabulary;
  ArgumentSyntax arguments;
  std::vector<Function> functions;  ///< Sorted by name.
  std::vector<Symbols> openings;
  std::vector<Symbols> before_arguments;
  std::vector<Symbols> after_arguments;  ///< The closings, and then the separators.
  std::size_t closings;
  std::uint64_t first_id;
};

/// For one thread at a time.
class CallParser {
 public:
  enum class Stage : std::uint8_t { opening, name, before_arguments, arguments, after_arguments };

  /// Stepping from a cursor invalidates those that came after it.
  struct Cursor {
    ArgumentParser::Cursor arguments{};
    ArgumentParser* parser = nullptr;  ///< Of those.
    Stage stage = Stage::opening;
    std::uint16_t spellings = UINT16_MAX;  ///< A bit for each that the markup so far begins.
    std::uint16_t offset = 0;              ///< In the markup, or in the name.
    /// The functions whose names begin with what there is of this call's.
    std::uint16_t first = 0;
    std::uint16_t end = 0;
    std::uint32_t call = 0;
  };

  struct Guess {
    Symbol symbol;
    bool forced;
  };

  explicit CallParser(std::shared_ptr<const CallGrammar> calls) : grammar_(std::move(calls)) {}

  /// Appends the JSON of the arguments to `out`, unless it is null.
  bool step(Cursor& cursor, Symbol symbol, std::string* out = nullptr);
  /// Whether the turn may end here.
  bool is_complete(const Cursor& cursor) const noexcept;
  /// Whether nothing else can follow.
  bool is_finished(const Cursor& cursor) const noexcept;
  /// The next symbol, if it is forced or very likely. `step` may still refuse it.
  std::optional<Guess> guess(const Cursor& cursor) const;

  /// See `TrieWalker`.
  static grammar::ByteFilter filter(const Cursor& /*cursor*/) noexcept {
    return grammar::ByteFilter::everything();
  }

  const CallGrammar& calls() const noexcept { return *grammar_; }
  grammar::Budget& budget() noexcept { return budget_; }

 private:
  const std::vector<Symbols>& spellings_of(Stage stage) const noexcept;
  Symbol markup_at(const Cursor& cursor, const Symbols& spelling) const;
  bool step_markup(Cursor& cursor, Symbol symbol, std::string* out);
  bool step_name(Cursor& cursor, Symbol symbol, std::string* out);
  void enter(Cursor& cursor, Stage stage, std::string* out);

  std::shared_ptr<const CallGrammar> grammar_;
  grammar::Budget budget_{grammar::max_step_work, "follow"};
  /// By call and function. Each call has its own, so that an earlier call's cursors stay valid.
  std::map<std::pair<std::uint32_t, std::uint16_t>, ArgumentParser> parsers_;
};

}  // namespace drywood::tools
