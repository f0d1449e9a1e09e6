#include "solbound/lower/lax/table.h"

namespace solbound {

Combine lax::combination(Call call) {
  for (const Combine each : {Combine::Sum, Combine::Product, Combine::Max, Combine::Min}) {
    if (info(operation(each)).name == call.word("combine")) return each;
  }
  return Combine::Assign;
}

Table lax_table() {
  Table table;
  lax::add_elementwise(table);
  lax::add_contractions(table);
  lax::add_windows(table);
  lax::add_indexing(table);
  return table;
}

}  // namespace solbound
