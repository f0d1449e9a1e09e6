#include "parts.h"
#include "solbound/bounds/curve.h"
#include "solbound/estimate/collective_model.h"
#include "solbound/parallel/analysis.h"
#include "solbound/plan/provision.h"
#include "solbound/plan/sweep/grid.h"
#include "solbound/plan/sweep/interpolation.h"
#include "solbound/plan/sweep/table.h"
#include "solbound/plan/system/system.h"
#include "solbound/report/json.h"
#include "solbound/support/units.h"

namespace solbound::bindings {
namespace {

std::string analysis_json(const Workload& workload, const Device& device, std::string_view fp32,
                          const LayoutOptions& sharing, std::optional<double> tokens, std::optional<double> price) {
  sharing.check_training(workload.first_pass().is_training());
  return to_json(
      analyze(workload, device, parse_fp32_policy(fp32), read_parallel_layout(sharing, device), {tokens, price}));
}

std::string curve_json(const Workload& workload, const Device* device, const std::vector<std::string>& capacities,
                       const LayoutOptions& sharing) {
  std::vector<Bytes> further;
  further.reserve(capacities.size());
  for (const std::string& written : capacities) further.push_back({std::llround(parse_capacity(written))});
  return to_json(find_curve(workload, device, further, sharing));
}

std::string provision_json(const Workload& workload, double seconds, std::optional<double> efficiency,
                           const std::optional<std::string>& on_chip, const std::vector<Device>& devices,
                           std::string_view fp32, const LayoutOptions& sharing, Int most_devices) {
  const auto capacity = on_chip ? std::optional(parse_capacity(*on_chip)) : std::nullopt;
  return to_json(find_provision(workload, {Seconds(seconds), efficiency, capacity, sharing, most_devices}, devices,
                                parse_fp32_policy(fp32)));
}

std::string comparison_json(const Workload& workload, const std::vector<Device>& devices, std::string_view fp32,
                            std::string_view bound, const PriceList& prices, const LayoutOptions& sharing) {
  return to_json(compare_devices(workload, devices, parse_fp32_policy(fp32), bound_named(bound), prices, sharing));
}

std::string grid_json(const std::vector<SweepAxis>& axes, const WorkloadAt& workload_at, const Device& device,
                      std::string_view fp32, std::string_view bound, bool locates_sizes, bool has_all_sizes,
                      const LayoutOptions& sharing) {
  return to_json(sweep_grid(axes, workload_at, device, parse_fp32_policy(fp32), bound_named(bound),
                            {locates_sizes, has_all_sizes, sharing}));
}

/// For each workload, the three times of the eager estimate and then those of the tuned one.
Array estimated_seconds(const std::vector<const WorkloadKernels*>& workloads, const Device& device,
                        std::string_view fp32) {
  const KernelModel model(device, parse_fp32_policy(fp32));
  std::vector<double> flat;
  for (const WorkloadKernels* kernels : workloads) {
    const Estimate found = kernels->estimate(model);
    for (const auto& [time, low, high] : {found.eager, found.tuned})
      flat.insert(flat.end(), {time.count(), low.count(), high.count()});
  }
  return to_array(std::move(flat));
}

Array seconds_by_size(const Pass& pass, const std::vector<std::string>& names, const ArrayView<const Int>& rows,
                      const std::vector<Device>& devices, std::string_view fp32, int threads) {
  std::vector<double> flat;
  {
    const nb::gil_scoped_release unlocked;
    const SweepTable table{.sizes = Columns<Int>{names, {rows.data(), rows.size()}}};
    flat = sweep_table(Workload(pass), table, devices, parse_fp32_policy(fp32), threads);
  }
  return to_array(std::move(flat));
}

Array seconds_by_model_size(const SizeInterpolation::WorkloadAt& workload_at, const std::vector<Shape>& points,
                            const std::vector<Device>& devices, std::string_view fp32) {
  return to_array(sweep_interpolated(workload_at, points, devices, parse_fp32_policy(fp32)));
}

Array seconds_by_figure(const Workload& workload, const Device& device, std::string_view fp32, std::string_view bound,
                        const std::vector<std::string>& keys, const ArrayView<const double>& rows) {
  const SweepTable table{.figures = Columns<double>{keys, {rows.data(), rows.size()}}, .bound = bound_named(bound)};
  return to_array(sweep_table(workload, table, {&device, 1}, parse_fp32_policy(fp32)));
}

}  // namespace

void bind_plan(nb::module_& module) {
  const nb::arg given;
  const auto nullable = nb::arg().none();
  using Number = std::optional<Int>;
  nb::class_<LayoutOptions>(module, "LayoutOptions")
      .def(nb::init<Number, std::string, std::string, Number, Number, std::string, Number, std::string, std::string>(),
           nullable, given, given, nullable, nullable, given, nullable, given, given)
      .def("check_training", &LayoutOptions::check_training)
      .def("layout_devices", [](const LayoutOptions& options) { return read_schemes(options).devices(); })
      .def("check", [](const LayoutOptions& options, const Device& device) { read_parallel_layout(options, device); });
  module.def("analysis_json", &analysis_json, given, given, given, given, nullable, nullable);
  module.def("curve_json", &curve_json, given, nullable, given, given);
  module.def("provision_json", &provision_json, given, given, nullable, nullable, given, given, given, given);
  nb::class_<PriceList>(module, "PriceList")
      .def(nb::init<bool, std::vector<std::optional<double>>, std::vector<std::string>, std::vector<std::string>>());
  module.def("comparison_json", &comparison_json);
  nb::enum_<SweepAxis::Kind>(module, "AxisKind")
      .value("FIGURE", SweepAxis::Kind::Figure)
      .value("WHOLE", SweepAxis::Kind::Size)
      .value("WORD", SweepAxis::Kind::Word);
  nb::class_<SweepAxis>(module, "SweepAxis")
      .def(nb::init<std::string, SweepAxis::Kind, std::vector<double>, std::vector<std::string>>());
  module.def("grid_json", &grid_json);
  nb::class_<WorkloadKernels>(module, "WorkloadKernels").def(nb::init<const Workload&>());
  module.def("estimated_seconds", &estimated_seconds);
  module.def(
      "exchange_seconds", [](const Device& device, double members, double sent_bytes, double bandwidth, bool is_fused) {
        return exchange_time(estimate_terms(device), {members, 1, sent_bytes, bandwidth, is_fused}, Software::Tuned)
            .time.count();
      });
  module.def("sweep_sizes", &seconds_by_size);
  module.def("sweep_model_sizes", &seconds_by_model_size);
  module.def("sweep_figures", &seconds_by_figure);
  nb::class_<SystemBuilder>(module, "SystemBuilder")
      .def(nb::init<std::string_view, const std::vector<std::string>&>())
      .def("set_device", &SystemBuilder::set_device)
      .def("set_model", &SystemBuilder::set_model)
      .def("set_samples", &SystemBuilder::set_samples)
      .def("json",
           [](const SystemBuilder& system, const std::string& source) { return to_json(system.evaluate(source)); });
}

}  // namespace solbound::bindings
