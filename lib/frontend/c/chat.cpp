// Conversations. Unlike a `Chat`, a handle has a lock, since other languages share objects freely.
#include "c/arguments.hpp"

using namespace drywood;
using namespace drywood::c_api;

namespace {

template <class Use>
auto with_chat(drywood_chat* handle, const Use& use) {
  const Lock lock = required(handle, "chat").mutex.lock();
  return use(handle->chat);
}

template <class Ask>
drywood_error* start_turn(drywood_chat* handle, const char* options, drywood_reply** reply,
                          const Ask& ask) {
  return create(reply, [&] {
    const GenerateOptions turn = turn_argument(options);
    // The handle is allocated first, or a turn could join the history although the call failed.
    return with_chat(handle, [&](Chat& chat) {
      return std::unique_ptr<drywood_reply>(new drywood_reply{turn.logprobs, ask(chat, turn)});
    });
  });
}

ChatOptions chat_options(const char* json) {
  ChatOptions options;
  read_options(json, [&](OptionReader& reader) {
    reader.read("system", options.system);
    reader.read("history", options.history);
    reader.read("tools", options.tools);
    reader.choose(
        "overflow", options.overflow,
        Spellings<Overflow>{{"refuse", Overflow::refuse}, {"drop_oldest", Overflow::drop_oldest}});
    if (const JsonField variables = reader.take("chat_template_kwargs")) {
      options.variables = Json(variables.object()).dump_strict();
    }
    reader.read("tenant", options.tenant);
  });
  return options;
}

}  // namespace

drywood_error* drywood_chat_create(drywood_engine* engine, const char* options,
                                   const drywood_adapter* adapter, drywood_chat** chat) {
  return create(chat, [&] {
    ChatOptions chosen = chat_options(options);
    chosen.adapter = adapter_of(adapter);
    Chat made(required(engine, "engine").engine, chosen);
    unwrap(made.set_system(chosen.system));  // This reports a failure of the constructor.
    return wrap<drywood_chat>(std::move(made));
  });
}

drywood_error* drywood_chat_send(drywood_chat* chat, const char* message, const char* options,
                                 drywood_reply** reply) {
  return start_turn(chat, options, reply, [&](Chat& own, const GenerateOptions& turn) {
    return own.send(text_argument(message, "message"), turn);
  });
}

drywood_error* drywood_chat_send_tool_results(drywood_chat* chat, const char* results,
                                              const char* options, drywood_reply** reply) {
  return start_turn(chat, options, reply, [&](Chat& own, const GenerateOptions& turn) {
    return own.send_tool_results(texts_argument(results, "results"), turn);
  });
}

drywood_error* drywood_chat_regenerate(drywood_chat* chat, const char* options,
                                       drywood_reply** reply) {
  return start_turn(chat, options, reply, std::mem_fn(&Chat::regenerate));
}

drywood_error* drywood_chat_continue_reply(drywood_chat* chat, const char* options,
                                           drywood_reply** reply) {
  return start_turn(chat, options, reply, std::mem_fn(&Chat::continue_reply));
}

drywood_error* drywood_chat_append(drywood_chat* chat, const char* message) {
  return call([&] {
    Message given;
    read_json(message, "message",
              [&](const JsonField& json) { openai::read_value(json, {.name = "message"}, given); });
    unwrap(with_chat(chat, [&](Chat& own) { return own.append(std::move(given)); }));
  });
}

drywood_error* drywood_chat_set_system(drywood_chat* chat, const char* system) {
  return call([&] {
    const std::string_view text = text_argument(system, "system");
    unwrap(with_chat(chat, [&](Chat& own) { return own.set_system(text); }));
  });
}

drywood_error* drywood_chat_history(drywood_chat* chat, drywood_buffer** messages) {
  return create(messages, [&] {
    const std::vector<Message> history = unwrap(with_chat(chat, std::mem_fn(&Chat::history)));
    return json_buffer(openai::write_value(history, {.name = "history"}));
  });
}

drywood_error* drywood_chat_fork(drywood_chat* chat, drywood_chat** copy) {
  return create(
      copy, [&] { return wrap<drywood_chat>(unwrap(with_chat(chat, std::mem_fn(&Chat::fork)))); });
}

drywood_error* drywood_chat_save(drywood_chat* chat, const char* options,
                                 drywood_buffer** snapshot) {
  return create(snapshot, [&] {
    bool pages = true;
    read_options(options, [&](OptionReader& reader) { reader.read("pages", pages); });
    const auto save = [&](const Chat& own) { return pages ? own.save() : own.save_history(); };
    return array_buffer(unwrap(with_chat(chat, save)));
  });
}

drywood_error* drywood_chat_restore(drywood_engine* engine, const void* snapshot, size_t size,
                                    const char* options, const drywood_adapter* adapter,
                                    drywood_chat** chat) {
  return create(chat, [&] {
    std::string tenant;
    read_options(options, [&](OptionReader& reader) { reader.read("tenant", tenant); });
    const auto bytes = span_argument(static_cast<const std::byte*>(snapshot), size, "snapshot");
    return wrap<drywood_chat>(unwrap(
        Chat::restore(required(engine, "engine").engine, bytes, tenant, adapter_of(adapter))));
  });
}

void drywood_chat_free(drywood_chat* chat) { delete chat; }
