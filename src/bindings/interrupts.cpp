#include <exception>

#include "parts.h"
#include "solbound/support/interrupt.h"

namespace solbound::bindings {
namespace {

/// Runs Python's signal handlers. What one raises, such as KeyboardInterrupt, stays set while the core unwinds.
bool has_handler_raised() {
  const nb::gil_scoped_acquire locked;
  return PyErr_CheckSignals() != 0;
}

void keep_raised_error(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Interrupted&) {  // NOLINT(bugprone-empty-catch): Python's error is set already
  }
}

int watch_signals(void* /*unused*/) {
  interrupt_when(has_handler_raised);
  return 0;
}

}  // namespace

void bind_interrupts() {
  nb::register_exception_translator(keep_raised_error);
  // Signals are handled on the main thread alone, and that is where pending calls run, whichever thread imports us.
  Py_AddPendingCall(watch_signals, nullptr);
}

}  // namespace solbound::bindings
