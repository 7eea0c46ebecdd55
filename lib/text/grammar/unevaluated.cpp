// `unevaluatedProperties` and `unevaluatedItems` apply to whatever the schema's other keywords did
// not evaluate, which depends on the branches that hold. So the keyword becomes a choice among
// cases, each of the form "these branches hold, and what they leave satisfies the keyword's
// schema". A case need not say that other branches fail: if they held, they could only evaluate
// more.
#include <utility>

#include "grammar/formula.hpp"

namespace drywood::grammar {
namespace {

struct Evaluation {
  std::vector<Literal> branches{};  ///< Those that must hold.
  std::vector<Literal> tests{};     ///< The nodes that then evaluate something.
};

class EvaluationFinder {
 public:
  EvaluationFinder(Formula& formula, Literal keyword) : formula_(formula), keyword_(keyword) {}

  /// The cases for when `literal` holds. None if it evaluates nothing.
  std::vector<Evaluation> cases(Literal literal, std::size_t depth) {
    using Op = FormulaNode::Op;
    formula_.budget().spend(8);
    check(depth <= max_formula_depth);
    const FormulaNode& node = formula_[literal];
    if (is_negated(literal) || literal == keyword_) return {};
    if (node.evaluates != FormulaNode::Evaluates::nothing) {
      if (node.kind != formula_[keyword_].kind) return {};
      return {{.tests = {literal}}};
    }
    if (node.op != Op::all && node.op != Op::any && node.op != Op::one) return {};

    std::vector<Evaluation> result;
    for (const Literal child : node.list) {
      std::vector<Evaluation> more = cases(child, depth + 1);
      if (more.empty()) continue;
      if (result.empty()) result.emplace_back();
      if (node.op != Op::all) {
        for (Evaluation& each : more) each.branches.push_back(child);
      }
      if (node.op != Op::one) more = combinations(result, more);
      if (node.op == Op::all) result.clear();
      result.insert(result.end(), more.begin(), more.end());
    }
    return result;
  }

 private:
  std::vector<Evaluation> combinations(const std::vector<Evaluation>& a,
                                       const std::vector<Evaluation>& b) {
    check(a.size() * b.size() <= max_alternatives);
    std::vector<Evaluation> result;
    for (const Evaluation& first : a) {
      for (const Evaluation& second : b) {
        Evaluation& both = result.emplace_back(first);
        both.branches.insert(both.branches.end(), second.branches.begin(), second.branches.end());
        both.tests.insert(both.tests.end(), second.tests.begin(), second.tests.end());
        formula_.budget().spend(48 + both.branches.size() + both.tests.size());
      }
    }
    return result;
  }

  void check(bool within_limits) const {
    if (within_limits) return;
    formula_.reject(keyword_, ErrorCode::limit_exceeded, "it depends on too many branches");
  }

  Formula& formula_;
  Literal keyword_;
};

/// That what `tests` leave satisfies the keyword's schema.
Literal test_the_rest(Formula& formula, const FormulaNode& keyword,
                      const std::vector<Literal>& tests) {
  using Op = FormulaNode::Op;
  FormulaNode rest{.op = keyword.kind == JsonKind::array ? Op::items : Op::members,
                   .kind = keyword.kind,
                   .source = keyword.source};
  std::vector<Literal> allowed{keyword.child};
  std::vector<DfaPtr> patterns;
  for (const Literal literal : tests) {
    const FormulaNode& test = formula[literal];
    if (test.evaluates == FormulaNode::Evaluates::everything) return always;
    if (test.op == Op::item) rest.number = std::max(rest.number, test.number + 1);
    if (test.op == Op::contains) allowed.push_back(test.child);
    if (test.op == Op::property) rest.list.push_back(test.number);
    if (test.op == Op::members) patterns.push_back(test.language);
  }
  rest.language = none_of(patterns, formula.budget());
  rest.child = formula.add({.op = Op::any, .list = std::move(allowed), .source = keyword.source});
  return formula.add(std::move(rest));
}

}  // namespace

void lower_unevaluated(Formula& formula, Literal schema, Literal keyword) {
  FormulaNode& node = formula[keyword];
  std::vector<Evaluation> cases = EvaluationFinder(formula, keyword).cases(schema, 0);
  if (cases.empty()) cases.emplace_back();
  node.op = FormulaNode::Op::any;
  for (Evaluation& each : cases) {
    each.branches.push_back(test_the_rest(formula, node, each.tests));
    node.list.push_back(formula.add({.list = std::move(each.branches), .source = node.source}));
  }
}

}  // namespace drywood::grammar
