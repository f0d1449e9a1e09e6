#include <gtest/gtest.h>

#include <set>

#include "expect_error.h"
#include "random_index.h"
#include "solbound/affine/effort.h"
#include "solbound/affine/set.h"

namespace solbound::testing {
namespace {

using Points = std::set<Shape>;

Points enumerate(const Box& box, const Indices& guards) {
  Points points;
  for_each_point(box, [&](const Shape& point) {
    if (satisfies(guards, point)) points.insert(point);
  });
  return points;
}

void expect_same(const Set& set, const Points& points) {
  ASSERT_TRUE(set.exact());
  ASSERT_EQ(narrow(set.size()), length(points));
  for (const Shape& point : points) ASSERT_TRUE(set.contains(point));
}

Index x() { return Index::variable(0); }
Index y() { return Index::variable(1); }
Index z() { return Index::variable(2); }

TEST(Index, DivisionAgreesWithIntegers) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Dice dice(seed);
    const Box box = dice.box(2, 9);
    const Index dividend = dice.index(2);
    const Int divisor = dice.between(1, 12);
    const Indices results{dividend / divisor, dividend % divisor, simplify(dividend / divisor, box),
                          simplify(dividend % divisor, box)};
    for_each_point(box, [&](const Shape& point) {
      const Int quotient = floor_div(dividend.evaluate(point), divisor);
      const Int remainder = floor_mod(dividend.evaluate(point), divisor);
      ASSERT_EQ(evaluate(results, point), (Shape{quotient, remainder, quotient, remainder})) << seed;
    });
  }
}

TEST(Index, ReshapesCancel) {
  const Shape shape{3, 5, 8};
  EXPECT_EQ(simplify(flatten(unflatten(x(), shape), shape), box_of({120})), x());
  EXPECT_EQ(simplify(unflatten(flatten({x(), y(), z()}, shape), shape)[1], box_of(shape)), y());
}

TEST(Set, CountsEqualEnumeration) {
  for (unsigned seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const int rank = 1 + dice.below(3);
    const Box box = dice.box(rank, rank == 3 ? 45 : 120);
    Indices guards = dice.indices(1 + dice.below(3), rank);
    for (Index& guard : guards) guard = guard + dice.between(0, 1) * dice.between(0, 80);
    Int points = 0;
    for_each_point(box, [&](const Shape& point) { points += satisfies(guards, point) ? 1 : 0; });
    const Set set(box, guards);
    ASSERT_TRUE(set.exact());
    ASSERT_EQ(narrow(set.size()), points);
  }
}

TEST(Set, ImagesEqualEnumeration) {
  for (unsigned seed = 0; seed < 1500; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const int rank = 1 + dice.below(3);
    const Box box = dice.box(rank, 9);
    const Indices guards = dice.indices(dice.below(3), rank);
    const Indices map = dice.indices(1 + dice.below(2), rank);
    Points image;
    for (const Shape& point : enumerate(box, guards)) image.insert(evaluate(map, point));
    expect_same(Set(box, guards).image(map), image);
  }
}

TEST(Set, BooleanOperationsEqualEnumeration) {
  for (unsigned seed = 0; seed < 800; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const System a{dice.box(2, 10), dice.indices(dice.below(3), 2)};
    const System b{dice.box(2, 10), dice.indices(dice.below(3), 2)};
    Points either = enumerate(b.box, b.guards);
    Points both;
    Points only;
    for (const Shape& point : enumerate(a.box, a.guards)) (either.insert(point).second ? only : both).insert(point);
    expect_same(Set(a.box, a.guards) | Set(b.box, b.guards), either);
    expect_same(Set(a.box, a.guards) & Set(b.box, b.guards), both);
    expect_same(Set(a.box, a.guards) - Set(b.box, b.guards), only);
  }
}

TEST(Set, HugeExtentsAreSummedInClosedForm) {
  const Int n = 1'000'000;
  EXPECT_EQ(narrow(Set(box_of({n * n, 4}), {x() - y()}).size()), (4 * n * n) - 6);
  EXPECT_EQ(narrow(Set(box_of({n, n, n}), {x() - y(), y() - z()}).size()), n * (n + 1) * (n + 2) / 6);
  EXPECT_EQ(narrow(Set(box_of({n, n}), {x() - y(), y() + 99 - x()}).size()), (100 * n) - (99 * 100 / 2));
  EXPECT_EQ(narrow(Set(box_of({n, n, 3})).image({x() * 8 * n + y() * 4 + z()}).size()), 3 * n * n);
}

TEST(Set, TooManyPiecesShrinkAndSaySo) {
  Set scattered;
  for (Int k = 0; k < 2100; ++k) scattered = scattered | Set({{2 * k, 2 * k}});
  EXPECT_FALSE(scattered.exact());
  EXPECT_LT(narrow(scattered.size()), 2100);
}

TEST(Set, RemaindersWrittenAsQuotientsAreRecognised) {
  const Index remainder = x() - x() / 14 * 14;
  EXPECT_EQ(Set(box_of({196}), {remainder, 13 - remainder}).pieces()[0].system, (System{box_of({196}), {}}));
  EXPECT_EQ(Set(box_of({196}), {-remainder}), Set(box_of({196}), {-(x() % 14)}));
}

// An operation is left with few steps, so that it runs out at every stage in turn.
TEST(Set, HardOperationsShrinkAndSaySo) {
  const Set a(box_of({40, 30}), {(x() + 2 * y()) % 5 - 1, x() + y() - 9});
  const Set b(box_of({50, 20}), {(3 * x() + y()) % 4 - 2});
  const std::vector<std::function<Set()>> operations{
      [&] { return a | b; }, [&] { return a & b; }, [&] { return a - b; },
      [&] { return a.image({3 * x() + 7 * y(), y() / 4}); }, [&] { return a.preimage({y(), x() / 2}, b); }};
  for (const auto& operation : operations) {
    const Set whole = operation();
    ASSERT_TRUE(whole.exact());
    int cut_short = 0;
    for (Int left = 1; left < most_operation_steps / 100; left *= 2) {
      const MeteredOperation metered;
      spend_steps(most_operation_steps - left);
      const Set part = operation();
      cut_short += int{!part.exact()};
      EXPECT_TRUE(part.exact() ? part.size() == whole.size() : part.size() <= whole.size());
      for (const Set::Piece& piece : part.pieces()) {
        for (const Shape& point : enumerate(piece.system.box, piece.system.guards)) ASSERT_TRUE(whole.contains(point));
      }
    }
    EXPECT_GT(cut_short, 3);
  }
}

TEST(Effort, AnAnalysisIsRefusedForHardOperationsButNotForMany) {
  const auto analyse = [](int operations, Int steps) {
    const MeteredAnalysis analysis;
    for (int k = 0; k < operations; ++k) {
      const MeteredOperation operation;
      spend_steps(steps);
    }
  };
  expect_error([&] { analyse(12, most_operation_steps); }, "too intricate to analyse");
  EXPECT_NO_THROW(analyse(100'000, 50'000));
}

}  // namespace
}  // namespace solbound::testing
