// Turns a tokenizer's description into its tables.
#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

#include "base/checked.hpp"
#include "base/utf8.hpp"
#include "tokenizer/pipeline.hpp"
#include "tokenizer/table_layout.hpp"

namespace drywood {
namespace tables {
namespace {

constexpr std::size_t max_table_bytes = std::size_t{1} << 30;

std::uint32_t lowest_version(const TokenizerDescription& in) {
  const auto is_newer = [](const TextStep& step) {
    return step.kind > TextStep::Kind::split_regex;
  };
  const bool newer = in.model != TokenizerModel::bpe || in.takes_pairs ||
                     in.decoder.subword_prefix || std::ranges::any_of(in.normalizer, is_newer) ||
                     std::ranges::any_of(in.pre_tokenizer, is_newer);
  return newer ? 2 : 1;
}

class Builder {
 public:
  Builder(const TokenizerDescription& description, std::string_view name)
      : in_(description), name_(name), version_(lowest_version(description)) {}

  std::vector<std::byte> build() {
    add_settings();
    add_spellings();
    if (in_.model == TokenizerModel::bpe) add_merges();
    add_added_tokens();
    add_steps();
    for (const Token id : in_.prefix) add(prefix_ids, id);
    for (const Token id : in_.suffix) add(suffix_ids, id);
    if (version_ > 1) add_version_2();
    if (in_.model != TokenizerModel::bpe) add_subwords();
    return serialize();
  }

 private:
  template <class Number>
  void add(ColumnId column, Number value) {
    columns_[column].push_back(static_cast<std::uint32_t>(value));
  }

  template <class Value>
  void set(Setting setting, Value value) {
    columns_[settings][setting] = static_cast<std::uint32_t>(value);
  }

  void set_bit(ColumnId column, std::size_t index) {
    columns_[column][index / 8] |= 1U << index % 8;
  }

  void add_bytes(ColumnId column, std::string_view text) {
    for (const char byte : text) add(column, static_cast<unsigned char>(byte));
  }

  void add_string(ColumnId ends, std::string_view text) {
    const std::vector<std::uint32_t>& bytes = columns_[ends + 1];
    check_size(text.size(), max_token_bytes, "a token or pattern");
    check_size(bytes.size() + text.size(), max_table_bytes / 4, "the tokens together");
    add_bytes(static_cast<ColumnId>(ends + 1), text);
    add(ends, bytes.size());
  }

  void check_size(std::size_t bytes, std::size_t most, std::string_view what) const {
    if (bytes > most) {
      fail(ErrorCode::limit_exceeded, "{}: expected at most {} bytes for {}, found {}", name_, most,
           what, bytes);
    }
  }

  const std::string& spelling(Token id) const {
    return in_.spellings[static_cast<std::size_t>(id)];
  }

  void add_settings() {
    columns_[settings].resize(version_ == 1 ? model_kind : setting_count);
    set(model_size, in_.model_size);
    set(ignore_merges, in_.ignore_merges);
    set(byte_fallback, in_.byte_fallback);
    set(unknown_rule, in_.unknown_rule);
    set(unknown_id, in_.unknown);
    set(normalizer_count, in_.normalizer.size());
    set(decoder_joins_with_spaces, in_.decoder.join_with_spaces);
    set(decoder_drops_in_first, in_.decoder.drop_in_first);
    set(decoder_byte_level, in_.decoder.byte_level);
    set(decoder_byte_fallback, in_.decoder.byte_fallback);
    set(decoder_strip_count, in_.decoder.strip_count);
  }

  void add_spellings() {
    std::vector<std::uint32_t>& slots = columns_[spelling_slots];
    slots.resize(2 * in_.spellings.size());
    std::uint32_t id_plus_one = 0;
    for (const std::string& text : in_.spellings) {
      ++id_plus_one;
      add_string(spelling_ends, text);
      if (text.empty()) continue;
      std::size_t slot = first_slot(text, slots.size());
      for (std::size_t probes = 1; slots[slot] != 0; slot = (slot + 1) % slots.size()) {
        // Of a spelling that Unigram lists twice, the last counts.
        if (in_.model == TokenizerModel::unigram && in_.spellings[slots[slot] - 1] == text) break;
        // In a half-empty table only a vocabulary that was made to collide gets this far.
        if (++probes > max_probes) {
          fail(ErrorCode::limit_exceeded, "{}: over {} tokens collide with {} when hashed", name_,
               max_probes, quote(text));
        }
      }
      slots[slot] = id_plus_one;
    }
  }

  void add_merges() {
    std::vector<std::tuple<Token, Token, std::size_t>> sorted;  // Left, right, position.
    sorted.reserve(in_.merges.size());
    std::vector<std::size_t> ranks;
    for (const BpeMerge& merge : in_.merges) {
      ranks.push_back(merge.tied ? ranks.back() : ranks.size());
      sorted.emplace_back(merge.left, merge.right, sorted.size());
    }
    std::sort(sorted.begin(), sorted.end());
    std::vector<std::uint32_t>& ends = columns_[merge_ends];
    ends.resize(in_.spellings.size());
    columns_[junction_bits].resize(256 * 256 / 8);
    for (std::size_t i = 0; i < sorted.size(); ++i) {
      const auto [left, right, position] = sorted[i];
      const bool repeated = i + 1 < sorted.size() && std::get<0>(sorted[i + 1]) == left &&
                            std::get<1>(sorted[i + 1]) == right;
      if (repeated) continue;
      ++ends[static_cast<std::size_t>(left)];
      add(merge_rights, right);
      add(merge_ranks, ranks[position]);
      add(merge_results, in_.merges[position].result);
      set_bit(junction_bits, junction(spelling(left).back(), spelling(right).front()));
    }
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
  }

  void add_added_tokens() {
    // This also refuses steps that could not run, before any file holds them.
    const TextPipeline pipeline(in_.normalizer, in_.pre_tokenizer, name_);
    std::vector<std::tuple<bool, std::string, std::size_t>> sorted;  // Normalized, text, position.
    columns_[special_bits].resize(ceil_div(in_.spellings.size(), 8));
    for (std::size_t i = 0; i < in_.added.size(); ++i) {
      const AddedToken& token = in_.added[i];
      if (token.special) set_bit(special_bits, static_cast<std::size_t>(token.id));
      MarkedBuffer buffer;
      const MarkedText raw{spelling(token.id)};
      const MarkedText text = token.normalized ? pipeline.normalize(raw, buffer) : raw;
      if (!text.bytes.empty()) sorted.emplace_back(token.normalized, text.bytes, i);
    }
    std::sort(sorted.begin(), sorted.end());
    for (const auto& [normalized, text, position] : sorted) {
      const AddedToken& token = in_.added[position];
      if (text != spelling(token.id)) add(respelled_entries, columns_[added_ids].size());
      add_string(added_ends, text);
      add(added_ids, token.id);
      add(added_flags, (token.single_word ? single_word : 0) | (token.lstrip ? lstrip : 0) |
                           (token.rstrip ? rstrip : 0));
      if (!normalized) ++columns_[settings][raw_added_count];
    }
    std::sort(columns_[respelled_entries].begin(), columns_[respelled_entries].end(),
              [&](auto a, auto b) { return columns_[added_ids][a] < columns_[added_ids][b]; });
  }

  void add_steps() {
    add_string(string_ends, in_.decoder.pattern);
    add_string(string_ends, in_.decoder.content);
    add_string(string_ends, in_.decoder.strip);
    for (const auto* steps : {&in_.normalizer, &in_.pre_tokenizer}) {
      for (const TextStep& step : *steps) {
        add(step_codes, step.kind);
        add(step_codes, step.matches);
        add(step_codes, step.invert);
        add_string(string_ends, step.pattern);
        const bool apart = step.kind == TextStep::Kind::charsmap;  // Too long for a string.
        add_string(string_ends, apart ? std::string_view() : step.content);
        if (apart) add_bytes(charsmap_bytes, step.content);
      }
    }
  }

  void add_version_2() {
    set(model_kind, in_.model);
    set(max_word_characters, in_.max_word_characters);
    set(decoder_has_prefix, in_.decoder.subword_prefix.has_value());
    set(decoder_cleans_up, in_.decoder.clean_up);
    add_bytes(decoder_prefix, in_.decoder.subword_prefix.value_or(""));
    for (const std::uint8_t type : in_.types) add(single_types, type);
    for (const FrameItem& item : in_.pair_frame) {
      add(pair_items, item.id - FrameItem::first_text);
      add(pair_types, item.type);
    }
  }

  void add_subwords() {
    check_size(in_.subword_prefix.size(), max_subword_bytes, "the subword prefix");
    add_bytes(subword_prefix, in_.subword_prefix);
    // A token has two or three stems of its own, so about one bit in seven gets set.
    const std::size_t bytes = 2 * in_.model_size;
    columns_[stem_bits].resize(bytes);
    for (std::size_t id = 0; id < in_.model_size; ++id) {
      const std::string_view text = in_.spellings[id];
      check_size(text.size(), max_subword_bytes, "a token of WordPiece or Unigram");
      for (std::size_t end = 0; end < text.size();) {
        end += read_utf8(text.substr(end)).size;
        set_bit(stem_bits, stem_bit(text.substr(0, end), bytes));
      }
    }
    if (in_.scores.empty()) return;
    const auto add_score = [&](double score) {
      add(score_halves, std::bit_cast<std::uint64_t>(score));
      add(score_halves, std::bit_cast<std::uint64_t>(score) >> 32);
    };
    for (const double score : in_.scores) add_score(score);
    constexpr double unknown_penalty = 10;
    add_score(std::ranges::min(in_.scores) - unknown_penalty);
  }

  std::vector<std::byte> serialize() const {
    const std::span columns(columns_.data(), columns_of(version_));
    std::vector<std::byte> out(header_bytes + columns.size() * directory_bytes);
    const auto store = [&](std::size_t at, std::size_t value, std::size_t width = 4) {
      for (std::size_t i = 0; i < width; ++i) out[at + i] = static_cast<std::byte>(value >> 8 * i);
    };
    std::copy_n(text_bytes(magic).begin(), magic.size(), out.begin());
    store(4, version_);
    store(8, columns.size());
    std::size_t entry = header_bytes;
    for (const std::vector<std::uint32_t>& values : columns) {
      std::uint32_t all_bits = 1;
      for (const std::uint32_t value : values) all_bits |= value;
      const std::size_t width = ceil_div(static_cast<std::size_t>(std::bit_width(all_bits)), 8);
      const std::size_t offset = out.size();
      const std::size_t end = round_up(offset + values.size() * width + column_slack, 8);
      check_size(end, max_table_bytes, "the tokenizer tables");
      out.resize(end);
      store(entry, offset);
      store(entry + 4, values.size());
      store(entry + 8, width);
      entry += directory_bytes;
      for (std::size_t i = 0; i < values.size(); ++i) store(offset + i * width, values[i], width);
    }
    return out;
  }

  const TokenizerDescription& in_;
  std::string_view name_;
  std::uint32_t version_;
  std::array<std::vector<std::uint32_t>, column_count> columns_;
};

}  // namespace
}  // namespace tables

std::vector<std::byte> build_tokenizer_tables(const TokenizerDescription& description,
                                              std::string_view name) {
  return tables::Builder(description, name).build();
}

}  // namespace drywood
