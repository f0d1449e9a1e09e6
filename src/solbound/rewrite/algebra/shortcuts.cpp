#include "solbound/rewrite/algebra/shortcuts.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <span>
#include <utility>

#include "solbound/rewrite/algebra/pieces.h"
#include "solbound/rewrite/algebra/search.h"
#include "solbound/rewrite/algebra/wording.h"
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

WritingKernels writing_kernels(const Draft& draft) {
  WritingKernels kernels(draft.program.tensors.size());
  for (const DraftLine& line : draft.lines) {
    for (const TensorId tensor : line.written()) kernels[tensor].push_back(line.place.kernel);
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
void drop_unread(Draft& draft, const std::vector<Usage>& before) {
  std::vector<bool> is_needed(draft.program.tensors.size());
  for (TensorId id = 0; id < length(before); ++id) {
    const TensorId base = draft.program.tensors[id].updates;
    if (base != none) is_needed[base] = true;
    if (base != none || before[id].is_result || !before[id].is_read) is_needed[id] = true;
  }
  std::vector<DraftLine> kept;
  for (int k = length(draft.lines) - 1; k >= 0; --k) {
    DraftLine& line = draft.lines[k];
    if (line.is_nest() && line.place.loop == none && !is_needed[line.target()]) continue;
    for (const TensorId tensor : line.read()) is_needed[tensor] = true;
    kept.push_back(std::move(line));
  }
  draft.lines.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

/// By kernel, how many of its statements reduce.
std::vector<int> count_reductions(const Draft& draft) {
  std::vector<int> counts(draft.program.kernels.size());
  for (const DraftLine& line : draft.lines) counts[line.place.kernel] += int{line.nest.reduction_axes() != 0};
  return counts;
}

/// Gives each contraction a kernel of its own, and so each run of plain sums, as a pool has. The saving then does not
/// include that of a fusion.
void separate_sums(std::span<DraftLine> lines, const std::set<TensorId>& fixed, Program& program) {
  int kernel = none;
  bool later_contracts = false;
  for (DraftLine& line : lines | std::views::reverse) {
    if (fixed.contains(line.target())) continue;
    if (line.nest.reduction_axes() != 0) {
      const bool contracts = line.nest.axes_of(AxisKind::Contract) != 0;
      if (kernel == none) {
        kernel = line.place.kernel;
      } else if (contracts || later_contracts) {
        program.kernels.push_back(program.kernels[kernel]);
        kernel = length(program.kernels) - 1;
      }
      later_contracts = contracts;
    }
    if (kernel != none) line.place.kernel = kernel;
  }
}

/// Puts each replacement in the place of its result. Returns the tensors that are made ahead of the run.
std::set<TensorId> take_detours(Draft& draft, const std::vector<Detour>& detours, const WritingKernels& writers) {
  Program& program = draft.program;
  const int old_count = length(program.tensors);
  std::map<TensorId, const Detour*> by_result;
  for (const Detour& detour : detours) by_result[detour.result] = &detour;
  std::set<TensorId> fixed;
  const std::vector<int> reductions = count_reductions(draft);
  for (DraftLine& line : std::exchange(draft.lines, {})) {
    const auto found = line.is_nest() ? by_result.find(line.target()) : by_result.end();
    if (found == by_result.end()) {
      draft.lines.push_back(std::move(line));
      continue;
    }
    const Detour& detour = *found->second;
    const int shift = length(program.tensors) - old_count;
    for (const MadeTensor& made : detour.replacement.made) {
      if (made.is_fixed) fixed.insert(length(program.tensors));
      program.tensors.push_back({make_type(made.dtype, made.shape)});
    }
    for (const TensorId tensor : detour.skipped) {
      if (program.kernels[writers[tensor].back()].kind == KernelKind::Convolution)
        program.kernels[line.place.kernel].kind = KernelKind::Convolution;
    }
    for (const Nest& nest : detour.replacement.lines)
      draft.lines.push_back({line.place, with_tensors(nest, [&](int id) { return id < old_count ? id : id + shift; })});
    // A kernel that is fused already, such as attention, stays whole.
    if (reductions[line.place.kernel] <= 1)
      separate_sums(std::span(draft.lines).last(detour.replacement.lines.size()), fixed, program);
  }
  return fixed;
}

/// Turns the fixed tensors into weights, and drops the weights that they leave without a reader.
Program with_new_weights(Draft draft, const std::set<TensorId>& fixed, const std::vector<Usage>& before) {
  std::erase_if(draft.lines, [&](const DraftLine& line) { return line.is_nest() && fixed.contains(line.target()); });
  drop_unread(draft, before);
  std::vector<bool> is_read(draft.program.tensors.size());
  for (const DraftLine& line : draft.lines) {
    for (const TensorId tensor : line.read()) is_read[tensor] = true;
  }
  for (TensorId id = 0; id < length(is_read); ++id) {
    Role& role = draft.program.tensors[id].role;
    if (fixed.contains(id) && is_read[id]) role = Role::Weight;
    if (role == Role::Weight && !is_read[id] && before[id].is_read && !before[id].is_result) role = Role::Temp;
  }
  return draft.finish();
}

Draft draft_to_search(const Program& program) {
  Draft draft(program);
  draft.program.source = nullptr;
  join_pieces(draft);
  return draft;
}

Program with_constant_kernels(Draft draft, const std::set<TensorId>& fixed) {
  // A kernel that is interrupted goes on as another.
  draft.program.kernels.push_back({"fold", KernelKind::Constant});
  for (DraftLine& line : draft.lines) {
    if (line.is_nest() && fixed.contains(line.target())) line.place.kernel = length(draft.program.kernels) - 1;
  }
  return draft.finish();
}

}  // namespace

std::string_view name(ShortcutKind kind) {
  constexpr std::array<std::string_view, 3> names{"contraction_order", "moved_sum", "folded_weights"};
  return names[static_cast<std::size_t>(kind)];
}

std::vector<Shortcut> find_shortcuts(const Pass& pass) {
  const Program& program = pass.program();
  const Draft original = draft_to_search(program);
  const WritingKernels writers = writing_kernels(original);
  std::map<std::string, std::vector<Place>> edits;
  for (Place& place : gather_places(find_detours(pass.lifted(), original, Checking::Run)))
    edits[edit_of(place, program, writers)].push_back(std::move(place));

  std::vector<Shortcut> shortcuts;
  const auto operations = [](Macs macs, VectorOps others) { return macs.real() + others.real(); };
  for (const auto& [edit, places] : edits) {
    check_interrupt();
    Place all;
    for (const Place& place : places) all = join(std::move(all), place);
    Draft draft = original;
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

std::optional<Program> with_shortcuts(const Program& program, const Lifted& lifted) {
  Draft draft = draft_to_search(program);
  const std::vector<Detour> detours = find_detours(lifted, draft, Checking::Skip);
  if (detours.empty()) return std::nullopt;
  const std::vector<Usage> usage = find_usage(program);
  const std::set<TensorId> fixed = take_detours(draft, detours, writing_kernels(draft));
  drop_unread(draft, usage);
  // The new weights keep their statements, so that the lift shares them among the uses of a layer. It does only work
  // on weights beforehand, and a norm's statistics may be state.
  for (const DraftLine& line : draft.lines) {
    if (!line.is_nest() || !fixed.contains(line.target())) continue;
    for (const TensorId operand : line.read()) {
      Role& role = draft.program.tensors[operand].role;
      if (role == Role::State) role = Role::Weight;
    }
  }
  return draft.finish();
}

}  // namespace solbound
