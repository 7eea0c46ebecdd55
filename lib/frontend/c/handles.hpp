// What stands behind the C API's handles, and how values and failures cross its boundary.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <span>
#include <stop_token>

#include "base/clock.hpp"
#include "base/fork.hpp"
#include "drywood/chat.hpp"
#include "drywood/drywood.h"
#include "drywood/embedder.hpp"
#include "format/json.hpp"

namespace drywood::c_api {

/// A child of fork() gets an error, rather than wait for a thread that stayed in its parent.
class ProcessMutex {
 public:
  Lock lock() {
    owner_.require("handle");
    return Lock(mutex_);
  }

 private:
  OwnerProcess owner_;
  std::mutex mutex_;
};

/// The latest warnings of an engine, which C hosts pull since they are never called back.
struct Warnings {
  ProcessMutex mutex;
  std::deque<std::string> lines;
};

}  // namespace drywood::c_api

struct drywood_error {
  drywood::Error error;
};

struct drywood_buffer {
  std::vector<std::byte> bytes;  ///< With the final zero.
};

struct drywood_progress {
  std::stop_source stop{};
  std::atomic<double> share{0};
};

struct drywood_model {
  drywood::Model model;
};

struct drywood_adapter {
  drywood::Adapter adapter;
};

struct drywood_engine {
  drywood::Engine engine;
  std::shared_ptr<drywood::c_api::Warnings> warnings;
};

struct drywood_reply {
  bool wants_tokens;
  drywood::Reply reply;
  std::atomic<bool> cancelled{false};  ///< By the host, so that it is no error.
  std::size_t cursor = 0;
  std::string text{};  ///< Of the last event.
};

struct drywood_chat {
  drywood::Chat chat;
  drywood::c_api::ProcessMutex mutex{};
};

struct drywood_embedder {
  drywood::Embedder embedder;
};

namespace drywood::c_api {

/// The exception being handled. Call it only inside a `catch` block.
drywood_error* caught_error() noexcept;

/// Clears the outputs that are not null, and runs `body`, which sets them as its last act.
template <class Body, class... Outputs>
drywood_error* call(const Body& body, Outputs*... outputs) noexcept {
  ((outputs != nullptr ? void(*outputs = Outputs()) : void()), ...);
  try {
    body();
    return nullptr;
  } catch (...) {
    return caught_error();
  }
}

[[noreturn]] void reject_null(std::string_view name);

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) reject_null(name);
  return *pointer;
}

/// For a function whose one output is a new handle, which `make` returns as a `unique_ptr`.
template <class Handle, class Make>
drywood_error* create(Handle** output, const Make& make) noexcept {
  return call(
      [&] {
        Handle*& handle = required(output, "the pointer for the result");
        handle = make().release();
      },
      output);
}

/// Like `std::make_unique`, for an aggregate.
template <class Handle, class... Members>
std::unique_ptr<Handle> wrap(Members&&... members) {
  return std::unique_ptr<Handle>(new Handle{std::forward<Members>(members)...});
}

std::unique_ptr<drywood_buffer> bytes_buffer(std::span<const std::byte> bytes);
std::unique_ptr<drywood_buffer> json_buffer(const Json& json);
/// The values of a vector or a string, as they lie in memory.
template <class Values>
std::unique_ptr<drywood_buffer> array_buffer(const Values& values) {
  return bytes_buffer(std::as_bytes(std::span(values)));
}

inline Adapter adapter_of(const drywood_adapter* adapter) noexcept {
  return adapter != nullptr ? adapter->adapter : Adapter();
}

/// Empty for null. Throws `cancelled` if the handle is cancelled already.
ProgressCallback progress_callback(drywood_progress* progress);

}  // namespace drywood::c_api
