#include "solbound/bounds/proof/timeline.h"

#include <algorithm>
#include <functional>

namespace solbound {
namespace {

/// A loop is taken step by step if that makes at most so many visits.
constexpr Int unroll_limit = 512;

/// For each tensor, some elements that are tied to one event: the highest numbered that any are tied to.
class Labels {
 public:
  struct Label {
    int event = 0;
    Region region = nullptr;
  };

  explicit Labels(Dataflow& flow) : flow_(flow), labels_(flow.program.tensors.size()) {}

  void add(TensorId tensor, int event, Region region) {
    Label& label = labels_[tensor];
    if (region == nullptr || is_intricate(region) || event < label.event) return;
    label = {event, event == label.event ? flow_.pool.unite(label.region, region) : region};
  }

  /// The iterations whose results are labelled. Their operands become so.
  Label pull(const Visit& visit) {
    const Einsum& einsum = flow_.einsum(visit.einsum);
    const std::vector<Scalar>& dependences = flow_.access(einsum).dependences;
    if (dependences.empty() || is_intricate(einsum)) return {};
    const auto [event, elements] = labels_[einsum.tensors[0]];
    const Region iterations = flow_.touching(visit.iterations, einsum.form->nest()->target, elements);
    for (const Scalar& load : dependences) add(einsum.tensors[load.slot()], event, flow_.touched(iterations, load));
    return iterations == nullptr ? Label{} : Label{event, iterations};
  }

  /// The iterations that depend on something labelled. Their results become so.
  Label push(const Visit& visit) {
    const Einsum& einsum = flow_.einsum(visit.einsum);
    Label found;
    if (is_intricate(einsum)) return found;
    for (const Scalar& load : flow_.access(einsum).dependences) {
      const auto [event, elements] = labels_[einsum.tensors[load.slot()]];
      const Region iterations = event < found.event ? nullptr : flow_.touching(visit.iterations, load, elements);
      if (iterations != nullptr)
        found = {event, event == found.event ? flow_.pool.unite(found.region, iterations) : iterations};
    }
    if (found.region != nullptr)
      add(einsum.tensors[0], found.event, flow_.touched(found.region, einsum.form->nest()->target));
    return found;
  }

  void add_operand(const Visit& visit, const Event& event, int number) {
    add(flow_.einsum(visit.einsum).tensors[event.load->slot()], number, flow_.touched(event.row, *event.load));
  }

 private:
  Dataflow& flow_;
  std::vector<Label> labels_;
};

/// A contraction with a batch of operands, as attention has, falls into parts that do not depend on each other.
bool has_rows(const Nest& nest, const Access& access, const Scalar& load) {
  const VariableMask picking = load.variables() & access.axes & ~access.reduced & ~nest.axes_of(AxisKind::Sequential);
  return std::ranges::all_of(access.dependences,
                             [&](const Scalar& other) { return other == load || (other.variables() & picking) == 0; });
}

Indices fixing(int axis, Int value) { return {Index::variable(axis) - value, value - Index::variable(axis)}; }

/// A row near the middle of `wanted`, where padding cuts off least.
void choose_row(Dataflow& flow, const Visit& visit, Region wanted, Event& event) {
  const Einsum& einsum = flow.einsum(visit.einsum);
  const Access& access = flow.access(einsum);
  const VariableMask picking =
      (event.load->variables() | einsum.form->nest()->axes_of(AxisKind::Sequential)) & access.axes & ~access.reduced;
  Set left = *wanted;
  Set row = *visit.iterations;
  event.point.assign(access.box.size(), 0);
  for (const Index& each : variables_in(picking)) {
    const int axis = each.as_variable();
    for (Range range = left.bounding_box()[axis]; range.size() > 1; range = left.bounding_box()[axis]) {
      const Int middle = (range.low + range.high + 1) / 2;
      Set part = left.where(fixing(axis, middle));
      if (part.empty()) part = left.where({each - middle});
      left = part.empty() ? left.where({middle - 1 - each}) : part;
      if (left.empty()) return;
    }
    event.point[axis] = left.bounding_box()[axis].low;
    row = row.where(fixing(axis, event.point[axis]));
  }
  const Set sums = row.image(variables_in(access.axes & ~access.reduced));
  const Set terms = row.image(variables_in(access.reduced));
  const bool is_even = sums.exact() && terms.exact() && sums.size() * terms.size() == row.size();
  // In a transposed convolution the taps pick the sum too.
  if (is_even && (einsum.form->nest()->target.variables() & access.reduced) == 0) event.row = flow.pool.intern(row);
}

}  // namespace

int outer_loop(const Dataflow& flow, int einsum) {
  return flow.program.outermost_loop(flow.program.statements[flow.einsum(einsum).statement].loop);
}

std::vector<Visit> steps_of(Dataflow& flow, int first, int end, Range steps) {
  std::vector<Visit> visits;
  for (Int step = steps.low; step <= steps.high; ++step) {
    for (int k = first; k < end; ++k) {
      if (const Region part = flow.pool.intern(flow.einsum(k).effect->iterations->where(fixing(0, step))))
        visits.push_back({k, part});
    }
  }
  return visits;
}

std::vector<Visit> all_visits(Dataflow& flow) {
  std::vector<Visit> visits;
  const int count = length(flow.graph.einsums);
  for (int first = 0, end = 0; first < count; first = end) {
    const int loop = outer_loop(flow, end++);
    while (end < count && outer_loop(flow, end) == loop) ++end;
    const Int steps = loop == none ? 0 : flow.program.loops[loop].extent.constant();
    if (loop != none && steps <= unroll_limit / (end - first)) {
      visits = join(std::move(visits), steps_of(flow, first, end, {0, steps - 1}));
      continue;
    }
    for (int k = first; k < end; ++k) visits.push_back({k, flow.einsum(k).effect->iterations});
  }
  return visits;
}

std::vector<Event> find_critical_path(Dataflow& flow, const std::vector<Visit>& visits) {
  struct Link {
    Event event;
    int depth;
    int earlier;
  };
  std::vector<Link> links{{{none, nullptr}, 0, none}};
  std::vector<int> last_link(flow.program.tensors.size());
  int deepest = 0;
  for (int k = 0; k < length(visits); ++k) {
    const Einsum& einsum = flow.einsum(visits[k].einsum);
    const Access& access = flow.access(einsum);
    if (access.dependences.empty()) continue;
    // Of operands that depend on nothing, the smaller has the rows.
    const Scalar& load = *std::ranges::max_element(access.dependences, {}, [&](const Scalar& each) {
      return std::pair(links[last_link[einsum.tensors[each.slot()]]].depth,
                       -size(flow.touched(visits[k].iterations, each)));
    });
    int link = last_link[einsum.tensors[load.slot()]];
    // A row of attention is one head's, and what follows it would depend on just that head.
    const bool has_fixed_factor = std::ranges::any_of(access.dependences, [&](const Scalar& other) {
      return &other != &load && last_link[einsum.tensors[other.slot()]] == 0;
    });
    if (einsum.form->product_pattern() != nullptr && access.reduced != 0 && has_fixed_factor &&
        has_rows(*einsum.form->nest(), access, load)) {
      links.push_back({{k, &load}, links[link].depth + 1, link});
      link = length(links) - 1;
    }
    int& own = last_link[einsum.tensors[0]];
    // Of two parts of one sum, that over broadcast values seldom depends on what came before.
    const bool repeats =
        size(einsum.effect->products) < size(einsum.effect->iterations) && einsum.form->product_pattern() != nullptr;
    if (links[link].depth >= links[own].depth + int{repeats}) own = link;
    if (links[link].depth > links[deepest].depth) deepest = link;
  }
  std::vector<Event> critical_path;
  for (int link = deepest; link != 0; link = links[link].earlier) critical_path.push_back(links[link].event);
  std::ranges::reverse(critical_path);
  return critical_path;
}

std::vector<Event> choose_rows(Dataflow& flow, const std::vector<Visit>& visits, std::vector<Event> critical_path) {
  Labels labels(flow);
  Memo<Event> rows;
  std::vector<Event> chosen;
  for (int k = length(visits) - 1; k >= 0 && !critical_path.empty(); --k) {
    const Labels::Label needed = labels.pull(visits[k]);
    if (critical_path.back().visit != k) continue;
    Event event = critical_path.back();
    critical_path.pop_back();
    if (needed.event != length(chosen)) continue;
    const Region wanted = chosen.empty() ? visits[k].iterations : needed.region;
    event = rows.get(Key() << visits[k].iterations << wanted << event.load, [&] {
      choose_row(flow, visits[k], wanted, event);
      return event;
    });
    if (event.row == nullptr) continue;
    event.visit = k;
    chosen.push_back(event);
    labels.add_operand(visits[k], event, length(chosen));
  }
  std::ranges::reverse(chosen);
  return chosen;
}

std::vector<Placement> place(Dataflow& flow, const std::vector<Visit>& visits, const std::vector<Event>& events) {
  const int count = length(events);
  std::vector<Placement> placements(visits.size());
  Labels later(flow);
  for (int k = 0, passed = 0; k < length(visits); ++k) {
    const auto [event, iterations] = later.push(visits[k]);
    placements[k] = {event, event == 0 ? visits[k].iterations : iterations};
    if (passed == count || events[passed].visit != k) continue;
    const Einsum& einsum = flow.einsum(visits[k].einsum);
    const Region sums = flow.touched(events[passed].row, einsum.form->nest()->target);
    later.add(einsum.tensors[0], ++passed, sums);
  }
  Labels earlier(flow);
  for (int k = length(visits) - 1, passed = 0; k >= 0; --k) {
    const auto [from_end, iterations] = earlier.pull(visits[k]);
    placements[k].before = count + 1 - from_end;
    placements[k].earlier = from_end == 0 ? visits[k].iterations : iterations;
    if (passed == count || events[count - 1 - passed].visit != k) continue;
    earlier.add_operand(visits[k], events[count - 1 - passed], passed + 1);
    ++passed;
  }
  return placements;
}

}  // namespace solbound
