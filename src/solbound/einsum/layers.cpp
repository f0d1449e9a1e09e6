#include "solbound/einsum/layers.h"

#include <algorithm>

namespace solbound {
namespace {

std::string_view numbered_module(const Kernel& kernel, bool is_outermost) {
  const std::string_view path = kernel.site ? std::string_view(kernel.site->module) : "";
  std::string_view found;
  for (std::size_t start = 0; start < path.size() && (found.empty() || !is_outermost);) {
    const std::size_t end = std::min(path.find_first_of("./", start), path.size());
    const std::string_view name = path.substr(start, end - start);
    const std::size_t last = name.find_last_not_of("0123456789");
    if (!name.empty() && (last == std::string_view::npos || (name[last] == '_' && last + 1 < name.size())))
      found = path.substr(0, end);
    start = end + 1;
  }
  return found;
}

}  // namespace

std::string_view layer_of(const Kernel& kernel) { return numbered_module(kernel, true); }

std::string_view block_of(const Kernel& kernel) { return numbered_module(kernel, false); }

}  // namespace solbound
