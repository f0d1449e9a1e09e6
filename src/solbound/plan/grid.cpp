#include "solbound/plan/grid.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "solbound/plan/device_parameters.h"
#include "solbound/support/interrupt.h"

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
  GridWalk(const std::vector<SweepAxis>& axes, const SubjectAt& subject_at, const Device& device, Fp32Policy policy,
           NamedBound bound)
      : axes_(axes),
        subject_at_(subject_at),
        parameters_(device, figure_keys_of(axes)),
        policy_(policy),
        bound_(bound) {}

  SweptGrid run(bool locates_sizes) {
    const std::vector<GridPlace> places = all_places(axes_);
    std::map<GridPlace, std::vector<GridPlace>> by_subject;
    for (const GridPlace& place : places) by_subject[turn_to(place)].push_back(place);
    for (const auto& [settings, shared] : by_subject) {
      for (const GridPlace& place : shared) {
        const PlanSubject& subject = move_to(place);
        results_[place] = find_device_result(subject, parameters_.device(), policy_, bound_);
      }
      for (const GridPlace& place : shared) note_flips(place, SweepAxis::Kind::Figure, true);
    }
    SweptGrid grid;
    for (const GridPlace& place : places) {
      note_flips(place, SweepAxis::Kind::Whole, locates_sizes);
      note_flips(place, SweepAxis::Kind::Word, false);
      grid.points.push_back({place, results_.at(place)});
    }
    std::ranges::stable_sort(flips_, {}, &BottleneckFlip::axis);
    grid.flips = std::move(flips_);
    return grid;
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

  const PlanSubject& move_to(const GridPlace& place) {
    check_interrupt();
    const GridPlace settings = turn_to(place);
    if (!subject_ || settings != settings_) subject_ = subject_at_(place);
    settings_ = settings;
    return *subject_;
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
      const PlanSubject& subject = move_to(middle);
      const Bottleneck there = (subject.bounds(parameters_.device(), policy_).*bound_.member).bottleneck();
      (there == flip.from ? low : flip.next) = middle[flip.axis];
    }
    flip.is_located = true;
    return flip;
  }

  const std::vector<SweepAxis>& axes_;
  const SubjectAt& subject_at_;
  DeviceParameters parameters_;
  Fp32Policy policy_;
  NamedBound bound_;
  std::optional<PlanSubject> subject_;
  GridPlace settings_;
  std::map<GridPlace, DeviceResult> results_;
  std::vector<BottleneckFlip> flips_;
};

}  // namespace

SweptGrid sweep_grid(const std::vector<SweepAxis>& axes, const SubjectAt& subject_at, const Device& device,
                     Fp32Policy policy, NamedBound bound, bool locates_sizes) {
  return GridWalk(axes, subject_at, device, policy, bound).run(locates_sizes);
}

}  // namespace solbound
