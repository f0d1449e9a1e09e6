#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "parts.h"
#include "solbound/rewrite/algebra/shortcuts.h"

namespace solbound::bindings {

void bind_algebra(nanobind::module_& module) {
  nanobind::class_<Shortcut>(module, "Shortcut")
      .def_prop_ro("kind", [](const Shortcut& shortcut) { return name(shortcut.kind); })
      .def_ro("change", &Shortcut::change)
      .def_ro("places", &Shortcut::places)
      .def_ro("check", &Shortcut::check)
      .def_ro("program", &Shortcut::program)
      .def_ro("derivation", &Shortcut::derivation);
  module.def("find_shortcuts", &find_shortcuts);
}

}  // namespace solbound::bindings
