#include "drywood/chat.hpp"

#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/error.hpp"
#include "engine/chat_impl.hpp"

namespace drywood {

namespace {

using detail::ChatImpl;
using engine::settled;

// These are never dropped, also where they lead a history that the host gave.
std::ptrdiff_t leading_system_messages(const std::vector<Message>& messages) {
  const auto is_system = [](const Message& message) { return message.role == "system"; };
  return std::find_if_not(messages.begin(), messages.end(), is_system) - messages.begin();
}

void describe_turn(const ChatOptions& options, const std::vector<Message>& messages,
                   engine::Submission& submission) {
  Request request = engine::chat_request(options, messages);
  request.options = std::move(submission.request.options);
  if (options.overflow == Overflow::drop_oldest) {
    submission.dropped = std::make_shared<engine::DroppedTurns>();
    submission.dropped->first = static_cast<std::size_t>(leading_system_messages(request.messages));
  }
  submission.request = std::move(request);
}

ChatImpl& idle(ChatImpl* chat) {
  if (settled(chat).turn) {
    fail(ErrorCode::busy, "this Chat has a reply in flight; wait for it or cancel it first");
  }
  return *chat;
}

// Some templates trim a message that is to be continued. The reply then brings its own space.
void trim_as_template_does(const ChatImpl& chat, std::vector<Message>& messages) {
  std::string& text = messages.back().content;
  const std::size_t kept = text.find_last_not_of(" \t\r\n") + 1;
  if (kept == text.size()) return;
  Request request = engine::chat_request(chat.options, messages);
  request.render.continue_final_message = true;
  const ChatTemplate chat_template = unwrap(chat.engine->model().chat_template());
  if (!unwrap(chat_template.render(request.messages, request.render, request.tools))
           .ends_with(text.substr(kept))) {
    text.resize(kept);
  }
}

// Asks for an answer to a copy of the history that `edit` has changed. If that ends with the
// assistant's message, the answer continues it.
template <class Edit>
Reply ask(ChatImpl* chat, const GenerateOptions& options, const Edit& edit) noexcept {
  engine::Submission submission;
  std::vector<Message> messages;
  std::shared_ptr<detail::EngineImpl> engine;
  Status status = guard([&] {
    if (chat != nullptr && chat->engine) engine = hold_owner(chat->engine, "Chat");
    submission.request.options = options;
    messages = idle(chat).options.history;
    edit(messages);
    const bool continues = messages.back().role == "assistant";
    if (continues) trim_as_template_does(*chat, messages);
    describe_turn(chat->options, messages, submission);
    submission.request.render.continue_final_message = continues;
    if (options.tenant.empty()) submission.request.options.tenant = chat->options.tenant;
    if (!options.adapter) submission.request.options.adapter = chat->options.adapter;
    chat->last_tenant = submission.request.options.tenant;
    chat->last_adapter = submission.request.options.adapter;
  });
  if (!engine) return orphan_reply(options, std::move(status));
  const auto reply = make_reply(engine->registry(), submission.request.options);
  // The turn is noted before the request can run, since its `on_done` may send the next message.
  if (status && reply) chat->turn = ChatImpl::Turn{std::move(messages), reply, submission.dropped};
  return engine->submit(reply, std::move(submission), std::move(status));
}

}  // namespace

// A reply joins the history at the chat's next call, so no thread of the engine touches a chat.
ChatImpl& engine::settled(ChatImpl* chat) {
  if (chat == nullptr) {
    fail(ErrorCode::out_of_memory, "memory ran out when this Chat was made, or it was moved from");
  }
  if (!chat->engine) fail(ErrorCode::invalid_argument, "this Chat's Engine had been moved from");
  chat->engine->registry()->process().require("Chat");
  const Completion* outcome = chat->turn ? chat->turn->reply->outcome() : nullptr;
  if (outcome == nullptr) return *chat;
  const bool has_any =
      !outcome->text.empty() || !outcome->reasoning.empty() || !outcome->tool_calls.empty();
  if (outcome->status || (outcome->finish == Finish::cancelled && has_any)) {
    std::vector<Message>& messages = chat->turn->messages;
    // The history changes only once nothing more can fail.
    Message answer = messages.back().role == "assistant" ? messages.back() : Message{"assistant"};
    answer.content += outcome->text;
    answer.reasoning += outcome->reasoning;
    answer.tool_calls = outcome->tool_calls;
    if (messages.back().role == "assistant") messages.pop_back();
    messages.push_back(std::move(answer));
    if (const auto& dropped = chat->turn->dropped) {
      const auto first = messages.begin() + leading_system_messages(messages);
      messages.erase(first, first + static_cast<std::ptrdiff_t>(dropped->count));
    }
    chat->options.history = std::move(messages);
  }
  chat->turn.reset();
  return *chat;
}

Request engine::chat_request(const ChatOptions& options, const std::vector<Message>& messages) {
  Request request;
  if (!options.system.empty()) request.messages.push_back({"system", options.system});
  request.messages.insert(request.messages.end(), messages.begin(), messages.end());
  request.render.variables = options.variables;
  request.tools = options.tools;
  return request;
}

Chat::Chat(const Engine& engine, const ChatOptions& options) noexcept {
  const auto made = guard([&] {
    return std::make_shared<ChatImpl>(
        ChatImpl{Access::impl(engine), options, {}, options.tenant, options.adapter});
  });
  if (made) impl_ = *made;
}

Chat::Chat(std::shared_ptr<ChatImpl> impl) noexcept : impl_(std::move(impl)) {}
Chat::Chat(Chat&&) noexcept = default;
Chat& Chat::operator=(Chat&&) noexcept = default;
Chat::~Chat() = default;

Reply Chat::send(std::string_view message, const GenerateOptions& options) noexcept {
  return ask(impl_.get(), options, [&](std::vector<Message>& messages) {
    messages.push_back({"user", std::string(message)});
  });
}

Reply Chat::send_tool_results(const std::vector<std::string>& results,
                              const GenerateOptions& options) noexcept {
  return ask(impl_.get(), options, [&](std::vector<Message>& messages) {
    const std::size_t calls = messages.empty() ? 0 : messages.back().tool_calls.size();
    if (calls == 0 || calls != results.size()) {
      fail(ErrorCode::invalid_argument,
           "expected a result for each of the last answer's {} tool calls, found {}", calls,
           results.size());
    }
    const std::size_t asked = messages.size() - 1;
    for (std::size_t i = 0; i < calls; ++i) {
      messages.push_back({.role = "tool",
                          .content = results[i],
                          .tool_call_id = messages[asked].tool_calls[i].id});
    }
  });
}

Reply Chat::regenerate(const GenerateOptions& options) noexcept {
  return ask(impl_.get(), options, [](std::vector<Message>& messages) {
    while (!messages.empty() && messages.back().role == "assistant") messages.pop_back();
    if (messages.empty() || messages.back().role == "system") {
      fail(ErrorCode::invalid_argument, "this Chat has no message to answer again; send one first");
    }
  });
}

Reply Chat::continue_reply(const GenerateOptions& options) noexcept {
  return ask(impl_.get(), options, [](const std::vector<Message>& messages) {
    if (!messages.empty() && messages.back().role == "assistant") return;
    fail(ErrorCode::invalid_argument, "this Chat's last message is not the assistant's");
  });
}

Status Chat::append(Message message) {
  return guard([&] { idle(impl_.get()).options.history.push_back(std::move(message)); });
}

Status Chat::set_system(std::string_view system) {
  return guard([&] { settled(impl_.get()).options.system = system; });
}

Result<Chat> Chat::fork() const {
  return guard([&] {
    const ChatImpl& chat = settled(impl_.get());
    return Chat(std::make_shared<ChatImpl>(
        ChatImpl{chat.engine, chat.options, {}, chat.last_tenant, chat.last_adapter}));
  });
}

Result<std::vector<Message>> Chat::history() const {
  return guard([&] { return settled(impl_.get()).options.history; });
}

}  // namespace drywood
