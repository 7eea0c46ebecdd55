// Streams replies through the C++ API and through the shared C library, for compare.py.
// For each line "C++|C SEED TOKENS" on stdin, it prints the seconds taken and the bytes read.
#include <drywood/drywood.h>

#include <chrono>
#include <drywood/drywood.hpp>
#include <iostream>
#include <stdexcept>

namespace {

void check(drywood_error* error) {
  if (error != nullptr) throw std::runtime_error(drywood_error_message(error));
}

std::size_t through_cpp(drywood::Engine& engine, std::uint64_t seed, std::size_t tokens) {
  drywood::Reply reply = engine.submit({.prompt = "Once upon a time",
                                        .options = {.max_tokens = tokens,
                                                    .sampling = {.temperature = 1.0F, .seed = seed},
                                                    .ignore_eos = true}});
  std::size_t bytes = 0;
  for (const std::string_view piece : reply) bytes += piece.size();
  return bytes;
}

std::size_t through_c(drywood_engine* engine, std::uint64_t seed, std::size_t tokens) {
  const std::string request =
      R"({"prompt": "Once upon a time", "temperature": 1, "ignore_eos": true, "seed": )" +
      std::to_string(seed) + R"(, "max_tokens": )" + std::to_string(tokens) + '}';
  drywood_reply* reply = nullptr;
  check(drywood_engine_submit(engine, request.c_str(), nullptr, &reply));
  std::size_t bytes = 0;
  for (int kind = DRYWOOD_EVENT_NONE; kind != DRYWOOD_EVENT_END;) {
    std::size_t size = 0;
    check(drywood_reply_next(reply, -1, &kind, nullptr, &size));
    bytes += size;
  }
  drywood_reply_free(reply);
  return bytes;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: bench_stream MODEL.dw");
  const auto model = drywood::Model::open(argv[1]);
  auto engine = model ? drywood::Engine::create(*model, {.speculate = false}) : model.error();
  if (!engine) throw std::runtime_error(engine.error().message);
  drywood_model* c_model = nullptr;
  drywood_engine* c_engine = nullptr;
  check(drywood_model_open(argv[1], nullptr, &c_model));
  check(drywood_engine_create(c_model, R"({"speculate": false})", &c_engine));

  std::string way;
  std::uint64_t seed = 0;
  for (std::size_t tokens = 0; std::cin >> way >> seed >> tokens;) {
    const auto start = std::chrono::steady_clock::now();
    const std::size_t bytes =
        way == "C" ? through_c(c_engine, seed, tokens) : through_cpp(*engine, seed, tokens);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::cout << taken.count() << ' ' << bytes << std::endl;
  }
  drywood_engine_free(c_engine);
  drywood_model_free(c_model);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
