#pragma once

#include <map>
#include <string>
#include <vector>

#include "solbound/diagnose/gap/causes.h"
#include "solbound/diagnose/traced_operators.h"

namespace solbound {

/// An operator with its shapes, a kernel name or a module.
struct GapRow {
  std::string name;
  std::string operands;
  OperatorKind kind = OperatorKind::Other;
  /// Of its longest call.
  std::string module;
  std::string source;
  /// Why some of it has no bound.
  std::string reason;
  std::vector<std::string> kernels;
  double calls = 0;
  double macs = 0;
  double nominal_macs = 0;
  double vector_ops = 0;
  double bytes = 0;
  /// How long it ran, and its share of the wall time.
  Seconds measured{};
  Seconds wall{};
  Seconds bound{};
  Causes causes;
};

/// Adds up time by operator, by kernel name and by module.
class GapRows {
 public:
  /// `weight` turns sums over the window into means.
  GapRows(const Trace& trace, double weight) : trace_(trace), weight_(weight) {}

  /// `figures` are those of one call, which the host `event` made.
  void add_operator(int op, const TracedOperator& named, int event, const GapRow& figures,
                    const std::vector<NameId>& kernels);
  /// The kernel has `fraction` of the figures, and all of their calls.
  void add_kernel(NameId name, int event, const GapRow& figures, double fraction);
  /// To the innermost module around `event`, if there is one.
  void add_to_module(int event, const GapRow& figures);

  // Each takes its rows out, those with most to win first.
  std::vector<GapRow> take_operators() { return finished(operators_); }
  std::vector<GapRow> take_kernels() { return finished(kernels_); }
  std::vector<GapRow> take_modules() { return finished(modules_); }

 private:
  struct Tally {
    GapRow row;
    Seconds longest{-1};
    int event = none;
  };
  void add(Tally& tally, int event, const GapRow& figures, double fraction) const;
  std::vector<GapRow> finished(std::map<int, Tally>& tallies) const;

  const Trace& trace_;
  double weight_;
  std::map<int, Tally> operators_;
  std::map<int, Tally> kernels_;
  std::map<int, Tally> modules_;
  std::map<std::string, int> module_ids_;
  std::map<std::pair<std::string, std::string>, int> first_alike_;
};

}  // namespace solbound
