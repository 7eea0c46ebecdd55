// Embeds each line of a file with llama.cpp, for compare.py. Its own llama-embedding prints through
// a log, which is slow and loses the last numbers.
// Build: c++ -O2 llama_embed.cpp -I LLAMA/include -I LLAMA/ggml/include -L LLAMA/build/bin -lllama
// Usage: llama_embed MODEL.gguf THREADS BATCH_TOKENS FILE
#include <llama.h>

#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (model == nullptr) return 1;
  const int room = std::stoi(argv[3]);
  llama_context_params options = llama_context_default_params();
  options.embeddings = options.kv_unified = true;
  options.n_threads = options.n_threads_batch = std::stoi(argv[2]);
  options.n_ctx = options.n_batch = options.n_ubatch = room;
  options.n_seq_max = 64;
  llama_context* context = llama_init_from_model(model, options);
  if (context == nullptr) return 1;

  llama_batch batch = llama_batch_init(room, 0, 1);
  int texts = 0;
  const auto flush = [&] {
    if (llama_encode(context, batch) != 0) std::exit(1);
    for (int text = 0; text < texts; ++text) {
      const float* vector = llama_get_embeddings_seq(context, text);
      for (int i = 0; i < llama_model_n_embd(model); ++i) std::printf("%g ", vector[i]);
    }
    batch.n_tokens = texts = 0;
  };
  std::ifstream file(argv[4]);
  for (std::string line; std::getline(file, line); ++texts) {
    std::vector<llama_token> ids(line.size() + 2);
    ids.resize(llama_tokenize(llama_model_get_vocab(model), line.data(), line.size(), ids.data(),
                              ids.size(), true, false));
    if (static_cast<int>(ids.size()) > room) ids.erase(ids.begin() + room - 1, ids.end() - 1);
    if (batch.n_tokens + static_cast<int>(ids.size()) > room || texts == 64) flush();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const int row = batch.n_tokens++;
      batch.token[row] = ids[i];
      batch.pos[row] = i;
      batch.n_seq_id[row] = batch.logits[row] = 1;
      batch.seq_id[row][0] = texts;
    }
  }
  flush();
}
