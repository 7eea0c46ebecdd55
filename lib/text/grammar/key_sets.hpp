// The keys that each open object has so far, as tries that count the keys below each node.
//
// The start of a new key is viable if the schema allows more keys with that start than have been
// used. So keys may come in any order, none can repeat, and none is begun that cannot be ended.
//
// Adding a key copies the nodes on its path, which leaves the earlier set intact for a rollback.
// A node's children form a binary tree that branches on the bits of their characters.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "grammar/arena.hpp"

namespace drywood::grammar {

class KeySets {
 public:
  /// Those keys of a set that have some start. A whole set is a node too.
  using Node = std::uint32_t;
  static constexpr Node empty = 0;
  /// Where the arena's top begins.
  static constexpr std::uint32_t first_free = 1;

  KeySets() {
    std::uint32_t top = 0;
    nodes_.push(top, {});
  }

  std::uint32_t count(Node node) const noexcept { return nodes_[node].count; }
  /// Whether the start is itself a key.
  bool is_key(Node node) const noexcept { return nodes_[node].is_key; }

  Node child(Node node, char32_t c) const noexcept {
    node = nodes_[node].links[down];
    for (char32_t bits = c; node != empty && nodes_[node].c != c; bits >>= 1) {
      node = nodes_[node].links[bits & 1];
    }
    return node;
  }

  bool contains(Node set, std::span<const char32_t> key) const noexcept {
    for (const char32_t c : key) set = child(set, c);
    return is_key(set);
  }

  Node with(Node set, std::span<const char32_t> key, std::uint32_t& top) {
    const Node root = nodes_.push(top, nodes_[set]);
    Node node = root;
    ++nodes_[node].count;
    for (const char32_t c : key) {
      std::size_t link = down;
      char32_t bits = c;
      do {
        const Node old = nodes_[node].links[link];
        const Node copy = nodes_.push(top, old == empty ? Entry{.c = c} : nodes_[old]);
        nodes_[node].links[link] = copy;
        node = copy;
        link = bits & 1;
        bits >>= 1;
      } while (nodes_[node].c != c);
      ++nodes_[node].count;
    }
    nodes_[node].is_key = true;
    return root;
  }

 private:
  static constexpr std::size_t down = 2;

  struct Entry {
    char32_t c = 0;
    std::array<Node, 3> links{};  ///< Two siblings, and then the first child.
    std::uint32_t count = 0;
    bool is_key = false;
  };

  Arena<Entry> nodes_;
};

}  // namespace drywood::grammar
