// Runs a model and prints hashes of the results, for tests/emulated.sh to compare between CPUs.
// It uses only the public headers.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "drywood/drywood.hpp"

using namespace drywood;

namespace {

using Path = std::filesystem::path;

void need(const Status& status) {
  if (status) return;
  std::fprintf(stderr, "%s\n", status.error().message.c_str());
  std::exit(1);
}

template <class T>
T need(Result<T> result) {
  if (!result) need(Status(result.error()));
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

Runner make_runner(const Model& model) {
  return need(Runner::create(model, {need(make_backend({.threads = 2}))}));
}

/// Reads `tokens` in one piece, and then decodes a few greedily.
Hash go_on(const Model& model, Runner& runner, Sequence& sequence, std::vector<Token> tokens) {
  std::vector<float> logits(model.info().vocabulary);
  Hash hash;
  for (int step = 0; step < 4; ++step) {
    const ForwardItem item{&sequence, tokens};
    need(runner.forward({&item, 1}, logits));
    hash.add(std::as_bytes(std::span(logits)));
    tokens = {static_cast<Token>(std::max_element(logits.begin(), logits.end()) - logits.begin())};
  }
  return hash;
}

void print_logits(const Model& model, const std::vector<Token>& prompt) {
  Runner runner = make_runner(model);
  Sequence sequence = need(need(KvCache::create(model)).sequence());
  std::printf("%s %016llx\n", std::string(runner.backend_name()).c_str(),
              go_on(model, runner, sequence, prompt).value);
}

void print_reply(const char* title, Reply reply) {
  const Completion& done = reply.wait();
  need(done.status);
  Hash hash;
  hash.add(std::as_bytes(std::span(done.tokens)));
  hash.add(std::as_bytes(std::span(&done.logits_hash, 1)));
  std::printf("%s %016llx cached %zu\n", title, hash.value, done.cached_tokens);
}

GenerateOptions short_reply() {
  return {.max_tokens = 8, .sampling = {.seed = 1}, .ignore_eos = true};
}

// In each of these, a writer computes and saves, a reader loads, and both go on from there.

void share_pages(const Model& model, const std::vector<Token>& prompt, const Path& folder,
                 bool write) {
  const Milliseconds patience(60'000);
  const StoreOptions store{
      .tiers = {need(make_directory_store(folder))}, .read_only = !write, .wait = patience};
  Engine engine = need(Engine::create(model, {.threads = 2, .store = store}));
  print_reply("store", engine.submit({.tokens = prompt, .options = short_reply()}));
  need(engine.flush(patience));
}

void share_sequence(const Model& model, const std::vector<Token>& prompt, const Path& file,
                    bool write) {
  Runner runner = make_runner(model);
  KvCache cache = need(KvCache::create(model));
  Sequence sequence = need(write ? cache.sequence() : runner.restore(cache, file));
  if (write) {
    go_on(model, runner, sequence, prompt);
    need(sequence.save(file));
  }
  std::printf("sequence %016llx\n", go_on(model, runner, sequence, {prompt[0]}).value);
}

void share_chat(const Model& model, const Path& file, bool write) {
  const Engine engine = need(Engine::create(model, {.threads = 2}));
  Chat chat = write ? Chat(engine, {.system = "You are the village blacksmith, and say little."})
                    : need(Chat::restore(engine, file));
  if (write) {
    need(chat.send("Can you mend this kettle?", short_reply()).wait().status);
    need(chat.save(file));
  }
  print_reply("chat", chat.send("By when?", short_reply()));
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc == 4 && std::string(argv[1]) == "quantize") {
    need(Quantizer({.threads = 2, .text_tokens = 1}).run(argv[2], argv[3]));
    return 0;
  }
  const std::string role = argc == 5 ? argv[3] : "";
  const long count = argc >= 3 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (count < 1 || (argc != 3 && role != "write" && role != "read")) {
    std::fputs(
        "usage: probe MODEL.dw PROMPT_TOKENS [write|read FOLDER]\n"
        "       probe quantize FOLDER MODEL.dw\n",
        stderr);
    return 2;
  }
  const Model model = need(Model::open(argv[1]));
  const std::vector<Token> prompt = prompt_of(model, static_cast<std::size_t>(count));
  if (role.empty()) {
    print_logits(model, prompt);
    return 0;
  }
  const Path folder = argv[4];
  share_pages(model, prompt, folder / "store", role == "write");
  share_sequence(model, prompt, folder / "sequence", role == "write");
  share_chat(model, folder / "chat", role == "write");
}
