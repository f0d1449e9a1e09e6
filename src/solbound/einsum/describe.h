#pragma once

#include <string>

#include "solbound/einsum/pass.h"

namespace solbound {

/// The einsum graph as text for people: what is read, each node with its needed iterations, and what is written.
std::string describe_graph(const Pass& pass);

}  // namespace solbound
