// The commands that take a text on each line: embed and rerank.
#include <charconv>

#include "base/strings.hpp"
#include "cli/input.hpp"
#include "cli/models.hpp"
#include "cli/shared_flags.hpp"
#include "protocols/embeddings.hpp"

namespace drywood::cli {
namespace {

/// Lines that go to the embedder together.
struct Chunk {
  std::vector<std::string> texts;
  std::vector<std::size_t> numbers;
};

using ChunkWork = std::function<Status(const Chunk&, const ProgressCallback&)>;

/// Waits for one line, and adds those that have come with it. So a program can hold a dialogue with
/// the command, and a file of any size takes little memory. Empty at the end of the input.
Chunk read_chunk(LineReader& reader, const std::string& name) {
  constexpr std::size_t most_lines = 8192;
  constexpr std::size_t most_bytes = std::size_t{2} << 20;
  Chunk chunk;
  for (std::size_t bytes = 0; chunk.texts.size() < most_lines && bytes < most_bytes;) {
    std::optional<Line> line = chunk.texts.empty() ? reader.next() : reader.take();
    if (!line) {
      if (reader.ended() || !reader.stream().ready()) break;
      reader.fill();
      continue;
    }
    const std::string origin = format_text("{} line {}", name, line->number);
    line->require_whole(origin);
    if (valid_utf8_size(line->text) < line->text.size() || line->text.find('\0') != name.npos) {
      fail("{}: not UTF-8 text. Save it as UTF-8", origin);
    }
    bytes += line->text.size();
    chunk.numbers.push_back(line->number);
    chunk.texts.push_back(std::move(line->text));
  }
  return chunk;
}

/// The library names a text by its place in the call, as in "text 3 of 20 has". People need its
/// line.
[[noreturn]] void fail_in_chunk(Error error, const Chunk& chunk, const std::string& name) {
  std::string& message = error.message;
  const std::string count = format_text(" of {} has ", chunk.texts.size());
  if (const std::size_t end = message.find(count); end != message.npos) {
    const std::size_t start = message.rfind(' ', end - 1) + 1;
    std::size_t place = 0;
    std::from_chars(&message[start], &message[end], place);
    if (place >= 1 && place <= chunk.numbers.size()) {
      message = format_text("{} line {}: the {} has {}", name, chunk.numbers[place - 1],
                            message.starts_with("text") ? "text" : "document with the query",
                            message.substr(end + count.size()));
    }
  }
  replace_each(message, "set truncate", "give --truncate");
  throw Failure(std::move(error));
}

/// Returns the number of texts.
std::size_t for_chunks(const fs::path& path, const ChunkWork& work,
                       const std::function<bool(const Progress&, std::size_t before)>& progress) {
  LineReader reader(path);
  const std::string name = input_name(path);
  std::size_t count = 0;
  for (Chunk chunk; !(chunk = read_chunk(reader, name)).texts.empty();
       count += chunk.texts.size()) {
    const Status done = work(chunk, [&](const Progress& now) { return progress(now, count); });
    if (!done && done.error().code != ErrorCode::cancelled)
      fail_in_chunk(done.error(), chunk, name);
  }
  return count;
}

/// A file is read twice: first to count its texts, and to refuse a bad one before the long work.
void work_through_lines(const Options& options, std::string_view title, const ChunkWork& work) {
  const fs::path path = options.requests.empty() ? "-" : options.requests;
  const auto only_check = [](const Progress& now, std::size_t) { return now.stage == "checking"; };
  const bool is_file =
      path != "-" && fs::is_regular_file(path) && !path.string().starts_with("/dev/");
  const std::size_t total = is_file ? for_chunks(path, work, only_check) : 0;
  const ProgressUpdate bar = progress_bar(format_text("{} {} texts", title, total));
  const Time begun = steady_time();
  Time shown = begun;
  for_chunks(path, work, [&](const Progress& now, std::size_t before) {
    if (total != 0 && steady_time() - begun > 1000) bar(before + now.done, total);
    if (total == 0 && now.done != 0 && steady_time() - shown > 10'000) {
      note(format_text("{}: {} texts are done", title, before + now.done));
      shown = steady_time();
    }
    return true;
  });
}

void note_cuts(std::size_t count, const Embedder& embedder) {
  if (count == 0) return;
  note(format_text("Texts cut to {} tokens: {}", embedder.info().max_tokens, count));
}

void embed_command(const Options& options) {
  const Embedder embedder = open_embedder(options.model, options.compute);
  EmbedOptions settings = options.embed;
  unwrap(embedder.embed(std::span<const std::string>(), settings));  // A wrong flag shows at once.
  std::size_t cuts = 0;
  work_through_lines(
      options, "Embedding", [&](const Chunk& chunk, const ProgressCallback& progress) -> Status {
        settings.progress = progress;
        const Result<Embeddings> vectors = embedder.embed(chunk.texts, settings);
        if (!vectors) return vectors.error();
        cuts += vectors->truncated;
        for (std::size_t i = 0; i < vectors->size(); ++i) {
          const std::string numbers = openai::join_floats((*vectors)[i], options.json ? ", " : " ");
          print(options.json ? format_text("{{\"embedding\": [{}], \"line\": {}}}\n", numbers,
                                           chunk.numbers[i])
                             : numbers + '\n');
        }
        return {};
      });
  note_cuts(cuts, embedder);
}

void rerank_command(const Options& options) {
  const std::string query = options.prompt.value_or("");
  if (trimmed(query).empty()) fail_usage("QUERY is empty");
  const Embedder embedder = open_embedder(options.model, options.compute);
  unwrap(embedder.rerank(query, {}));
  std::size_t cuts = 0;
  std::vector<std::pair<float, std::string>> scored;
  work_through_lines(
      options, "Reranking", [&](const Chunk& chunk, const ProgressCallback& progress) -> Status {
        const Result<Ranking> ranking =
            embedder.rerank(query, chunk.texts, {options.embed.truncate, progress});
        if (!ranking) return ranking.error();
        cuts += ranking->truncated;
        for (std::size_t i = 0; i < chunk.texts.size(); ++i) {
          const float score = ranking->scores[i];
          if (options.json) {
            print(format_text("{{\"score\": {}, \"line\": {}}}\n",
                              openai::join_floats({&score, 1}, ""), chunk.numbers[i]));
          } else {
            scored.emplace_back(score, chunk.texts[i]);
          }
        }
        return {};
      });
  std::stable_sort(scored.begin(), scored.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  for (const auto& [score, text] : scored) print(format_text("{:9.4f}  {}\n", score, text));
  note_cuts(cuts, embedder);
}

void declare_lines(Declaration& command, Options& options, const char* help) {
  command.text("FILE", "", options.requests, help);
  command.flag("--truncate", options.embed.truncate, "Cut a text that is too long for the model");
  declare_kernels(command, options.compute);
}

}  // namespace

void declare_embed(CLI::App& program, Options& options) {
  Declaration command(program, options, "embed", "Print a vector for each line of text",
                      "drywood embed hf:sentence-transformers/all-MiniLM-L6-v2 notes.txt --json",
                      embed_command);
  command.operand("MODEL", options.model, model_help);
  command.text("--prompt", "NAME", options.embed.prompt,
               "The model's prompt to use, such as query or document (default: the model's)");
  command.whole("--dimensions", options.embed.dimensions, {1, 1 << 20},
                "Keep only the first N values of a vector");
  declare_lines(command, options, "A text on each line (default: stdin)");
}

void declare_rerank(CLI::App& program, Options& options) {
  Declaration command(program, options, "rerank", "Score each line of text against a query",
                      "drywood rerank hf:cross-encoder/ms-marco-MiniLM-L6-v2 \"Dry oak\" notes.txt",
                      rerank_command);
  command.operand("MODEL", options.model, model_help);
  command.text("QUERY", "", options.prompt, "What to look for").required();
  declare_lines(command, options, "A document on each line (default: stdin)");
}

}  // namespace drywood::cli
