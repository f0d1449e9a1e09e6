#include "solbound/plan/serving/serving.h"

#include "parts.h"
#include "solbound/report/json.h"

namespace solbound::bindings {
namespace {

void make_serving_options(ServingOptions* place, std::vector<Int> concurrency, std::optional<double> first_token,
                          std::optional<double> per_token, LayoutOptions sharing, std::optional<LayoutOptions> prompts,
                          std::optional<Int> most_devices, std::vector<std::optional<double>> prices,
                          std::string_view fp32) {
  new (place) ServingOptions{std::move(concurrency),
                             std::optional<Seconds>(first_token),
                             std::optional<Seconds>(per_token),
                             std::move(sharing),
                             std::move(prompts),
                             most_devices,
                             std::move(prices),
                             parse_fp32_policy(fp32)};
}

std::string serving_json(const RequestMix& mix, const PassAtTwoBatches& prompt,
                         const std::vector<PassAtTwoBatches>& steps, const std::vector<PassAtTwoBatches>& own,
                         const std::optional<PassAtTwoBatches>& images, const std::vector<Device>& devices,
                         const ServingOptions& options, const std::vector<std::string>& warnings) {
  ServedModel model(mix, prompt, steps, own, images);
  model.caveats.warn(warnings);
  return to_json(plan_serving(model, devices, options));
}

}  // namespace

void bind_serving(nb::module_& module) {
  const nb::arg given;
  const auto nullable = nb::arg().none();
  nb::class_<RequestMix>(module, "RequestMix")
      .def(nb::init<Int, Int, Int, double, Int, Int, double, double, Int, bool, std::optional<Int>>(), given, given,
           given, given, given, given, given, given, given, given, nullable);
  nb::class_<PassAtTwoBatches>(module, "PassAtTwoBatches").def(nb::init<Workload, Workload, double>());
  nb::class_<ServingOptions>(module, "ServingOptions")
      .def("__init__", &make_serving_options, given, nullable, nullable, given, nullable, nullable, given, given);
  module.attr("STEP_OVERHEAD") = step_overhead.count();
  module.def("serving_json", &serving_json, given, given, given, given, nullable, given, given, given);
}

}  // namespace solbound::bindings
