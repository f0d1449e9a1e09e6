#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "parts.h"
#include "solbound/report/trace.h"
#include "solbound/support/error.h"

namespace solbound::bindings {
namespace {

/// The fields of `ModelBounds`. A credit is its name and its two savings.
using ModelFields =
    std::tuple<double, double, double, double, double, std::vector<std::tuple<std::string, double, double>>>;

CreditKind credit_named(const std::string& word) {
  for (int k = 0; k <= static_cast<int>(CreditKind::OtherPaths); ++k) {
    if (name(static_cast<CreditKind>(k)) == word) return static_cast<CreditKind>(k);
  }
  throw InputError("the report of the model has an unknown credit: " + word);
}

std::string trace_report(const Trace& trace, const std::string& source, const Device* hardware, std::string step,
                         std::optional<int> device, std::string_view fp32, const std::optional<ModelFields>& model) {
  GapOptions options{std::move(step), device, parse_fp32_policy(fp32)};
  if (model) {
    const auto& [hard_floor, cache_aware, unfused, macs, nominal_macs, credits] = *model;
    options.model = {Seconds(hard_floor), Seconds(cache_aware), Seconds(unfused), macs, nominal_macs};
    for (const auto& [kind, alone, last] : credits)
      options.model->credits.push_back({credit_named(kind), Seconds(alone), Seconds(last)});
  }
  return trace_json(trace, find_traced_operators(trace), source, hardware, options);
}

}  // namespace

void bind_gap(nanobind::module_& module) {
  using nanobind::arg;
  module.def("trace_report", &trace_report, arg(), arg(), arg().none(), arg(), arg().none(), arg(), arg().none());
}

}  // namespace solbound::bindings
