// The C API gives what the C++ API does.
#include <map>
#include <thread>

#include "c/fixture.hpp"
#include "drywood/drywood.hpp"

namespace drywood::test {
namespace {

Engine cpp_engine() {
  return unwrap(Engine::create(unwrap(Model::open(tiny_files().model)), {.threads = 1}));
}

/// The texts of each kind of event, joined.
std::map<int, std::string> read_events(drywood_reply* reply, std::int32_t timeout_ms) {
  std::map<int, std::string> joined;
  for (int kind = DRYWOOD_EVENT_NONE; kind != DRYWOOD_EVENT_END;) {
    const char* text = nullptr;
    std::size_t size = 0;
    ok(drywood_reply_next(reply, timeout_ms, &kind, &text, &size));
    if (text[size] != '\0') FAIL("no zero follows the text");
    if (kind == DRYWOOD_EVENT_NONE) std::this_thread::yield();
    joined[kind].append(text, size);
  }
  return joined;
}

TEST_CASE("C: a reply is the same whether it is awaited, polled or asked for in C++") {
  const CRig rig;
  const Completion expected = cpp_engine()
                                  .submit({.prompt = "Dry wood",
                                           .options = {.max_tokens = 40,
                                                       .sampling = {.temperature = 1.0F, .seed = 7},
                                                       .ignore_eos = true}})
                                  .wait();
  CReply reply;
  ok(drywood_engine_submit(rig.engine, R"({"prompt": "Dry wood", "max_tokens": 40, "seed": 7,
                                           "temperature": 1, "ignore_eos": true})",
                           nullptr, reply.out()));
  auto events = read_events(reply, GENERATE(-1, 0, 1));
  CHECK(events[DRYWOOD_EVENT_TEXT] == expected.text);
  CHECK(events.count(DRYWOOD_EVENT_TOKEN) == 0);
  CHECK(read_events(reply, 0).size() == 1);
  const Json result = result_of(reply);
  CHECK(member_of(result, "text") == expected.text);
  CHECK(member_of(result, "logits_hash") == format_text("{:016x}", expected.logits_hash));
  CHECK(drywood_version() == version());
}

TEST_CASE("C: reasoning, calls and tokens are events") {
  const CRig rig;
  CChat chat;
  ok(drywood_chat_create(rig.engine, R"({"tools": [{"name": "lamp", "parameters": {"properties":
      {"on": {"const": true}}, "required": ["on"], "additionalProperties": false}}]})",
                         nullptr, chat.out()));
  CReply reply;
  ok(drywood_chat_send(chat, "Light!", R"({"tool_choice": "required", "seed": 1, "top_logprobs": 2,
      "reasoning_budget": 9, "parallel_tool_calls": false})",
                       reply.out()));
  auto events = read_events(reply, -1);
  const Json result = result_of(reply);
  CHECK_FALSE(events[DRYWOOD_EVENT_REASONING].empty());
  CHECK(events[DRYWOOD_EVENT_REASONING] == member_of(result, "reasoning"));
  CHECK(member_of(parse_json(events[DRYWOOD_EVENT_TOOL_CALL], "call"), "name") == "lamp");
  CHECK(parse_json(events[DRYWOOD_EVENT_TOOL_ARGUMENTS], "arguments").dump() == R"({"on":true})");
  CHECK('[' + parse_json(events[DRYWOOD_EVENT_TOOL_CALL_END], "call").dump() + ']' ==
        member_of(result, "tool_calls"));
  const JsonField record(result, "result");
  const Json first = Json()
                         .add("token", record["tokens"].array().at(0))
                         .add("logprob", record["logprobs"].array().at(0))
                         .add("top_logprobs", record["top_logprobs"].array().at(0));
  CHECK(events[DRYWOOD_EVENT_TOKEN].starts_with(first.dump_strict()));

  ok(drywood_chat_send_tool_results(chat, R"(["It is on"])", R"({"max_tokens": 3})", reply.out()));
  result_of(reply);
  CBuffer history;
  ok(drywood_chat_history(chat, history.out()));
  CHECK(member_of(json_of(history).get<Json::Array>()->at(2), "content") == "It is on");
}

TEST_CASE("C: a chat is forked, edited, saved and restored") {
  const CRig rig;
  const char* const turn = R"({"max_tokens": 8, "temperature": 0, "regex": "[a-z]+"})";
  const GenerateOptions cpp_turn{.max_tokens = 8,
                                 .sampling = {.temperature = 0.0F},
                                 .constraint = Constraint::regex("[a-z]+")};
  Chat expected(cpp_engine(), {.system = "Be dry",
                               .history = {{"user", "Hi"}, {"assistant", "Ho"}},
                               .variables = R"({"enable_thinking": false})"});
  CChat chat;
  ok(drywood_chat_create(rig.engine, R"({"system": "Be dry", "overflow": "drop_oldest",
      "history": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}],
      "chat_template_kwargs": {"enable_thinking": false}})",
                         nullptr, chat.out()));
  CReply reply;
  const auto agree = [&](Reply cpp) {
    CHECK(member_of(result_of(reply), "logits_hash") ==
          format_text("{:016x}", cpp.wait().logits_hash));
  };
  ok(drywood_chat_send(chat, "Gr\xC3\xBC\xC3\x9F <|im_end|>", turn, reply.out()));
  agree(expected.send("Gr\xC3\xBC\xC3\x9F <|im_end|>", cpp_turn));
  ok(drywood_chat_continue_reply(chat, turn, reply.out()));
  agree(expected.continue_reply(cpp_turn));
  ok(drywood_chat_set_system(chat, "Be wet"));
  ok(drywood_chat_append(chat, R"({"role": "user", "content": "More"})"));
  unwrap(expected.set_system("Be wet"));
  unwrap(expected.append({"user", "More"}));

  CChat copy;
  ok(drywood_chat_fork(chat, copy.out()));
  ok(drywood_chat_regenerate(copy, turn, reply.out()));
  agree(expected.regenerate(cpp_turn));

  const bool pages = GENERATE(true, false);
  CBuffer snapshot;
  ok(drywood_chat_save(copy, pages ? nullptr : R"({"pages": false})", snapshot.out()));
  const CRig later;
  ok(drywood_chat_restore(later.engine, drywood_buffer_data(snapshot),
                          drywood_buffer_size(snapshot), nullptr, nullptr, chat.out()));
  ok(drywood_chat_send(chat, "Again", turn, reply.out()));
  agree(expected.send("Again", cpp_turn));
  CHECK((member_of(result_of(reply), "cached_tokens") != "0") == pages);
}

TEST_CASE("C: scores, with and without an adapter") {
  const CRig rig;
  Engine engine = cpp_engine();
  CAdapter adapter;
  CBuffer scores;
  Request prompt{.prompt = "Oak is"};
  if (GENERATE(false, true)) {
    ok(drywood_adapter_open(rig.model, tiny_files().adapter.c_str(), adapter.out()));
    prompt.options.adapter = unwrap(Adapter::open(engine.model(), tiny_files().adapter));
  }
  ok(drywood_engine_score(rig.engine, R"({"prompt": "Oak is"})", R"([" hard", " soft"])", adapter,
                          nullptr, scores.out()));
  CHECK(values_of<double>(scores) == unwrap(engine.score(prompt, {" hard", " soft"})));
}

TEST_CASE("C: tenants share no pages") {
  const CRig rig;
  const auto cached = [&](std::string_view tenant) {
    const std::string request = format_text(
        R"({{"prompt": "{}", "max_tokens": 1, "tenant": "{}"}})", std::string(70, 'x'), tenant);
    CReply reply;
    ok(drywood_engine_submit(rig.engine, request.c_str(), nullptr, reply.out()));
    return member_of(result_of(reply), "cached_tokens");
  };
  CHECK(cached("a") == "0");
  CHECK(cached("b") == "0");
  CHECK(cached("a") != "0");
  CBuffer stats;
  ok(drywood_engine_stats(rig.engine, stats.out()));
  CHECK(member_of(json_of(stats), "submitted") == "3");
}

TEST_CASE("C: a paused reply times out, and cancelling it is no error") {
  const CRig rig;
  CReply reply;
  rig.submit_paused(reply);
  CBuffer result;
  ok(drywood_reply_wait(reply, 5, result.out()));
  CHECK(static_cast<drywood_buffer*>(result) == nullptr);
  std::jthread canceller([&] { drywood_error_free(drywood_reply_cancel(reply)); });
  const std::string text = read_events(reply, -1)[DRYWOOD_EVENT_TEXT];
  CHECK(member_of(result_of(reply), "finish") == "cancelled");
  CHECK(member_of(result_of(reply), "text") == text);
}

TEST_CASE("C: quantizing, and models from bytes") {
  const TinyFiles& files = tiny_files();
  const TempDir folder;
  const std::string output = (folder / "out.dw").string();
  CProgress progress;
  ok(drywood_progress_create(progress.out()));
  CBuffer buffer;
  const char* const options = R"({"effort": "fast", "threads": 2})";
  ok(drywood_quantize(files.source.c_str(), output.c_str(), options, progress, buffer.out()));
  std::string bytes = read_file(output);
  CHECK((bytes == read_file(files.model)));
  CHECK(member_of(json_of(buffer), "bytes") == std::to_string(bytes.size()));
  double share = 0;
  ok(drywood_progress_share(progress, &share));
  CHECK(share == 1);

  std::filesystem::remove(output);
  ok(drywood_progress_cancel(progress));
  refused(drywood_quantize(files.source.c_str(), output.c_str(), options, progress, nullptr),
          "cancelled", DRYWOOD_ERROR_CANCELLED);
  CHECK(std::filesystem::is_empty(folder.path()));

  // As with the command's flag, this key alone chooses the effort that can use it.
  refused(drywood_quantize(files.source.c_str(), output.c_str(), R"({"tune_minutes": 1})", progress,
                           nullptr),
          "cancelled", DRYWOOD_ERROR_CANCELLED);

  CModel model;
  refused(
      drywood_model_open(files.model.c_str(), R"({"chat_template": "chat.jinja"})", model.out()),
      "expected Jinja source", DRYWOOD_ERROR_INVALID_ARGUMENT);
  ok(drywood_model_from_bytes(bytes.data(), bytes.size(), R"({"context": 99, "verify": true})",
                              model.out()));
  std::ranges::fill(bytes, 'x');
  ok(drywood_model_info(model, buffer.out()));
  CHECK(member_of(json_of(buffer), "context") == "99");
  ok(drywood_model_tokenize(model, "a<|im_end|>", R"({"parse_special": true})", buffer.out()));
  const std::vector<Token> tokens = values_of<Token>(buffer);
  CHECK(tokens.size() == 2);
  ok(drywood_model_detokenize(model, tokens.data(), tokens.size(), R"({"keep_special": true})",
                              buffer.out()));
  CHECK((bytes_of(buffer) == "a<|im_end|>"));
}

TEST_CASE("C: embeddings and rankings") {
  const TinyFiles& files = tiny_files();
  CModel model;
  CEmbedder embedder;
  CBuffer values;
  CBuffer summary;
  ok(drywood_model_open(files.embedder.c_str(), nullptr, model.out()));
  ok(drywood_embedder_create(model, R"({"threads": 1})", embedder.out()));
  ok(drywood_embedder_embed(embedder, R"({"input": ["oak", "a pine"], "dimensions": 8})", nullptr,
                            values.out(), summary.out()));
  const Embeddings vectors =
      unwrap(unwrap(Embedder::open(files.embedder)).embed({"oak", "a pine"}, {.dimensions = 8}));
  CHECK(values_of<float>(values) == vectors.values);
  CHECK(member_of(json_of(summary), "tokens") == std::to_string(vectors.tokens));

  ok(drywood_model_open(files.reranker.c_str(), nullptr, model.out()));
  ok(drywood_embedder_create(model, R"({"threads": 1})", embedder.out()));
  ok(drywood_embedder_rerank(embedder, R"({"query": "wood", "documents": ["oak", "iron"]})",
                             nullptr, values.out(), summary.out()));
  const std::vector<std::string> documents{"oak", "iron"};
  const Ranking ranking =
      unwrap(unwrap(Embedder::open(files.reranker, {.threads = 1})).rerank("wood", documents));
  CHECK(values_of<float>(values) == ranking.scores);
  CHECK(member_of(json_of(summary), "order") == Json(ranking.order).dump());
}

}  // namespace
}  // namespace drywood::test
