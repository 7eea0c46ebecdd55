// Saving and restoring a chat: its messages, and the pages that its next turn would reuse.
#include <algorithm>
#include <utility>

#include "base/access.hpp"
#include "base/strings.hpp"
#include "engine/chat_impl.hpp"
#include "model/sequence_snapshot.hpp"

namespace drywood {
namespace {

using detail::ChatImpl;
using store::SnapshotKind;

// The texts are laid out as docs/formats.md says. A chat without tools or reasoning keeps the short
// form, which every release reads.
constexpr std::string_view long_form = "+tools";

bool is_plain(const Message& message) {
  return message.reasoning.empty() && message.tool_calls.empty() && message.tool_call_id.empty();
}

std::vector<std::string> texts_of(const ChatOptions& options) {
  const bool is_long = !options.tools.empty() || !std::ranges::all_of(options.history, is_plain);
  std::vector<std::string> texts{options.system, options.variables,
                                 options.overflow == Overflow::refuse ? "refuse" : "drop_oldest"};
  if (is_long) {
    texts.back() += long_form;
    texts.push_back(std::to_string(options.tools.size()));
  }
  for (const Tool& tool : options.tools) {
    texts.insert(texts.end(), {tool.name, tool.description, tool.parameters});
  }
  for (const Message& message : options.history) {
    texts.insert(texts.end(), {message.role, message.content});
    if (!is_long) continue;
    texts.insert(texts.end(), {message.reasoning, message.tool_call_id,
                               std::to_string(message.tool_calls.size())});
    for (const ToolCall& call : message.tool_calls) {
      texts.insert(texts.end(), {call.id, call.name, call.arguments});
    }
  }
  return texts;
}

ChatOptions options_from(std::span<std::string> texts, std::string_view name) {
  const auto require = [&](bool holds) {
    if (holds) return;
    fail(ErrorCode::corrupt, "{}: the snapshot is damaged: its texts are not a chat's", name);
  };
  const auto take = [&] {
    require(!texts.empty());
    return std::move(std::exchange(texts, texts.subspan(1)).front());
  };
  const auto take_count = [&] {
    const std::uint64_t count = parse_unsigned(take()).value_or(UINT64_MAX);
    require(count <= texts.size());
    return count;
  };
  ChatOptions options{.system = take(), .variables = take()};
  std::string overflow = take();
  const bool is_long = overflow.ends_with(long_form);
  if (is_long) overflow.resize(overflow.size() - long_form.size());
  require(overflow == "refuse" || overflow == "drop_oldest");
  options.overflow = overflow == "refuse" ? Overflow::refuse : Overflow::drop_oldest;
  for (std::uint64_t left = is_long ? take_count() : 0; left > 0; --left) {
    Tool tool{take(), take(), take()};  // Only braces take their arguments in order.
    options.tools.push_back(std::move(tool));
  }
  while (!texts.empty()) {
    Message& message = options.history.emplace_back(Message{take(), take()});
    if (!is_long) continue;
    message.reasoning = take();
    message.tool_call_id = take();
    for (std::uint64_t left = take_count(); left > 0; --left) {
      message.tool_calls.push_back({take(), take(), take()});
    }
  }
  return options;
}

// The tokens of the history as the next turn will render it: a template may render the last answer
// differently once a message follows it. A history that cannot be rendered gives no tokens, and is
// saved without pages.
std::vector<Token> next_turn_tokens(const ChatImpl& chat) {
  Request request = engine::chat_request(chat.options, chat.options.history);
  const bool calls = !request.messages.empty() && !request.messages.back().tool_calls.empty();
  request.messages.push_back({calls ? "tool" : "user", ""});
  auto tokens = guard([&] { return chat.engine->input().tokenize(request).tokens; });
  return tokens ? *std::move(tokens) : std::vector<Token>();
}

Hash128 root_of(const engine::EngineCore& core, std::string_view tenant, const Adapter& adapter) {
  return kv::salted_key(kv::adapted_key(core.settings().root, adapter.fingerprint()), tenant);
}

std::vector<std::byte> save_chat(ChatImpl* given) {
  const ChatImpl& chat = engine::settled(given);
  const std::vector<std::string> texts = texts_of(chat.options);
  const std::vector<Token> tokens = next_turn_tokens(chat);
  engine::EngineCore& core = chat.engine->core();
  const Hash128 root = root_of(core, chat.last_tenant, chat.last_adapter);
  PageOrigin origin;
  const auto write = [&](std::span<const Token> wanted) {
    const engine::EngineCore::Pause pause(core);
    detail::KvCacheImpl& cache = pause.cache();
    kv::SequenceMemory sequence(cache.pool, cache.context);
    if (!wanted.empty()) sequence.restore(root, wanted);
    if (sequence.check_sources(root, 0, sequence.size()) == kv::Integrity::damaged)
      sequence.roll_back(0);
    if (sequence.size() != 0) origin = pause.origin();
    return store::write_snapshot(SnapshotKind::chat, snapshot_target(cache, root), sequence, texts);
  };
  // The weights are verified after the pause, so that the engine keeps running meanwhile. If they
  // fail, the history is saved without pages.
  std::vector<std::byte> bytes = write(tokens);
  if (!origin.verify()) bytes = write({});
  return bytes;
}

Chat restore_chat(const Engine& engine, std::span<const std::byte> bytes, std::string_view tenant,
                  const Adapter& adapter, std::string_view name) {
  const auto impl = hold_owner(Access::impl(engine), "Engine");
  engine::EngineCore& core = impl->core();
  check_adapter(adapter, impl->model());
  const Hash128 root = root_of(core, tenant, adapter);
  store::Snapshot snapshot =
      store::read_snapshot(SnapshotKind::chat, snapshot_target(core.cache(), root), bytes, name);
  auto chat = std::make_shared<ChatImpl>(
      ChatImpl{impl, options_from(snapshot.texts, name), {}, std::string(tenant), adapter});
  chat->options.adapter = adapter;
  chat->options.tenant = tenant;
  if (snapshot.memory && core.settings().prefix_cache) {
    const engine::EngineCore::Pause pause(core);
    // A failure is harmless: pages that exceed the context or the free part of the pool are
    // computed when they are needed.
    static_cast<void>(guard([&] {
      kv::SequenceMemory sequence(pause.cache().pool, pause.cache().context);
      sequence.restore(snapshot.tokens, *snapshot.memory);
      sequence.checkpoint_all(root);
    }));
  }
  return Access::make<Chat>(std::move(chat));
}

}  // namespace

Result<std::vector<std::byte>> Chat::save() const {
  return guard([&] { return save_chat(impl_.get()); });
}

Status Chat::save(const std::filesystem::path& path) const {
  return guard([&] { store::write_snapshot_file(path, save_chat(impl_.get())); });
}

Result<std::vector<std::byte>> Chat::save_history() const {
  return guard(
      [&] { return store::write_history(texts_of(engine::settled(impl_.get()).options)); });
}

Status Chat::save_history(const std::filesystem::path& path) const {
  return guard([&] { store::write_snapshot_file(path, unwrap(save_history())); });
}

Result<Chat> Chat::restore(const Engine& engine, std::span<const std::byte> snapshot,
                           std::string_view tenant) {
  return restore(engine, snapshot, tenant, Adapter());
}

Result<Chat> Chat::restore(const Engine& engine, std::span<const std::byte> snapshot,
                           std::string_view tenant, const Adapter& adapter) {
  return guard(
      [&] { return restore_chat(engine, snapshot, tenant, adapter, "the bytes in memory"); });
}

Result<Chat> Chat::restore(const Engine& engine, const std::filesystem::path& path,
                           std::string_view tenant) {
  return restore(engine, path, tenant, Adapter());
}

Result<Chat> Chat::restore(const Engine& engine, const std::filesystem::path& path,
                           std::string_view tenant, const Adapter& adapter) {
  return guard([&] {
    return restore_chat(engine, store::load_snapshot_file(path).bytes, tenant, adapter,
                        display(path));
  });
}

}  // namespace drywood
