// Opening a tokenizer, and encoding.
#include <algorithm>

#include "base/access.hpp"
#include "base/error.hpp"
#include "format/file_diagnostics.hpp"
#include "tokenizer/gguf_text.hpp"
#include "tokenizer/tokenizer_config.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood {
namespace {

using detail::TokenizerImpl;

TextPipeline load_pipeline(const tables::View& view, std::string_view name) {
  const tables::Column& codes = view[tables::step_codes];
  const std::size_t count = codes.size() / tables::codes_per_step;
  if (count > 2 * max_text_steps) tables::fail_damaged(name, "too many steps");
  std::vector<TextStep> normalizer;
  std::vector<TextStep> pre_tokenizer;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t code = i * tables::codes_per_step;
    const std::size_t string = tables::first_step_string + 2 * i;
    const auto kind = static_cast<TextStep::Kind>(codes[code]);
    const std::string_view content = kind == TextStep::Kind::charsmap
                                         ? view[tables::charsmap_bytes].text()
                                         : view.string(tables::string_ends, string + 1);
    (i < view.setting(tables::normalizer_count) ? normalizer : pre_tokenizer)
        .push_back({.kind = kind,
                    .pattern = std::string(view.string(tables::string_ends, string)),
                    .content = std::string(content),
                    .matches = static_cast<TextStep::Matches>(codes[code + 1]),
                    .invert = codes[code + 2] != 0});
  }
  return {std::move(normalizer), std::move(pre_tokenizer), name};
}

DecoderRules load_decoder(const tables::View& view, std::string_view name) {
  const auto string = [&](tables::StringId id) {
    return std::string(view.string(tables::string_ends, id));
  };
  DecoderRules rules{.join_with_spaces = view.setting(tables::decoder_joins_with_spaces) != 0,
                     .pattern = string(tables::decoder_pattern),
                     .content = string(tables::decoder_content),
                     .drop_in_first = view.setting(tables::decoder_drops_in_first) != 0,
                     .byte_level = view.setting(tables::decoder_byte_level) != 0,
                     .byte_fallback = view.setting(tables::decoder_byte_fallback) != 0,
                     .strip = string(tables::decoder_strip),
                     .strip_count = view.setting(tables::decoder_strip_count),
                     .clean_up = view.setting(tables::decoder_cleans_up) != 0};
  if (view.setting(tables::decoder_has_prefix) != 0) {
    rules.subword_prefix = view[tables::decoder_prefix].text();
  }
  if (rules.content.size() > max_decoder_content_bytes || rules.strip_count > max_token_bytes ||
      !is_well_formed(rules.strip) || (rules.join_with_spaces && !rules.pattern.empty())) {
    tables::fail_damaged(name, "impossible decoder");
  }
  return rules;
}

[[noreturn]] void fail_without_tokenizer(const std::filesystem::path& folder) {
  reject_wrong_folder(folder);
  std::error_code ignored;
  std::string_view remedy = "download it from the model's repository";
  if (folder.extension() == ".dw") {
    remedy = "a .dw file's tokenizer comes from `Model::tokenizer`";
  } else if (!std::filesystem::is_directory(folder, ignored)) {
    remedy = "give the folder of a Hugging Face model, or a GGUF file";
  } else if (file_present(folder / "snapshots")) {
    remedy = "give one of the folders in its \"snapshots\" folder";
  } else if (file_present(folder / "sentencepiece.bpe.model")) {
    remedy = "sentencepiece.bpe.model is not read, so save the tokenizer with transformers";
  } else if (file_present(folder / "tokenizer.model") || file_present(folder / "vocab.json")) {
    remedy = "tokenizer.model and vocab.json are not read, so save the tokenizer with transformers";
  }
  fail(ErrorCode::not_found, "{}: tokenizer.json is missing; {}", display(folder), remedy);
}

}  // namespace

TokenizerImpl::TokenizerImpl(SharedBytes stored, std::string_view source)
    : storage(std::move(stored)),
      name(source),
      view(storage.bytes, name),
      alphabet(view),
      added_ids(find_added_ids(view)),
      raw_added(view, false),
      normalized_added(view, true),
      pipeline(load_pipeline(view, name)),
      decoder(load_decoder(view, name)) {}

const TokenizerImpl& TokenizerImpl::of(const Tokenizer& tokenizer) {
  const auto& impl = Access::impl(tokenizer);
  if (!impl) fail(ErrorCode::invalid_argument, "this Tokenizer has been moved from");
  return *impl;
}

std::vector<Token> TokenizerImpl::encode(MarkedText text, const EncodeOptions& options,
                                         MarkerFilter* markers) const {
  std::vector<Token> tokens;
  tokens.reserve(text.bytes.size() / 3 + 4);
  const std::function<void(Token)> add = [&](Token id) { tokens.push_back(id); };
  const auto add_around = [&](const tables::Column& ids) {
    for (std::size_t i = 0; options.add_special && i < ids.size(); ++i) add(view.token(ids[i]));
  };
  WordEncoder encoder(*this, options.parse_special, markers, text.bytes.size(), tokens);
  WordSplitter words(pipeline,
                     [&](std::string_view part, WordEnds ends) { encoder.encode(part, ends); });
  MarkedBuffer buffer;

  add_around(view[tables::prefix_ids]);
  raw_added.split(text, options.parse_special, markers, add, [&](std::size_t from, std::size_t to) {
    const MarkedText normal = pipeline.normalize(text.slice(from, to), buffer);
    normalized_added.split(normal, options.parse_special, markers, add,
                           [&](std::size_t begin, std::size_t end) {
                             words.split(normal.slice(begin, end).bytes, from == 0 && begin == 0);
                           });
  });
  add_around(view[tables::suffix_ids]);
  return tokens;
}

CompiledTokenizer compile_tokenizer(const std::filesystem::path& folder) {
  const bool has_json = file_present(folder / "tokenizer.json");
  const std::filesystem::path file = folder / (has_json ? "tokenizer.json" : "vocab.txt");
  if (!file_present(file)) fail_without_tokenizer(folder);
  TokenizerDescription description =
      has_json ? read_tokenizer_json(file) : read_vocabulary_lines(file);
  std::vector<std::string> ignored = TokenizerConfig(folder).apply(description);
  return {build_tokenizer_tables(description, display(file)), std::move(ignored)};
}

Tokenizer open_tokenizer(SharedBytes tables, std::string_view name) {
  return Access::make<Tokenizer>(std::make_shared<const TokenizerImpl>(std::move(tables), name));
}

std::vector<Token> encode_protected(const Tokenizer& tokenizer, MarkedText text,
                                    const std::function<bool(std::string_view)>& is_marker) {
  const TokenizerImpl& impl = TokenizerImpl::of(tokenizer);
  MarkerFilter markers(impl.view, is_marker);
  return impl.encode(text, {.parse_special = true}, &markers);
}

Tokenizer::Tokenizer(std::shared_ptr<const TokenizerImpl> impl) noexcept : impl_(std::move(impl)) {}

Result<Tokenizer> Tokenizer::open(const std::filesystem::path& path) {
  return guard([&] {
    const bool gguf = is_gguf(path);
    const auto bytes = std::make_shared<const std::vector<std::byte>>(
        gguf ? compile_gguf_tokenizer(open_gguf(path, true)) : compile_tokenizer(path).tables);
    return open_tokenizer({*bytes, bytes}, display(gguf ? path : path / "tokenizer.json"));
  });
}

std::span<const std::byte> Tokenizer::tables() const noexcept {
  return impl_ ? impl_->storage.bytes : std::span<const std::byte>();
}

Result<Tokenizer> Tokenizer::from_tables(std::span<const std::byte> tables) {
  return guard([&] {
    const auto bytes = std::make_shared<const std::vector<std::byte>>(tables.begin(), tables.end());
    return open_tokenizer({*bytes, bytes}, "the tokenizer's tables");
  });
}

Result<std::vector<Token>> Tokenizer::encode(std::string_view text,
                                             const EncodeOptions& options) const {
  return guard([&] { return TokenizerImpl::of(*this).encode({text}, options, nullptr); });
}

std::size_t Tokenizer::size() const noexcept { return impl_ ? impl_->view.token_count() : 0; }

std::optional<Token> Tokenizer::find(std::string_view spelling) const noexcept {
  const Token id = impl_ ? impl_->view.find(spelling) : no_token;
  return id == no_token ? std::nullopt : std::optional(id);
}

}  // namespace drywood
