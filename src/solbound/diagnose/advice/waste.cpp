#include <algorithm>
#include <ranges>

#include "solbound/diagnose/advice/pass.h"
#include "solbound/einsum/parts.h"

namespace solbound {
namespace {

/// The least that a kernel is good for.
enum class Worth : std::uint8_t { Dead, Copy, Repeat, Needed };

/// A kernel that left no einsum may still be needed as written, like a product that only a sum uses.
std::vector<Worth> find_worth(const Workload& workload) {
  const Program& program = workload.program();
  const EinsumGraph& graph = workload.graph();
  std::vector<Worth> worth(program.kernels.size(), Worth::Dead);
  std::vector<bool> is_wanted(program.tensors.size());
  // A copy is of use if the caller gets it, or if it is written over.
  std::vector<bool> is_delivered(program.tensors.size());
  for (TensorId id = 0; id < length(program.tensors); ++id) {
    const TensorId base = program.tensors[id].updates;
    is_delivered[id] = workload.usage()[id].is_result || base != none;
    if (base != none) is_delivered[base] = true;
  }
  for (const Einsum& einsum : graph.einsums) {
    for (const TensorId tensor : program.statements[einsum.statement].tensors) is_wanted[tensor] = true;
  }
  for (const Statement& statement : program.statements | std::views::reverse) {
    // What an opaque operator does beside its outputs is not known.
    const bool is_opaque = statement.call && statement.call->builtin == Builtin::Opaque;
    if (is_opaque) worth[statement.kernel] = Worth::Needed;
    for (const TensorId target : part(statement.tensors, 0, statement.outputs())) {
      if (!is_wanted[target] && !is_delivered[target] && !is_opaque) continue;
      const TensorId original = graph.original[target];
      const bool copies = statement.nest && statement.nest->body.op() == Op::Load &&
                          original == graph.original[statement.tensors[statement.nest->body.slot()]];
      const bool stays = original == target || (copies && is_delivered[target]);
      const Worth found = stays ? Worth::Needed : (copies ? Worth::Copy : Worth::Repeat);
      worth[statement.kernel] = std::max(worth[statement.kernel], found);
      for (const TensorId tensor : statement.tensors) is_wanted[tensor] = true;
      is_wanted[original] = true;
    }
  }
  return worth;
}

/// Work that has only moved to another kernel, as from a product to its sum, is no saving.
bool is_part_of(const Work& needed, const Work& written) {
  if (needed.macs() != written.macs()) return needed.macs().value > 0 && needed.macs() < written.macs();
  return needed.macs().value == 0 && needed.vector_ops().value > 0 && needed.vector_ops() < written.vector_ops();
}

/// The part of a kernel that the results need. In a loop it still pays its traffic at each step.
Cost needed_cost(const Workload& workload, const Parts& parts, int kernel) {
  const Cost& written = *workload.kernel_costs()[kernel];
  const Cost& needed = parts.kernels[kernel].fused;
  if (workload.program().kernels[kernel].loop != none) return {needed.work, written.read, written.written};
  return {needed.work, std::min(needed.read, written.read), std::min(needed.written, written.written)};
}

/// How often a kernel is launched in one pass.
double launches_of(const Program& program, const Statement& statement) {
  const int depth = length(program.loop_path(program.kernels[statement.kernel].loop));
  return depth == 0 ? 1 : static_cast<double>(statement.nest->rectangle().image(variables_from(0, depth)).size());
}

}  // namespace

std::vector<bool> find_waste(const PricedPass& pass, Findings& findings) {
  const Stretch& stretch = pass.stretch;
  const std::vector<Worth> worth = find_worth(stretch.last);
  const Parts last = find_parts(stretch.last);
  const Parts first = stretch.passes == 1 ? last : find_parts(stretch.first);
  const std::array<Opportunity, 4> advice{
      Opportunity{"dead_work", Alters::Kernels, "Remove it: no result needs its values"},
      {"layout_copy", Alters::Kernels, "Drop the copy: it changes neither layout nor type"},
      {"repeated_work", Alters::Kernels, "Reuse the earlier result: the same was computed before"},
      {"dead_work", Alters::Kernels, "Compute only the needed part: the rest is unused, masked or repeated"}};
  std::vector<bool> is_needless(worth.size());
  for (int k = 0; k < length(worth); ++k) {
    is_needless[k] = worth[k] != Worth::Needed;
    Seconds after{};
    if (!is_needless[k]) {
      if (!is_part_of(last.kernels[k].fused.work, stretch.last.kernel_costs()[k]->work)) continue;
      after = sum_over_passes(std::cref(pass.roofline), needed_cost(stretch.first, first, k),
                              needed_cost(stretch.last, last, k), stretch.passes)
                  .time;
    }
    findings.add(pass, {k}, pass.priced(advice[static_cast<std::size_t>(worth[k])], {k}, after));
  }
  return is_needless;
}

Seconds find_launch_waits(const PricedPass& pass, Findings& findings) {
  const Program& program = pass.program();
  const Seconds each = pass.options->launch * static_cast<double>(pass.stretch.passes);
  const auto outermost = [&](int kernel) { return program.outermost_loop(program.kernels[kernel].loop); };
  // The host runs ahead of the device, so a kernel ends no sooner than its own launch, nor than its time after the one
  // before. The kernels of a loop take turns, so the loop is one step.
  Seconds issued{};
  Seconds busy{};
  Seconds longest_wait{};
  std::vector<int> launched;
  int waiting = 0;
  for (auto at = program.statements.begin(); at != program.statements.end();) {
    const int kernel = at->kernel;
    if (pass.times[kernel] > Seconds{}) {
      issued += each * launches_of(program, *at);
      busy += pass.times[kernel];
      launched.push_back(kernel);
    }
    at = std::find_if(at, program.statements.end(), [&](const Statement& next) { return next.kernel != kernel; });
    const bool goes_on =
        at != program.statements.end() && outermost(kernel) != none && outermost(kernel) == outermost(at->kernel);
    if (goes_on || issued - busy <= longest_wait) continue;
    longest_wait = issued - busy;
    waiting = length(launched);
  }
  launched.resize(waiting);
  Opportunity found =
      pass.priced({"graph_capture", Alters::Kernels,
                   "Capture the launch-bound kernels as one graph: the device waits for the host", "launched"},
                  launched, {});
  found.after = std::max(found.before, each);
  found.before += longest_wait;
  found.saving = found.before - found.after;
  if (found.saving <= found.before * 1e-9) return {};
  findings.add(found);
  return found.saving;
}

}  // namespace solbound
