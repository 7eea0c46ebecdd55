// Turns a tokenizer's description into its tables.
#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

#include "base/checked.hpp"
#include "tokenizer/pipeline.hpp"
#include "tokenizer/table_layout.hpp"

namespace drywood {
namespace tables {
namespace {

constexpr std::size_t max_table_bytes = std::size_t{1} << 30;

class Builder {
 public:
  Builder(const TokenizerDescription& description, std::string_view name)
      : in_(description), name_(name) {}

  std::vector<std::byte> build() {
    add_settings();
    add_spellings();
    add_merges();
    add_added_tokens();
    add_steps();
    for (const Token id : in_.prefix) add(prefix_ids, id);
    for (const Token id : in_.suffix) add(suffix_ids, id);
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

  void add_string(ColumnId ends, std::string_view text) {
    std::vector<std::uint32_t>& bytes = columns_[ends + 1];
    check_size(text.size(), max_token_bytes, "a token or pattern");
    check_size(bytes.size() + text.size(), max_table_bytes / 4, "the tokens together");
    for (const char byte : text) bytes.push_back(static_cast<unsigned char>(byte));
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
    columns_[settings].resize(setting_count);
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
        add_string(string_ends, step.content);
      }
    }
  }

  std::vector<std::byte> serialize() const {
    std::vector<std::byte> out(header_bytes + column_count * directory_bytes);
    const auto store = [&](std::size_t at, std::size_t value, std::size_t width = 4) {
      for (std::size_t i = 0; i < width; ++i) out[at + i] = static_cast<std::byte>(value >> 8 * i);
    };
    std::copy_n(text_bytes(magic).begin(), magic.size(), out.begin());
    store(4, version);
    store(8, column_count);
    std::size_t entry = header_bytes;
    for (const std::vector<std::uint32_t>& values : columns_) {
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
  std::array<std::vector<std::uint32_t>, column_count> columns_;
};

}  // namespace
}  // namespace tables

std::vector<std::byte> build_tokenizer_tables(const TokenizerDescription& description,
                                              std::string_view name) {
  return tables::Builder(description, name).build();
}

}  // namespace drywood
