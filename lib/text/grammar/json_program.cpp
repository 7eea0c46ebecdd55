// Builds a `JsonProgram` from the solver's shapes, in three passes.
//
// 1. From the root, it drafts a rule for each shape of each type that a rule mentions.
// 2. It finds the types that some finite value has: first those that need no other type, then those
//    that need only these, and so on. A schema that demands itself inside itself never qualifies.
// 3. It removes every rule, item and key that needs any other type.
#include "grammar/json_program.hpp"

#include <map>
#include <tuple>
#include <utility>

#include "base/utf8.hpp"
#include "grammar/solver.hpp"

namespace drywood::grammar {
namespace {

std::u32string decode_key(std::string_view text) {
  std::u32string chars;
  for (; !text.empty(); text.remove_prefix(read_utf8(text).size)) chars += read_utf8(text).code;
  return chars;
}

class ProgramBuilder {
 public:
  explicit ProgramBuilder(Formula& formula)
      : formula_(formula), budget_(formula.budget()), solver_(formula) {}

  JsonProgram build(Literal root) {
    index_of(solver_.meet(any_type, root));
    while (!queue_.empty()) {
      const auto [type, index] = queue_.front();
      queue_.pop_front();
      program_.types[index] = draft_type(Shapes(solver_.expand(type)));
    }
    find_inhabited_types();
    if (!inhabited_[0])
      formula_.reject(always, ErrorCode::invalid_argument, "no value satisfies it");
    remove_dead_ends();
    return std::move(program_);
  }

 private:
  using KeyClass = ObjectRule::KeyClass;
  /// What an `ArrayRule` or an `ObjectRule` needs until the last pass.
  struct ArrayDraft {
    std::uint32_t min_size, max_size;
  };
  struct ObjectDraft {
    Dfa keys;
    std::vector<Literal> witnesses;
  };
  /// The keys of an object. A label is an index of `classes` plus one.
  struct KeyTable {
    struct Class {
      TypeId type;
      std::uint32_t witnesses;  ///< A bit for each of `some_member` that applies.
    };
    Dfa keys;
    std::vector<Class> classes;  ///< First the declared properties.
  };

  template <class T>
  static std::uint32_t add(std::vector<T>& list, T value) {
    list.push_back(std::move(value));
    return static_cast<std::uint32_t>(list.size() - 1);
  }

  static std::vector<std::uint32_t>& rules_of(JsonProgram::Type& type, JsonKind kind) {
    return type[static_cast<std::size_t>(kind)];
  }

  std::uint32_t index_of(TypeId type) {
    budget_.spend(8);
    const auto [entry, added] = indices_.try_emplace(type);
    if (added) queue_.emplace_back(type, entry->second = add(program_.types, {}));
    return entry->second;
  }

  JsonProgram::Type draft_type(Shapes shapes) {
    JsonProgram::Type type;
    Shapes words;
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      budget_.spend(160);
      Shape shape = std::move(shapes[i]);
      std::vector<std::uint32_t>& rules = rules_of(type, shape.kind);
      if (shape.words) {
        words.push_back(std::move(shape));
      } else if (shape.kind == JsonKind::string) {
        const std::uint32_t rule = string_rule(shape.language, shape.min_size, shape.max_size);
        if (program_.texts[rule].lengths.fits(0, 0)) rules.push_back(rule);
      } else if (shape.kind == JsonKind::number) {
        rules.push_back(add(program_.numbers, NumberRule(shape.numbers)));
      } else if (shape.kind == JsonKind::array) {
        rules.push_back(draft_array(shape));
      } else if (shape.kind != JsonKind::object) {
        rules = {0};
      } else if (KeyTable table = classify_keys(shape); !split_by_witness(shape, table, shapes)) {
        rules.push_back(draft_object(shape, std::move(table)));
      }
    }
    if (!words.empty()) {
      rules_of(type, JsonKind::string)
          .push_back(string_rule(share(solver_.language_of(words)), 0, unbounded));
    }
    return type;
  }

  std::uint32_t text_rule(const DfaPtr& dfa, bool unique, LengthTable lengths) {
    TextRule rule{dfa, unique, std::move(lengths), count_words(*dfa, budget_),
                  universal_states(*dfa, budget_)};
    budget_.spend(std::size_t{4} * dfa->size() + dfa->edge_count());
    rule.next_bytes.assign(dfa->size(), ByteFilter(R"("\)"));
    for (State state = 0; state < dfa->size(); ++state) {
      for (const Edge& edge : dfa->edges(state)) {
        const CharRange unescaped = edge.chars.overlap({' ', last_char});
        if (!unescaped.empty()) rule.next_bytes[state].add(unescaped);
      }
    }
    return add(program_.texts, std::move(rule));
  }

  std::uint32_t string_rule(const DfaPtr& language, std::uint32_t min, std::uint32_t max) {
    const auto [entry, added] = string_rules_.try_emplace({language.get(), min, max});
    if (added) {
      const DfaPtr dfa = language ? language : share(length_dfa(0, unbounded, budget_));
      entry->second = text_rule(dfa, false, LengthTable(*dfa, min, max, budget_));
    }
    return entry->second;
  }

  std::uint32_t draft_array(const Shape& shape) {
    if (shape.unique_items && shape.max_size > 1) return draft_unique_array(shape);
    const std::vector<Shape::ItemCount>& counts = shape.item_counts;
    if (counts.size() > max_witnesses) reject_witnesses(counts.back().test);
    auto last_index = static_cast<std::uint32_t>(shape.first_items.size());
    for (const Shape::ItemCount& count : counts) last_index = std::max(last_index, count.from);

    // A state is the counts, then the index. An item that is counted towards a lower bound must
    // pass the test, and one that is not counted towards an upper bound must fail it.
    ArrayRule rule;
    Interner<std::uint32_t> states;
    states.intern(std::vector<std::uint32_t>(counts.size() + 1));
    while (rule.steps.size() < states.size()) {
      const std::vector<std::uint32_t>& state = states[add(rule.steps, {})];
      const std::uint32_t index = state.back();
      bool accepting = true;
      std::uint32_t countable = 0;
      for (std::size_t i = 0; i < counts.size(); ++i) {
        accepting = accepting && (counts[i].upper || state[i] == counts[i].bound);
        if (index >= counts[i].from && state[i] < counts[i].bound) countable |= 1U << i;
      }
      rule.accepting.push_back(accepting);
      for (std::uint32_t counted = 0; counted <= countable; ++counted) {
        if ((counted & ~countable) != 0) continue;
        budget_.spend(64);
        TypeId type =
            index < shape.first_items.size() ? shape.first_items[index] : shape.other_items;
        std::vector<std::uint32_t> next = state;
        next.back() = std::min(index + 1, last_index);
        for (std::size_t i = 0; i < counts.size(); ++i) {
          const bool is_counted = (counted >> i & 1) != 0;
          next[i] += is_counted ? 1 : 0;
          if (is_counted == counts[i].upper) continue;
          type = solver_.meet(type, is_counted ? counts[i].test : negate(counts[i].test));
        }
        if (type != no_type) rule.steps.back().push_back({index_of(type), states.intern(next)});
      }
    }
    array_drafts_.push_back({shape.min_size, shape.max_size});
    return add(program_.arrays, std::move(rule));
  }

  /// Unique strings are followed as keys are. Other values have too many spellings.
  std::uint32_t draft_unique_array(const Shape& shape) {
    const Shapes& items = solver_.expand(shape.other_items);
    if (!shape.first_items.empty() || !shape.item_counts.empty() ||
        std::any_of(items.begin(), items.end(),
                    [](const Shape& item) { return item.kind != JsonKind::string; })) {
      formula_.reject(shape.unique_items.value_or(always), ErrorCode::unsupported,
                      "it can be enforced only on strings that all have one schema");
    }
    const std::uint32_t text = text_rule(share(solver_.language_of(items)), true, {});
    const std::uint32_t word_count = program_.texts[text].word_counts[0];
    JsonProgram::Type type;
    if (word_count > 0) rules_of(type, JsonKind::string) = {text};
    array_drafts_.push_back({shape.min_size, std::min(shape.max_size, word_count)});
    const ValueStep step{add(program_.types, std::move(type)), 0};
    return add(program_.arrays, {.steps = {{step}}, .accepting = {true}});
  }

  [[noreturn]] void reject_witnesses(Literal origin) const {
    formula_.reject(
        origin, ErrorCode::limit_exceeded,
        format_text("over {} conditions on some item or member apply to one value", max_witnesses));
  }

  KeyTable classify_keys(const Shape& shape) {
    const std::vector<Shape::MemberTest>& wanted = shape.some_member;
    if (wanted.size() > max_witnesses) reject_witnesses(wanted.back().origin);
    KeyTable table;
    std::vector<WordId> declared;
    for (const Shape::Property& property : shape.properties) {
      std::uint32_t witnesses = 0;
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        if (solver_.applies_to(wanted[i], property.key)) witnesses |= 1U << i;
      }
      declared.push_back(property.key);
      table.classes.push_back({property.type, witnesses});
    }

    // The other keys begin as one class, which each test splits into those it applies to and not.
    std::map<std::pair<TypeId, std::uint32_t>, Label> labels;
    const auto label_of = [&](TypeId type, std::uint32_t witnesses) -> Label {
      if (type == no_type) return 0;
      budget_.spend(48);
      const auto [entry, added] = labels.try_emplace({type, witnesses});
      if (added) entry->second = add(table.classes, {type, witnesses}) + 1;
      return entry->second;
    };
    const Dfa all_keys = length_dfa(0, unbounded, budget_);
    Dfa others = relabel(all_keys, budget_, [&](Label) { return label_of(any_type, 0); });
    const auto split = [&](const DfaPtr& keys, Literal value, std::uint32_t witness) {
      others = product(others, keys ? *keys : all_keys, budget_, [&](Label label, Label applies) {
        if (label == 0 || applies == 0) return label;
        const KeyTable::Class old = table.classes[label - 1];
        return label_of(solver_.meet(old.type, value), old.witnesses | witness);
      });
    };
    for (const Shape::MemberTest& test : shape.every_member) split(test.keys, test.value, 0);
    for (std::size_t i = 0; i < wanted.size(); ++i) split(wanted[i].keys, always, 1U << i);

    table.keys = formula_.trie(declared);
    if (!others.accepts_nothing()) {
      table.keys = product(table.keys, others, budget_,
                           [](Label name, Label other) { return name != 0 ? name : other; });
    }
    return table;
  }

  /// The parser could use up a finite supply of witnesses, so each such key gets a shape of its
  /// own, which is added to `shapes`. Returns whether that has replaced `shape`.
  bool split_by_witness(Shape& shape, const KeyTable& table, Shapes& shapes) {
    for (std::size_t i = 0; i < shape.some_member.size(); ++i) {
      const Shape::MemberTest test = shape.some_member[i];
      const Dfa keys = relabel(table.keys, budget_, [&](Label label) {
        const KeyTable::Class& each = table.classes[label - 1];
        return (each.witnesses >> i & 1) != 0 &&
               !solver_.is_empty(solver_.meet(each.type, test.value));
      });
      if (count_words(keys, budget_)[0] > max_alternatives) continue;
      shape.some_member.erase(shape.some_member.begin() + static_cast<std::ptrdiff_t>(i));
      for (const std::string& key : list_words(keys, budget_)) {
        solver_.declare(shape, formula_.intern(key));
      }
      for (Shape& each : solver_.with_declared_witness(shape, test))
        shapes.push_back(std::move(each));
      return true;
    }
    return false;
  }

  std::uint32_t draft_object(const Shape& shape, KeyTable table) {
    ObjectRule rule{.all_witnesses = (1U << shape.some_member.size()) - 1,
                    .min_size = shape.min_size,
                    .max_size = shape.max_size};
    rule.classes.resize(table.classes.size());
    for (State state = 0; state < table.keys.size(); ++state) {
      const Label label = table.keys.label(state);
      if (label == 0 || !rule.classes[label - 1].steps.empty()) continue;
      const KeyTable::Class& each = table.classes[label - 1];
      for (std::uint32_t bits = 0; bits <= each.witnesses; ++bits) {
        if ((bits & ~each.witnesses) != 0) continue;
        TypeId type = each.type;
        for (std::size_t i = 0; i < shape.some_member.size(); ++i) {
          if ((bits >> i & 1) != 0) type = solver_.meet(type, shape.some_member[i].value);
        }
        rule.classes[label - 1].steps.push_back({index_of(type), bits});
      }
    }
    for (const Shape::Property& property : shape.properties) {
      rule.classes[rule.properties.size()].required = property.required;
      rule.properties.push_back({decode_key(formula_.word(property.key)), property.required});
      rule.required_count += property.required ? 1 : 0;
    }
    ObjectDraft draft{std::move(table.keys), {}};
    for (const Shape::MemberTest& test : shape.some_member) draft.witnesses.push_back(test.origin);
    object_drafts_.push_back(std::move(draft));
    return add(program_.objects, std::move(rule));
  }

  /// Whether a key of this class can have a value, and with it be these witnesses.
  bool has_value(const KeyClass& keys, std::uint32_t witnesses) const {
    return std::any_of(keys.steps.begin(), keys.steps.end(), [&](ValueStep step) {
      return step.outcome == witnesses && inhabited_[step.type];
    });
  }

  Dfa usable_keys(std::uint32_t object, std::uint32_t witnesses) {
    return relabel(object_drafts_[object].keys, budget_, [&](Label label) {
      return has_value(program_.objects[object].classes[label - 1], witnesses) ? label : 0;
    });
  }

  LengthTable array_lengths(std::uint32_t array) {
    const ArrayRule& rule = program_.arrays[array];
    Dfa graph;
    for (const std::vector<ValueStep>& steps : rule.steps) {
      graph.add_state(rule.accepting[graph.size()] ? 1 : 0);
      for (char32_t i = 0; i < steps.size(); ++i) {
        if (inhabited_[steps[i].type]) graph.add_edge({i, i}, steps[i].outcome);
      }
    }
    return {graph, array_drafts_[array].min_size, array_drafts_[array].max_size, budget_};
  }

  bool is_possible(JsonKind kind, std::uint32_t index) {
    if (kind == JsonKind::array) return array_lengths(index).fits(0, 0);
    if (kind != JsonKind::object) return true;
    const ObjectRule& rule = program_.objects[index];
    budget_.spend(8 + 2 * rule.classes.size());
    for (const KeyClass& keys : rule.classes) {
      if (keys.required && !has_value(keys, 0)) return false;
    }
    for (std::uint32_t witness = 1; witness <= rule.all_witnesses; witness *= 2) {
      if (usable_keys(index, witness).accepts_nothing()) return false;
    }
    return rule.required_count <= rule.max_size &&
           (rule.min_size <= rule.required_count ||
            rule.min_size <= count_words(usable_keys(index, 0), budget_)[0]);
  }

  void find_inhabited_types() {
    inhabited_.resize(program_.types.size());
    for (bool changed = true; changed;) {
      changed = false;
      budget_.spend(inhabited_.size());
      // Inner types were found later, so going backwards settles most in one round.
      for (std::size_t type = inhabited_.size(); type-- > 0;) {
        for (std::size_t kind = 0; kind < json_kind_count && !inhabited_[type]; ++kind) {
          const std::vector<std::uint32_t>& rules = program_.types[type][kind];
          inhabited_[type] = std::any_of(rules.begin(), rules.end(), [&](std::uint32_t rule) {
            return is_possible(static_cast<JsonKind>(kind), rule);
          });
          changed = changed || inhabited_[type];
        }
      }
    }
  }

  void remove_dead_steps(std::vector<ValueStep>& steps) const {
    std::erase_if(steps, [&](ValueStep step) { return !inhabited_[step.type]; });
  }

  void finish_object(std::uint32_t index) {
    ObjectRule& rule = program_.objects[index];
    const std::vector<Literal>& witnesses = object_drafts_[index].witnesses;
    for (std::size_t i = 0; i < witnesses.size(); ++i) {
      if (rule.max_size != unbounded ||
          count_words(usable_keys(index, 1U << i), budget_)[0] != unbounded) {
        formula_.reject(witnesses[i], ErrorCode::unsupported,
                        "its negation cannot be enforced on an object of limited size");
      }
    }
    rule.keys = text_rule(share(usable_keys(index, 0)), true, {});
    for (KeyClass& keys : rule.classes) remove_dead_steps(keys.steps);
    std::vector<ObjectRule::Property> allowed;
    for (std::size_t i = 0; i < rule.properties.size(); ++i) {
      if (!rule.classes[i].steps.empty()) allowed.push_back(std::move(rule.properties[i]));
    }
    rule.properties = std::move(allowed);
  }

  void remove_dead_ends() {
    for (JsonProgram::Type& type : program_.types) {
      for (const JsonKind kind : {JsonKind::array, JsonKind::object}) {
        std::erase_if(rules_of(type, kind),
                      [&](std::uint32_t rule) { return !is_possible(kind, rule); });
      }
      for (const std::uint32_t object : rules_of(type, JsonKind::object)) finish_object(object);
      for (const std::uint32_t array : rules_of(type, JsonKind::array)) {
        ArrayRule& rule = program_.arrays[array];
        rule.lengths = array_lengths(array);
        for (std::vector<ValueStep>& steps : rule.steps) remove_dead_steps(steps);
      }
    }
  }

  Formula& formula_;
  Budget& budget_;
  Solver solver_;
  JsonProgram program_;
  std::unordered_map<TypeId, std::uint32_t> indices_;
  std::deque<std::pair<TypeId, std::uint32_t>> queue_;
  std::map<std::tuple<const Dfa*, std::uint32_t, std::uint32_t>, std::uint32_t> string_rules_;
  std::vector<ArrayDraft> array_drafts_;
  std::vector<ObjectDraft> object_drafts_;
  std::vector<bool> inhabited_;
};

}  // namespace

JsonProgram compile_schema(std::string_view source, Budget& budget) {
  const SchemaDocument document(source, budget);
  Formula formula(document, budget);
  const Literal root = read_schema(document, formula);
  return ProgramBuilder(formula).build(root);
}

}  // namespace drywood::grammar
