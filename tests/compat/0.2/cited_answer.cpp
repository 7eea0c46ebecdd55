// Answers a question from a folder of text files: retrieval, reranking, and an answer with sources.
// Usage: cited_answer EMBEDDER RERANKER CHAT_MODEL FOLDER QUESTION
#include <algorithm>
#include <cmath>
#include <drywood/drywood.hpp>
#include <fstream>
#include <iostream>
#include <numeric>
#include <sstream>

int report(const drywood::Error& error) { return std::cerr << error.message << '\n', 1; }

struct Passages {
  std::vector<std::string> texts;
  std::vector<std::string> places;  // Such as "notes.txt:12".
};

// A passage ends at a blank line or after 600 bytes, which suits a model that reads 256 tokens.
void read_passages(const std::filesystem::path& path, Passages& passages) {
  std::ifstream file(path);
  bool open = false;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    std::istringstream words(line.substr(line.starts_with("\xEF\xBB\xBF") ? 3 : 0));
    if (line.find_first_not_of(" \t\r") == line.npos) open = false;
    for (std::string word; words >> word; open = passages.texts.back().size() < 600) {
      if (!open) passages.places.push_back(path.string() + ':' + std::to_string(number));
      (open ? passages.texts.back() += ' ' : passages.texts.emplace_back()) += word;
    }
  }
}

int main(int argc, char** argv) {
  if (argc != 6) {
    return std::cerr << "usage: cited_answer EMBEDDER RERANKER CHAT_MODEL FOLDER QUESTION\n", 2;
  }
  const std::string question = argv[5];
  const auto embedder = drywood::Embedder::open(argv[1]);
  if (!embedder) return report(embedder.error());
  const auto reranker = drywood::Embedder::open(argv[2]);
  if (!reranker) return report(reranker.error());
  auto model = drywood::Model::open(argv[3]);
  auto engine = model ? drywood::Engine::create(*model) : model.error();
  if (!engine) return report(engine.error());

  Passages passages;
  std::error_code error;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(argv[4], error)) {
    const auto kind = entry.path().extension();
    if (kind == ".txt" || kind == ".md") read_passages(entry.path(), passages);
  }
  if (passages.texts.empty()) return std::cerr << "no .txt or .md text in " << argv[4] << '\n', 1;

  // Retrieval. A real host would store these vectors: they are the same on every machine.
  const auto index = embedder->embed(passages.texts, {.prompt = "document", .truncate = true});
  const auto query = index ? embedder->embed({question}, {.prompt = "query"}) : index;
  if (!query) return report(query.error());
  std::vector<std::pair<double, std::size_t>> nearest;
  for (std::size_t i = 0; i < index->size(); ++i) {
    const auto dot = [own = (*index)[i]](std::span<const float> other) {
      return std::inner_product(own.begin(), own.end(), other.begin(), 0.0);
    };
    nearest.emplace_back(-dot(query->values) / std::sqrt(dot((*index)[i])), i);
  }
  std::sort(nearest.begin(), nearest.end());
  std::vector<std::string> candidates(std::min<std::size_t>(nearest.size(), 20));
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    candidates[i] = passages.texts[nearest[i].second];
  }

  // The cross-encoder reads each candidate together with the question.
  const auto ranking = reranker->rerank(question, candidates, {.truncate = true});
  if (!ranking) return report(ranking.error());
  std::string prompt;
  std::vector<std::string> sources(std::min<std::size_t>(candidates.size(), 3));
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const std::string mark = '[' + std::to_string(i + 1) + "] ";
    prompt += mark + candidates[ranking->order[i]] + "\n\n";
    sources[i] = mark + passages.places[nearest[ranking->order[i]].second];
  }

  // The constraint makes even a small model write one sentence, and cite a source that it was
  // given.
  const std::string cited =
      R"(([^\[\n.]|\.\w){1,400}\. \[[1-)" + std::to_string(sources.size()) + R"(]\])";
  drywood::Chat chat(*engine, {.system = "Answer from the sources in one sentence. End with the "
                                         "number of the source in brackets."});
  const auto answer =
      chat.send(prompt + question,
                {.sampling = {.temperature = 0}, .constraint = drywood::Constraint::regex(cited)})
          .wait();
  if (!answer.status) return report(answer.status.error());
  std::cout << answer.text << "\n\n";
  for (const std::string& source : sources) std::cout << source << '\n';
}
