#include "solbound/rewrite/best_case/one_hot.h"

#include <algorithm>
#include <map>

#include "solbound/einsum/sources.h"

namespace solbound {
namespace {

/// Calls `visit` with each statement that has a one-hot test, and with its body once the first position stands in.
void for_each_one_hot(const Program& program, const std::function<void(int, const Scalar&)>& visit) {
  const std::vector<Source> sources = find_sources(program);
  Memo<bool> compares;
  for (int k = 0; k < length(program.statements); ++k) {
    const Statement& statement = program.statements[k];
    const Nest* nest = statement.nest.get();
    const auto has_test = [&] { return std::ranges::count(nest->body.nodes(), Op::Eq, &Scalar::op) > 0; };
    if (nest == nullptr || !compares.get(Key() << nest, has_test)) continue;
    const auto is_data = [&](const Scalar& value) { return source_of(value, statement, sources) == Source::Data; };
    const Scalar body = nest->body.rewrite([&](const Scalar& node) {
      if (node.op() != Op::Eq || is_data(node[0]) == is_data(node[1])) return node;
      const int data = is_data(node[0]) ? 0 : 1;
      const VariableMask range = node[1 - data].variables() & ~node[data].variables() & nest->long_axes();
      return range == 0 ? node : select(at_origin(range), node, 0);
    });
    if (body != nest->body) visit(k, body);
  }
}

}  // namespace

Scalar at_origin(VariableMask axes) {
  Index sum;
  for (const Index& axis : variables_in(axes)) sum = sum + axis;
  return at_most(Scalar(sum), 0);
}

std::vector<bool> one_hot_tensors(const Program& program) {
  std::vector<bool> is_one_hot(program.tensors.size());
  for_each_one_hot(program, [&](int k, const Scalar&) { is_one_hot[program.statements[k].tensors[0]] = true; });
  return is_one_hot;
}

std::optional<Program> with_one_hot_first(const Program& program) {
  std::optional<Program> changed;
  for_each_one_hot(program, [&](int k, const Scalar& body) {
    Nest nest = *program.statements[k].nest;
    nest.body = body;
    (changed ? *changed : changed.emplace(program)).statements[k].nest = std::make_shared<const Nest>(std::move(nest));
  });
  return changed;
}

std::optional<Program> with_cases_unmatched(const Program& program, int kept) {
  const std::vector<Source> sources = find_sources(program);
  // By tensor, the statements that compare it with each constant.
  std::map<TensorId, std::map<double, std::vector<int>>> cases;
  for (int k = 0; k < length(program.statements); ++k) {
    const Statement& statement = program.statements[k];
    if (!statement.nest || statement.nest->body.op() != Op::Eq) continue;
    const Scalar& test = statement.nest->body;
    const int data = test[0].op() == Op::Constant ? 1 : 0;
    if (!test[data].is_direct() || test[1 - data].op() != Op::Constant) continue;
    const TensorId tested = statement.tensors[test[data].slot()];
    if (sources[tested] == Source::Data && !is_float(program.type(tested).dtype))
      cases[tested][test[1 - data].constant()].push_back(k);
  }
  std::optional<Program> changed;
  for (const auto& [tested, tests] : cases) {
    if (tests.size() < 2) continue;
    for (auto each = std::next(tests.begin(), kept); each != tests.end(); ++each) {
      for (const int k : each->second) {
        Nest nest = *program.statements[k].nest;
        nest.body = select(Scalar(0), nest.body, 0);
        (changed ? *changed : changed.emplace(program)).statements[k].nest =
            std::make_shared<const Nest>(std::move(nest));
      }
    }
  }
  return changed;
}

}  // namespace solbound
