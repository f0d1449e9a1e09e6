#include "solbound/bounds/curve.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "solbound/bounds/proof/proof.h"
#include "solbound/bounds/schedule/search.h"

namespace solbound {
namespace {

constexpr Int least_capacity = Int{1} << 10;
constexpr Int usual_capacity = Int{1} << 30;
constexpr Int most_capacity = Int{1} << 40;
/// A knee follows a doubling that saves at least this factor, where the next saves less than a third as much.
constexpr double steep_fall = 1.1;
constexpr double flattening = 3;
/// Each halves the distance to a knee, which then is within a tenth of where it is shown.
constexpr int bisections = 3;

class Tracer {
 public:
  Tracer(const Pass& pass, Int least, const CurveSharing& sharing)
      : fused_(pass.graph().cost.bytes()),
        sharing_(sharing),
        flow_(*pass.lifted().program, pass.graph()),
        proof_(flow_, static_cast<double>(least)),
        search_(flow_) {}

  std::vector<CurvePoint> run(const std::vector<Bytes>& further) {
    std::vector<Int> doublings{least_capacity};
    while (doublings.back() < usual_capacity ||
           (doublings.back() < most_capacity && at(doublings.back()).attainable > fused_))
      doublings.push_back(2 * doublings.back());
    for (const Int capacity : doublings) at(capacity);
    for (const Bytes capacity : further) at(capacity.value);
    smooth();
    mark_knees(doublings, [](const CurvePoint& point) { return point.proven.real(); }, &CurvePoint::is_proven_knee);
    mark_knees(
        doublings, [](const CurvePoint& point) { return point.attainable ? point.attainable->real() : NAN; },
        &CurvePoint::is_attainable_knee);
    smooth();
    std::vector<CurvePoint> curve;
    for (const auto& [capacity, point] : points_) {
      const bool is_asked = std::ranges::count(doublings, capacity) + std::ranges::count(further, point.capacity) > 0;
      if (is_asked || point.is_proven_knee || point.is_attainable_knee) curve.push_back(point);
    }
    return curve;
  }

 private:
  CurvePoint& at(Int capacity) {
    const auto [entry, is_new] = points_.try_emplace(capacity);
    if (!is_new) return entry->second;
    if (sharing_.devices > 1) {
      // All the devices as one can do whatever they can.
      const double pooled = static_cast<double>(capacity) * static_cast<double>(sharing_.devices);
      const Bytes all = std::max(fused_ + total(proof_.forced(pooled)), sharing_.fused);
      return entry->second = {{{capacity}, {all.value / sharing_.devices}}};
    }
    const std::optional<Schedule> schedule = search_.find(static_cast<double>(capacity));
    return entry->second = {{{capacity},
                             fused_ + total(proof_.forced(static_cast<double>(capacity))),
                             schedule ? std::optional(schedule->bytes) : std::nullopt}};
  }

  /// A schedule serves any larger capacity, and a proof any smaller one.
  void smooth() {
    std::optional<Bytes> attained;
    for (auto& [capacity, point] : points_) {
      if (attained && (!point.attainable || *attained < *point.attainable)) point.attainable = attained;
      attained = point.attainable;
    }
    Bytes proven;
    for (auto& [capacity, point] : points_ | std::views::reverse)
      proven = point.proven = std::max(point.proven, proven);
  }

  void mark_knees(const std::vector<Int>& doublings, double (*end)(const CurvePoint&), bool CurvePoint::* is_knee) {
    for (int k = 1; k < length(doublings); ++k) {
      const double here = end(at(doublings[k]));
      const double fall = std::log(end(at(doublings[k - 1])) / here);
      const double next_fall = k + 1 < length(doublings) ? std::log(here / end(at(doublings[k + 1]))) : 0;
      // Neither holds where no schedule was found.
      const bool bends = fall >= std::log(steep_fall) && next_fall < fall / flattening;
      if (!bends) continue;
      Int low = doublings[k - 1];
      Int high = doublings[k];
      for (int step = 0; step < bisections; ++step) {
        const Int middle = (low + high) / 2;
        (std::log(end(at(middle)) / here) <= fall / 50 ? high : low) = middle;
      }
      at(high).*is_knee = true;
    }
  }

  Bytes fused_;
  CurveSharing sharing_;
  Dataflow flow_;
  TrafficProof proof_;
  ScheduleSearch search_;
  std::map<Int, CurvePoint> points_;
};

}  // namespace

std::vector<CurvePoint> traffic_curve(const Pass& pass, const std::vector<Bytes>& further,
                                      const CurveSharing& sharing) {
  return Tracer(pass, std::ranges::min(join(further, {Bytes{least_capacity}})).value, sharing).run(further);
}

Curve find_curve(const Workload& workload, const Device* device, const std::vector<Bytes>& further,
                 const CurveSharing& sharing) {
  const Pass& pass = workload.first_pass();
  const Bytes own{device != nullptr ? std::llround(device->on_chip_bytes()) : 0};
  return {summarise(workload),
          device != nullptr ? std::optional(Curve::Marked{device->name, own}) : std::nullopt,
          {std::max(pass.graph().cost.bytes(), sharing.fused).value / sharing.devices},
          length(pass.opaque()),
          traffic_curve(pass, own.value > 0 ? join({own}, further) : further, sharing),
          workload.provenance.translations,
          sharing};
}

void describe(Fields& field, const Curve& curve) {
  static constexpr std::array<std::string_view, 2> ends{"proven", "attainable"};
  field.version();
  field("workload", curve.workload, "What was analysed");
  field.record("hardware", curve.device, "The device, if one was given", [&](const Curve::Marked& device) {
    field("name", device.name, "Its name, as --hw takes it");
    field("on_chip_bytes", device.capacity, "Its on-chip capacity");
  });
  field.added("devices", curve.sharing.devices,
              "With several, all bytes are the mean for each, and none is attainable");
  field.added("layout", unless_empty(curve.sharing.layout), "As --parallel takes it. Null for one device.");
  field("fused_bytes", curve.fused, "The traffic with endless on-chip storage");
  field("opaque_operators", curve.opaque_operators, "How many operators have no definition");
  field.list("points", curve.points, "By rising capacity", [&](const CurvePoint& point) {
    std::vector<std::string_view> knees;
    if (point.is_proven_knee) knees.push_back(ends[0]);
    if (point.is_attainable_knee) knees.push_back(ends[1]);
    describe(field, point);
    field("knees", OneOf{knees, ends}, "The ends that have a knee here");
  });
  describe_if_any(field, curve.translations);
}

}  // namespace solbound
