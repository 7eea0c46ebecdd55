#include "grammar/solver.hpp"

#include <utility>

namespace drywood::grammar {
namespace {

std::uint32_t count_chars(std::string_view text) {
  return static_cast<std::uint32_t>(
      std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; }));
}

template <class T>
void add_once(std::vector<T>& list, T value, Budget& budget) {
  budget.spend(list.size());
  if (std::find(list.begin(), list.end(), value) == list.end()) list.push_back(std::move(value));
}

/// The string, if that is the only value of the shapes.
std::optional<WordId> only_word(const Shapes& shapes) {
  if (shapes.size() != 1) return {};
  const std::optional<std::vector<WordId>>& words = shapes[0].words;
  return words && words->size() == 1 ? std::optional(words->front()) : std::nullopt;
}

/// Whether undeclared keys are forbidden.
bool is_closed(const Shape& shape) {
  return std::any_of(
      shape.every_member.begin(), shape.every_member.end(),
      [](const Shape::MemberTest& test) { return !test.keys && test.value == never; });
}

}  // namespace

Solver::Solver(Formula& formula) : formula_(formula), budget_(formula.budget()) {
  types_.intern({});
  types_.intern({never});
}

// Looks through nodes with one child, so that all references to a schema give the same type.
Literal Solver::simplify(Literal literal) {
  for (std::size_t steps = 0; steps < max_formula_depth; ++steps) {
    budget_.spend(2);
    const FormulaNode& node = formula_[literal];
    if (node.op != Op::all && node.op != Op::any) break;
    if (node.list.empty()) return (node.op == Op::all ? always : never) ^ (literal & 1U);
    if (node.list.size() > 1) break;
    literal = node.list[0] ^ (literal & 1U);
  }
  return literal;
}

TypeId Solver::meet(TypeId type, Literal literal) {
  literal = simplify(literal);
  if (literal == always || type == no_type) return type;
  const std::vector<Literal>& known = types_[type];
  budget_.spend(24 + 2 * known.size());
  if (std::binary_search(known.begin(), known.end(), literal)) return type;
  if (literal == never || std::binary_search(known.begin(), known.end(), negate(literal))) {
    return no_type;
  }
  std::vector<Literal> literals = known;
  literals.insert(std::lower_bound(literals.begin(), literals.end(), literal), literal);
  return types_.intern(literals);
}

const Shapes& Solver::expand(TypeId type) {
  if (expansions_.size() <= type) expansions_.resize(type + 1);
  Expansion& expansion = expansions_[type];
  if (expansion.shapes) return *expansion.shapes;
  expansion.begun = true;
  budget_.spend(192);
  Shapes shapes;
  shapes.reserve(json_kind_count);
  for (std::size_t kind = 0; kind < json_kind_count; ++kind) {
    shapes.push_back({static_cast<JsonKind>(kind)});
  }
  // Negations go last, when the shapes are narrow and most likely to be untouched by them.
  for (const bool negated : {false, true}) {
    for (const Literal literal : types_[type]) {
      if (is_negated(literal) == negated) shapes = narrow(std::move(shapes), literal);
    }
  }
  ++depth_;
  shapes = pruned(std::move(shapes));
  --depth_;
  shapes.shrink_to_fit();
  return expansion.shapes.emplace(std::move(shapes));
}

bool Solver::is_empty(TypeId type) {
  if (type == any_type || type == no_type) return type == no_type;
  if (type < expansions_.size() && expansions_[type].begun) {
    const std::optional<Shapes>& shapes = expansions_[type].shapes;
    return shapes && shapes->empty();
  }
  return depth_ < max_formula_depth / 4 && expand(type).empty();
}

Shapes Solver::copy(const Shape& shape) {
  budget_.spend(64 + 2 * shape.properties.size() + shape.first_items.size() +
                4 * (shape.every_member.size() + shape.some_member.size() +
                     shape.item_counts.size() + shape.numbers.not_multiple_of.size()) +
                (shape.words ? shape.words->size() / 2 : 0));
  return Shapes(1, shape);
}

void Solver::append(Shapes& shapes, Shapes more, Literal origin) {
  for (Shape& shape : more) {
    budget_.spend(16 + shapes.size() * (2 + shape.properties.size() / 8));
    if (std::find(shapes.begin(), shapes.end(), shape) != shapes.end()) continue;
    if (shapes.size() == max_alternatives) {
      formula_.reject(origin, ErrorCode::limit_exceeded,
                      format_text("one value has over {} alternatives", max_alternatives));
    }
    shapes.push_back(std::move(shape));
  }
}

Shapes Solver::pruned(Shapes shapes) {
  std::erase_if(shapes, [&](const Shape& shape) { return is_plainly_empty(shape); });
  return shapes;
}

bool Solver::is_plainly_empty(const Shape& shape) {
  budget_.spend(8 + shape.properties.size() + shape.first_items.size());
  if (shape.kind == JsonKind::number) {
    budget_.spend(48 + 256 * shape.numbers.not_multiple_of.size());
    return NumberRule(shape.numbers).is_empty();
  }
  if (shape.kind == JsonKind::array) {
    const std::vector<TypeId>& first = shape.first_items;
    for (std::size_t i = 0; i < shape.min_size && i <= first.size(); ++i) {
      if (is_empty(i < first.size() ? first[i] : shape.other_items)) return true;
    }
  }
  std::uint32_t required = 0;
  for (const Shape::Property& property : shape.properties) {
    if (property.required && (++required > shape.max_size || is_empty(property.type))) return true;
  }
  return false;
}

// A quick proof that two branches have nothing in common: they are different constant strings, or
// objects that require one key to be such.
bool Solver::differ_by_tag(const Shapes& a, const Shapes& b) {
  if (a.size() != 1 || b.size() != 1) return false;
  if (only_word(a) && only_word(b)) return only_word(a) != only_word(b);
  const auto tag = [&](const Shape::Property& property) -> std::optional<WordId> {
    if (!property.required || property.type >= expansions_.size()) return {};
    const std::optional<Shapes>& shapes = expansions_[property.type].shapes;
    return shapes ? only_word(*shapes) : std::nullopt;
  };
  for (const Shape::Property& in_a : a[0].properties) {
    budget_.spend(2);
    const std::optional<WordId> word = tag(in_a);
    if (!word) continue;
    budget_.spend(b[0].properties.size());
    for (const Shape::Property& in_b : b[0].properties) {
      if (in_b.key == in_a.key && tag(in_b).value_or(*word) != *word) return true;
    }
  }
  return false;
}

Shapes Solver::narrow(Shapes shapes, Literal literal) {
  if (shapes.empty()) return shapes;
  budget_.spend(4 + 4 * shapes.size());
  if (++depth_ > max_formula_depth) {
    formula_.reject(literal, ErrorCode::limit_exceeded,
                    format_text("references and combinators go in a circle, or over {} deep",
                                max_formula_depth));
  }
  literal = simplify(literal);
  const FormulaNode& node = formula_[literal];
  const bool negated = is_negated(literal);
  Shapes result;
  if (node.op == (negated ? Op::any : Op::all)) {
    for (const Literal child : node.list) {
      if (!shapes.empty()) shapes = narrow(std::move(shapes), child ^ (literal & 1U));
    }
    result = std::move(shapes);
  } else if (node.op == Op::all || node.op == Op::any || node.op == Op::one) {
    for (const Shape& shape : shapes) {
      append(result,
             node.op == Op::any   ? choose_any(shape, literal)
             : node.op == Op::all ? choose_not_all(shape, literal)
             : negated            ? choose_none_or_two(shape, literal)
                                  : choose_one(shape, literal),
             literal);
    }
  } else if (negated && (node.op == Op::members || node.op == Op::names)) {
    for (Shape& shape : shapes) {
      if (shape.kind != JsonKind::object) continue;
      const Shape::MemberTest test = member_test(shape, literal);
      if (is_closed(shape)) {
        append(result, with_declared_witness(shape, test), literal);
      } else if (test.value != never) {
        add_once(shape.some_member, test, budget_);
        append(result, copy(shape), literal);
      }
    }
  } else {
    std::size_t kept = 0;
    for (Shape& shape : shapes) {
      const bool holds = node.op == Op::kinds
                             ? ((node.number & kind_bit(shape.kind)) != 0) != negated
                         : shape.kind == node.kind ? apply(shape, literal)
                                                   : !negated;
      if (holds && &shapes[kept++] != &shape) shapes[kept - 1] = std::move(shape);
    }
    shapes.erase(shapes.begin() + static_cast<std::ptrdiff_t>(kept), shapes.end());
    result = std::move(shapes);
  }
  --depth_;
  return result;
}

Shapes Solver::choose_any(const Shape& shape, Literal literal) {
  Shapes result;
  for (const Literal child : formula_[literal].list) {
    Shapes branch = narrow(copy(shape), child);
    if (branch.size() == 1 && branch[0] == shape) return branch;
    append(result, pruned(std::move(branch)), literal);
  }
  return result;
}

// Each branch passes the tests before the one that it fails. The branches then do not overlap, and
// most of them are untouched by the next negation.
Shapes Solver::choose_not_all(const Shape& shape, Literal literal) {
  if (pruned(narrow(copy(shape), negate(literal))).empty()) return copy(shape);
  Shapes passing = copy(shape);
  Shapes result;
  for (const Literal child : formula_[literal].list) {
    for (const Shape& each : passing) {
      append(result, pruned(narrow(copy(each), negate(child))), literal);
    }
    passing = narrow(std::move(passing), child);
  }
  return result;
}

Shapes Solver::choose_one(const Shape& shape, Literal literal) {
  std::vector<std::pair<Literal, Shapes>> possible;
  for (const Literal child : formula_[literal].list) {
    Shapes branch = pruned(narrow(copy(shape), child));
    branch.shrink_to_fit();
    if (!branch.empty()) possible.emplace_back(child, std::move(branch));
  }
  Shapes result;
  for (const auto& chosen : possible) {
    Shapes alone = chosen.second;
    for (const auto& other : possible) {
      budget_.spend(2);
      if (&other == &chosen || differ_by_tag(chosen.second, other.second)) continue;
      alone = narrow(std::move(alone), negate(other.first));
    }
    append(result, pruned(std::move(alone)), literal);
  }
  return result;
}

Shapes Solver::choose_none_or_two(const Shape& shape, Literal literal) {
  const std::vector<Literal>& children = formula_[literal].list;
  Shapes none = copy(shape);
  Shapes result;
  for (std::size_t i = 0; i < children.size(); ++i) {
    none = narrow(std::move(none), negate(children[i]));
    for (const Shape& first : pruned(narrow(copy(shape), children[i]))) {
      for (std::size_t j = 0; j < i; ++j) {
        append(result, pruned(narrow(copy(first), children[j])), literal);
      }
    }
  }
  append(result, pruned(std::move(none)), literal);
  return result;
}

bool Solver::apply(Shape& shape, Literal literal) {
  const FormulaNode& node = formula_[literal];
  if (node.op == Op::size) {
    // Not "at least n" is "at most n - 1", and not "at most n" is "at least n + 1".
    const std::uint32_t shift = literal & 1U;
    if (node.upper == is_negated(literal)) {
      shape.min_size = std::max(shape.min_size, node.number + shift);
    } else {
      if (node.number < shift) return false;
      shape.max_size = std::min(shape.max_size, node.number - shift);
    }
    if (shape.words) return keep_words(shape, [](WordId) { return true; });
  } else if (!(shape.kind == JsonKind::number   ? apply_to_number(shape.numbers, literal)
               : shape.kind == JsonKind::string ? apply_to_string(shape, literal)
               : shape.kind == JsonKind::array  ? apply_to_array(shape, literal)
                                                : apply_to_object(shape, literal))) {
    return false;
  }
  return shape.min_size <= shape.max_size;
}

bool Solver::apply_to_number(NumberSet& numbers, Literal literal) {
  const FormulaNode& node = formula_[literal];
  const bool negated = is_negated(literal);
  if (node.op == Op::bound) {
    budget_.spend(8 + node.bound.value.digits.size());
    const bool upper = node.upper != negated;
    const NumberSet::Bound given{node.bound.value, node.bound.exclusive != negated};
    std::optional<NumberSet::Bound>& bound = upper ? numbers.max : numbers.min;
    const int tighter = bound ? compare(given.value, bound->value) * (upper ? -1 : 1) : 1;
    if (tighter > 0 || (tighter == 0 && given.exclusive)) bound = given;
    return !numbers.min || !numbers.max || compare(numbers.min->value, numbers.max->value) <= 0;
  }
  if (negated) {
    add_once(numbers.not_multiple_of, node.divisor, budget_);
    if (numbers.not_multiple_of.size() <= max_excluded_divisors) return true;
  } else {
    numbers.digits_only = numbers.digits_only || node.digits_only;
    numbers.multiple_of = numbers.multiple_of.value_or(node.divisor).common_multiple(node.divisor);
    if (numbers.multiple_of && numbers.multiple_of->exponent() < max_number_digits) return true;
  }
  formula_.reject(literal, ErrorCode::limit_exceeded,
                  "too many or too large divisors apply to one number");
}

// Also drops the words that the shape's size or language rules out, and then forgets those.
template <class Keep>
bool Solver::keep_words(Shape& shape, const Keep& keep) {
  std::erase_if(*shape.words, [&](WordId id) {
    const std::string_view word = formula_.word(id);
    budget_.spend(4 + word.size());
    const std::uint32_t size = count_chars(word);
    return !keep(id) || size < shape.min_size || size > shape.max_size ||
           (shape.language && !shape.language->accepts(word));
  });
  shape.min_size = 0;
  shape.max_size = unbounded;
  shape.language = nullptr;
  return !shape.words->empty();
}

bool Solver::apply_to_string(Shape& shape, Literal literal) {
  const FormulaNode& node = formula_[literal];
  const bool negated = is_negated(literal);
  if (node.op == Op::words && !negated && !shape.words) shape.words = node.list;
  if (shape.words) {
    return keep_words(shape, [&](WordId id) {
      return negated != (node.op == Op::words
                             ? std::binary_search(node.list.begin(), node.list.end(), id)
                             : node.language->accepts(formula_.word(id)));
    });
  }
  const DfaPtr given = node.op == Op::words ? share(formula_.trie(node.list)) : node.language;
  if (shape.language == given) return !negated;
  if (shape.language) {
    shape.language = share((negated ? subtract : intersect)(*shape.language, *given, budget_));
  } else {
    shape.language = negated ? share(complement(*given, budget_)) : given;
  }
  return !shape.language->accepts_nothing();
}

bool Solver::apply_to_array(Shape& shape, Literal literal) {
  const FormulaNode& node = formula_[literal];
  const bool negated = is_negated(literal);
  std::vector<TypeId>& first = shape.first_items;
  const auto list_items = [&](std::size_t count) {
    budget_.spend(count > first.size() ? count - first.size() : 0);
    first.resize(std::max(first.size(), count), shape.other_items);
  };
  if (node.op == Op::item) {
    list_items(node.number + 1);
    first[node.number] = meet(first[node.number], node.child ^ (literal & 1U));
    if (negated) shape.min_size = std::max(shape.min_size, node.number + 1);
  } else if (node.op == Op::items && !negated) {
    list_items(node.number);
    for (TypeId& type : std::span(first).subspan(node.number)) type = meet(type, node.child);
    shape.other_items = meet(shape.other_items, node.child);
  } else if (node.op == Op::items) {
    const Literal offends = simplify(negate(node.child));
    bool possible = !is_empty(meet(shape.other_items, offends));
    for (std::size_t i = node.number; i < first.size() && !possible; ++i) {
      possible = !is_empty(meet(first[i], offends));
    }
    if (!possible) return false;
    shape.min_size = std::max(shape.min_size, node.number + 1);
    if (offends != always) add_once(shape.item_counts, {offends, node.number, 1, false}, budget_);
  } else if (node.op == Op::contains) {
    if (!node.upper && node.number == 0) return !negated;
    const std::uint32_t bound = !negated     ? node.number
                                : node.upper ? node.number + 1
                                             : node.number - 1;
    add_once(shape.item_counts, {simplify(node.child), 0, bound, node.upper != negated}, budget_);
  } else if (!negated) {
    shape.unique_items = shape.unique_items.value_or(literal);
  } else if (shape.unique_items || shape.max_size < 2) {
    return false;
  } else {
    formula_.reject(literal, ErrorCode::unsupported,
                    "it cannot be enforced under not, if, or a oneOf whose branches overlap");
  }
  return true;
}

bool Solver::apply_to_object(Shape& shape, Literal literal) {
  const FormulaNode& node = formula_[literal];
  if (node.op == Op::members || node.op == Op::names) {
    const Shape::MemberTest test = member_test(shape, literal);
    if (test.value == always) return true;
    for (Shape::Property& property : shape.properties) {
      if (applies_to(test, property.key)) property.type = meet(property.type, test.value);
    }
    add_once(shape.every_member, test, budget_);
    return true;
  }
  Shape::Property& property = declare(shape, node.number);
  if (node.op == Op::property) property.type = meet(property.type, node.child ^ (literal & 1U));
  if (node.op == Op::required && is_negated(literal)) {
    property.type = no_type;
  } else if (node.op == Op::required || is_negated(literal)) {
    property.required = true;
  }
  return !property.required || property.type != no_type;
}

// A `names` node says that members with any other key have no possible value.
Shape::MemberTest Solver::member_test(Shape& shape, Literal literal) {
  const FormulaNode& node = formula_[literal];
  if (node.op == Op::members) {
    const Literal value = simplify(node.child);
    if (value != always) {
      for (const WordId key : node.list) declare(shape, key);
    }
    return {literal, node.language, value ^ (literal & 1U)};
  }
  DfaPtr& forbidden = forbidden_keys_[literal / 2];
  if (!forbidden) {
    const Shapes allowed = narrow(copy({JsonKind::string}), node.child);
    forbidden = share(complement(language_of(allowed), budget_));
  }
  return {literal, forbidden, never ^ (literal & 1U)};
}

Shape::Property& Solver::declare(Shape& shape, WordId key) {
  budget_.spend(4 + shape.properties.size() / 6);
  for (Shape::Property& property : shape.properties) {
    if (property.key == key) return property;
  }
  TypeId type = any_type;
  for (const Shape::MemberTest& test : shape.every_member) {
    if (applies_to(test, key)) type = meet(type, test.value);
  }
  return shape.properties.emplace_back(Shape::Property{key, type});
}

bool Solver::applies_to(const Shape::MemberTest& test, WordId key) {
  const std::vector<WordId>& excepted = formula_[test.origin].list;
  budget_.spend(4 + excepted.size() / 12 + (test.keys ? formula_.word(key).size() : 0));
  return std::find(excepted.begin(), excepted.end(), key) == excepted.end() &&
         (!test.keys || test.keys->accepts(formula_.word(key)));
}

Shapes Solver::with_declared_witness(const Shape& shape, const Shape::MemberTest& test) {
  Shapes result;
  for (std::size_t i = 0; i < shape.properties.size(); ++i) {
    const Shape::Property& property = shape.properties[i];
    if (!applies_to(test, property.key)) continue;
    const TypeId type = meet(property.type, test.value);
    if (is_empty(type)) continue;
    Shapes branch = copy(shape);
    if (property.required && type == property.type) return branch;
    branch[0].properties[i] = {property.key, type, true};
    append(result, std::move(branch), test.origin);
  }
  return result;
}

Dfa Solver::language_of(const Shapes& strings) {
  std::vector<WordId> words;
  for (const Shape& shape : strings) {
    if (shape.words) words.insert(words.end(), shape.words->begin(), shape.words->end());
  }
  Dfa result = formula_.trie(words);
  for (const Shape& shape : strings) {
    if (shape.words) continue;
    const Dfa sized = length_dfa(shape.min_size, shape.max_size, budget_);
    result =
        unite(result, shape.language ? intersect(sized, *shape.language, budget_) : sized, budget_);
  }
  return result;
}

}  // namespace drywood::grammar
