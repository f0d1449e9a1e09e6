// Random small programs, run point by point as a graph of elements. That shares nothing with the lift or the executor.
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "random_program.h"
#include "solbound/einsum/pass.h"
#include "solbound/exec/execute.h"
#include "solbound/ir/parse.h"
#include "solbound/ir/print.h"

namespace solbound::testing {
namespace {

using Element = std::pair<TensorId, Shape>;

double input_value(const Element& element) {
  return 0.25 * static_cast<double>(1 + element.first + element.second.front() + (2 * element.second.back()));
}

class Enumeration {
 public:
  explicit Enumeration(const Program& program) : program_(program) {
    for (const Statement& statement : program.statements) {
      const Nest& nest = *statement.nest;
      for_each_point(nest.box(), [&](const Shape& point) {
        if (!satisfies(nest.guards, point)) return;
        const int scan = nest.scan_axis();
        for (Int last = scan < 0 ? 0 : point[scan]; last >= 0; --last) {
          const Shape source = scan < 0 ? point : with(point, scan, last);
          if (satisfies(nest.guards, source))
            writers_[at(statement, nest.target, point)].emplace_back(&statement, source);
        }
      });
    }
    const std::vector<TensorId> storages = program.storages();
    std::map<TensorId, TensorId> newest;
    for (TensorId id = 0; id < length(storages); ++id) newest[storages[id]] = id;
    for (const auto& [element, iterations] : writers_) {
      if (!iterations.empty() && program.tensors[storages[element.first]].is_external())
        keep({newest[storages[element.first]], element.second});
    }
    for (const Result& result : program.results) {
      for_each_point(box_of(constants(result.extents)), [&](const Shape& point) {
        if (!program.tensors[storages[result.tensor]].is_external())
          keep({result.tensor, evaluate(result.subscripts, point)});
      });
    }
  }

  double value(const Element& element) {
    if (const auto found = values_.find(element); found != values_.end()) return found->second;
    double total = program_.tensors[element.first].is_external() ? input_value(element) : 0;
    if (takes_base(element)) total = value({program_.tensors[element.first].updates, element.second});
    for (const auto& [statement, point] : writers_[element]) total += scalar(*statement, statement->nest->body, point);
    return values_[element] = static_cast<float>(total);
  }

  std::set<Element> read;
  std::set<Element> written;
  std::set<std::pair<const Statement*, Shape>> products;

 private:
  static Element at(const Statement& statement, const Scalar& load, const Shape& point) {
    return {statement.tensors[load.slot()], evaluate(load.direct_subscripts(), point)};
  }

  bool takes_base(const Element& element) {
    const auto& writers = writers_[element];
    return program_.tensors[element.first].updates != none &&
           (writers.empty() || writers[0].first->nest->combine == Combine::Sum);
  }

  double scalar(const Statement& statement, const Scalar& node, const Shape& point) {
    if (node.op() == Op::Constant) return node.constant();
    if (node.op() == Op::IndexValue) return static_cast<double>(node.index().evaluate(point));
    if (node.op() == Op::Load) return value(at(statement, node, point));
    return apply(node.op(), scalar(statement, node[0], point), scalar(statement, node.operands().back(), point));
  }

  bool is_zero_product(const Statement& statement, const Shape& point) {
    return statement.nest->body.op() == Op::Mul && is_zero(at(statement, statement.nest->body[0], point));
  }

  bool is_zero(const Element& element) {
    if (program_.tensors[element.first].is_external()) return false;
    if (takes_base(element) && !is_zero({program_.tensors[element.first].updates, element.second})) return false;
    return std::ranges::all_of(writers_[element],
                               [&](const auto& writer) { return is_zero_product(*writer.first, writer.second); });
  }

  void keep(Element element) {
    need(element);
    const auto is_written = [&] { return writers_.contains(element) && !writers_[element].empty(); };
    while (program_.tensors[element.first].updates != none && !is_written())
      element.first = program_.tensors[element.first].updates;
    written.insert(element);
  }

  void need(const Element& element) {
    if (!needed_.insert(element).second) return;
    if (program_.tensors[element.first].is_external()) read.insert(element);
    if (takes_base(element)) need({program_.tensors[element.first].updates, element.second});
    for (const auto& [statement, point] : writers_[element]) {
      if (is_zero_product(*statement, point)) continue;
      if (statement->nest->body.op() == Op::Mul) products.emplace(statement, point);
      for (const Scalar& load : statement->nest->loads()) need(at(*statement, load, point));
    }
  }

  const Program& program_;
  std::map<Element, std::vector<std::pair<const Statement*, Shape>>> writers_;
  std::map<Element, double> values_;
  std::set<Element> needed_;
};

constexpr unsigned seeds = 400;

TEST(RandomPrograms, CountsAndFootprintsEqualEnumeration) {
  int equal = 0;
  int busy = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const std::string text = print_program(RandomProgram(seed).finish());
    SCOPED_TRACE(text);
    const Pass pass(parse_program(text));
    ASSERT_EQ(print_program(pass.program()), text);
    const Enumeration truth(pass.program());
    const Cost& cost = pass.graph().cost;
    const Shape ours{narrow(cost.work.macs().value), cost.read.value / 4, cost.written.value / 4};
    const Shape expected{length(truth.products), length(truth.read), length(truth.written)};
    for (int k = 0; k < 3; ++k) ASSERT_LE(ours[k], expected[k]);
    ASSERT_TRUE(ours == expected || !pass.assumptions().empty())
        << ours[0] << " " << ours[1] << " " << ours[2] << " against " << expected[0] << " " << expected[1] << " "
        << expected[2];
    equal += ours == expected ? 1 : 0;
    busy += expected[0] > 0 && expected[1] > 0 ? 1 : 0;
  }
  EXPECT_GT(equal, seeds * 0.98);
  EXPECT_GT(busy, seeds / 5);
}

TEST(RandomPrograms, ExecutionEqualsEnumeration) {
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const Program program = RandomProgram(seed).finish();
    SCOPED_TRACE(print_program(program));
    std::map<TensorId, Values> feeds;
    for (const TensorId input : {0, 1}) {
      for_each_point(box_of(program.type(input).shape()),
                     [&](const Shape& point) { feeds[input].push_back(input_value({input, point})); });
    }
    const Execution execution = execute(program, feeds);
    Enumeration truth(program);
    for (std::size_t k = 0; k < program.results.size(); ++k) {
      const Result& result = program.results[k];
      auto got = execution.results[k].begin();
      for_each_point(box_of(constants(result.extents)), [&](const Shape& point) {
        const double expected = truth.value({result.tensor, evaluate(result.subscripts, point)});
        ASSERT_NEAR(*got++, expected, 1e-5 * (1 + std::abs(expected)));
      });
    }
  }
}

}  // namespace
}  // namespace solbound::testing
