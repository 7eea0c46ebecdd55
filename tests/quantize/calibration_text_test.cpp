#include "quantize/calibration_text.hpp"

#include <set>

#include "base/access.hpp"
#include "base/thread_pool.hpp"
#include "support/files.hpp"
#include "support/test.hpp"
#include "support/tiny_model.hpp"

using namespace drywood;
using namespace drywood::test;

namespace {

Result<CalibrationText> read_as(const Model& model, std::string_view name, std::string_view content,
                                std::size_t fitting = 8) {
  const TempDir dir;
  write_file(dir / name, content);
  return guard([&] { return read_calibration_text(*Access::impl(model), dir / name, fitting); });
}

std::string spelled(const Model& model, const std::vector<Token>& tokens) {
  return unwrap(model.tokenizer().decode(tokens, {.keep_special = true}));
}

}  // namespace

TEST_CASE("plain text is taken from all over the file, and what is held out is not fitted") {
  const Model model = tiny_model({.context = 16});
  std::string text;
  std::string from_windows = "\xEF\xBB\xBF";
  for (int line = 0; line < 100; ++line) {
    text += format_text("{:015}\n", line);
    from_windows += format_text("{:015}\r\n", line);
  }
  const CalibrationText read = unwrap(read_as(model, "a.txt", text));
  std::set<int> lines;
  for (const Sequences* part : {&read.fitting, &read.held_out}) {
    for (const std::vector<Token>& tokens : *part) lines.insert(std::stoi(spelled(model, tokens)));
  }
  CHECK(read.fitting.size() == 8);
  CHECK(lines == std::set{0, 10, 20, 30, 40, 50, 60, 70, 80, 90});
  CHECK(unwrap(read_as(model, "a.txt", from_windows)).fitting == read.fitting);
  CHECK(read.spare.size() == 90);
  require_error(read_as(model, "a.txt", text + "caf\xE9\n"), ErrorCode::corrupt, "line 101");

  const CalibrationText least = unwrap(read_as(model, "a.txt", text.substr(0, 64)));
  CHECK((least.fitting.size() == 3 && least.held_out.size() == 1));
  require_error(read_as(model, "a.txt", text.substr(0, 63)), ErrorCode::invalid_argument,
                "at least 64 tokens, found 63");
}

TEST_CASE("JSONL chats go through the template, and a bad line is named") {
  const Model model = tiny_model({.context = 16});
  const std::string lines = R"({"messages": [{"role": "user", "content": "Is it dry?"}]})"
                            "\r\n\n"
                            R"({"text": "It has been under the roof for two whole summers."})"
                            "\n";
  const CalibrationText read = unwrap(read_as(model, "a.jsonl", lines));
  CHECK(spelled(model, read.fitting[0]) == "<|im_start|>user\nIs it dry?");
  CHECK(spelled(model, read.fitting[1]) == "<|im_end|>\nIt has been un");
  CHECK(unwrap(read_as(model, "a.ndjson", lines)).fitting == read.fitting);
  const std::string parts = R"({"messages": [{"role": "user", "content": [{"text": "Is it "}, )"
                            R"({"type": "image"}, {"text": "dry?"}]}, )"
                            R"({"role": "assistant", "content": null}]})"
                            "\n";
  CHECK(unwrap(read_as(model, "a", parts + lines)).fitting[0] == read.fitting[0]);
  require_error(read_as(model, "a.txt", "{\"prompt\": \"Oak\"}\n" + lines), ErrorCode::corrupt,
                "a.txt line 1");
  require_error(read_as(model, "a.jsonl", lines + "{"), ErrorCode::corrupt, "a.jsonl line 4");
  require_error(read_as(model, "a.jsonl", lines + "{}"), ErrorCode::corrupt, "\"messages\" or");
  require_error(read_as(model, "a.json", "\n[" + lines + "]"), ErrorCode::corrupt, "an array");
}

TEST_CASE("a chat with tools reaches the template whole") {
  const Model tiny = tiny_model({.context = 16});
  ModelImpl model = *Access::impl(tiny);
  model.chat.text = "{{ tools[0].name }}:{{ messages[0].tool_calls[0].id }}";
  const TempDir dir;
  write_file(dir / "a.jsonl", R"({"tools": [{"name": "saw"}], "messages": [{"role": "assistant", )"
                              R"("tool_calls": [{"id": "call 1234567"}]}]})"
                              "\n"
                              R"({"text": "It has been under the roof for two whole summers."})");
  const CalibrationText read = read_calibration_text(model, dir / "a.jsonl", 8);
  CHECK(unwrap(model.tokenizer->decode(read.fitting[0])) == "saw:call 1234567");
}

TEST_CASE("the built-in text has chats, and sampled sequences make up for what it lacks") {
  const Model model = tiny_model({.context = 512});
  constexpr std::size_t fitting = 500;
  CalibrationText text = builtin_calibration_text(*Access::impl(model), fitting);
  std::string all;
  for (const std::vector<Token>& tokens : text.fitting) all += spelled(model, tokens);
  CHECK(all.find("<|im_start|>assistant") != std::string::npos);
  for (const std::vector<Token>& tokens : text.held_out) {
    CHECK(all.find(spelled(model, tokens)) == std::string::npos);
  }
  add_missing_sequences(text, fitting, std::vector<Token>(512 * missing_sequences(text, fitting)));
  CHECK((text.fitting.size() == fitting && text.held_out.size() == 4));
  CHECK(text.fitting.back().size() == 512);
}

TEST_CASE("a sampled sequence depends only on its number") {
  const Model model = tiny_model({.context = 32});
  const Sequences all = sample_sequences(model, 0, 60, choose_executor({}, 2));
  CHECK(sample_sequences(model, 57, 2, choose_executor({}, 1)) == Sequences{all[57], all[58]});
  CHECK(std::set(all.begin(), all.end()).size() == 60);
  CHECK(all[0].size() == 32);
  CHECK(spelled(model, all[3]).starts_with("<|im_start|>user\n"));
  CHECK_FALSE(spelled(model, all[2]).starts_with("<|im_start|>user\n"));
}
