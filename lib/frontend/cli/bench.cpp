// The speed of the forward pass alone, measured as llama.cpp's llama-bench measures it.
#include <random>

#include "cli/models.hpp"
#include "drywood/runner.hpp"
#include "profile/meter.hpp"

namespace drywood::cli {
namespace {

template <class Work>
double tokens_a_second(std::size_t tokens, const Work& work) {
  const Time start = steady_time();
  work();
  return 1000 * static_cast<double>(tokens) / (steady_time() - start);
}

/// By default, with room for every stream.
KvCache bench_cache(const Model& model, const Options& options, std::size_t length) {
  KvCacheOptions cache{.context = length, .type = options.compute.kv_type};
  const KvCacheInfo one = unwrap(KvCache::create(model, cache)).info();
  cache.memory = options.compute.kv_memory.value_or(options.streams * one.pages * one.page_bytes);
  return unwrap(KvCache::create(model, cache));
}

/// Sequences of different random tokens, which advance together.
class Streams {
 public:
  Streams(const Model& model, std::shared_ptr<Backend> backend, const Options& options,
          std::size_t length)
      : runner_(unwrap(Runner::create(model, {std::move(backend), options.compute.chunk}))),
        cache_(bench_cache(model, options, length)),
        depth_(options.depth),
        length_(length),
        shared_(options.shared),
        tokens_(options.streams * length),
        items_(options.streams),
        logits_(options.streams * model.info().vocabulary) {
    std::minstd_rand random;
    for (Token& token : tokens_) token = static_cast<Token>(random() % model.info().vocabulary);
    for (std::size_t i = 0; i < options.streams; ++i)
      sequences_.push_back(unwrap(cache_.sequence()));
  }

  /// Reads the tokens up to the depth for the first time, and returns how many a second.
  std::optional<double> fill() {
    if (depth_ == 0) return std::nullopt;
    extend(0, std::min<std::size_t>(depth_, 16));  // Pages in the weights and wakes the threads.
    sequences_[0].truncate(0);
    return tokens_a_second(depth_ * (shared_ ? 1 : sequences_.size()), [&] { rewind(); });
  }

  /// Tokens a second over all streams, for `steps` passes of `width` tokens each from the depth on.
  double measure(std::size_t steps, std::size_t width) {
    rewind();
    return tokens_a_second(steps * width * items_.size(), [&] {
      for (std::size_t step = 0; step < steps; ++step) {
        for (std::size_t i = 0; i < items_.size(); ++i) items_[i] = next_tokens(i, width);
        unwrap(runner_.forward(items_, logits_));
      }
    });
  }

  std::size_t kv_bytes() const { return cache_.info().used_pages * cache_.info().page_bytes; }
  std::string_view isa() const { return runner_.backend_name(); }
  KvType kv_type() const { return cache_.info().type; }

 private:
  ForwardItem next_tokens(std::size_t stream, std::size_t count) {
    Sequence& sequence = sequences_[stream];
    return {&sequence, std::span(tokens_).subspan(stream * length_ + sequence.size(), count), 1};
  }

  void extend(std::size_t stream, std::size_t count) {
    const ForwardItem item = next_tokens(stream, count);
    unwrap(runner_.forward({&item, 1}, logits_));
  }

  void rewind() {
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      if (shared_ && i > 0) {
        sequences_[i] = unwrap(sequences_[0].fork());
      } else if (const std::size_t kept = sequences_[i].truncate(depth_); kept < depth_) {
        extend(i, depth_ - kept);
      }
    }
  }

  Runner runner_;
  KvCache cache_;
  std::size_t depth_;
  std::size_t length_;
  bool shared_;
  std::vector<Token> tokens_;  ///< `length_` for each stream.
  std::vector<Sequence> sequences_;
  std::vector<ForwardItem> items_;
  std::vector<float> logits_;
};

std::optional<double> median_rate(Streams& streams, const char* title, std::size_t repeat,
                                  std::size_t steps, std::size_t width) {
  if (steps == 0 || width == 0) return std::nullopt;
  const ProgressUpdate bar = progress_bar(title);
  bar(0, repeat);
  streams.measure(1, width);  // Pages in the weights and wakes the threads.
  std::vector<double> rates;
  while (rates.size() < repeat) {
    rates.push_back(streams.measure(steps, width));
    bar(rates.size(), repeat);
  }
  std::sort(rates.begin(), rates.end());
  return (rates[(repeat - 1) / 2] + rates[repeat / 2]) / 2;
}

}  // namespace

void bench_command(const Options& options) {
  const std::size_t timed = std::max(options.prompt_tokens, options.generate_tokens);
  if (timed == 0) fail_usage("--prompt and --generate are both 0: nothing to measure");
  if (options.shared && options.depth == 0) fail_usage("--shared needs a --depth to share");
  auto backend = open_backend(options.compute);
  Model model = open_model(options.model, options.compute);
  if (options.unfused) backend = std::make_shared<profile::UnfusedBackend>(backend);
  const std::size_t length = options.depth + timed;
  if (length > model.info().max_context) {
    fail("{} tokens do not fit the model's context of {}. Lower --depth, --prompt or --generate",
         length, model.info().max_context);
  }
  if (length > model.info().context) {  // A LongRoPE model opens with its short context.
    ComputeOptions longer = options.compute;
    longer.context = length;
    model = open_model(options.model, longer);
  }
  Streams streams(model, std::move(backend), options, length);
  const std::size_t repeat = options.repeat;
  const auto fill = streams.fill();
  const auto prefill = median_rate(streams, "Timing prefill", repeat, 1, options.prompt_tokens);
  const auto decode = median_rate(streams, "Timing decode", repeat, options.generate_tokens, 1);
  print_record(Json()
                   .add("prefill_tps", prefill)
                   .add("decode_tps", decode)
                   .add("depth_tps", fill)
                   .add("prompt", options.prompt_tokens)
                   .add("generate", options.generate_tokens)
                   .add("depth", options.depth)
                   .add("streams", options.streams)
                   .add("repeat", repeat)
                   .add("shared", options.shared)
                   .add("unfused", options.unfused)
                   .add("kv_bytes", streams.kv_bytes())
                   .add("isa", streams.isa())
                   .add("kv_type", kv_type_text(streams.kv_type())),
               options.json);
}

}  // namespace drywood::cli
