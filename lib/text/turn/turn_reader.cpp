#include "turn/turn_reader.hpp"

#include <utility>

#include "tokenizer/tokenizer_impl.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood::turn {

TurnReader::TurnReader(std::shared_ptr<const TurnScanner> scanner,
                       std::unique_ptr<CallReader> calls, std::vector<std::string> stops,
                       bool continuation)
    : scanner_(std::move(scanner)),
      calls_(std::move(calls)),
      filter_(std::move(stops)),
      state_(scanner_->start()) {
  const DecoderRules& decoder = detail::TokenizerImpl::of(scanner_->tokenizer()).decoder;
  drops_space_ = !continuation && (decoder.strip_count != 0 || decoder.drop_in_first);
}

std::span<const ReplyEvent> TurnReader::push(Token token) {
  pieces_.clear();
  const std::string bytes = scanner_->text_of(token);
  const std::string_view spelling =
      detail::TokenizerImpl::of(scanner_->tokenizer()).view.decoded_spelling(token);
  const bool in_answer = state_.section != Section::reasoning && state_.section != Section::calls;
  if (bytes.empty() && in_answer && !spelling.empty() && filter_.spells(spelling)) {
    if (kind_ == Kind::text) release(bytes_.size());
    add_piece(Kind::text, filter_.push_control(spelling));
  }
  scanner_->read(state_, token, bytes, *this);
  release(bytes_.size() - unfinished_tail(bytes_));
  return list_events();
}

std::span<const ReplyEvent> TurnReader::finish() {
  pieces_.clear();
  scanner_->flush(state_, *this);
  // The last character of a call that was cut short is of no use to anyone.
  if (kind_ != Kind::tool_arguments) turn_to(Kind::end);
  return list_events();
}

bool TurnReader::put(Section section, Symbol symbol) {
  if (section == Section::calls) {
    put_call(symbol);
    return true;
  }
  turn_to(section == Section::text ? Kind::text : Kind::reasoning);
  if (section == Section::text && std::exchange(drops_space_, false) && symbol == ' ') return true;
  if (is_byte(symbol)) bytes_ += static_cast<char>(symbol);  // Stray markup is dropped.
  return true;
}

void TurnReader::put_call(Symbol symbol) {
  turn_to(Kind::tool_arguments);
  const CallReader::Progress progress = calls_->read(symbol, bytes_);
  if (progress.begun != nullptr) {
    ++calls_begun_;
    add_piece(Kind::tool_call, progress.begun->id + progress.begun->name);
  }
  if (!progress.ended) return;
  release(bytes_.size());
  add_piece(Kind::tool_call_end, {});
}

void TurnReader::turn_to(Kind kind) {
  if (kind == kind_) return;
  release(bytes_.size());
  if (std::exchange(kind_, kind) == Kind::text) add_piece(Kind::text, filter_.finish());
}

void TurnReader::release(std::size_t size) {
  std::string text;
  append_repaired(text, std::string_view(bytes_).substr(0, size));
  bytes_.erase(0, size);
  if (kind_ != Kind::text) return add_piece(kind_, text);
  // The piece that reaches a stop string is the last one.
  if (const std::string_view certain = filter_.push(text); !certain.empty()) {
    pieces_.push_back({Kind::text, 0, std::string(certain)});
  }
}

void TurnReader::add_piece(Kind kind, std::string_view text) {
  if ((text.empty() && kind != Kind::tool_call_end) || (filter_.stopped() && kind != Kind::text)) {
    return;
  }
  const bool of_call = kind != Kind::text && kind != Kind::reasoning;
  pieces_.push_back({kind, of_call ? calls_begun_ - 1 : 0, std::string(text)});
}

std::span<const ReplyEvent> TurnReader::list_events() {
  events_.clear();
  for (const Piece& piece : pieces_) {
    ReplyEvent& event = events_.emplace_back(ReplyEvent{.kind = piece.kind, .call = piece.call});
    const std::string_view text = piece.text;
    if (piece.kind == Kind::tool_call) {
      event.call_id = text.substr(0, call_id_size);
      event.tool_name = text.substr(call_id_size);
    } else {
      event.text = text;
    }
  }
  return events_;
}

}  // namespace drywood::turn
