#pragma once

#include <nanobind/nanobind.h>

namespace solbound::bindings {

// Each is in the file of its name.
void bind_interrupts();
void bind_traces(nanobind::module_& module);
void bind_gap(nanobind::module_& module);
void bind_headroom(nanobind::module_& module);
void bind_calibration(nanobind::module_& module);
void bind_power(nanobind::module_& module);
void bind_plan(nanobind::module_& module);
void bind_advise(nanobind::module_& module);
void bind_parallel(nanobind::module_& module);
void bind_system(nanobind::module_& module);
void bind_algebra(nanobind::module_& module);

}  // namespace solbound::bindings
