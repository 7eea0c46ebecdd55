// Owners for the C API's handles, and tiny models to call it on.
#pragma once

#include <cstring>

#include "adapter/fixture.hpp"
#include "drywood/drywood.h"
#include "support/tiny_embedders.hpp"

namespace drywood::test {

template <class T, void (*Free)(T*)>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { reset(); }

  operator T*() const { return handle_; }
  void reset() { Free(std::exchange(handle_, nullptr)); }
  /// For a function's output.
  T** out() { return reset(), &handle_; }

 private:
  T* handle_ = nullptr;
};

using CError = Owned<drywood_error, drywood_error_free>;
using CBuffer = Owned<drywood_buffer, drywood_buffer_free>;
using CProgress = Owned<drywood_progress, drywood_progress_free>;
using CModel = Owned<drywood_model, drywood_model_free>;
using CAdapter = Owned<drywood_adapter, drywood_adapter_free>;
using CEngine = Owned<drywood_engine, drywood_engine_free>;
using CReply = Owned<drywood_reply, drywood_reply_free>;
using CChat = Owned<drywood_chat, drywood_chat_free>;
using CEmbedder = Owned<drywood_embedder, drywood_embedder_free>;

inline void ok(drywood_error* returned) {
  if (returned == nullptr) return;
  CError error;
  *error.out() = returned;
  FAIL(drywood_error_message(error));
}

inline void refused(drywood_error* returned, std::string_view words,
                    int code = DRYWOOD_ERROR_INVALID_ARGUMENT) {
  CError error;
  *error.out() = returned;
  const std::string message = drywood_error_message(error);
  CAPTURE(message, std::string(words));
  REQUIRE(drywood_error_code(error) == code);
  REQUIRE(message.find(words) != message.npos);
}

inline std::string_view bytes_of(const drywood_buffer* buffer) {
  return {static_cast<const char*>(drywood_buffer_data(buffer)), drywood_buffer_size(buffer)};
}

template <class T>
std::vector<T> values_of(const drywood_buffer* buffer) {
  const auto* first = static_cast<const T*>(drywood_buffer_data(buffer));
  return {first, first + drywood_buffer_size(buffer) / sizeof(T)};
}

inline Json json_of(const drywood_buffer* buffer) {
  return parse_strict_json(static_cast<const char*>(drywood_buffer_data(buffer)), "result");
}

/// A member as compact JSON, or a string as it is.
inline std::string member_of(const Json& json, std::string_view key) {
  const JsonField field = JsonField(json, "result")[key];
  REQUIRE(field.present());
  return field.is<std::string>() ? field.string() : field.json().dump();
}

inline Json result_of(drywood_reply* reply) {
  CBuffer result;
  ok(drywood_reply_wait(reply, -1, result.out()));
  return json_of(result);
}

struct TinyFiles {
  TinyFiles() {
    write_tiny_model(source, {.chat_template = read_file("tools/template.jinja")});
    TinyAdapter("plain").write(adapter);
    write_tiny_embedder(folder / "bert", "bert");
    write_tiny_embedder(reranker, "bert_reranker");
    const Quantizer quantizer({.effort = Effort::fast, .threads = 1});
    unwrap(quantizer.run(source, model));
    unwrap(quantizer.run(folder / "bert", embedder));
  }

  TempDir folder;
  std::string source = (folder / "source").string();
  std::string model = (folder / "tiny.dw").string();
  std::string adapter = (folder / "adapter").string();
  std::string embedder = (folder / "bert.dw").string();
  std::string reranker = (folder / "reranker").string();
};

inline const TinyFiles& tiny_files() {
  static const TinyFiles files;
  return files;
}

constexpr const char* lean_engine = R"({"threads": 1, "kv_memory": 2000000})";
/// Far longer than any test waits.
constexpr const char* endless_request =
    R"({"prompt": "Oak", "max_tokens": 2000, "ignore_eos": true})";

struct CRig {
  explicit CRig(const char* options = lean_engine) {
    ok(drywood_model_open(tiny_files().model.c_str(), nullptr, model.out()));
    ok(drywood_engine_create(model, options, engine.out()));
  }

  /// A reply that stays unfinished until it is resumed. The duty keeps it from ending first.
  void submit_paused(CReply& reply) const {
    ok(drywood_engine_set_duty(engine, 0.01));
    ok(drywood_engine_submit(engine, endless_request, nullptr, reply.out()));
    ok(drywood_reply_set_paused(reply, 1));
  }

  CModel model;
  CEngine engine;
};

}  // namespace drywood::test
