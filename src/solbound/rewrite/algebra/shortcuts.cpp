#include "solbound/rewrite/algebra/shortcuts.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <span>
#include <utility>

#include "solbound/rewrite/algebra/pieces.h"
#include "solbound/rewrite/algebra/search.h"
#include "solbound/rewrite/algebra/wording.h"
#include "solbound/rewrite/draft.h"
#include "solbound/support/hash.h"
#include "solbound/support/interrupt.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

/// Detours that skip a tensor in common, and so pay only together.
using Place = std::vector<Detour>;

std::vector<Place> gather_places(std::vector<Detour> detours) {
  std::vector<Place> places;
  std::ranges::sort(detours, {}, &Detour::result);
  for (Detour& detour : detours) {
    const auto shares = [&](const Detour& other) {
      return std::ranges::any_of(other.skipped, [&](TensorId tensor) { return detour.skipped.contains(tensor); });
    };
    Place joined_place;
    std::erase_if(places, [&](const Place& place) {
      if (std::ranges::none_of(place, shares)) return false;
      joined_place = join(std::move(joined_place), place);
      return true;
    });
    joined_place.push_back(std::move(detour));
    places.push_back(std::move(joined_place));
  }
  return places;
}

std::span<const TensorId> operands_of(const Statement& statement) {
  return std::span(statement.tensors).subspan(statement.outputs());
}

bool writes_any(const Statement& statement, const std::set<TensorId>& tensors) {
  return statement.nest && tensors.contains(statement.tensors[0]);
}

WritingKernels writing_kernels(const Program& program) {
  WritingKernels kernels(program.tensors.size());
  for (const Statement& statement : program.statements) {
    for (int slot = 0; slot < statement.outputs(); ++slot) kernels[statement.tensors[slot]].push_back(statement.kernel);
  }
  return kernels;
}

std::set<int> kernels_of(const Place& place, const WritingKernels& writers) {
  std::set<int> kernels;
  for (const Detour& detour : place) {
    kernels.insert(writers[detour.result].back());
    for (const TensorId tensor : detour.skipped) kernels.insert(writers[tensor].begin(), writers[tensor].end());
  }
  return kernels;
}

/// Equal for places that one edit of the source changes, or with no source lines, for equal layers.
std::string edit_of(const Place& place, const Program& program, const WritingKernels& writers) {
  std::string lines(name(place[0].kind));
  std::size_t pattern = 0;
  for (const Detour& detour : place) pattern = mix(pattern, detour.pattern);
  for (const int id : kernels_of(place, writers)) {
    const Kernel& kernel = program.kernels[id];
    if (!kernel.site || kernel.site->source.empty()) return std::to_string(pattern);
    lines += text("\n{} {}", kernel.name, kernel.site->source);
  }
  return lines;
}

/// Removes the statements of temporaries that were read and no longer are.
void drop_unread(Program& program, const std::vector<Usage>& before) {
  std::vector<bool> is_needed(program.tensors.size());
  for (TensorId id = 0; id < length(before); ++id) {
    const TensorId base = program.tensors[id].updates;
    if (base != none) is_needed[base] = true;
    if (base != none || before[id].is_result || !before[id].is_read) is_needed[id] = true;
  }
  std::vector<Statement> kept;
  kept.reserve(program.statements.size());
  for (Statement& statement : program.statements | std::views::reverse) {
    if (statement.nest && statement.loop == none && !is_needed[statement.tensors[0]]) continue;
    for (const TensorId tensor : operands_of(statement)) is_needed[tensor] = true;
    kept.push_back(std::move(statement));
  }
  std::ranges::reverse(kept);
  program.statements = std::move(kept);
}

/// By kernel, how many of its statements reduce.
std::vector<int> count_reductions(const Program& program) {
  std::vector<int> counts(program.kernels.size());
  for (const Statement& each : program.statements)
    counts[each.kernel] += int{each.nest && each.nest->reduction_axes() != 0};
  return counts;
}

/// Gives each contraction a kernel of its own, and so each run of plain sums, as a pool has. The saving then does not
/// include that of a fusion.
void separate_sums(std::span<Statement> statements, const std::set<TensorId>& fixed, std::vector<Kernel>& kernels) {
  int kernel = none;
  bool later_contracts = false;
  for (Statement& statement : statements | std::views::reverse) {
    if (writes_any(statement, fixed)) continue;
    if (statement.nest->reduction_axes() != 0) {
      const bool contracts = statement.nest->axes_of(AxisKind::Contract) != 0;
      if (kernel == none) {
        kernel = statement.kernel;
      } else if (contracts || later_contracts) {
        kernels.push_back(kernels[kernel]);
        kernel = length(kernels) - 1;
      }
      later_contracts = contracts;
    }
    if (kernel != none) statement.kernel = kernel;
  }
}

/// Puts each replacement in the place of its result. Returns the tensors that are made ahead of the run.
std::set<TensorId> take_detours(Program& program, const std::vector<Detour>& detours, const WritingKernels& writers) {
  const int old_count = length(program.tensors);
  std::vector<const Detour*> by_result(old_count);
  for (const Detour& detour : detours) by_result[detour.result] = &detour;
  std::set<TensorId> fixed;
  const std::vector<int> reductions = count_reductions(program);
  std::vector<Statement> before = std::exchange(program.statements, {});
  program.statements.reserve(before.size());
  for (Statement& statement : before) {
    const Detour* detour = statement.nest ? by_result[statement.tensors[0]] : nullptr;
    if (detour == nullptr) {
      program.statements.push_back(std::move(statement));
      continue;
    }
    const int shift = length(program.tensors) - old_count;
    for (const MadeTensor& made : detour->made) {
      if (made.is_fixed) fixed.insert(length(program.tensors));
      program.tensors.push_back({make_type(made.dtype, made.shape)});
    }
    for (const TensorId tensor : detour->skipped) {
      if (program.kernels[writers[tensor].back()].kind == KernelKind::Convolution)
        program.kernels[statement.kernel].kind = KernelKind::Convolution;
    }
    for (const Statement& own : detour->statements) {
      Statement& added = program.statements.emplace_back(statement);
      added.nest = own.nest;
      added.tensors = own.tensors;
      for (TensorId& id : added.tensors) id += id < old_count ? 0 : shift;
    }
    // A kernel that is fused already, such as attention, stays whole.
    if (reductions[statement.kernel] <= 1)
      separate_sums(std::span(program.statements).last(detour->statements.size()), fixed, program.kernels);
  }
  return fixed;
}

/// Turns the fixed tensors into weights, and drops the weights that they leave without a reader.
Program with_new_weights(Program program, const std::set<TensorId>& fixed, const std::vector<Usage>& before) {
  std::erase_if(program.statements, [&](const Statement& statement) { return writes_any(statement, fixed); });
  drop_unread(program, before);
  std::vector<bool> is_read(program.tensors.size());
  for (const Statement& statement : program.statements) {
    for (const TensorId tensor : operands_of(statement)) is_read[tensor] = true;
  }
  for (TensorId id = 0; id < length(is_read); ++id) {
    Role& role = program.tensors[id].role;
    if (fixed.contains(id) && is_read[id]) role = Role::Weight;
    if (role == Role::Weight && !is_read[id] && before[id].is_read && !before[id].is_result) role = Role::Temp;
  }
  return without_unused(std::move(program));
}

Program program_to_search(Program program) {
  program.source = nullptr;
  join_pieces(program);
  return program;
}

Program with_constant_kernels(Program program, const std::set<TensorId>& fixed) {
  // A kernel that is interrupted goes on as another.
  program.kernels.push_back({"fold", KernelKind::Constant});
  for (Statement& statement : program.statements) {
    if (writes_any(statement, fixed)) statement.kernel = length(program.kernels) - 1;
  }
  return without_unused(std::move(program));
}

}  // namespace

std::string_view name(ShortcutKind kind) {
  constexpr std::array<std::string_view, 3> names{"contraction_order", "moved_sum", "folded_weights"};
  return names[static_cast<std::size_t>(kind)];
}

std::vector<Shortcut> find_shortcuts(const Pass& pass) {
  const Program& program = pass.program();
  const Program original = program_to_search(program);
  const WritingKernels writers = writing_kernels(original);
  std::map<std::string, std::vector<Place>> edits;
  KnownSavings savings;
  for (Place& place : gather_places(find_detours(pass.lifted(), original, Checking::Run, Folding::Weights, savings)))
    edits[edit_of(place, program, writers)].push_back(std::move(place));

  std::vector<Shortcut> shortcuts;
  const auto operations = [](Macs macs, VectorOps others) { return macs.real() + others.real(); };
  for (const auto& [edit, places] : edits) {
    check_interrupt();
    Place all;
    for (const Place& place : places) all = join(std::move(all), place);
    Program draft = original;
    const std::set<TensorId> fixed = take_detours(draft, all, writers);
    drop_unread(draft, pass.usage());
    Program changed = with_new_weights(draft, fixed, pass.usage());
    // The search went by estimates; the lift has the last word.
    const Work after = Pass(changed).graph().cost.work;
    const Work& before = pass.graph().cost.work;
    if (operations(after.macs(), after.vector_ops()) >= operations(before.macs(), before.vector_ops())) continue;
    const std::set<int> kernels = kernels_of(all, writers);
    shortcuts.push_back({.kind = std::ranges::max(places[0], {}, &Detour::saving).kind,
                         .change = change_sentence(places[0], pass, writers),
                         .kernels = {kernels.begin(), kernels.end()},
                         .places = length(places),
                         .check = text("Run beside the statements that it replaces, on signed random values: they "
                                       "agree on at least {} elements of each result.",
                                       std::ranges::min(all, {}, &Detour::samples).samples),
                         .program = std::move(changed),
                         .macs = after.macs(),
                         .vector_ops = after.vector_ops(),
                         .derivation = with_constant_kernels(std::move(draft), fixed)});
  }
  std::ranges::stable_sort(shortcuts, {}, [&](const Shortcut& each) { return operations(each.macs, each.vector_ops); });
  return shortcuts;
}

std::optional<Program> with_shortcuts(const Program& program, const Lifted& lifted, Folding folding,
                                      KnownSavings& savings) {
  Program draft = program_to_search(program);
  const std::vector<Detour> detours = find_detours(lifted, draft, Checking::Skip, folding, savings);
  if (detours.empty()) return std::nullopt;
  const std::vector<Usage> usage = find_usage(program);
  const std::set<TensorId> fixed = take_detours(draft, detours, writing_kernels(draft));
  drop_unread(draft, usage);
  // The new weights keep their statements, so that the lift shares them among the uses of a layer. It does only work
  // on weights beforehand, and a norm's statistics may be state.
  for (const Statement& statement : draft.statements) {
    if (!writes_any(statement, fixed)) continue;
    for (const TensorId operand : operands_of(statement)) {
      Role& role = draft.tensors[operand].role;
      if (role == Role::State) role = Role::Weight;
    }
  }
  return without_unused(std::move(draft));
}

}  // namespace solbound
