#pragma once

// What the fuzzers run, and tests/cpp with them. Any outcome but a return is a fault.
#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "solbound/diagnose/gap/collectives.h"
#include "solbound/diagnose/recorded/call.h"
#include "solbound/ir/parse.h"
#include "solbound/ir/print.h"
#include "solbound/ir/verify.h"
#include "solbound/lower/lower.h"
#include "solbound/trace/json_trace.h"
#include "solbound/trace/replays.h"
#include "solbound/trace/serving.h"

namespace solbound::fuzzing {

template <class Action>
bool is_accepted(const Action& action) {
  try {
    action();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

inline void check_that(bool holds, const std::string& promise) {
  if (!holds) throw InternalError("it does not hold that " + promise);
}

inline void check_round_trip(const Program& program) {
  const std::string printed = print_program(program);
  try {
    check_that(print_program(parse_program(printed)) == printed, "this text prints as itself:\n" + printed);
  } catch (const InputError& error) {
    // The printed form multiplies out, so it can pass a limit that the text kept.
    const std::string message = error.what();
    check_that(message.find("has at most") != std::string::npos, "printed text parses: " + message);
  }
}

inline bool accepts_parser_input(std::string_view bytes) {
  return is_accepted([&] {
    const Program program = parse_program(std::string(bytes));
    check_round_trip(program);
    verify(bind_sizes(program));
  });
}

inline bool accepts_op_graph_input(std::string_view bytes) {
  return is_accepted([&] { verify(lower(read_op_graph(bytes))); });
}

inline void check_timeline(const Trace& trace) {
  for (int each = 0; each < length(trace.host); ++each) {
    const HostEvent& event = trace.host[each];
    check_that(event.span.start >= 0 && event.parent < each, "host events start from zero, parents first");
    check_that(event.parent == none || event.span.end <= trace.host[event.parent].span.end,
               "events end in their parents");
  }
  for (const DeviceEvent& event : trace.device)
    check_that(
        event.device < length(trace.devices) && event.launch < length(trace.host) && event.origin < length(trace.host),
        "links are in range");
  Nanoseconds previous = 0;
  for (const TracedStep& step : trace.steps) {
    check_that(step.span.start >= previous && step.span.duration() > 0, "steps are in order and disjoint");
    previous = step.span.end;
  }
}

/// An operator's duration stands in for what the events around it would show.
inline void lower_operators(const Trace& trace) {
  const recorded::ConvolutionOutputs outputs = recorded::find_convolution_outputs(trace);
  const std::vector<NameId> steps = serving_steps_around(trace);
  for (const HostEvent& event : trace.host) {
    if (event.arguments == none) continue;
    const auto bits = static_cast<unsigned>(std::clamp(event.span.duration() / 1000, 0.0, 255.0));
    const recorded::Evidence evidence{
        .file_has_strides = (bits & 1) != 0,
        .has_dense_operands = (bits & 2) != 0,
        .forms_input_gradient = (bits & 4) != 0,
        .algorithm = (bits & 8) != 0 ? recorded::Algorithm::Classical : recorded::Algorithm::MayBeFast,
        .may_copy_to_itself = (bits & 16) != 0};
    recorded::RecordedCall call{trace.names[event.name], trace.argument_lists[event.arguments], evidence, outputs};
    if (const NameId step = steps[&event - trace.host.data()]; step != none) call.step = trace.names[step];
    is_accepted([&] { recorded::lower_call(call); });
  }
}

inline bool accepts_trace_input(std::string_view bytes) {
  // Each chunk has memory of its own, so that a pointer into an earlier one is seen.
  const std::size_t chunk_bytes = 16 + (bytes.size() % 256);
  std::vector<char> chunk;
  const auto next_chunk = [&] {
    const std::string_view head = bytes.substr(0, chunk_bytes);
    bytes.remove_prefix(head.size());
    chunk = std::vector<char>(head.begin(), head.end());
    return std::string_view(chunk.data(), chunk.size());
  };
  return is_accepted([&] {
    Trace trace = read_json_trace(next_chunk);
    ReplayTier(trace).tie();
    check_timeline(trace);
    find_collectives(trace, 0, choose_window(trace, 0, ""));
    lower_operators(trace);
  });
}

}  // namespace solbound::fuzzing
