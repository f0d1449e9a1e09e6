#include "solbound/rewrite/algebra/pieces.h"

#include <algorithm>

namespace solbound {
namespace {

bool makes_empty(const DraftLine& line) { return !line.is_nest() && line.place.call->builtin == Builtin::Empty; }

bool assigns_piece(const DraftLine& line) {
  return line.is_nest() && line.place.loop == none && line.nest.combine == Combine::Assign &&
         line.nest.target.is_direct();
}

}  // namespace

void join_pieces(Draft& draft) {
  std::vector<Tensor>& tensors = draft.program.tensors;
  std::vector<bool> is_read(tensors.size());
  std::vector<std::vector<const DraftLine*>> writers(tensors.size());
  for (const Result& result : draft.program.all_results()) is_read[result.tensor] = true;
  for (const DraftLine& line : draft.lines) {
    for (const TensorId tensor : line.read()) is_read[tensor] = true;
    for (const TensorId tensor : line.written()) writers[tensor].push_back(&line);
  }
  // By tensor, the elements that have values, if all of them came as pieces; and the version that takes them over.
  std::vector<std::optional<std::vector<Set>>> filled(tensors.size());
  std::vector<TensorId> heirs(tensors.size(), none);
  constexpr int most_pieces = 16;
  for (TensorId id = 0; id < length(tensors); ++id) {
    const TensorId base = tensors[id].updates;
    if (base == none && writers[id].size() == 1 && makes_empty(*writers[id][0])) filled[id].emplace();
    if (base == none || is_read[base] || tensors[base].role != Role::Temp) continue;
    std::optional<std::vector<Set>> pieces = filled[base];
    const auto adds_piece = [&](const DraftLine* line) {
      if (!pieces || length(*pieces) == most_pieces || !assigns_piece(*line)) return false;
      const Set piece = line->nest.domain().image(line->nest.target.direct_subscripts());
      const auto is_apart = [&](const Set& other) { return (piece & other).empty() && (piece & other).exact(); };
      if (!piece.exact() || !std::ranges::all_of(*pieces, is_apart)) return false;
      pieces->push_back(piece);
      return true;
    };
    if (!pieces || !std::ranges::all_of(writers[id], adds_piece)) continue;
    filled[id] = std::move(pieces);
    heirs[base] = id;
    tensors[id].updates = none;
  }
  std::erase_if(draft.lines,
                [&](const DraftLine& line) { return makes_empty(line) && heirs[line.written()[0]] != none; });
  for (DraftLine& line : draft.lines) {
    while (line.is_nest() && heirs[line.target()] != none)
      line.nest.target = Scalar::load(heirs[line.target()], line.nest.target.direct_subscripts());
  }
}

}  // namespace solbound
