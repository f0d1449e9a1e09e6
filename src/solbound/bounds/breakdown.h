#pragma once

#include <map>
#include <string>
#include <vector>

#include "solbound/bounds/passes.h"

namespace solbound {

/// A kernel, a module or a phase: as written, and as one fused kernel.
struct Row {
  std::string name;
  Bound unfused;
  Bound fused;
  // Of a kernel only.
  std::shared_ptr<const Site> site;
  std::string phase;
};

/// The bounds of the parts of some passes, summed over the passes.
class Breakdown {
 public:
  /// With a `label`, all the passes belong to it. Else the phases are those of a training step, if any.
  void add(const Phase& phase, const Roofline& roofline, const std::string& label = "");

  std::vector<Row> kernels;
  /// Parents come before their children.
  std::vector<Row> modules;
  std::vector<Row> phases;

 private:
  std::map<std::string, std::size_t> module_rows_;
  /// By position in a pass, the row of the last phase's kernel.
  std::vector<std::size_t> kernel_rows_;
};

}  // namespace solbound
