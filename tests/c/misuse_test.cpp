// Null handles, wrong JSON, invalid UTF-8, failed allocations and any order of freeing give errors,
// and never a crash or a leak.
#include <atomic>
#include <functional>
#include <numeric>
#include <random>

#include "base/strings.hpp"
#include "c/fixture.hpp"
#include "support/allocator.hpp"

namespace drywood::test {
namespace {

/// The allocation that brings this to zero fails. If `stays_failing`, so do all after it.
std::atomic<long> allocations_left{-1};
std::atomic<bool> stays_failing{false};

}  // namespace

bool allocation_fails() noexcept {
  for (long left = allocations_left; left >= 0;) {
    if (left == 0 && stays_failing) return true;
    if (allocations_left.compare_exchange_weak(left, left - 1)) return left == 0;
  }
  return false;
}

namespace {

struct Handles : CRig {
  Handles() {
    ok(drywood_model_open(tiny_files().embedder.c_str(), nullptr, encoder.out()));
    ok(drywood_embedder_create(encoder, R"({"threads": 1})", embedder.out()));
    ok(drywood_adapter_open(model, tiny_files().adapter.c_str(), adapter.out()));
    ok(drywood_chat_create(engine, nullptr, adapter, chat.out()));
    ok(drywood_progress_create(progress.out()));
    submit_paused(reply);
  }

  CModel encoder;
  CEmbedder embedder;
  CAdapter adapter;
  CChat chat;
  CProgress progress;
  CReply reply;
};

/// Calls `function` once for each pointer among the arguments, with that one null. An argument that
/// may be null is given as `nullptr`.
template <class... Parameters, class... Arguments>
void null_in_turn(drywood_error* (*function)(Parameters...), const Arguments&... arguments) {
  for (std::size_t chosen = 0; chosen < sizeof...(Arguments); ++chosen) {
    std::tuple<Parameters...> given{arguments...};
    std::size_t index = 0;
    bool changed = false;
    const auto clear = [&]<class T>(T& argument) {
      if (index++ != chosen) return;
      if constexpr (std::is_pointer_v<T>) changed = std::exchange(argument, nullptr) != nullptr;
    };
    std::apply([&](auto&... each) { (clear(each), ...); }, given);
    CAPTURE(chosen);
    if (changed) refused(std::apply(function, given), "is null");
  }
}

TEST_CASE("C: null for each required argument") {
  const Handles h;
  CModel model;
  CAdapter adapter;
  CEngine engine;
  CReply reply;
  CChat chat;
  CEmbedder embedder;
  CBuffer buffer;
  double share = 0;
  int kind = 0;
  const Token token = 5;
  const std::size_t one = 1;
  const char* const request = R"({"prompt": "a"})";
  null_in_turn(drywood_progress_create, CProgress().out());
  null_in_turn(drywood_progress_share, h.progress, &share);
  null_in_turn(drywood_progress_cancel, h.progress);
  null_in_turn(drywood_quantize, "a", "b", nullptr, nullptr, nullptr);
  null_in_turn(drywood_model_open, "a", nullptr, model.out());
  null_in_turn(drywood_model_from_bytes, "a", one, nullptr, model.out());
  null_in_turn(drywood_model_info, h.model, buffer.out());
  null_in_turn(drywood_model_tokenize, h.model, "a", nullptr, buffer.out());
  null_in_turn(drywood_model_detokenize, h.model, &token, one, nullptr, buffer.out());
  null_in_turn(drywood_adapter_open, h.model, "a", adapter.out());
  null_in_turn(drywood_engine_create, h.model, nullptr, engine.out());
  null_in_turn(drywood_engine_submit, h.engine, request, nullptr, reply.out());
  null_in_turn(drywood_engine_score, h.engine, request, "[]", nullptr, nullptr, buffer.out());
  null_in_turn(drywood_engine_set_duty, h.engine, 1.0);
  null_in_turn(drywood_engine_stats, h.engine, buffer.out());
  null_in_turn(drywood_reply_next, h.reply, 0, &kind, nullptr, nullptr);
  null_in_turn(drywood_reply_wait, h.reply, 0, buffer.out());
  null_in_turn(drywood_reply_cancel, h.reply);
  null_in_turn(drywood_reply_set_paused, h.reply, 1);
  null_in_turn(drywood_chat_create, h.engine, nullptr, nullptr, chat.out());
  null_in_turn(drywood_chat_send, h.chat, "a", nullptr, reply.out());
  null_in_turn(drywood_chat_send_tool_results, h.chat, "[]", nullptr, reply.out());
  null_in_turn(drywood_chat_regenerate, h.chat, nullptr, reply.out());
  null_in_turn(drywood_chat_continue_reply, h.chat, nullptr, reply.out());
  null_in_turn(drywood_chat_append, h.chat, R"({"role": "user", "content": "a"})");
  null_in_turn(drywood_chat_set_system, h.chat, "a");
  null_in_turn(drywood_chat_history, h.chat, buffer.out());
  null_in_turn(drywood_chat_fork, h.chat, chat.out());
  null_in_turn(drywood_chat_save, h.chat, nullptr, buffer.out());
  null_in_turn(drywood_chat_restore, h.engine, "a", one, nullptr, nullptr, chat.out());
  null_in_turn(drywood_embedder_create, h.encoder, nullptr, embedder.out());
  null_in_turn(drywood_embedder_embed, h.embedder, request, nullptr, buffer.out(), nullptr);
  null_in_turn(drywood_embedder_rerank, h.embedder, request, nullptr, buffer.out(), nullptr);

  CHECK(drywood_error_code(nullptr) == DRYWOOD_OK);
  CHECK(*drywood_error_message(nullptr) == '\0');
  CHECK(bytes_of(nullptr).empty());
  drywood_model* stale = h.model;
  refused(drywood_model_open("missing.dw", nullptr, &stale), "missing.dw", DRYWOOD_ERROR_NOT_FOUND);
  CHECK(stale == nullptr);
  refused(drywood_model_from_bytes(nullptr, 0, nullptr, model.out()), "", DRYWOOD_ERROR_CORRUPT);
  refused(drywood_chat_restore(h.engine, nullptr, 0, nullptr, nullptr, chat.out()), "",
          DRYWOOD_ERROR_CORRUPT);
}

using JsonUse = std::function<drywood_error*(const char*)>;

/// Each place that takes JSON. Outputs are freed at the end of each statement.
std::vector<JsonUse> json_uses(const Handles& h) {
  using Text = const char*;
  const Text path = tiny_files().model.c_str();
  const Text prompt = R"({"prompt": "a"})";
  return {
      [](Text j) { return drywood_quantize("a", "b", j, nullptr, nullptr); },
      [=](Text j) { return drywood_model_open(path, j, CModel().out()); },
      [](Text j) { return drywood_model_from_bytes("a", 1, j, CModel().out()); },
      [&](Text j) { return drywood_model_tokenize(h.model, "a", j, CBuffer().out()); },
      [&](Text j) { return drywood_model_detokenize(h.model, nullptr, 0, j, CBuffer().out()); },
      [&](Text j) { return drywood_engine_create(h.model, j, CEngine().out()); },
      [&](Text j) { return drywood_engine_submit(h.engine, j, nullptr, CReply().out()); },
      [&](Text j) {
        return drywood_engine_score(h.engine, j, "[]", nullptr, nullptr, CBuffer().out());
      },
      [&, prompt](Text j) {
        return drywood_engine_score(h.engine, prompt, j, nullptr, nullptr, CBuffer().out());
      },
      [&](Text j) { return drywood_chat_create(h.engine, j, nullptr, CChat().out()); },
      [&](Text j) { return drywood_chat_send(h.chat, "a", j, CReply().out()); },
      [&](Text j) { return drywood_chat_send_tool_results(h.chat, j, nullptr, CReply().out()); },
      [&](Text j) { return drywood_chat_append(h.chat, j); },
      [&](Text j) { return drywood_chat_save(h.chat, j, CBuffer().out()); },
      [&](Text j) { return drywood_chat_restore(h.engine, "a", 1, j, nullptr, CChat().out()); },
      [&](Text j) { return drywood_embedder_create(h.encoder, j, CEmbedder().out()); },
      [&](Text j) {
        return drywood_embedder_embed(h.embedder, j, nullptr, CBuffer().out(), nullptr);
      },
      [&](Text j) {
        return drywood_embedder_rerank(h.embedder, j, nullptr, CBuffer().out(), nullptr);
      }};
}

TEST_CASE("C: wrong JSON and invalid UTF-8") {
  const Handles h;
  const std::string deep(100'000, '[');
  std::size_t index = 0;
  for (const JsonUse& use : json_uses(h)) {
    CAPTURE(index++);
    for (const char* text : {"", "{", "{'a': 1}", "{} {}", R"(["\ud800"])"}) {
      refused(use(text), "not JSON");
    }
    for (const char* text : {"7", "null", "[1]", R"({"typo": 1})"}) refused(use(text), ": ");
    refused(use("[\"\xC3(\"]"), "expected UTF-8, found a bad byte at offset 2");
    refused(use(deep.c_str()), "nested", DRYWOOD_ERROR_LIMIT_EXCEEDED);
  }
  refused(drywood_chat_send(h.chat, "\xFF", nullptr, CReply().out()), "message: expected UTF-8");
  refused(drywood_chat_set_system(h.chat, "\xED\xA0\x80"), "system: expected UTF-8");
  refused(drywood_model_tokenize(h.model, "\xC0\x80", nullptr, CBuffer().out()), "expected UTF-8");

  const auto submit = [&](const char* request) {
    return drywood_engine_submit(h.engine, request, nullptr, CReply().out());
  };
  refused(submit(R"({"prompt": "a", "temprature": 1})"), "unknown key \"temprature\"");
  refused(submit(R"({"prompt": "a", "top_p": 2})"), "top_p: expected a number");
  refused(submit(R"({"prompt": "a", "mirostat": 2})"), "mirostat", DRYWOOD_ERROR_UNSUPPORTED);
  refused(drywood_engine_create(h.model, R"({"thread": 1})", CEngine().out()), "keys are threads,");
  refused(drywood_engine_create(h.model, R"({"checks": "all"})", CEngine().out()), "off, standard");
  refused(drywood_engine_create(h.model, R"({"store": "a\u0000b"})", CEngine().out()), "zero byte");
  refused(drywood_chat_send(h.chat, "a", R"({"tools": [{"name": "f"}]})", CReply().out()),
          "when the chat is made");

  // The message quotes the first 100 bytes of this key, which end inside a character.
  CError error;
  *error.out() =
      submit(("{\"prompt\": \"a\", \"" + std::string(99, 'k') + "\xC3\xBC\": 1}").c_str());
  const std::string message = drywood_error_message(error);
  CHECK(message.find("kk?") != message.npos);
  CHECK(valid_utf8_size(message) == message.size());

  CReply reply;
  int kind = 0;
  ok(drywood_engine_submit(h.engine, R"({"prompt": "a", "regex": "("})", nullptr, reply.out()));
  refused(drywood_reply_next(reply, -1, &kind, nullptr, nullptr), "regex");
  refused(drywood_reply_wait(reply, -1, CBuffer().out()), "regex");
}

TEST_CASE("C: handles are freed in any order, and those that are left still work") {
  std::mt19937 random(1);
  std::array<int, 7> order{};
  std::iota(order.begin(), order.end(), 0);
  static_cast<void>(Handles());  // Makes whatever is made only once.
  for (int round = 0; round < 40; ++round) {
    std::ranges::shuffle(order, random);
    const long before = live_allocations();
    {
      Handles h;
      for (const int next : order) {
        if (next == 0) h.model.reset();
        if (next == 1) h.engine.reset();
        if (next == 2) h.chat.reset();
        if (next == 3) h.reply.reset();
        if (next == 4) h.adapter.reset();
        if (next == 5) h.encoder.reset();
        if (next == 6) h.embedder.reset();

        CReply turn;
        CBuffer buffer;
        if (h.chat != nullptr) ok(drywood_chat_send(h.chat, "a", nullptr, turn.out()));
        if (h.embedder != nullptr) {
          ok(drywood_embedder_embed(h.embedder, R"({"input": "a"})", nullptr, buffer.out(),
                                    nullptr));
        }
        if (h.reply == nullptr) continue;
        CError error;
        *error.out() = drywood_reply_wait(h.reply, 0, buffer.out());
        const bool orphaned = h.engine == nullptr && h.chat == nullptr;
        if (drywood_error_code(error) != (orphaned ? DRYWOOD_ERROR_CANCELLED : DRYWOOD_OK)) {
          FAIL("a reply must fail exactly when its engine has gone");
        }
      }
    }
    const long after = live_allocations();
    REQUIRE(after == before);
  }
}

/// Runs calls until one fails, and hashes what they give. It allocates nothing itself.
struct Script {
  template <class Function, class... Arguments>
  void run(Function function, const Arguments&... arguments) {
    if (error == nullptr) *error.out() = function(arguments...);
  }
  void note(std::string_view bytes) {
    for (const char byte : bytes) hash = hash * 131 + static_cast<unsigned char>(byte);
  }
  template <class Function, class... Arguments>
  void fetch(Function function, const Arguments&... arguments) {
    run(function, arguments..., buffer.out());
    note(bytes_of(buffer));
  }
  void read(drywood_reply* reply) {
    for (int kind = DRYWOOD_EVENT_NONE; error == nullptr && kind != DRYWOOD_EVENT_END;) {
      const char* text = nullptr;
      std::size_t size = 0;
      run(drywood_reply_next, reply, -1, &kind, &text, &size);
      note({text, size});
    }
    run(drywood_reply_wait, reply, -1, buffer.out());
  }

  CError error;
  CBuffer buffer;
  std::size_t hash = 0;
};

/// Fails each `stride`th allocation of `scene` in turn: alone, and with all that follow it.
void fail_each_allocation(const std::function<void(Script&)>& scene, long stride) {
  if (std::getenv("DRYWOOD_TEST_EVERY_FAULT") != nullptr) stride = 1;
  Script expected;
  scene(expected);
  REQUIRE(std::string(drywood_error_message(expected.error)).empty());
  stays_failing = GENERATE(false, true);
  long errors = 0;
  for (long skipped = 0, left = 0; left <= 0; skipped += stride) {
    const long before = live_allocations();
    char message[200] = "";  // On the stack, so that it does not count.
    bool right = false;
    {
      Script script;
      allocations_left = skipped;
      scene(script);
      left = allocations_left.exchange(-1);
      std::strncpy(message, drywood_error_message(script.error), sizeof message - 1);
      const int code = drywood_error_code(script.error);
      right =
          code == DRYWOOD_OK ? script.hash == expected.hash : code == DRYWOOD_ERROR_OUT_OF_MEMORY;
      errors += code != DRYWOOD_OK ? 1 : 0;
    }
    const long leaked = live_allocations() - before;
    if (!right || leaked != 0)
      FAIL(format_text("after {}: {} leaked; {}", skipped, leaked, message));
  }
  CHECK(errors > 0);
}

TEST_CASE("C: failed allocations in a chat") {
  const TinyFiles& files = tiny_files();
  const auto scene = [&](Script& s) {
    CModel model;
    CAdapter adapter;
    CEngine engine;
    CChat chat;
    CChat copy;
    CReply reply;
    s.run(drywood_model_open, files.model.c_str(), R"({"verify": true})", model.out());
    s.fetch(drywood_model_tokenize, model, "Oak", nullptr);
    s.run(drywood_adapter_open, model, files.adapter.c_str(), adapter.out());
    s.run(drywood_engine_create, model, lean_engine, engine.out());
    s.run(drywood_chat_create, engine, R"({"system": "Be dry, and be brief"})", adapter,
          chat.out());
    s.run(drywood_chat_send, chat, "Hi", R"({"seed": 1, "max_tokens": 3, "top_logprobs": 1})",
          reply.out());
    s.read(reply);
    s.run(drywood_chat_fork, chat, copy.out());
    s.run(drywood_chat_append, copy, R"({"role": "user", "content": "A text of some length"})");
    s.fetch(drywood_chat_save, copy, R"({"pages": false})");
    s.run(drywood_chat_restore, engine, drywood_buffer_data(s.buffer),
          drywood_buffer_size(s.buffer), nullptr, nullptr, chat.out());
    s.fetch(drywood_chat_history, chat);
    s.run(drywood_engine_stats, engine, s.buffer.out());
  };
  fail_each_allocation(scene, 17);
}

TEST_CASE("C: failed allocations in requests") {
  const std::string bytes = read_file(tiny_files().model);
  const auto scene = [&](Script& s) {
    CModel model;
    CEngine engine;
    CReply reply;
    s.run(drywood_model_from_bytes, bytes.data(), bytes.size(), nullptr, model.out());
    s.run(drywood_engine_create, model, lean_engine, engine.out());
    s.run(drywood_engine_submit, engine,
          R"({"prompt": "Oak", "seed": 1, "json_schema": {"type": "boolean"}})", nullptr,
          reply.out());
    s.read(reply);
    s.fetch(drywood_engine_score, engine, R"({"prompt": "Oak"})", R"(["s"])", nullptr, nullptr);
  };
  fail_each_allocation(scene, 7);
}

TEST_CASE("C: failed allocations in an embedder") {
  const TinyFiles& files = tiny_files();
  const auto scene = [&](Script& s) {
    CModel model;
    CEmbedder embedder;
    CProgress progress;
    CBuffer vectors;
    s.run(drywood_progress_create, progress.out());
    s.run(drywood_model_open, files.embedder.c_str(), nullptr, model.out());
    s.fetch(drywood_model_info, model);
    s.run(drywood_embedder_create, model, R"({"threads": 1})", embedder.out());
    s.fetch(drywood_embedder_embed, embedder, R"({"input": ["oak"]})", progress, vectors.out());
    s.note(bytes_of(vectors));
  };
  fail_each_allocation(scene, 7);
}

}  // namespace
}  // namespace drywood::test
