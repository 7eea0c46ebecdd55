#include "model/decoder.hpp"

#include <algorithm>
#include <limits>

#include "base/finite.hpp"

namespace drywood {

Decoder::Decoder(const ModelImpl& model, Backend& backend, std::size_t max_rows)
    : model_(model),
      max_rows_(max_rows),
      elementwise_(backend.shared_executor()),
      backend_(backend, max_rows),
      pass_(model, backend_, elementwise_, max_rows) {
  tokens_.reserve(max_rows);
  tables_.reserve(max_rows);
}

void Decoder::clear() noexcept {
  tokens_.clear();
  tables_.clear();
  backend_.clear();
  pass_.clear();
}

void Decoder::add(Token token, kv::PageTables tables, std::size_t position, bool needs_logits,
                  const AdapterImpl* adapter) {
  tokens_.push_back(token);
  tables_.push_back(tables);
  pass_.add_row(position, needs_logits);
  backend_.add_row(adapter);
}

void Decoder::replay(const KvLayout& layout, const kv::StatePass& pass) {
  for (std::size_t i = 0; i < model_.config.layers.size(); ++i) {
    if (model_.config.layers[i].is_recurrent()) pass_.replay(i, pass, layout.states.layers[i]);
  }
}

float* Decoder::run(const KvLayout& layout, float* logits) {
  if (tokens_.empty()) return logits;
  const Weights& weights = model_.weights;
  const std::span<KvRow> rows = pass_.rows();
  for (std::size_t r = 0; r < rows.size(); ++r) layout.clear_padding(tables_[r], rows[r].position);
  pass_.embed(tokens_);
  for (std::size_t i = 0; i < weights.layers.size(); ++i) {
    const KvLayout::Place& place = layout.layers[i];
    for (std::size_t r = 0; r < pass_.rows().size(); ++r) {
      rows[r].pages = tables_[pass_.origin(r)][place.group];
    }
    backend_.begin_layer(pass_, i, weights.layers[i]);
    pass_.run_layer(i, weights.layers[i], {layout.type, place.offset, &layout.states.layers[i]});
  }
  const std::size_t count = pass_.rows().size();
  if (count > 0) pass_.logits(weights.head, 0, count, logits);
  // The head quantizes its input, which would turn a NaN or an infinity into plausible logits.
  const std::size_t hidden = model_.config.hidden;
  for (std::size_t r = 0; r < count; ++r, logits += weights.head.rows) {
    if (all_finite(pass_.state().subspan(r * hidden, hidden))) continue;
    std::fill_n(logits, weights.head.rows, std::numeric_limits<float>::quiet_NaN());
  }
  clear();
  return logits;
}

}  // namespace drywood
