// The host owns the loop, and so can change the logits: this one rules out one token.
#include <algorithm>
#include <drywood/drywood.hpp>
#include <iostream>
#include <limits>
#include <vector>

int report(const drywood::Error& error) { return std::cerr << error.message << '\n', 1; }

int main(int argc, char** argv) {
  auto model = drywood::Model::open(argc > 1 ? argv[1] : "smollm2.dw");
  if (!model) return report(model.error());
  const drywood::ModelInfo& info = model->info();
  auto runner = drywood::Runner::create(*model);
  if (!runner) return report(runner.error());
  auto cache = drywood::KvCache::create(*model, {.context = 256});
  auto sequence = cache ? cache->sequence() : cache.error();
  if (!sequence) return report(sequence.error());
  auto sampler =
      drywood::Sampler::create(info.vocabulary, {.temperature = 0.8F, .seed = 1}, info.sampling);
  if (!sampler) return report(sampler.error());
  auto decoder = drywood::TextDecoder::create(model->tokenizer(), {.continuation = true});
  if (!decoder) return report(decoder.error());
  auto unread = model->tokenizer().encode("Once upon a time", {.add_special = true});
  if (!unread) return report(unread.error());

  const auto comma = model->tokenizer().find(",");
  std::vector<float> logits(info.vocabulary);
  for (int step = 0; step < 60; ++step) {
    const drywood::ForwardItem item{&*sequence, *unread};
    if (auto done = runner->forward({&item, 1}, logits); !done) return report(done.error());
    if (comma) logits[*comma] = -std::numeric_limits<float>::infinity();
    const auto token = sampler->sample(logits, sequence->tokens());
    if (!token) return report(token.error());
    if (std::ranges::count(info.stop_tokens, *token) > 0) break;
    const auto text = decoder->push(*token);
    if (!text) return report(text.error());
    std::cout << *text << std::flush;
    *unread = {*token};
  }
  const auto rest = decoder->finish();
  if (!rest) return report(rest.error());
  std::cout << *rest << '\n';
}
