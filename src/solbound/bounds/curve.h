#pragma once

#include <optional>
#include <vector>

#include "solbound/bounds/summary.h"
#include "solbound/bounds/traffic.h"

namespace solbound {

struct CurvePoint : TrafficBracket {
  /// Whether an end stops falling steeply here, so that more capacity buys much less than before.
  bool is_proven_knee = false;
  bool is_attainable_knee = false;
};

/// Several devices that share a pass. The curve is then that of one, in the mean, and has no attainable end.
struct CurveSharing {
  Int devices = 1;
  /// As `--parallel` takes it.
  std::string layout;
  /// What all of them move together with endless storage.
  Bytes fused;
};

/// At each power of two from 1 KiB up to 1 GiB, and on until both ends are the fused bytes; at the `further`
/// capacities; and at the knees.
std::vector<CurvePoint> traffic_curve(const Pass& pass, const std::vector<Bytes>& further = {},
                                      const CurveSharing& sharing = {});

/// Of a workload's first pass.
struct Curve {
  struct Marked {
    std::string name;
    Bytes capacity;
  };
  WorkloadSummary workload;
  std::optional<Marked> device;
  Bytes fused;
  Int opaque_operators = 0;
  std::vector<CurvePoint> points;
  std::vector<Translation> translations;
  CurveSharing sharing;
};

/// With the device's own capacity among the points. `device` may be null.
Curve find_curve(const Workload& workload, const Device* device, const std::vector<Bytes>& further,
                 const CurveSharing& sharing = {});
void describe(Fields& field, const Curve& curve);

}  // namespace solbound
