// Prints which kernels ran a model, and a hash of the logits, for tests/emulated.sh to compare
// between CPUs. It uses only the public headers.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "drywood/runner.hpp"

using namespace drywood;

namespace {

[[noreturn]] void give_up(const Error& error) {
  std::fprintf(stderr, "%s\n", error.message.c_str());
  std::exit(1);
}

template <class T>
T need(Result<T> result) {
  if (!result) give_up(result.error());
  return *std::move(result);
}

/// FNV-1a.
struct Hash {
  void add(std::span<const std::byte> bytes) {
    for (const std::byte byte : bytes) value = (value ^ std::to_integer<unsigned>(byte)) * prime;
  }
  static constexpr unsigned long long prime = 0x100000001B3;
  unsigned long long value = 0xCBF29CE484222325;
};

/// At least `count` tokens, from text that has bytes above 127.
std::vector<Token> prompt_of(const Model& model, std::size_t count) {
  std::string text;
  std::vector<Token> tokens;
  for (int line = 0; tokens.size() < count; ++line) {
    text += "Der Bäcker 木 counts " + std::to_string(line * line) + " loaves.\n";
    tokens = need(model.tokenizer().encode(text));
  }
  tokens.resize(count);
  return tokens;
}

/// Reads the prompt in one piece, and then decodes a few tokens greedily.
void print_logits_hash(const Model& model, std::size_t prompt_tokens) {
  Runner runner = need(Runner::create(model, {need(make_backend({.threads = 2}))}));
  Sequence sequence = need(need(KvCache::create(model)).sequence());
  std::vector<Token> tokens = prompt_of(model, prompt_tokens);
  std::vector<float> logits(model.info().vocabulary);
  Hash hash;
  for (int step = 0; step < 4; ++step) {
    const ForwardItem item{&sequence, tokens};
    if (const Status done = runner.forward({&item, 1}, logits); !done) give_up(done.error());
    hash.add(std::as_bytes(std::span(logits)));
    tokens = {static_cast<Token>(std::max_element(logits.begin(), logits.end()) - logits.begin())};
  }
  std::printf("%s %016llx\n", std::string(runner.backend_name()).c_str(), hash.value);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 3) {
    std::fputs("usage: probe MODEL.dw PROMPT_TOKENS\n", stderr);
    return 2;
  }
  print_logits_hash(need(Model::open(argv[1])), std::strtoul(argv[2], nullptr, 10));
}
