#include "solbound/rewrite/algebra/pieces.h"

#include <algorithm>

namespace solbound {
namespace {

bool makes_empty(const Statement& statement) { return statement.call && statement.call->builtin == Builtin::Empty; }

bool assigns_piece(const Statement& statement) {
  return statement.nest && statement.loop == none && statement.nest->combine == Combine::Assign &&
         statement.nest->target.is_direct();
}

}  // namespace

void join_pieces(Program& program) {
  if (std::ranges::none_of(program.statements, makes_empty)) return;
  std::vector<Tensor>& tensors = program.tensors;
  std::vector<bool> is_read(tensors.size());
  std::vector<std::vector<const Statement*>> writers(tensors.size());
  for (const Result& result : program.all_results()) is_read[result.tensor] = true;
  for (const Statement& statement : program.statements) {
    for (int slot = 0; slot < length(statement.tensors); ++slot) {
      if (slot < statement.outputs()) {
        writers[statement.tensors[slot]].push_back(&statement);
      } else {
        is_read[statement.tensors[slot]] = true;
      }
    }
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
    const auto adds_piece = [&](const Statement* writer) {
      if (!pieces || length(*pieces) == most_pieces || !assigns_piece(*writer)) return false;
      const Set piece = writer->nest->domain().image(writer->nest->target.direct_subscripts());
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
  std::erase_if(program.statements,
                [&](const Statement& each) { return makes_empty(each) && heirs[each.tensors[0]] != none; });
  for (Statement& statement : program.statements) {
    while (statement.nest && heirs[statement.tensors[0]] != none) statement.tensors[0] = heirs[statement.tensors[0]];
  }
}

}  // namespace solbound
