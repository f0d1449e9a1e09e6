#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "parts.h"
#include "solbound/report/advice.h"

namespace solbound::bindings {
namespace {

void make_advice_options(AdviceOptions* place, std::string_view fp32, std::optional<double> measured,
                         std::optional<double> launch, std::optional<double> prune, std::optional<double> near,
                         std::optional<double> least) {
  const AdviceOptions usual;
  new (place) AdviceOptions{parse_fp32_policy(fp32),     launch ? Seconds(*launch) : usual.launch,
                            prune.value_or(usual.prune), near.value_or(usual.near),
                            least.value_or(usual.least), std::optional<Seconds>(measured)};
}

template <class Subject>
void bind_advice_on(nanobind::module_& module) {
  using nanobind::arg;
  using Text = const std::string&;
  module.def("advice_json",
             nanobind::overload_cast<const Subject&, Text, const Device&, const AdviceOptions&, const Trace*, Text>(
                 &advice_json),
             arg(), arg(), arg(), arg(), arg().none(), arg());
}

}  // namespace

void bind_advise(nanobind::module_& module) {
  const auto optional = nanobind::arg().none();
  nanobind::class_<AdviceOptions>(module, "AdviceOptions")
      .def("__init__", &make_advice_options, nanobind::arg(), optional, optional, optional, optional, optional);
  bind_advice_on<Pass>(module);
  bind_advice_on<Generation>(module);
}

}  // namespace solbound::bindings
