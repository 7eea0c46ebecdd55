// Turns the tokens of an assistant's turn into events: reasoning, text and calls.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "drywood/request.hpp"
#include "tokenizer/stop_filter.hpp"
#include "turn/turn_scanner.hpp"

namespace drywood::turn {

/// Follows the symbols of a turn's calls, which their matcher has allowed.
class CallReader {
 public:
  struct Progress {
    const ToolCall* begun = nullptr;  ///< With its id and name. Valid until the next call.
    bool ended = false;
  };

  virtual ~CallReader() = default;
  /// Appends what the symbol adds to the JSON of the arguments.
  virtual Progress read(Symbol symbol, std::string& arguments) = 0;
};

/// For one thread at a time. The events that a call returns are valid until the next call. Of their
/// members, only `kind`, `text`, `call`, and at a call's start its id and name are set.
class TurnReader final : private TurnScanner::Sink {
 public:
  /// The stops and `continuation` are as for a `Detokenizer`. `calls` is null without tools.
  TurnReader(std::shared_ptr<const TurnScanner> scanner, std::unique_ptr<CallReader> calls,
             std::vector<std::string> stops, bool continuation);

  std::span<const ReplyEvent> push(Token token);
  /// Ends the turn, and gives what was held back.
  std::span<const ReplyEvent> finish();
  const StopFilter& stop_filter() const noexcept { return filter_; }

 private:
  using Kind = ReplyEvent::Kind;

  struct Piece {
    Kind kind;
    std::size_t call;
    std::string text;  ///< At a call's start, its id and then its name.
  };

  bool put(Section section, Symbol symbol) override;
  void put_call(Symbol symbol);
  void turn_to(Kind kind);
  void release(std::size_t size);
  void add_piece(Kind kind, std::string_view text);
  std::span<const ReplyEvent> list_events();

  std::shared_ptr<const TurnScanner> scanner_;
  std::unique_ptr<CallReader> calls_;
  StopFilter filter_;
  TurnScanner::State state_;
  bool drops_space_;  // The tokenizer's decoder would drop a space at the start of the text.
  std::size_t calls_begun_ = 0;
  Kind kind_ = Kind::reasoning;
  std::string bytes_;  // Of that kind, and not yet in a piece.
  std::vector<Piece> pieces_;
  std::vector<ReplyEvent> events_;
};

}  // namespace drywood::turn
