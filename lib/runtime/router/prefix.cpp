#include "router/prefix.hpp"

#include <algorithm>

#include "base/file.hpp"
#include "base/hash.hpp"

namespace drywood::router {
namespace {

// Only the first 4 MiB of a prompt are hashed. The rest always counts as uncached.
constexpr std::size_t max_keys = std::size_t{1} << 15;
constexpr std::size_t keyed_block_bytes = sizeof(std::uint64_t) + block_bytes;

}  // namespace

PromptHashes::PromptHashes(const Request& request)
    : form_(!request.messages.empty() ? Form::messages
            : !request.tokens.empty() ? Form::tokens
                                      : Form::text) {
  start_block(hash64(text_bytes(request.options.tenant)));
  add(request.options.adapter.fingerprint());
  add(request.prompt);
  add(request.tokens);
  add(request.render.variables);
  for (const Tool& tool : request.tools) {
    for (const std::string* part : {&tool.name, &tool.description, &tool.parameters}) add(*part);
  }
  for (const Message& message : request.messages) {
    add_message(message.role, message.content, message.tool_calls);
  }
}

void PromptHashes::add_reply(const Completion& reply) {
  switch (form_) {
    case Form::text: add(reply.text); break;
    case Form::messages: add_message("assistant", reply.text, reply.tool_calls); break;
    case Form::tokens: add(reply.tokens); break;
  }
}

void PromptHashes::add_message(std::string_view role, std::string_view content,
                               std::span<const ToolCall> calls) {
  for (const std::string_view part : {role, content}) {
    add(part);
    add("\xFF");  // This separator occurs in no valid UTF-8.
  }
  // Clients often space the arguments anew, so those would hide the rest of the conversation.
  for (const ToolCall& call : calls) add(call.name);
}

// A token id has 4 bytes, which is also about the length of a token's text.
void PromptHashes::add(const std::vector<Token>& tokens) {
  add({reinterpret_cast<const char*>(tokens.data()), tokens.size() * sizeof(Token)});
}

void PromptHashes::add(std::string_view text) {
  bytes_ += text.size();
  while (!text.empty() && keys_.size() < max_keys) {
    const std::string_view part = text.substr(0, keyed_block_bytes - block_.size());
    block_ += part;
    text.remove_prefix(part.size());
    if (block_.size() < keyed_block_bytes) return;
    keys_.push_back(hash64(text_bytes(block_)));
    start_block(keys_.back());
  }
}

void PromptHashes::start_block(std::uint64_t parent) {
  block_.assign(reinterpret_cast<const char*>(&parent), sizeof parent);
}

// A key is never evicted before the keys that follow it, so the known keys are a prefix of the
// chain.
std::size_t PrefixTracker::known_bytes(const PromptHashes& hashes) const noexcept {
  const auto& keys = hashes.keys();
  const auto known = [&](std::uint64_t key) { return positions_.contains(key); };
  const auto end = std::partition_point(keys.begin(), keys.end(), known);
  return static_cast<std::size_t>(end - keys.begin()) * block_bytes;
}

void PrefixTracker::remember(const PromptHashes& hashes, std::size_t capacity) {
  for (std::size_t i = std::min(hashes.keys().size(), capacity); i-- > 0;) {
    const std::uint64_t key = hashes.keys()[i];
    if (const auto found = positions_.find(key); found != positions_.end()) {
      order_.splice(order_.begin(), order_, found->second);
    } else {
      std::list<std::uint64_t> node{key};
      positions_.emplace(key, node.begin());
      order_.splice(order_.begin(), node);
    }
  }
  while (order_.size() > capacity) {
    positions_.erase(order_.back());
    order_.pop_back();
  }
}

void PrefixTracker::clear() noexcept {
  positions_.clear();
  order_.clear();
}

}  // namespace drywood::router
