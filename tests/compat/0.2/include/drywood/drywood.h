// The C API, for C99 and for any language that can call C. docs/c.md lists the keys of its JSON.
//
// Errors. A function that returns a `drywood_error*` returns null on success. Otherwise the caller
// frees the error, and the function's outputs are null or zero.
//
// Handles. The caller frees each one that it is given, in any order. A handle keeps alive what it
// needs, except that a reply does not keep its engine. Freeing null does nothing.
//
// Threads. Any number may use one handle at once, except in `drywood_reply_next`. None may be using
// a handle that is freed. The library never calls the host back.
//
// Text is UTF-8 and ends with a zero byte. Arguments are copied, so they need last only for the
// call. `options` is a JSON object, or null for the defaults.
#ifndef DRYWOOD_DRYWOOD_H
#define DRYWOOD_DRYWOOD_H

#include <stddef.h>
#include <stdint.h>

// A DLL's exports come from a list that the build makes, and calling a function in one needs no
// attribute. So the same declarations serve static and shared linking.
#if defined(__GNUC__) && !defined(_WIN32) && !defined(__CYGWIN__)
#define DRYWOOD_API __attribute__((visibility("default")))
#else
#define DRYWOOD_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(modernize-use-using)
typedef struct drywood_error drywood_error;
typedef struct drywood_buffer drywood_buffer;
typedef struct drywood_progress drywood_progress;
typedef struct drywood_model drywood_model;
typedef struct drywood_adapter drywood_adapter;
typedef struct drywood_engine drywood_engine;
typedef struct drywood_reply drywood_reply;
typedef struct drywood_chat drywood_chat;
typedef struct drywood_embedder drywood_embedder;
// NOLINTEND(modernize-use-using)

/// The release that is linked, such as "0.2.0".
DRYWOOD_API const char* drywood_version(void);

/// These mean what those of `drywood::ErrorCode` do. Later releases may append codes.
enum {
  DRYWOOD_OK = 0,
  DRYWOOD_ERROR_INVALID_ARGUMENT = 1,
  DRYWOOD_ERROR_NOT_FOUND = 2,
  DRYWOOD_ERROR_IO = 3,
  DRYWOOD_ERROR_CORRUPT = 4,
  DRYWOOD_ERROR_UNSUPPORTED = 5,
  DRYWOOD_ERROR_LIMIT_EXCEEDED = 6,
  DRYWOOD_ERROR_OUT_OF_MEMORY = 7,
  DRYWOOD_ERROR_CONTEXT_FULL = 8,
  DRYWOOD_ERROR_CANCELLED = 9,
  DRYWOOD_ERROR_DEADLINE_EXCEEDED = 10,
  DRYWOOD_ERROR_BUSY = 11,
  DRYWOOD_ERROR_INTERNAL = 12,
  DRYWOOD_ERROR_UNAVAILABLE = 13
};

/// `DRYWOOD_OK` for null.
DRYWOOD_API int drywood_error_code(const drywood_error* error);
/// One line for people, valid while the error lives. Empty for null.
DRYWOOD_API const char* drywood_error_message(const drywood_error* error);
DRYWOOD_API void drywood_error_free(drywood_error* error);

/// A buffer's bytes are aligned for any number. A zero byte follows them, so text and JSON are C
/// strings. Null counts as an empty buffer.
DRYWOOD_API const void* drywood_buffer_data(const drywood_buffer* buffer);
/// In bytes, without that zero.
DRYWOOD_API size_t drywood_buffer_size(const drywood_buffer* buffer);
DRYWOOD_API void drywood_buffer_free(drywood_buffer* buffer);

/// Lets other threads watch and cancel a call that blocks. Each such call also takes null.
DRYWOOD_API drywood_error* drywood_progress_create(drywood_progress** progress);
/// How much of the work is done, from 0 to 1.
DRYWOOD_API drywood_error* drywood_progress_share(const drywood_progress* progress, double* share);
/// The call, and any later one with this handle, fails with `DRYWOOD_ERROR_CANCELLED`.
DRYWOOD_API drywood_error* drywood_progress_cancel(drywood_progress* progress);
DRYWOOD_API void drywood_progress_free(drywood_progress* progress);

/// Makes the `.dw` file `output` from a Hugging Face folder or a GGUF file. It appears whole or
/// not at all. `report` gets a JSON object, and may be null.
DRYWOOD_API drywood_error* drywood_quantize(const char* source, const char* output,
                                            const char* options, drywood_progress* progress,
                                            drywood_buffer** report);

/// Opens a `.dw` file. A Hugging Face folder or a GGUF file opens as a slow float model.
DRYWOOD_API drywood_error* drywood_model_open(const char* path, const char* options,
                                              drywood_model** model);
/// Copies the bytes of a `.dw` file, such as those of a game's asset.
DRYWOOD_API drywood_error* drywood_model_from_bytes(const void* bytes, size_t size,
                                                    const char* options, drywood_model** model);
/// A JSON object with the model's shape, its task and the memory that an engine would need.
DRYWOOD_API drywood_error* drywood_model_info(const drywood_model* model, drywood_buffer** info);
/// `tokens` gets an `int32_t` for each.
DRYWOOD_API drywood_error* drywood_model_tokenize(const drywood_model* model, const char* text,
                                                  const char* options, drywood_buffer** tokens);
DRYWOOD_API drywood_error* drywood_model_detokenize(const drywood_model* model,
                                                    const int32_t* tokens, size_t count,
                                                    const char* options, drywood_buffer** text);
DRYWOOD_API void drywood_model_free(drywood_model* model);

/// Reads a LoRA adapter from a folder that PEFT saved. Where a function takes an adapter, null
/// stands for the model itself.
DRYWOOD_API drywood_error* drywood_adapter_open(const drywood_model* model, const char* folder,
                                                drywood_adapter** adapter);
DRYWOOD_API void drywood_adapter_free(drywood_adapter* adapter);

/// An engine computes on threads of its own, and batches whatever any thread submits.
DRYWOOD_API drywood_error* drywood_engine_create(const drywood_model* model, const char* options,
                                                 drywood_engine** engine);
/// Returns at once. `request` is a JSON object with "messages" or a "prompt", and any other field
/// that the server takes. What only the model can tell, such as that a prompt is too long or that
/// a schema cannot be enforced, is an error of the reply.
DRYWOOD_API drywood_error* drywood_engine_submit(drywood_engine* engine, const char* request,
                                                 const drywood_adapter* adapter,
                                                 drywood_reply** reply);
/// `continuations` is a JSON list of texts. `scores` gets a `double` for each: the log-probability
/// that it follows the request's prompt. It blocks.
DRYWOOD_API drywood_error* drywood_engine_score(drywood_engine* engine, const char* request,
                                                const char* continuations,
                                                const drywood_adapter* adapter,
                                                drywood_progress* progress,
                                                drywood_buffer** scores);
/// The most of the time that the engine computes, from 0.01 to 1.
DRYWOOD_API drywood_error* drywood_engine_set_duty(drywood_engine* engine, double duty);
/// A JSON object with the engine's counts and its latest warnings.
DRYWOOD_API drywood_error* drywood_engine_stats(const drywood_engine* engine,
                                                drywood_buffer** stats);
/// Once its chats are freed too, its unfinished replies fail with `DRYWOOD_ERROR_CANCELLED`. The
/// last of those calls waits for the step that is under way.
DRYWOOD_API void drywood_engine_free(drywood_engine* engine);

/// The kinds of a reply's events. Later releases may append kinds, which a host should pass over.
enum {
  DRYWOOD_EVENT_NONE = 0,  ///< Nothing came in time.
  DRYWOOD_EVENT_END = 1,   ///< The last one, which every later call gives again.
  DRYWOOD_EVENT_TEXT = 2,  ///< A piece of the answer, in whole characters.
  DRYWOOD_EVENT_REASONING = 3,
  DRYWOOD_EVENT_TOOL_CALL = 4,       ///< A call begins. The text is JSON with "name" and "id".
  DRYWOOD_EVENT_TOOL_ARGUMENTS = 5,  ///< A piece of its arguments.
  DRYWOOD_EVENT_TOOL_CALL_END = 6,   ///< JSON with "name", "arguments" and "id".
  /// JSON with "token", "logprob" and "top_logprobs", if the request asks for "logprobs".
  DRYWOOD_EVENT_TOKEN = 7
};

/// Takes the next event. It waits at most `timeout_ms`: 0 polls, and a negative time has no limit.
/// A reply that has failed gives its error in place of the end. `text` is valid until the next
/// event is taken or the reply is freed; it and `size` may be null. For one thread at a time.
DRYWOOD_API drywood_error* drywood_reply_next(drywood_reply* reply, int32_t timeout_ms, int* kind,
                                              const char** text, size_t* size);
/// Waits for the end in the same way, and takes no event. `result` gets the whole reply as a JSON
/// object, or null if the time passed first.
DRYWOOD_API drywood_error* drywood_reply_wait(drywood_reply* reply, int32_t timeout_ms,
                                              drywood_buffer** result);
/// Ends the reply at once with the text that it has, and with no error.
DRYWOOD_API drywood_error* drywood_reply_cancel(drywood_reply* reply);
/// While `paused` is not 0, no more of the reply is computed. Its text does not change.
DRYWOOD_API drywood_error* drywood_reply_set_paused(drywood_reply* reply, int paused);
/// Cancels it, and does not wait.
DRYWOOD_API void drywood_reply_free(drywood_reply* reply);

/// A conversation that keeps its history. It has one reply in flight at a time: a second fails with
/// `DRYWOOD_ERROR_BUSY`. The options of a turn are a request's fields, without its prompt or tools.
DRYWOOD_API drywood_error* drywood_chat_create(drywood_engine* engine, const char* options,
                                               const drywood_adapter* adapter, drywood_chat** chat);
/// `message` is plain text. It and its answer join the history when the reply ends, or is cancelled
/// after it has some text. Otherwise the history stays as it was.
DRYWOOD_API drywood_error* drywood_chat_send(drywood_chat* chat, const char* message,
                                             const char* options, drywood_reply** reply);
/// `results` is a JSON list with a text for each call in the last answer.
DRYWOOD_API drywood_error* drywood_chat_send_tool_results(drywood_chat* chat, const char* results,
                                                          const char* options,
                                                          drywood_reply** reply);
/// Answers the last message again.
DRYWOOD_API drywood_error* drywood_chat_regenerate(drywood_chat* chat, const char* options,
                                                   drywood_reply** reply);
/// Goes on with the last message, which must be the assistant's.
DRYWOOD_API drywood_error* drywood_chat_continue_reply(drywood_chat* chat, const char* options,
                                                       drywood_reply** reply);
/// Adds a message, given as a JSON object, and generates nothing.
DRYWOOD_API drywood_error* drywood_chat_append(drywood_chat* chat, const char* message);
DRYWOOD_API drywood_error* drywood_chat_set_system(drywood_chat* chat, const char* system);
/// A JSON list of the finished turns' messages, without the system prompt.
DRYWOOD_API drywood_error* drywood_chat_history(drywood_chat* chat, drywood_buffer** messages);
/// A second conversation that goes on from this one, and shares its cached pages.
DRYWOOD_API drywood_error* drywood_chat_fork(drywood_chat* chat, drywood_chat** copy);
/// The options, the finished turns and their cached pages. It waits for the step that is under way.
DRYWOOD_API drywood_error* drywood_chat_save(drywood_chat* chat, const char* options,
                                             drywood_buffer** snapshot);
DRYWOOD_API drywood_error* drywood_chat_restore(drywood_engine* engine, const void* snapshot,
                                                size_t size, const char* options,
                                                const drywood_adapter* adapter,
                                                drywood_chat** chat);
DRYWOOD_API void drywood_chat_free(drywood_chat* chat);

/// For an embedding model or a cross-encoder. Its calls block.
DRYWOOD_API drywood_error* drywood_embedder_create(const drywood_model* model, const char* options,
                                                   drywood_embedder** embedder);
/// `request` is a JSON object with the texts as "input". `vectors` gets `float`s, one vector after
/// another. `summary` gets a JSON object of "dimensions", "tokens" and "truncated", and may be
/// null.
DRYWOOD_API drywood_error* drywood_embedder_embed(drywood_embedder* embedder, const char* request,
                                                  drywood_progress* progress,
                                                  drywood_buffer** vectors,
                                                  drywood_buffer** summary);
/// `request` has a "query" and "documents". `scores` gets a `float` for each document. `summary`
/// gets a JSON object of "order", "tokens" and "truncated", and may be null.
DRYWOOD_API drywood_error* drywood_embedder_rerank(drywood_embedder* embedder, const char* request,
                                                   drywood_progress* progress,
                                                   drywood_buffer** scores,
                                                   drywood_buffer** summary);
DRYWOOD_API void drywood_embedder_free(drywood_embedder* embedder);

#ifdef __cplusplus
}
#endif

#endif
