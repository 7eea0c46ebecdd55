// Perplexity and KL divergence by the method of llama.cpp's llama-perplexity, so that figures
// compare.
#include <cmath>
#include <span>

#include "cli/input.hpp"
#include "cli/models.hpp"
#include "drywood/runner.hpp"

namespace drywood::cli {
namespace {

constexpr std::size_t eval_chunk = 512;
constexpr std::size_t first_scored = 256;
constexpr std::size_t rows_at_once = 64;  // Bounds the memory for logits.

/// Feeds chunks to one model.
class ChunkReader {
 public:
  ChunkReader(const Model& model, std::shared_ptr<Backend> backend, const ComputeOptions& compute)
      : vocabulary_(model.info().vocabulary),
        runner_(unwrap(Runner::create(model, {std::move(backend), compute.chunk}))),
        sequence_(
            unwrap(unwrap(KvCache::create(model, {compute.kv_memory, eval_chunk, compute.kv_type}))
                       .sequence())),
        logits_(rows_at_once * vocabulary_) {}

  void restart(std::span<const Token> tokens) {
    sequence_.truncate(0);
    forward(tokens, 0);
  }

  void extend(std::span<const Token> tokens) { forward(tokens, tokens.size()); }

  /// The logits after a token of the last `extend`.
  std::span<const float> row(std::size_t index) const {
    return std::span(logits_).subspan(index * vocabulary_, vocabulary_);
  }

 private:
  void forward(std::span<const Token> tokens, std::size_t rows) {
    const ForwardItem item{&sequence_, tokens, rows};
    unwrap(runner_.forward({&item, 1}, logits_));
  }

  std::size_t vocabulary_;
  Runner runner_;
  Sequence sequence_;
  std::vector<float> logits_;
};

/// The distribution that a row of logits stands for.
struct Softmax {
  explicit Softmax(std::span<const float> row)
      : logits(row),
        top(static_cast<std::size_t>(std::max_element(row.begin(), row.end()) - row.begin())) {
    double sum = 0;
    for (const float logit : row) sum += std::exp(static_cast<double>(logit) - row[top]);
    log_sum = row[top] + std::log(sum);
    if (!std::isfinite(log_sum)) fail("a logit is not finite: the model's weights may be damaged");
  }

  double log_probability(std::size_t token) const { return logits[token] - log_sum; }

  std::span<const float> logits;
  std::size_t top;
  double log_sum = 0;
};

/// Sums over the scored positions, in nats.
struct Scores {
  std::size_t positions = 0;
  double loss = 0;
  double reference_loss = 0;
  double divergence = 0;
  double same_top = 0;

  void compare(const Softmax& reference, const Softmax& model, std::size_t next) {
    reference_loss -= reference.log_probability(next);
    same_top += reference.top == model.top ? 1 : 0;
    for (std::size_t token = 0; token < model.logits.size(); ++token) {
      const double expected = reference.log_probability(token);
      divergence += std::exp(expected) * (expected - model.log_probability(token));
    }
  }
};

void score_chunk(std::span<const Token> chunk, ChunkReader& model, ChunkReader* reference,
                 Scores& scores) {
  model.restart(chunk.first(first_scored));
  if (reference != nullptr) reference->restart(chunk.first(first_scored));
  const std::size_t end = chunk.size() - 1;  // The last token is only predicted.
  for (std::size_t start = first_scored; start < end; start += rows_at_once) {
    const auto tokens = chunk.subspan(start, std::min(rows_at_once, end - start));
    model.extend(tokens);
    if (reference != nullptr) reference->extend(tokens);
    for (std::size_t i = 0; i < tokens.size(); ++i, ++scores.positions) {
      const Softmax predicted(model.row(i));
      const auto next = static_cast<std::size_t>(chunk[start + i + 1]);
      if (next >= predicted.logits.size()) fail("the model has no logit for token {}", next);
      scores.loss -= predicted.log_probability(next);
      if (reference != nullptr) scores.compare(Softmax(reference->row(i)), predicted, next);
    }
  }
}

/// The text's tokens. If the vocabulary adds BOS, it leads the text and begins every chunk.
std::vector<Token> chunk_tokens(const Model& model, const std::string& text) {
  if (model.info().context < eval_chunk) {
    fail("eval needs a context of {} tokens; the model has {}", eval_chunk, model.info().context);
  }
  const Tokenizer& tokenizer = model.tokenizer();
  std::vector<Token> tokens = unwrap(tokenizer.encode(text));
  const auto bare = unwrap(tokenizer.encode("a"));
  const auto framed = unwrap(tokenizer.encode("a", {.add_special = true}));
  if (!bare.empty() && !framed.empty() && framed.front() != bare.front()) {
    tokens.insert(tokens.begin(), framed.front());
    for (std::size_t i = 0; i < tokens.size(); i += eval_chunk) tokens[i] = framed.front();
  }
  return tokens;
}

std::size_t count_chunks(const Options& options, std::size_t tokens) {
  const std::size_t available = tokens / eval_chunk;
  if (available == 0) {
    fail("{}: too little text: {} tokens, and a chunk is {}. Use a longer file", options.text,
         tokens, eval_chunk);
  }
  if (options.chunks > available) note(format_text("The text has only {} chunks", available));
  return std::min(available, options.chunks.value_or(available));
}

}  // namespace

void eval_command(const Options& options) {
  std::string text = read_text(options.text);
  if (text.ends_with('\n')) text.pop_back();  // As llama-perplexity does.
  auto backend = open_backend(options.compute);
  const Model model = open_model(options.model, options.compute);
  const std::vector<Token> tokens = chunk_tokens(model, text);
  const std::size_t chunks = count_chunks(options, tokens.size());
  ChunkReader reader(model, std::move(backend), options.compute);

  std::unique_ptr<ChunkReader> reference;
  if (options.against) {
    const Model other = open_watched(locate_model(*options.against, Parts::all));
    if (other.info().vocabulary != model.info().vocabulary || chunk_tokens(other, text) != tokens) {
      fail("{} has another vocabulary than {}. Compare a model with its own source",
           *options.against, options.model);
    }
    const ComputeOptions plain{.use_float = !other.info().quantized,
                               .threads = options.compute.threads};
    reference = std::make_unique<ChunkReader>(other, open_backend(plain), plain);
  }

  Scores scores;
  {
    const ProgressUpdate bar = progress_bar(format_text("Scoring {} tokens", chunks * eval_chunk));
    for (std::size_t i = 0; i < chunks; ++i) {
      bar(i, chunks);
      const auto chunk = std::span(tokens).subspan(i * eval_chunk, eval_chunk);
      score_chunk(chunk, reader, reference.get(), scores);
    }
  }
  const auto mean = [&](double sum) { return sum / static_cast<double>(scores.positions); };
  const auto if_compared = [&](double value) {
    return reference ? std::optional(value) : std::nullopt;
  };
  print_record(Json()
                   .add("perplexity", std::exp(mean(scores.loss)))
                   .add("kld", if_compared(mean(scores.divergence)))
                   .add("top1", if_compared(mean(scores.same_top)))
                   .add("base_perplexity", if_compared(std::exp(mean(scores.reference_loss))))
                   .add("chunks", chunks)
                   .add("positions", scores.positions),
               options.json);
}

}  // namespace drywood::cli
