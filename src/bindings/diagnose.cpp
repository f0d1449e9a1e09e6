#include "parts.h"
#include "solbound/diagnose/advice/advice.h"
#include "solbound/diagnose/gap/headroom.h"
#include "solbound/diagnose/recorded/call.h"
#include "solbound/report/json.h"
#include "solbound/report/saved.h"

namespace solbound::bindings {
namespace {

using Sentences = std::vector<std::string>;
/// The fields of `ModelBounds`. A credit is its name and its two savings.
using ModelFields =
    std::tuple<double, double, double, double, double, std::vector<std::tuple<std::string, double, double>>, bool>;

std::string trace_json(const Trace& trace, const std::string& source, const Device* hardware, std::string step,
                       std::optional<int> device, std::string_view fp32, const std::optional<ModelFields>& model,
                       const PowerLog* log, const Sentences& warnings, const RankComparison* job) {
  GapOptions options{std::move(step), device, parse_fp32_policy(fp32)};
  if (job != nullptr) options.job = *job;
  if (model) {
    const auto& [hard_floor, cache_aware, unfused, macs, nominal_macs, credits, is_compute_bound] = *model;
    options.model = {Seconds(hard_floor), Seconds(cache_aware), Seconds(unfused), macs, nominal_macs, {},
                     is_compute_bound};
    for (const auto& [kind, alone, last] : credits)
      options.model->credits.push_back({credit_named(kind), Seconds(alone), Seconds(last)});
  }
  return to_json(explain_trace(trace, source, hardware, options, log, warnings));
}

Program lower_recorded_call(const Trace& trace, int event, std::string_view step) {
  const HostEvent& host = trace.host.at(event);
  const recorded::ConvolutionOutputs outputs;
  recorded::RecordedCall call{trace.names[host.name], trace.argument_lists.at(host.arguments), {}, outputs, step};
  return recorded::lower_call(call);
}

void make_measurement(Measurement* place, const std::vector<double>& samples, std::optional<double> baseline,
                      const std::string& kind, const std::optional<std::string>& file,
                      const std::optional<Measurement::OwnRun>& run, const Sentences& notes,
                      const Sentences& warnings) {
  new (place) Measurement{std::vector<Seconds>(samples.begin(), samples.end()),
                          std::optional<Seconds>(baseline),
                          kind,
                          file,
                          run,
                          notes,
                          warnings};
}

std::string headroom_json(const Workload& workload, const Device& device, std::string_view fp32,
                          const Measurement& measurement, const Trace* trace, const std::string& step,
                          std::optional<int> traced_device, const PowerLog* log, const Workload* least,
                          const LayoutOptions& sharing) {
  sharing.check_training(workload.first_pass().is_training());
  return to_json(compare_with_run(workload, device,
                                  {measurement,
                                   trace,
                                   {step, traced_device, parse_fp32_policy(fp32)},
                                   log,
                                   least,
                                   read_parallel_layout(sharing, device)}));
}

void make_advice_options(AdviceOptions* place, std::string_view fp32, std::optional<double> measured,
                         std::optional<double> launch, std::optional<double> prune, std::optional<double> near,
                         std::optional<double> least) {
  const AdviceOptions usual;
  new (place) AdviceOptions{parse_fp32_policy(fp32),     launch ? std::optional(Seconds(*launch)) : std::nullopt,
                            prune.value_or(usual.prune), near.value_or(usual.near),
                            least.value_or(usual.least), std::optional<Seconds>(measured)};
}

std::string advice_json(const Workload& workload, const Device& device, const AdviceOptions& options,
                        const Trace* trace, const std::string& step, const Sentences& warnings,
                        const LayoutOptions& sharing) {
  return to_json(advise(workload, device, options, trace, step, warnings, sharing));
}

void bind_power(nb::module_& module) {
  using Reading = std::optional<double>;
  nb::class_<PowerSample>(module, "PowerSample")
      .def(nb::init<double, Reading, Reading, Reading, Reading, std::optional<std::uint64_t>>(), nb::arg("watts"),
           nb::arg("seconds").none(), nb::arg("utilisation").none(), nb::arg("hertz").none(), nb::arg("celsius").none(),
           nb::arg("reasons") = nb::none());
  nb::class_<PowerSeries>(module, "PowerSeries").def(nb::init<std::string, std::vector<PowerSample>>());
  nb::class_<PowerLog>(module, "PowerLog")
      .def(nb::init<std::string, std::string, std::string, std::vector<PowerSeries>, Sentences>());
  module.def(
      "power_json",
      [](const PowerLog& log, double seconds, double macs) {
        return to_json(PowerResult{power_use(log, Seconds(seconds), macs)});
      },
      nb::arg("log"), nb::arg("seconds") = 0, nb::arg("macs") = 0);
}

void bind_saved_results(nb::module_& module) {
  nb::class_<SavedResult>(module, "SavedResult").def_static("read", &read_saved_result);
  nb::class_<Verdict>(module, "Verdict").def_ro("passed", &Verdict::passed).def_ro("sentence", &Verdict::sentence);
  module.def("difference_json", [](const SavedResult& before, const SavedResult& after) {
    return to_json(compare_results(before, after));
  });
  module.def("check_efficiency", &check_efficiency);
  module.def("check_regression", &check_regression);
}

}  // namespace

void bind_diagnose(nb::module_& module) {
  const nb::arg given;
  const auto nullable = nb::arg().none();
  bind_power(module);
  bind_saved_results(module);
  module.def("choose_device", &choose_device, given, nullable);
  module.def("trace_json", &trace_json, given, given, nullable, given, nullable, given, nullable, nullable, given,
             nullable);
  module.def(
      "measured_steps",
      [](const Trace& trace, std::optional<int> device, std::string_view step) {
        return choose_window(trace, choose_device(trace, device), step).names;
      },
      given, nullable, given);
  module.def("recorded_type", [](std::string_view word) {
    const std::optional<DType> dtype = recorded::recorded_type(word);
    return dtype ? std::optional(name(*dtype)) : std::nullopt;
  });
  module.def("lower_recorded_call", &lower_recorded_call);
  module.def("workload_of_steps", &Workload::of_steps);
  nb::class_<RankComparison>(module, "RankComparison").def_prop_ro("shown_source", [](const RankComparison& found) {
    return found.ranks[found.shown].source;
  });
  nb::class_<Job>(module, "Job")
      .def(nb::init<>())
      .def("add", &Job::add, given, given, nullable, given)
      .def("compare", &Job::compare);
  nb::class_<Measurement::OwnRun>(module, "OwnRun").def(nb::init<std::string, bool, std::string, std::string>());
  nb::class_<Measurement>(module, "Measurement")
      .def("__init__", &make_measurement, given, nullable, given, nullable, nullable, given, given);
  module.def("headroom_json", &headroom_json, given, given, given, given, nullable, given, nullable, nullable, nullable,
             given);
  module.def("samples_and_tokens", [](const Workload& workload) {
    const StepSize size = step_size(workload);
    return std::pair(size.samples, size.tokens);
  });
  nb::class_<AdviceOptions>(module, "AdviceOptions")
      .def("__init__", &make_advice_options, given, nullable, nullable, nullable, nullable, nullable);
  module.def("advice_json", &advice_json, given, given, given, nullable, given, given, given);
}

}  // namespace solbound::bindings
