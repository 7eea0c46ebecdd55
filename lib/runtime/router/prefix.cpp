#include "router/prefix.hpp"

#include <algorithm>

#include "base/file.hpp"
#include "base/hash.hpp"

namespace drywood::router {
namespace {

// 4 MiB of a prompt. What comes after always counts as new.
constexpr std::size_t max_sketch_keys = std::size_t{1} << 15;
constexpr std::size_t keyed_block_bytes = sizeof(std::uint64_t) + block_bytes;

}  // namespace

Sketch::Sketch(const Request& request)
    : form_(!request.messages.empty() ? Form::messages
            : !request.tokens.empty() ? Form::tokens
                                      : Form::text) {
  start_block(hash64(text_bytes(request.options.tenant)));
  add(request.prompt);
  add(request.tokens);
  add(request.render.variables);
  for (const Message& message : request.messages) add_message(message.role, message.content);
}

void Sketch::add_reply(const Completion& reply) {
  switch (form_) {
    case Form::text: add(reply.text); break;
    case Form::messages: add_message("assistant", reply.text); break;
    case Form::tokens: add(reply.tokens); break;
  }
}

void Sketch::add_message(std::string_view role, std::string_view content) {
  for (const std::string_view part : {role, content}) {
    add(part);
    add("\xFF");  // In no valid text.
  }
}

// A token's 4 bytes are also about the length of its text.
void Sketch::add(const std::vector<Token>& tokens) {
  add({reinterpret_cast<const char*>(tokens.data()), tokens.size() * sizeof(Token)});
}

void Sketch::add(std::string_view text) {
  bytes_ += text.size();
  while (!text.empty() && keys_.size() < max_sketch_keys) {
    const std::string_view part = text.substr(0, keyed_block_bytes - block_.size());
    block_ += part;
    text.remove_prefix(part.size());
    if (block_.size() < keyed_block_bytes) return;
    keys_.push_back(hash64(text_bytes(block_)));
    start_block(keys_.back());
  }
}

void Sketch::start_block(std::uint64_t parent) {
  block_.assign(reinterpret_cast<const char*>(&parent), sizeof parent);
}

// A key is never forgotten before those that follow it, so the known ones lead the chain.
std::size_t PrefixMemory::known_bytes(const Sketch& sketch) const noexcept {
  const auto& keys = sketch.keys();
  const auto known = [&](std::uint64_t key) { return places_.contains(key); };
  const auto end = std::partition_point(keys.begin(), keys.end(), known);
  return static_cast<std::size_t>(end - keys.begin()) * block_bytes;
}

void PrefixMemory::remember(const Sketch& sketch, std::size_t capacity) {
  for (std::size_t i = std::min(sketch.keys().size(), capacity); i-- > 0;) {
    const std::uint64_t key = sketch.keys()[i];
    if (const auto found = places_.find(key); found != places_.end()) {
      order_.splice(order_.begin(), order_, found->second);
    } else {
      std::list<std::uint64_t> node{key};
      places_.emplace(key, node.begin());
      order_.splice(order_.begin(), node);
    }
  }
  while (order_.size() > capacity) {
    places_.erase(order_.back());
    order_.pop_back();
  }
}

void PrefixMemory::clear() noexcept {
  places_.clear();
  order_.clear();
}

}  // namespace drywood::router
