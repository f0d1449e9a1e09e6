#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "parts.h"
#include "solbound/report/trace.h"

namespace solbound::bindings {
namespace {

/// `model` has the fields of `ModelBounds`.
std::string trace_report(const Trace& trace, const std::string& source, const Device* hardware, std::string step,
                         std::optional<int> device, std::string_view fp32,
                         const std::optional<std::array<double, 5>>& model) {
  GapOptions options{std::move(step), device, parse_fp32_policy(fp32)};
  if (model) {
    const auto [hard_floor, cache_aware, unfused, macs, nominal_macs] = *model;
    options.model = {Seconds(hard_floor), Seconds(cache_aware), Seconds(unfused), macs, nominal_macs};
  }
  return trace_json(trace, find_traced_operators(trace), source, hardware, options);
}

}  // namespace

void bind_gap(nanobind::module_& module) {
  using nanobind::arg;
  module.def("trace_report", &trace_report, arg(), arg(), arg().none(), arg(), arg().none(), arg(), arg().none());
}

}  // namespace solbound::bindings
