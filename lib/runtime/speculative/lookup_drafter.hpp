// Guesses that the text goes on as it did where its last tokens came before.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/hash.hpp"
#include "base/memory.hpp"
#include "scheduler/drafter.hpp"

namespace drywood::speculative {

/// Looks in the job's own tokens, and in its tenant's latest replies. The best match wins, and
/// among equals the latest.
class LookupDrafter final : public scheduler::Drafter {
 public:
  /// Without `remember`, no job learns anything from another.
  explicit LookupDrafter(bool remember);

  std::unique_ptr<Follower> follow(const scheduler::Job& job) override;
  Time guess(std::span<const Question> questions, Time limit) noexcept override;

 private:
  class Searcher;

  static constexpr std::size_t kept_replies = 64;
  static constexpr std::size_t kept_tokens = 1024;  // Of each, the last.

  struct Reply {
    Hash128 tenant;
    std::size_t size;
    Token tokens[kept_tokens];
  };

  void remember(const scheduler::Job& job) noexcept;
  scheduler::Guess search(const scheduler::Job& job) const noexcept;
  Reply& reply(std::size_t number) const noexcept {
    return replies_.as<Reply>()[number % kept_replies];
  }

  Buffer replies_;  // A ring for all tenants; empty if nothing is remembered.
  std::size_t remembered_ = 0;
};

}  // namespace drywood::speculative
