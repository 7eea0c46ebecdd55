#include "grammar/compiler.hpp"

#include <utility>

#include "grammar/constraint_impl.hpp"
#include "grammar/regex.hpp"
#include "tokenizer/unicode.hpp"

namespace drywood::grammar {
namespace {

/// Returns the size of the constraint's texts.
std::size_t check_source(const Constraint& constraint) {
  if (constraint) detail::ConstraintImpl::of(constraint);
  std::size_t bytes = constraint.source().size();
  for (const std::string& choice : constraint.choices()) bytes += choice.size();
  if (bytes > max_source_bytes) {
    fail(ErrorCode::limit_exceeded, "the constraint has {} bytes, over the limit of {}", bytes,
         max_source_bytes);
  }
  if (constraint.choices().size() > max_choices) {
    fail(ErrorCode::limit_exceeded, "choice: the list has over {} texts", max_choices);
  }
  if (!is_well_formed(constraint.source()) ||
      !std::all_of(constraint.choices().begin(), constraint.choices().end(), is_well_formed)) {
    fail(ErrorCode::invalid_argument, "the constraint is not valid UTF-8");
  }
  return bytes;
}

Dfa require_some_text(Dfa dfa, const char* problem) {
  if (dfa.accepts_nothing()) fail(ErrorCode::invalid_argument, "{}", problem);
  return dfa;
}

std::variant<Dfa, Grammar, JsonProgram> compile_form(const Constraint& constraint, Budget& budget) {
  switch (constraint.kind()) {
    case Constraint::Kind::choice: {
      const std::vector<std::string_view> words(constraint.choices().begin(),
                                                constraint.choices().end());
      return require_some_text(words_dfa(words, budget), "choice: the list is empty");
    }
    case Constraint::Kind::regex:
      return require_some_text(compile_regex(constraint.source(), Anchoring::whole, budget),
                               "regex: no text matches it");
    case Constraint::Kind::grammar: return parse_gbnf(constraint.source(), budget);
    case Constraint::Kind::json: return compile_schema("true", budget);
    case Constraint::Kind::json_schema: return compile_schema(constraint.source(), budget);
    default: return length_dfa(0, unbounded, budget);
  }
}

}  // namespace

CompiledConstraint compile_constraint(const Constraint& constraint) {
  Budget budget(max_compile_work, "compile");
  budget.spend(256 + check_source(constraint));
  return {compile_form(constraint, budget), budget.spent()};
}

std::string constraint_key(const Constraint& constraint) {
  std::string key =
      format_text("{} {} {}:{}", static_cast<int>(constraint.kind()), constraint.choices().size(),
                  constraint.source().size(), constraint.source());
  for (const std::string& choice : constraint.choices()) {
    key.append(std::to_string(choice.size())).append(":").append(choice);
  }
  return key;
}

// Requires the lock.
std::shared_ptr<const CompiledConstraint> ConstraintCache::find(std::string_view key) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->compiled;
}

std::shared_ptr<const CompiledConstraint> ConstraintCache::get(const Constraint& constraint) {
  check_source(constraint);
  // Entries are made and destroyed in this list, outside the lock.
  std::list<Entry> spare{{constraint_key(constraint), nullptr}};
  Entry& entry = spare.front();
  {
    const std::lock_guard lock(mutex_);
    if (auto known = find(entry.key)) return known;
  }
  entry.compiled = std::make_shared<const CompiledConstraint>(compile_constraint(constraint));

  const std::lock_guard lock(mutex_);
  if (auto known = find(entry.key)) return known;
  by_key_.emplace(entry.key, spare.begin());
  entries_.splice(entries_.begin(), spare);
  work_ += entry.compiled->work;
  while (work_ > max_work_ && entries_.size() > 1) {
    work_ -= entries_.back().compiled->work;
    by_key_.erase(entries_.back().key);
    spare.splice(spare.begin(), entries_, std::prev(entries_.end()));
  }
  return entry.compiled;
}

}  // namespace drywood::grammar
