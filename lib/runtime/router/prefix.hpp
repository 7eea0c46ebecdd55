// Estimates what a replica has cached from the bytes that were sent to it. This needs no tokenizer,
// so it works with any upstream. A wrong estimate costs only time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "drywood/request.hpp"

namespace drywood::router {

/// About one page of tokens.
constexpr std::size_t block_bytes = 128;

/// A prompt as a chain of hashes. Each whole block has a key, which covers all bytes up to its end.
class PromptHashes {
 public:
  explicit PromptHashes(const Request& request);

  /// Adds the reply as the next turn's prompt will hold it.
  void add_reply(const Completion& reply);

  const std::vector<std::uint64_t>& keys() const noexcept { return keys_; }
  std::size_t bytes() const noexcept { return bytes_; }

 private:
  enum class Form { text, messages, tokens };

  void add(std::string_view text);
  void add(const std::vector<Token>& tokens);
  void add_message(std::string_view role, std::string_view content,
                   std::span<const ToolCall> calls);
  void start_block(std::uint64_t parent);

  Form form_;
  std::vector<std::uint64_t> keys_;
  std::string block_;  // The last key, and the bytes since.
  std::size_t bytes_ = 0;
};

/// The keys that one replica was sent. It evicts as an engine's prefix cache does: the least
/// recently used prompt first, from its end.
class PrefixTracker {
 public:
  std::size_t known_bytes(const PromptHashes& hashes) const noexcept;
  /// `capacity` is in blocks.
  void remember(const PromptHashes& hashes, std::size_t capacity);
  void clear() noexcept;

 private:
  std::list<std::uint64_t> order_;  // The most recent first.
  std::unordered_map<std::uint64_t, std::list<std::uint64_t>::iterator> positions_;
};

}  // namespace drywood::router
