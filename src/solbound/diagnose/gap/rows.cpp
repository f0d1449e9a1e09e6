#include "solbound/diagnose/gap/rows.h"

#include <algorithm>

namespace solbound {
namespace {

/// Like "Block_0/Linear_1".
std::string module_path(const Trace& trace, int event) {
  std::string path;
  for (; event != none; event = trace.host[event].parent) {
    if (trace.host[event].kind != HostEvent::Kind::Module) continue;
    if (!path.empty()) path.insert(0, "/");
    path.insert(0, trace.names[trace.host[event].name]);
  }
  return path;
}

/// The innermost Python function outside PyTorch, from "dir/model.py(12): forward" to "model.py:12".
std::string source_line(const Trace& trace, int event) {
  for (; event != none; event = trace.host[event].parent) {
    if (trace.host[event].kind != HostEvent::Kind::Function) continue;
    const std::string& name = trace.names[trace.host[event].name];
    const std::size_t open = name.rfind(".py(");
    const std::size_t close = name.find(')', open);
    if (close == std::string::npos || name.starts_with("torch/") || name.find("/torch/") != std::string::npos) continue;
    // Folders can name their owner.
    const std::size_t file = name.find_last_of("/\\", open) + 1;
    return name.substr(file, open + 3 - file) + ":" + name.substr(open + 4, close - open - 4);
  }
  return {};
}

}  // namespace

void GapRows::add(Tally& tally, int event, const GapRow& figures, double fraction) const {
  GapRow& row = tally.row;
  const double factor = fraction * weight_;
  row.calls += figures.calls * weight_;
  for (double GapRow::* count : {&GapRow::macs, &GapRow::nominal_macs, &GapRow::vector_ops, &GapRow::bytes})
    row.*count += figures.*count * factor;
  for (Seconds GapRow::* time : {&GapRow::measured, &GapRow::wall, &GapRow::bound}) row.*time += figures.*time * factor;
  row.causes.add(figures.causes, factor);
  if (row.reason.empty()) row.reason = figures.reason;
  if (figures.measured * fraction <= tally.longest) return;
  tally.longest = figures.measured * fraction;
  tally.event = event;
}

void GapRows::add_operator(int op, const TracedOperator& named, int event, const GapRow& figures,
                           const std::vector<NameId>& kernels) {
  // Each step of a server has lengths of its own.
  if (named.basis != TracedOperator::Basis::Recorded)
    op = first_alike_.try_emplace({named.name, named.operands}, op).first->second;
  Tally& tally = operators_[op];
  tally.row.name = named.name;
  tally.row.operands = named.operands;
  tally.row.kind = named.kind;
  for (const NameId kernel : kernels) {
    if (std::ranges::find(tally.row.kernels, trace_.names[kernel]) == tally.row.kernels.end())
      tally.row.kernels.push_back(trace_.names[kernel]);
  }
  add(tally, event, figures, 1);
}

void GapRows::add_kernel(NameId name, int event, const GapRow& figures, double fraction) {
  Tally& tally = kernels_[name];
  if (tally.row.name.empty()) tally.row.name = trace_.names[name];
  add(tally, event, figures, fraction);
}

void GapRows::add_to_module(int event, const GapRow& figures) {
  const std::string path = module_path(trace_, event);
  if (path.empty()) return;
  Tally& tally = modules_[module_ids_.try_emplace(path, length(module_ids_)).first->second];
  tally.row.name = path;
  add(tally, event, figures, 1);
}

std::vector<GapRow> GapRows::finished(std::map<int, Tally>& tallies) const {
  std::vector<GapRow> rows;
  rows.reserve(tallies.size());
  for (auto& [key, tally] : tallies) {
    tally.row.module = module_path(trace_, tally.event);
    tally.row.source = source_line(trace_, tally.event);
    rows.push_back(std::move(tally.row));
  }
  std::ranges::stable_sort(rows, std::greater{}, [](const GapRow& row) { return row.causes.total(); });
  return rows;
}

}  // namespace solbound
