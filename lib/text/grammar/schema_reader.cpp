// Translates the keywords of a JSON Schema into a formula. Subschemas wait in a queue, so that
// references may form cycles and nothing recurses.
//
// A keyword that any draft defines is honoured in all drafts, since its author meant it. Other keys
// are annotations, as the specification says.
#include <array>
#include <map>
#include <utility>

#include "grammar/formula.hpp"
#include "grammar/interner.hpp"
#include "grammar/regex.hpp"

namespace drywood::grammar {
namespace {

class SchemaReader {
 public:
  /// A `strict` reader skips the keywords that are newer than the schema's draft.
  SchemaReader(const SchemaDocument& document, Formula& formula, bool strict)
      : document_(document), formula_(formula), budget_(formula.budget()), strict_(strict) {
    scopes_.intern({});
  }

  Literal read() {
    const Literal root = enqueue(document_.root());
    while (!queue_.empty()) {
      current_ = queue_.front();
      queue_.pop_front();
      read_keywords();
    }
    for (const auto& [schema, keyword] : unevaluated_) lower_unevaluated(formula_, schema, keyword);
    return root;
  }

  /// Whether a strict reader could refuse a value that this one takes. A newer keyword narrows its
  /// own schema, which widens a `not` or a `oneOf` around it.
  bool may_be_too_wide() const { return has_newer_keyword_ && has_negation_; }

 private:
  using Op = FormulaNode::Op;
  using Evaluates = FormulaNode::Evaluates;
  using Literals = std::vector<Literal>;

  struct Task {
    SchemaPlace place{};
    /// The resources with dynamic anchors that were entered on the way here, outermost first.
    std::uint32_t scope = 0;
    Literal literal = always;
  };

  Literal enqueue(SchemaPlace place) {
    if (const bool* verdict = place.schema->get<bool>()) return *verdict ? always : never;
    document_.require<Json::Object>(*place.schema, "a schema: an object, true or false");
    std::uint32_t scope = current_.scope;
    if (!document_.resource(place.resource).dynamic_anchors.empty()) {
      std::vector<std::uint32_t> entered = scopes_[scope];
      budget_.spend(32 + 2 * entered.size());
      if (std::find(entered.begin(), entered.end(), place.resource) == entered.end()) {
        entered.push_back(place.resource);
      }
      scope = scopes_.intern(entered);
    }
    budget_.spend(32);
    const auto [entry, added] = literals_.try_emplace({place.schema, scope});
    if (added) {
      entry->second = formula_.add({.source = place.schema});
      queue_.push_back({place, scope, entry->second});
    }
    return entry->second;
  }

  Literal subschema(const Json& schema) {
    return enqueue(document_.enter(schema, current_.place.resource));
  }

  Literals subschemas(const Json& list) {
    Literals literals;
    for (const Json& schema : array(list)) literals.push_back(subschema(schema));
    return literals;
  }

  /// Finds a keyword of the current schema. The nodes that are made next are blamed on it.
  const Json* keyword(std::string_view name, Dialect since = Dialect::draft4) {
    const Json* value = current_.place.schema->find(name);
    if (value == nullptr || (strict_ && dialect() < since)) return nullptr;
    has_newer_keyword_ = has_newer_keyword_ || dialect() < since;
    has_negation_ = has_negation_ || name == "not" || name == "oneOf" || name == "if";
    return source_ = value;
  }

  Literal make(FormulaNode node) {
    node.source = source_;
    return formula_.add(std::move(node));
  }
  Literal all_of(Literals list) { return make({.op = Op::all, .list = std::move(list)}); }
  Literal any_of(Literals list) { return make({.op = Op::any, .list = std::move(list)}); }
  Literal is_kind(JsonKind kind) { return make({.op = Op::kinds, .number = kind_bit(kind)}); }
  void demand(Literal literal) { formula_[current_.literal].list.push_back(literal); }
  void demand(FormulaNode node) { demand(make(std::move(node))); }

  Dialect dialect() const { return document_.resource(current_.place.resource).dialect; }
  const std::string& string(const Json& value) const {
    return document_.require<std::string>(value, "a string");
  }
  const Json::Array& array(const Json& value) const {
    return document_.require<Json::Array>(value, "an array");
  }
  const Json::Object& object(const Json& value) const {
    return document_.require<Json::Object>(value, "an object");
  }

  /// No text is long enough to tell larger counts apart.
  std::uint32_t count(const Json& value) const {
    const Decimal number = document_.number(value);
    if (number.negative || !number.is_whole()) document_.expected(value, "a whole number from 0");
    if (number.exponent > 9) return 1'000'000'000;
    std::string digits = '0' + number.digits;
    digits.resize(static_cast<std::size_t>(number.exponent) + 1, '0');
    return static_cast<std::uint32_t>(std::stoul(digits));
  }

  void read_keywords() {
    budget_.spend(64 + 16 * object(*current_.place.schema).size());
    if (const Json* reference = keyword("$ref")) {
      demand(enqueue(document_.resolve(*reference, current_.place.resource)));
      if (dialect() != Dialect::modern) return;
    }
    for (const char* name : {"$dynamicRef", "$recursiveRef"}) {
      if (const Json* reference = keyword(name, Dialect::modern))
        demand(enqueue(resolve_dynamic(*reference)));
    }
    if (const Json* type = keyword("type")) read_type(*type);
    if (const Json* value = keyword("const", Dialect::draft6)) demand(one_of_values({value, 1}));
    if (const Json* values = keyword("enum")) demand(one_of_values(array(*values)));
    read_sizes("minLength", "maxLength", JsonKind::string);
    read_sizes("minItems", "maxItems", JsonKind::array);
    read_sizes("minProperties", "maxProperties", JsonKind::object);
    read_number_keywords();
    read_string_keywords();
    read_array_keywords();
    read_object_keywords();
    read_combinators();
    read_unevaluated("unevaluatedItems", JsonKind::array);
    read_unevaluated("unevaluatedProperties", JsonKind::object);
  }

  SchemaPlace resolve_dynamic(const Json& reference) {
    const SchemaPlace first = document_.resolve(reference, current_.place.resource);
    const std::string_view text = string(reference);
    const std::string_view name = text.substr(std::min(text.find('#'), text.size() - 1) + 1);
    if (!document_.resource(first.resource).dynamic_anchors.contains(name)) return first;
    for (const std::uint32_t resource : scopes_[current_.scope]) {
      budget_.spend(8);
      const auto& anchors = document_.resource(resource).dynamic_anchors;
      if (const auto found = anchors.find(name); found != anchors.end()) {
        return {found->second, resource};
      }
    }
    return first;
  }

  void read_type(const Json& type) {
    constexpr std::array<std::pair<std::string_view, std::uint32_t>, 7> known{
        {{"null", kind_bit(JsonKind::null)},
         {"boolean", kind_bit(JsonKind::true_value) | kind_bit(JsonKind::false_value)},
         {"integer", 0},
         {"number", kind_bit(JsonKind::number)},
         {"string", kind_bit(JsonKind::string)},
         {"array", kind_bit(JsonKind::array)},
         {"object", kind_bit(JsonKind::object)}}};
    std::uint32_t kinds = 0;
    bool integer = false;
    const auto* list = type.get<Json::Array>();
    for (const Json& name : list != nullptr ? std::span(*list) : std::span(&type, 1)) {
      const auto found = std::find_if(known.begin(), known.end(), [&](const auto& entry) {
        return entry.first == string(name);
      });
      if (found == known.end()) {
        document_.expected(name, "null, boolean, integer, number, string, array or object");
      }
      kinds |= found->second;
      integer = integer || found->second == 0;
    }
    const std::uint32_t number = kind_bit(JsonKind::number);
    demand({.op = Op::kinds, .number = kinds | (integer ? number : 0)});
    if (integer && (kinds & number) == 0) {
      demand({.op = Op::multiple,
              .kind = JsonKind::number,
              .digits_only = dialect() == Dialect::draft4});
    }
  }

  /// The strings share one node, so that a long list of them stays cheap.
  Literal one_of_values(std::span<const Json> values) {
    Literals branches;
    std::vector<WordId> words;
    for (const Json& value : values) {
      if (const auto* text = value.get<std::string>()) {
        words.push_back(formula_.intern(*text));
      } else {
        branches.push_back(equal_to(value));
      }
    }
    if (!words.empty()) {
      std::sort(words.begin(), words.end());
      branches.push_back(
          all_of({is_kind(JsonKind::string),
                  make({.op = Op::words, .kind = JsonKind::string, .list = std::move(words)})}));
    }
    return branches.size() == 1 ? branches[0] : any_of(std::move(branches));
  }

  Literal size_bound(JsonKind kind, bool upper, std::size_t size) {
    return make(
        {.op = Op::size, .kind = kind, .upper = upper, .number = static_cast<std::uint32_t>(size)});
  }

  Literal number_bound(const Json& value, bool upper, bool exclusive) {
    const Decimal number = document_.number(value);
    if (number.exponent > max_number_digits && number.negative == upper) reject_digits(value);
    return make(
        {.op = Op::bound, .kind = JsonKind::number, .upper = upper, .bound = {number, exclusive}});
  }

  Literal has_key(std::string_view key) {
    return make({.op = Op::required, .kind = JsonKind::object, .number = formula_.intern(key)});
  }

  /// For any value but a string. Keys may come in any order, and numbers in any spelling.
  Literal equal_to(const Json& value) {
    if (value.is_null()) return is_kind(JsonKind::null);
    if (const bool* flag = value.get<bool>()) {
      return is_kind(*flag ? JsonKind::true_value : JsonKind::false_value);
    }
    if (const auto* items = value.get<Json::Array>()) {
      constexpr JsonKind kind = JsonKind::array;
      Literals tests{is_kind(kind), size_bound(kind, false, items->size()),
                     size_bound(kind, true, items->size())};
      for (std::uint32_t i = 0; i < items->size(); ++i) {
        const Literal child = one_of_values({&(*items)[i], 1});
        tests.push_back(make({.op = Op::item, .kind = kind, .number = i, .child = child}));
      }
      return all_of(std::move(tests));
    }
    if (const auto* members = value.get<Json::Object>()) {
      constexpr JsonKind kind = JsonKind::object;
      Literals tests{is_kind(kind)};
      std::vector<WordId> keys;
      for (const auto& [key, member] : *members) {
        keys.push_back(formula_.intern(key));
        tests.push_back(has_key(key));
        const Literal child = one_of_values({&member, 1});
        tests.push_back(
            make({.op = Op::property, .kind = kind, .number = keys.back(), .child = child}));
      }
      tests.push_back(make({.op = Op::members, .kind = kind, .child = never, .list = keys}));
      return all_of(std::move(tests));
    }
    if (!NumberRule::can_write(document_.number(value))) reject_digits(value);
    return all_of({is_kind(JsonKind::number), number_bound(value, false, false),
                   number_bound(value, true, false)});
  }

  [[noreturn]] void reject_digits(const Json& value) const {
    document_.reject(value, ErrorCode::limit_exceeded,
                     format_text("a number may have {} digits on each side of its point, and "
                                 "multipleOf 17 in all",
                                 max_number_digits));
  }

  void read_sizes(const char* min_name, const char* max_name, JsonKind kind) {
    if (const Json* min = keyword(min_name)) demand(size_bound(kind, false, count(*min)));
    if (const Json* max = keyword(max_name)) demand(size_bound(kind, true, count(*max)));
  }

  void read_number_keywords() {
    for (const bool upper : {false, true}) {
      // In draft 4, this keyword is a flag on the other.
      const Json* exclusive = keyword(upper ? "exclusiveMaximum" : "exclusiveMinimum");
      const bool* flag = exclusive != nullptr ? exclusive->get<bool>() : nullptr;
      if (exclusive != nullptr && flag == nullptr) demand(number_bound(*exclusive, upper, true));
      if (const Json* bound = keyword(upper ? "maximum" : "minimum")) {
        demand(number_bound(*bound, upper, flag != nullptr && *flag));
      }
    }
    if (const Json* value = keyword("multipleOf")) {
      const Decimal number = document_.number(*value);
      if (compare(number, {}) <= 0) document_.expected(*value, "a number above 0");
      const std::optional<Divisor> divisor = Divisor::of(number);
      if (!divisor || !NumberRule::can_write(number)) reject_digits(*value);
      demand({.op = Op::multiple, .kind = JsonKind::number, .divisor = *divisor});
    }
  }

  /// Makes each language once, and blames a failure on `source`.
  template <class Value, class Make>
  Value cached(std::map<std::string_view, Value>& cache, std::string_view text, const Json& source,
               const Make& make_language) {
    const auto [entry, added] = cache.try_emplace(text);
    if (!added) return entry->second;
    try {
      return entry->second = make_language();
    } catch (const Failure& failure) {
      document_.reject(source, failure.error().code, failure.error().message);
    }
  }

  DfaPtr pattern_language(std::string_view pattern, const Json& source) {
    return cached(patterns_, pattern, source,
                  [&] { return share(compile_regex(pattern, Anchoring::anywhere, budget_)); });
  }

  void read_string_keywords() {
    const auto demand_language = [&](DfaPtr language) {
      demand({.op = Op::pattern, .kind = JsonKind::string, .language = std::move(language)});
    };
    if (const Json* pattern = keyword("pattern")) {
      demand_language(pattern_language(string(*pattern), *pattern));
    }
    if (const Json* format = keyword("format")) {
      const std::string& name = string(*format);
      const Format found =
          cached(formats_, name, *format, [&] { return find_format(name, budget_); });
      if (found.language) demand_language(found.language);
      if (found.max_length != unbounded)
        demand(size_bound(JsonKind::string, true, found.max_length));
    }
  }

  void read_array_keywords() {
    constexpr JsonKind kind = JsonKind::array;
    const auto demand_items = [&](Op op, std::size_t index, const Json& schema) {
      demand({.op = op,
              .kind = kind,
              .evaluates = op == Op::item ? Evaluates::what_it_tests : Evaluates::everything,
              .number = static_cast<std::uint32_t>(index),
              .child = subschema(schema)});
    };
    const auto demand_tuple = [&](const Json& list) {
      std::size_t index = 0;
      for (const Json& schema : array(list)) demand_items(Op::item, index++, schema);
      return index;
    };
    const Json* prefix = keyword("prefixItems", Dialect::modern);
    std::size_t listed = prefix != nullptr ? demand_tuple(*prefix) : 0;
    const Json* rest = keyword("items");
    if (rest != nullptr && rest->get<Json::Array>() != nullptr) {
      listed = demand_tuple(*rest);
      rest = keyword("additionalItems");
    }
    if (rest != nullptr) demand_items(Op::items, listed, *rest);

    if (const Json* schema = keyword("contains", Dialect::draft6)) {
      const Literal child = subschema(*schema);
      const Json* min = keyword("minContains", Dialect::modern);
      demand({.op = Op::contains,
              .kind = kind,
              .evaluates = Evaluates::what_it_tests,
              .number = min != nullptr ? count(*min) : 1,
              .child = child});
      if (const Json* max = keyword("maxContains", Dialect::modern)) {
        demand({.op = Op::contains,
                .kind = kind,
                .upper = true,
                .number = count(*max),
                .child = child});
      }
    }
    const Json* unique = keyword("uniqueItems");
    if (unique != nullptr && document_.require<bool>(*unique, "true or false")) {
      demand({.op = Op::unique, .kind = kind});
    }
  }

  void read_object_keywords() {
    constexpr JsonKind kind = JsonKind::object;
    std::vector<WordId> declared;
    if (const Json* properties = keyword("properties")) {
      for (const auto& [key, schema] : object(*properties)) {
        declared.push_back(formula_.intern(key));
        demand({.op = Op::property,
                .kind = kind,
                .evaluates = Evaluates::what_it_tests,
                .number = declared.back(),
                .child = subschema(schema)});
      }
    }
    if (const Json* keys = keyword("required")) {
      for (const Json& key : array(*keys)) demand(has_key(string(key)));
    }
    std::vector<DfaPtr> patterns;
    if (const Json* properties = keyword("patternProperties")) {
      for (const auto& [pattern, schema] : object(*properties)) {
        patterns.push_back(pattern_language(pattern, schema));
        demand({.op = Op::members,
                .kind = kind,
                .evaluates = Evaluates::what_it_tests,
                .child = subschema(schema),
                .language = patterns.back()});
      }
    }
    if (const Json* schema = keyword("additionalProperties")) {
      demand({.op = Op::members,
              .kind = kind,
              .evaluates = Evaluates::everything,
              .child = subschema(*schema),
              .list = std::move(declared),
              .language = none_of(patterns, budget_)});
    }
    if (const Json* schema = keyword("propertyNames", Dialect::draft6)) {
      demand({.op = Op::names, .kind = kind, .child = subschema(*schema)});
    }
    for (const std::string_view name : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      const Dialect since = name == "dependencies" ? Dialect::draft4 : Dialect::modern;
      if (const Json* dependencies = keyword(name, since)) {
        for (const auto& [key, dependent] : object(*dependencies)) read_dependency(key, dependent);
      }
    }
  }

  void read_dependency(std::string_view key, const Json& dependent) {
    const Literal present = all_of({is_kind(JsonKind::object), has_key(key)});
    Literals then{present};
    if (const auto* keys = dependent.get<Json::Array>()) {
      for (const Json& other : *keys) then.push_back(has_key(string(other)));
    } else {
      then.push_back(subschema(dependent));
    }
    demand(any_of({negate(present), all_of(std::move(then))}));
  }

  void read_combinators() {
    if (const Json* list = keyword("allOf")) demand(all_of(subschemas(*list)));
    if (const Json* list = keyword("anyOf")) demand(any_of(subschemas(*list)));
    if (const Json* list = keyword("oneOf")) demand({.op = Op::one, .list = subschemas(*list)});
    if (const Json* schema = keyword("not")) demand(negate(subschema(*schema)));
    const Json* then = keyword("then");
    const Json* otherwise = keyword("else");
    if (const Json* schema = keyword("if", Dialect::draft7)) {
      const Literal condition = subschema(*schema);
      // Alone, `if` demands nothing, but it still evaluates properties.
      const bool alone = then == nullptr && otherwise == nullptr;
      demand(any_of({all_of({alone ? always : negate(condition),
                             otherwise != nullptr ? subschema(*otherwise) : always}),
                     all_of({condition, then != nullptr ? subschema(*then) : always})}));
    }
  }

  void read_unevaluated(const char* name, JsonKind kind) {
    const Json* schema = keyword(name, Dialect::modern);
    if (schema == nullptr) return;
    const Literal literal =
        make({.kind = kind, .evaluates = Evaluates::everything, .child = subschema(*schema)});
    demand(literal);
    unevaluated_.emplace_back(current_.literal, literal);
  }

  const SchemaDocument& document_;
  Formula& formula_;
  Budget& budget_;
  bool strict_;
  bool has_newer_keyword_ = false;
  bool has_negation_ = false;
  Task current_;
  const Json* source_ = nullptr;
  std::deque<Task> queue_;
  Interner<std::uint32_t> scopes_;
  std::map<std::pair<const Json*, std::uint32_t>, Literal> literals_;
  std::map<std::string_view, DfaPtr> patterns_;
  std::map<std::string_view, Format> formats_;
  std::vector<std::pair<Literal, Literal>> unevaluated_;
};

}  // namespace

Literal read_schema(const SchemaDocument& document, Formula& formula) {
  SchemaReader reader(document, formula, false);
  const Literal meant = reader.read();
  if (!reader.may_be_too_wide()) return meant;
  // The text must also pass a validator that keeps to the schema's draft.
  const Literal specified = SchemaReader(document, formula, true).read();
  return formula.add({.list = {meant, specified}, .source = document.root().schema});
}

}  // namespace drywood::grammar
