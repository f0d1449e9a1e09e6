#include "solbound/plan/grid.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "solbound/plan/device_parameters.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

std::vector<std::string> figure_keys_of(const std::vector<SweepAxis>& axes) {
  std::vector<std::string> keys;
  for (const SweepAxis& axis : axes) {
    if (axis.kind == SweepAxis::Kind::Figure) keys.push_back(axis.name);
  }
  return keys;
}

std::vector<GridPlace> all_places(const std::vector<SweepAxis>& axes) {
  std::vector<GridPlace> places{{}};
  for (const SweepAxis& axis : axes) {
    std::vector<GridPlace> longer;
    for (const GridPlace& place : places) {
      for (const double value : axis.values) longer.push_back(join(place, {value}));
    }
    places = std::move(longer);
  }
  return places;
}

class GridWalk {
 public:
  GridWalk(const std::vector<SweepAxis>& axes, const WorkloadAt& workload_at, const Device& device, Fp32Policy policy,
           NamedBound bound)
      : axes_(axes),
        workload_at_(workload_at),
        parameters_(device, figure_keys_of(axes)),
        policy_(policy),
        bound_(bound) {}

  SweptGrid run(bool locates_sizes) {
    const std::vector<GridPlace> places = all_places(axes_);
    std::map<GridPlace, std::vector<GridPlace>> by_workload;
    for (const GridPlace& place : places) by_workload[turn_to(place)].push_back(place);
    for (const auto& [settings, shared] : by_workload) {
      for (const GridPlace& place : shared) {
        const Workload& workload = move_to(place);
        results_[place] = find_device_result(workload, parameters_.device(), policy_, bound_, proofs_);
      }
      for (const GridPlace& place : shared) note_flips(place, SweepAxis::Kind::Figure, true);
    }
    for (const GridPlace& place : places) {
      note_flips(place, SweepAxis::Kind::Whole, locates_sizes);
      note_flips(place, SweepAxis::Kind::Word, false);
      grid_.points.push_back({place, results_.at(place)});
    }
    std::ranges::stable_sort(flips_, {}, &BottleneckFlip::axis);
    grid_.flips = std::move(flips_);
    for (const GridPoint& point : grid_.points) grid_.plan.caveats.assume(point.result.assumptions);
    for (std::size_t k = 0; k < axes_.size(); ++k) warn_if_idle(k);
    return std::move(grid_);
  }

 private:
  /// Sets the figures, and returns the rest of the place.
  GridPlace turn_to(const GridPlace& place) {
    GridPlace settings;
    for (std::size_t k = 0; k < axes_.size(); ++k) {
      if (axes_[k].kind == SweepAxis::Kind::Figure) {
        parameters_.set(k - settings.size(), place[k]);
      } else {
        settings.push_back(place[k]);
      }
    }
    return settings;
  }

  const Workload& move_to(const GridPlace& place) {
    check_interrupt();
    const GridPlace settings = turn_to(place);
    if (!workload_ || settings != settings_) {
      proofs_ = {};
      const bool is_first = !workload_;
      const PlanSummary plan = summarise_plan(workload_.emplace(workload_at_(place)), policy_);
      if (is_first) grid_.plan = plan;
      grid_.plan.caveats.assume(plan.caveats.assumptions);
      grid_.plan.caveats.warn(plan.caveats.warnings);
    }
    settings_ = settings;
    return *workload_;
  }

  void warn_if_idle(std::size_t position) {
    const SweepAxis& axis = axes_[position];
    if (axis.kind != SweepAxis::Kind::Figure || axis.values.size() < 2 || axis.name == "power" ||
        axis.name == "memory.capacity")
      return;
    for (const auto& [place, result] : results_) {
      GridPlace first = place;
      first[position] = axis.values[0];
      if (results_.at(first).chosen.time != result.chosen.time) return;
    }
    grid_.plan.caveats.warn(
        {text("The bound does not change with {} here. It is set alone; `peak` scales all peaks.", axis.name)});
  }

  void note_flips(const GridPlace& place, SweepAxis::Kind kind, bool locates) {
    for (std::size_t k = 0; k < axes_.size(); ++k) {
      if (axes_[k].kind != kind) continue;
      std::optional<double> next;
      for (const double value : axes_[k].values) {
        if (value > place[k] && (!next || value < *next)) next = value;
      }
      if (!next) continue;
      GridPlace other = place;
      other[k] = *next;
      const Bottleneck from = results_.at(place).chosen.bottleneck();
      if (results_.at(other).chosen.bottleneck() == from) continue;
      BottleneckFlip flip{k, place, *next, from, kind == SweepAxis::Kind::Whole && *next - place[k] == 1};
      flips_.push_back(locates ? located(flip) : flip);
    }
  }

  BottleneckFlip located(BottleneckFlip flip) {
    const bool is_whole = axes_[flip.axis].kind == SweepAxis::Kind::Whole;
    double& low = flip.at[flip.axis];
    while (flip.next - low > (is_whole ? 1 : 1e-9 * low)) {
      GridPlace middle = flip.at;
      middle[flip.axis] = is_whole ? std::floor((low + flip.next) / 2) : std::sqrt(low * flip.next);
      const Workload& workload = move_to(middle);
      const Bottleneck there =
          (find_bounds(workload, parameters_.device(), policy_, {}, &proofs_).*bound_.member).bottleneck();
      (there == flip.from ? low : flip.next) = middle[flip.axis];
    }
    flip.is_located = true;
    return flip;
  }

  const std::vector<SweepAxis>& axes_;
  const WorkloadAt& workload_at_;
  DeviceParameters parameters_;
  Fp32Policy policy_;
  NamedBound bound_;
  std::optional<Workload> workload_;
  KeptProofs proofs_;
  SweptGrid grid_;
  GridPlace settings_;
  std::map<GridPlace, DeviceResult> results_;
  std::vector<BottleneckFlip> flips_;
};

}  // namespace

SweptGrid sweep_grid(const std::vector<SweepAxis>& axes, const WorkloadAt& workload_at, const Device& device,
                     Fp32Policy policy, NamedBound bound, bool locates_sizes) {
  SweptGrid grid = GridWalk(axes, workload_at, device, policy, bound).run(locates_sizes);
  grid.device_name = device.name;
  grid.device_title = device.title;
  grid.bound = bound;
  grid.axes = axes;
  return grid;
}

void describe(Fields& field, const SweptGrid& grid) {
  using Value = std::variant<Int, double, std::string>;
  const auto value_on = [&](std::size_t position, double value) -> Value {
    const SweepAxis& axis = grid.axes[position];
    if (axis.kind == SweepAxis::Kind::Word) return axis.words[static_cast<std::size_t>(value)];
    return axis.kind == SweepAxis::Kind::Whole ? Value(static_cast<Int>(value)) : Value(value);
  };
  const auto named = [&](const GridPlace& place, std::optional<std::size_t> left_out) {
    ByName<Value> values;
    for (std::size_t k = 0; k < place.size(); ++k) {
      if (k != left_out) values.emplace_back(grid.axes[k].name, value_on(k, place[k]));
    }
    return values;
  };
  std::vector<std::string> axes(grid.axes.size());
  std::ranges::transform(grid.axes, axes.begin(), &SweepAxis::name);
  describe_plan(field, grid.plan, true);
  field.record("hardware", "The device", [&] { describe_names(field, grid.device_name, grid.device_title); });
  describe_bound_name(field, grid.bound);
  field("axes", axes, "What is varied");
  field.list("points", grid.points, "Every combination", [&](const GridPoint& point) {
    field("at", named(point.at, {}), "By axis, a setting or a figure in base units");
    describe(field, point.result);
  });
  field.list("flips", grid.flips, "Where the bottleneck changes along one axis", [&](const BottleneckFlip& flip) {
    const bool is_set = !flip.at.empty();
    field("axis", is_set ? axes[flip.axis] : "", "The axis");
    field("at", named(flip.at, flip.axis), "The values of the others");
    field("from", word(flip.from, bottleneck_names), "The bottleneck before");
    field("last", is_set ? value_on(flip.axis, flip.at[flip.axis]) : Value(), "The last value known to have it");
    field("to", word(flip.from == Bottleneck::Memory ? Bottleneck::Compute : Bottleneck::Memory, bottleneck_names),
          "The bottleneck after");
    field("first", is_set ? value_on(flip.axis, flip.next) : Value(), "The first value known to have that");
    field("exact", flip.is_located, "Whether it was located");
  });
}

}  // namespace solbound
