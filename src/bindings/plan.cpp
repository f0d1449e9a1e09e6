#include "solbound/report/plan.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "named_changes.h"
#include "parts.h"
#include "solbound/plan/device_parameters.h"
#include "solbound/support/units.h"

namespace solbound::bindings {
namespace {

template <class Number>
using PlanArray = nanobind::ndarray<Number, nanobind::c_contig, nanobind::device::cpu>;

PlanSubject changed_subject(const PlanSubject& subject, const SizeValues& sizes, const NamedChanges& changes) {
  return subject.changed(sizes, type_changes(changes));
}

std::string provision_of(const PlanSubject& subject, const std::string& source, double seconds,
                         std::optional<double> efficiency, const TypeWord& on_chip, const std::vector<Device>& devices,
                         std::string_view fp32) {
  const auto capacity = on_chip ? std::optional(parse_capacity(*on_chip)) : std::nullopt;
  return provision_json(subject, source, {Seconds(seconds), efficiency, capacity}, devices, parse_fp32_policy(fp32));
}

}  // namespace

void bind_plan(nanobind::module_& module) {
  using nanobind::arg;
  module.def("parse_size", [](std::string_view written) { return parse_figure(written, Dimension::Size); });
  nanobind::class_<PlanSubject>(module, "PlanSubject")
      .def(nanobind::init<const Pass&, std::string_view>())
      .def(nanobind::init<const Generation&, std::string_view>())
      .def("changed", &changed_subject)
      .def("provision", &provision_of, arg(), arg(), arg().none(), arg().none(), arg(), arg())
      .def("compare",
           [](const PlanSubject& subject, const std::string& source, const std::vector<Device>& devices,
              std::string_view fp32, std::string_view bound, bool is_hourly,
              const std::vector<std::optional<double>>& prices) {
             return comparison_json(subject, source, devices, parse_fp32_policy(fp32), bound_named(bound),
                                    {is_hourly, prices});
           })
      .def("sweep_figures", [](const PlanSubject& subject, const Device& device, std::string_view fp32,
                               std::string_view bound, const std::vector<std::string>& keys,
                               const PlanArray<const double>& rows, const PlanArray<double>& seconds) {
        const std::vector<double> found = sweep_figures(subject, device, parse_fp32_policy(fp32), bound_named(bound),
                                                        keys, {rows.data(), rows.size()});
        std::copy_n(found.begin(), std::min(found.size(), seconds.size()), seconds.data());
      });
  nanobind::enum_<SweepAxis::Kind>(module, "AxisKind")
      .value("FIGURE", SweepAxis::Kind::Figure)
      .value("WHOLE", SweepAxis::Kind::Whole)
      .value("WORD", SweepAxis::Kind::Word);
  nanobind::class_<SweepAxis>(module, "SweepAxis")
      .def(nanobind::init<std::string, SweepAxis::Kind, std::vector<double>, std::vector<std::string>>());
  module.def("grid_json", [](const std::vector<SweepAxis>& axes, const SubjectAt& subject_at, const std::string& source,
                             const Device& device, std::string_view fp32, std::string_view bound, bool locates_sizes) {
    return grid_json(axes, subject_at, source, device, parse_fp32_policy(fp32), bound_named(bound), locates_sizes);
  });
}

}  // namespace solbound::bindings
