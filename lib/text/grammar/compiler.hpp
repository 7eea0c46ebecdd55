// Compiles constraints, and keeps those that were used last. A compiled constraint is immutable and
// does not depend on a vocabulary, so any number of matchers and threads share it with no lock.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <variant>

#include "drywood/constraint.hpp"
#include "grammar/gbnf.hpp"
#include "grammar/json_program.hpp"

namespace drywood::grammar {

struct CompiledConstraint {
  std::variant<Dfa, Grammar, JsonProgram> form;
  /// The work that it took, which bounds its memory too.
  std::size_t work;
};

/// Throws if the constraint is wrong, cannot be enforced, or passes a limit. None allows any text.
CompiledConstraint compile_constraint(const Constraint& constraint);

/// Equal only for equal constraints, and never the start of another's, so it can be part of a key.
std::string constraint_key(const Constraint& constraint);

/// Safe to share between threads.
class ConstraintCache {
 public:
  explicit ConstraintCache(std::size_t max_work = max_compile_work) : max_work_(max_work) {}

  /// Compiles on the calling thread if need be, while holding no lock. Refusals are not kept.
  std::shared_ptr<const CompiledConstraint> get(const Constraint& constraint);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const CompiledConstraint> compiled;
  };

  std::shared_ptr<const CompiledConstraint> find(std::string_view key);

  std::size_t max_work_;
  std::mutex mutex_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::map<std::string_view, std::list<Entry>::iterator> by_key_;
  std::size_t work_ = 0;
};

}  // namespace drywood::grammar
