#include "solbound/lower/aten/table.h"

namespace solbound {

Table aten_table() {
  using namespace aten;
  Table table;
  for (const auto add : {add_pointwise, add_creation, add_movement, add_contractions, add_windows, add_reductions,
                         add_normalisations, add_indexing, add_sequence_layers, add_scans, add_experts, add_complex})
    add(table);
  return table;
}

}  // namespace solbound
