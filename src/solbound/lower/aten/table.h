#pragma once

#include "solbound/lower/table.h"

namespace solbound::aten {

using Call = const Invocation&;

void add_pointwise(Table& table);
void add_creation(Table& table);
void add_movement(Table& table);
void add_contractions(Table& table);
void add_windows(Table& table);
void add_reductions(Table& table);
void add_normalisations(Table& table);
void add_indexing(Table& table);
void add_sequence_layers(Table& table);
void add_scans(Table& table);
void add_experts(Table& table);
void add_complex(Table& table);

}  // namespace solbound::aten
