// Prompt lookup decoding: finds an earlier occurrence of the last tokens, and proposes what
// followed it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/hash.hpp"
#include "base/memory.hpp"
#include "scheduler/drafter.hpp"

namespace drywood::speculative {

/// Searches the job's own tokens and its tenant's latest replies. The best match wins, and among
/// equal matches the latest.
class LookupDrafter final : public scheduler::Drafter {
 public:
  /// Unless `remember` is set, only a job's own tokens are searched.
  explicit LookupDrafter(bool remember);

  std::unique_ptr<JobState> make_state(const scheduler::Job& job) override;
  Time propose(std::span<const DraftRequest> requests, Time limit) noexcept override;

 private:
  class State;

  static constexpr std::size_t kept_replies = 64;
  static constexpr std::size_t kept_tokens = 1024;  // Only the end of a longer reply is kept.

  struct Reply {
    Hash128 tenant;
    std::size_t size;
    Token tokens[kept_tokens];
  };

  void remember(const scheduler::Job& job) noexcept;
  scheduler::DraftToken search(const scheduler::Job& job) const noexcept;
  Reply& reply(std::size_t number) const noexcept {
    return replies_.as<Reply>()[number % kept_replies];
  }

  Buffer replies_;  // A ring buffer for all tenants; empty if nothing is remembered.
  std::size_t remembered_ = 0;
};

}  // namespace drywood::speculative
