// Turns texts into tokens a round at a time, so that memory does not grow with their number.
#include "drywood/embedder.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/access.hpp"
#include "base/checked.hpp"
#include "base/cpu.hpp"
#include "base/error.hpp"
#include "base/fork.hpp"
#include "embedder/encoder_pool.hpp"
#include "tokenizer/framing.hpp"
#include "tokenizer/tokenizer_impl.hpp"

namespace drywood {
namespace {

/// The inputs of one call.
struct InputList {
  std::string_view noun;  ///< What messages call one of them.
  std::size_t count = 0;
  /// Fills `out` with one of them, and returns how many tokens it had before any were cut.
  std::function<std::size_t(std::size_t index, FramedTokens& out)> read;
  /// Whether it is worth reading before the work starts, to refuse the call early.
  std::function<bool(std::size_t index)> is_suspect;
  bool may_be_cut = false;
  std::size_t unpooled = 0;
};

}  // namespace

struct detail::EmbedderImpl {
  EmbedderImpl(Model owner, const EmbedderOptions& options)
      : model(std::move(owner)),
        spec(require_pooling(*Access::impl(model))),
        pool(*Access::impl(model), options) {
    info = {.reranks = spec.scores_pairs,
            .dimensions = spec.dimensions(model.info().hidden),
            .normalized =
                !spec.stages.empty() && spec.stages.back().kind == PoolingStage::Kind::normalize,
            .max_tokens = std::min(spec.max_tokens, model.info().context)};
    for (const auto& prompt : spec.prompts) info.prompts.push_back(prompt.first);
    frame = frame_size(model.tokenizer(), info.reranks);
    if (frame >= info.max_tokens) {
      fail(ErrorCode::invalid_argument, "context: expected more than {} tokens, found {}", frame,
           info.max_tokens);
    }
  }

  void require_kind(bool reranks) const {
    process.require("Embedder");
    if (reranks == info.reranks) return;
    fail(ErrorCode::unsupported, "{}: {}", Access::impl(model)->name,
         reranks ? "this is an embedding model. Reranking needs a cross-encoder"
                 : "this is a cross-encoder, which gives no vectors. Use it to rerank");
  }

  std::string prompt_named(const std::string& name) const {
    if (name.empty()) return spec.default_prompt;
    std::vector<std::string_view> spellings{name};
    if (name == "document") spellings = {"document", "passage", "corpus"};
    for (const std::string_view spelling : spellings) {
      for (const auto& [own, text] : spec.prompts) {
        if (own == spelling) return text;
      }
    }
    if (name == "query" || name == "document") return "";
    std::string known = "query, document";
    for (const std::string& own : info.prompts) {
      if (own != "query" && own != "document") known += ", " + quote(own);
    }
    fail(ErrorCode::invalid_argument, "prompt: the model has none named {}. Choose from {}",
         quote(name), known);
  }

  std::vector<Token> tokenize(std::string_view text) const {
    return unwrap(model.tokenizer().encode(text));
  }

  std::span<const Token> cut(std::span<const Token> ids, std::size_t kept) const noexcept {
    return spec.cuts_start ? ids.last(kept) : ids.first(kept);
  }

  /// Returns whether the input was cut.
  bool read_checked(const InputList& inputs, std::size_t index, FramedTokens& out) const {
    const std::size_t length = inputs.read(index, out);
    const auto name = [&] {
      return format_text("{} {} of {}", inputs.noun, index + 1, inputs.count);
    };
    if (length > info.max_tokens && !inputs.may_be_cut) {
      fail(ErrorCode::context_full,
           "{} has {} tokens, but the model reads at most {}. Split it, or set truncate to cut a "
           "text",
           name(), length, info.max_tokens);
    }
    if (length == 0) fail(ErrorCode::invalid_argument, "{} has no tokens", name());
    for (const Token token : out.ids) {
      if (token >= 0 && std::cmp_less(token, model.info().vocabulary)) continue;
      fail(ErrorCode::invalid_argument, "{}: expected token ids from 0 to {}, found {}", name(),
           model.info().vocabulary - 1, token);
    }
    return length > info.max_tokens;
  }

  Embeddings run(const InputList& inputs, std::size_t width, const ProgressCallback& progress) {
    const std::string_view work = info.reranks ? "reranking" : "embedding";
    const auto report = [&](std::string_view stage, std::size_t done) {
      if (!progress || progress({stage, done, inputs.count})) return;
      fail(ErrorCode::cancelled, "cancelled after {} of {} texts", done, inputs.count);
    };
    for (std::size_t i = 0; i < inputs.count && !inputs.may_be_cut; ++i) {
      if (i % 1024 == 1023) report("checking", 0);
      if (FramedTokens ignored; inputs.is_suspect(i)) read_checked(inputs, i, ignored);
    }
    Embeddings result{.dimensions = width};
    result.values.resize(checked_mul(inputs.count, width));
    std::vector<FramedTokens> texts;
    std::vector<EncoderInput> round;
    for (std::size_t done = 0; done < inputs.count; done += round.size()) {
      report(work, done);
      texts.clear();
      round.clear();
      const std::size_t goal = result.tokens + pool.round_tokens();
      for (std::size_t i = done; i < inputs.count && result.tokens < goal; ++i) {
        if (read_checked(inputs, i, texts.emplace_back())) ++result.truncated;
        result.tokens += texts.back().ids.size();
      }
      for (const FramedTokens& text : texts)
        round.push_back({text.ids, text.types, inputs.unpooled});
      pool.encode(round, width, &result.values[done * width], [&] { report(work, done); });
    }
    report(work, inputs.count);
    return result;
  }

  Embeddings embed(const InputList& inputs, const EmbedOptions& options) {
    if (options.dimensions > info.dimensions) {
      fail(ErrorCode::invalid_argument, "dimensions: expected 1 to {} for this model, found {}",
           info.dimensions, options.dimensions);
    }
    const std::size_t width = options.dimensions != 0 ? options.dimensions : info.dimensions;
    Embeddings result = run(inputs, width, options.progress);
    const FloatMode mode;
    for (std::size_t i = 0; i < inputs.count && info.normalized && width < info.dimensions; ++i) {
      normalize_length({&result.values[i * width], width});
    }
    return result;
  }

  template <class Text>
  Embeddings embed_texts(std::span<const Text> texts, const EmbedOptions& options) {
    require_kind(false);
    const std::string prompt = prompt_named(options.prompt);
    const std::size_t room = info.max_tokens - frame;
    const auto read = [&](std::size_t i, FramedTokens& out) {
      const std::vector<Token> ids = tokenize(std::string(prompt).append(texts[i]));
      append_framed(model.tokenizer(), cut(ids, std::min(ids.size(), room)), out);
      return frame + ids.size();
    };
    InputList inputs{"text", texts.size(), read,
                     [&](std::size_t i) { return prompt.size() + texts[i].size() >= room; },
                     options.truncate};
    if (spec.skips_prompt && !prompt.empty()) {
      inputs.unpooled = TokenizerImpl::of(model.tokenizer()).view[tables::prefix_ids].size() +
                        tokenize(prompt).size();
    }
    return embed(inputs, options);
  }

  OwnerProcess process;
  Model model;
  const PoolingSpec& spec;
  EncoderPool pool;
  EmbedderInfo info;
  std::size_t frame = 0;  ///< The special tokens around a text or a pair.
};

Embedder::Embedder(std::shared_ptr<detail::EmbedderImpl> impl) noexcept : impl_(std::move(impl)) {}

Result<Embedder> Embedder::create(const Model& model, const EmbedderOptions& options) {
  return guard([&] {
    return Access::make<Embedder>(make_shared_in_process<detail::EmbedderImpl>(model, options));
  });
}

Result<Embedder> Embedder::open(const std::filesystem::path& path, const EmbedderOptions& options) {
  return guard([&] { return unwrap(create(unwrap(Model::open(path)), options)); });
}

const Model& Embedder::model() const noexcept { return impl_->model; }
const EmbedderInfo& Embedder::info() const noexcept { return impl_->info; }

Result<Embeddings> Embedder::embed(std::span<const std::string> texts,
                                   const EmbedOptions& options) const {
  return guard([&] { return impl_->embed_texts(texts, options); });
}

Result<Embeddings> Embedder::embed(std::initializer_list<std::string_view> texts,
                                   const EmbedOptions& options) const {
  return guard([&] { return impl_->embed_texts(std::span(texts.begin(), texts.size()), options); });
}

Result<Embeddings> Embedder::embed(std::span<const std::vector<Token>> inputs,
                                   const EmbedOptions& options) const {
  return guard([&] {
    impl_->require_kind(false);
    if (!options.prompt.empty()) {
      fail(ErrorCode::invalid_argument, "prompt: lists of tokens take none. Give texts");
    }
    const auto read = [&](std::size_t i, FramedTokens& out) {
      out.ids = inputs[i];
      return out.ids.size();
    };
    return impl_->embed({"token list", inputs.size(), read, [](std::size_t) { return true; }},
                        options);
  });
}

Result<Ranking> Embedder::rerank(std::string_view query, std::span<const std::string> documents,
                                 const RerankOptions& options) const {
  return guard([&] {
    impl_->require_kind(true);
    const std::vector<Token> first = impl_->tokenize(impl_->prompt_named("").append(query));
    const std::size_t room = impl_->info.max_tokens - impl_->frame;
    const auto read = [&](std::size_t i, FramedTokens& out) {
      const std::vector<Token> second = impl_->tokenize(documents[i]);
      const auto [left, right] = cut_longest_first(first.size(), second.size(), room);
      append_framed(model().tokenizer(), impl_->cut(first, left), impl_->cut(second, right), out);
      return impl_->frame + first.size() + second.size();
    };
    const auto is_long = [&](std::size_t i) { return first.size() + documents[i].size() >= room; };
    Embeddings scores =
        impl_->run({"the query with document", documents.size(), read, is_long, options.truncate},
                   1, options.progress);
    Ranking ranking{std::move(scores.values), std::vector<std::size_t>(documents.size()),
                    scores.tokens, scores.truncated};
    std::iota(ranking.order.begin(), ranking.order.end(), std::size_t{0});
    const FloatMode mode;
    std::sort(ranking.order.begin(), ranking.order.end(), [&](std::size_t a, std::size_t b) {
      return std::pair(ranking.scores[b], a) < std::pair(ranking.scores[a], b);
    });
    return ranking;
  });
}

}  // namespace drywood
