#include <gtest/gtest.h>

#include <random>

#include "expect_error.h"
#include "solbound/diagnose/gap/attribution.h"
#include "solbound/ir/parse.h"
#include "solbound/trace/builder.h"

namespace solbound::testing {
namespace {

using OnHost = HostEvent::Kind;
using OnDevice = DeviceEvent::Kind;

/// A byte or a MAC takes a nanosecond, and 100 kB fit on chip.
const Device& unit_device() {
  static const Device made = read_device(R"({"memory": {"bandwidth": "1 GB/s"}, "on_chip": {"l2": "100 kB"},
    "peak": {"matrix": {"fp32": "2 GFLOP/s"}, "vector": {"fp32": "2 GFLOP/s"}}})");
  return made;
}

/// With their hard floors and their times from a cold chip, in microseconds.
std::vector<TracedOperator> known_operators(const Device* hardware) {
  using enum OperatorKind;
  const RatedDevice rated(hardware != nullptr ? *hardware : unit_device(), Fp32Policy::Tf32);
  std::vector<TracedOperator> all;
  const auto add = [&](const std::string& name, OperatorKind kind, const std::string& program) {
    all.push_back({name, "", kind});
    all.back().take_figures(Pass(parse_program(program)), hardware != nullptr ? &rated : nullptr);
  };
  const auto each = [](int size, const std::string& value) {
    return "size N = " + std::to_string(size) + " input x: f32[N] output y: f32[N] for i < N: y[i] = " + value;
  };
  add("mm", Contraction, R"(input a, b: f32[100, 100] output c: f32[100, 100]
      for i < 100, j < 100, reduce k < 100: c[i, j] += a[i, k] * b[k, j])");  // 1000, 1000
  add("exp", Pointwise, each(50000, "exp(x[i])"));                            // 200, 400
  add("flip", Layout, each(50000, "x[N - 1 - i]"));                           // 200, 400
  add("tiny", Pointwise, each(4, "exp(x[i])"));
  all.push_back({"custom", "", Other, "it has no definition"});
  return all;
}

/// Times are in microseconds.
class Recording {
 public:
  Recording& host(OnHost kind, const std::string& name, double start, double end, int thread = 0) {
    builder_.add_host(kind, name, thread, at(start, end), {}, arguments_);
    return *this;
  }
  Recording& op(const std::string& name, double start, double end, int thread = 0) {
    return host(OnHost::Operator, name, start, end, thread);
  }
  /// The operator and its launch take no time to speak of.
  Recording& kernel(const std::string& name, double launched, double start, double end,
                    OnDevice kind = OnDevice::Kernel, int device = 0) {
    op(name, launched, launched + 0.004);
    builder_.add_host(OnHost::Runtime, "cudaLaunchKernel", 0, at(launched + 0.001, launched + 0.002), ++correlation_);
    builder_.add_device(kind, name + "_kernel", device, correlation_, at(start, end), {correlation_});
    return *this;
  }
  Recording& blocking_upload(double called, double start, double end) {
    builder_.add_host(OnHost::Runtime, "cudaMemcpy", 0, at(called, end), ++correlation_);
    builder_.add_device(OnDevice::CopyIn, "upload", 0, 0, at(start, end), {correlation_});
    return *this;
  }
  Recording& before_capture(double start, double end) {
    builder_.add_device(OnDevice::Kernel, "earlier", 0, 0, at(start, end), {1});
    return *this;
  }

  Attribution attributed(const GapOptions& options = {}, const Device* hardware = &unit_device(),
                         int warm_up = 0) const {
    Trace trace = TraceBuilder(builder_).finish();
    for (int k = 0; k < length(trace.steps); ++k) trace.steps[k].is_warm_up = k < warm_up;
    // Repeats of the kernels would pass for steps.
    std::erase_if(trace.steps, [](const TracedStep& step) { return !step.name.starts_with("ProfilerStep"); });
    TracedOperators operators{known_operators(hardware)};
    for (const HostEvent& event : trace.host) {
      const auto found = std::ranges::find(operators.distinct, trace.names[event.name], &TracedOperator::name);
      operators.of_event.push_back(
          found == operators.distinct.end() ? none : static_cast<int>(found - operators.distinct.begin()));
      operators.rest_of_event.push_back(trace.names[event.name] == "wrapper" ? length(operators.distinct) - 1 : none);
    }
    return attribute_gap(trace, operators, hardware, options);
  }

 private:
  static RecordedTime at(double start, double end) {
    return {std::llround(start * 1e3), std::round((end - start) * 1e3)};
  }

  TraceBuilder builder_{"test"};
  int arguments_ = builder_.add_arguments({{"float", {{1}}}});
  Int correlation_ = 100;
};

double microseconds(Seconds time) { return time.count() * 1e6; }

/// Those that are not named must be zero.
void expect_causes(const GapSplit& gap, const std::map<Cause, double>& expected) {
  for (std::size_t k = 0; k < cause_names.size(); ++k) {
    const auto found = expected.find(static_cast<Cause>(k));
    EXPECT_NEAR(microseconds(gap.causes.times[k]), found == expected.end() ? 0 : found->second, 0.02) << cause_names[k];
  }
}

ModelBounds model_of(double floor, double cache_aware, double unfused, double macs) {
  return {Seconds(floor / 1e6), Seconds(cache_aware / 1e6), Seconds(unfused / 1e6), macs, macs};
}

TEST(GapCauses, EachKindOfOperatorHasItsOwn) {
  const Attribution found = Recording()
                                .kernel("mm", 0, 10, 1510)
                                .kernel("exp", 1, 1510, 2010)
                                .kernel("flip", 2, 2010, 3110)
                                .kernel("custom", 3, 3110, 3180)
                                .kernel("exp", 4, 3180, 3480)
                                .attributed();
  // The second `exp` beats its time from a cold chip, and so is held against its hard floor.
  EXPECT_NEAR(microseconds(found.gap.bound), 1000 + 400 + 400 + 200, 1e-6);
  expect_causes(found.gap, {{Cause::Host, 10},
                            {Cause::SlowCompute, 500},
                            {Cause::Fusable, 100},
                            {Cause::SlowMemory, 100},
                            {Cause::Layout, 700},
                            {Cause::Unattributed, 70}});
  EXPECT_NEAR(microseconds(found.gap.fusion_saving), 1100, 1e-6);
  EXPECT_EQ(found.operators[0].name, "flip");
  EXPECT_EQ(found.operators[1].macs, 1e6);
  EXPECT_EQ(found.operators[3].reason, "it has no definition");
}

TEST(GapCauses, IdleTimeGoesToWhatHeldUpTheNextKernel) {
  const Attribution found = Recording()
                                .host(OnHost::Annotation, "enumerate(DataLoader)#next", 0, 300)
                                .kernel("mm", 350, 350, 1350)
                                .host(OnHost::Runtime, "cudaStreamSynchronize", 400, 1380)
                                .kernel("mm", 1400, 1500, 2500)
                                // The kernel before it is queued, and the other thread only prefetches.
                                .host(OnHost::Annotation, "data_loading", 1410, 2000)
                                .host(OnHost::Annotation, "data_loading", 0, 2500, 1)
                                .attributed();
  expect_causes(found.gap, {{Cause::Input, 300}, {Cause::Synchronisation, 30}, {Cause::Host, 170}});
  EXPECT_NEAR(microseconds(found.host.at(0).time), 100, 0.02) << found.host[0].name;
  EXPECT_NEAR(microseconds(found.host.at(1).time), 70, 0.02) << found.host[1].name;
}

TEST(GapCauses, CommunicationAndCopiesCountOnlyWhereExposed) {
  const Attribution found = Recording()
                                .kernel("mm", 0, 0, 1000)
                                .kernel("all_reduce", 1, 500, 1200, OnDevice::Collective)
                                .kernel("upload", 2, 100, 1250, OnDevice::CopyIn)
                                .attributed();
  expect_causes(found.gap, {{Cause::Communication, 200}, {Cause::Copies, 50}});
}

TEST(GapCauses, ACopyWithinTheDeviceIsALayoutChange) {
  expect_causes(Recording().kernel("memcpy", 0, 0, 90, OnDevice::CopyWithin).attributed().gap, {{Cause::Layout, 90}});
}

TEST(GapCauses, WhatTheFileDoesNotShowIsUnattributed) {
  expect_causes(
      Recording().host(OnHost::Runtime, "cudaDeviceSynchronize", 0, 0).kernel("mm", 0, 5000, 6000).attributed().gap,
      {{Cause::Unattributed, 5000}});
  for (const Recording& partial :
       {Recording().kernel("mm", 0, 0, 30, OnDevice::Fill),
        Recording().kernel("mm", 0, 0, 30).host(OnHost::Runtime, "cudaLaunchKernel", 0.003, 0.004)}) {
    const GapSplit gap = partial.attributed().gap;
    expect_causes(gap, {{Cause::Unattributed, 30}});
    EXPECT_TRUE(gap.violations.empty());
  }
}

TEST(GapCauses, StagingAnUploadIsPartOfIt) {
  expect_causes(Recording().blocking_upload(0, 300, 400).attributed().gap, {{Cause::Copies, 400}});
}

TEST(GapCauses, ContentionIsTheTimeBeyondACallAlone) {
  const Attribution found = Recording()
                                .kernel("mm", 0, 0, 1100)
                                .kernel("mm", 1, 1100, 2600)
                                .kernel("all_reduce", 2, 1100, 2600, OnDevice::Collective)
                                .attributed();
  expect_causes(found.gap, {{Cause::SlowCompute, 200}, {Cause::Contention, 400}});
}

TEST(GapCauses, KernelsThatOverlapWellAreNoViolation) {
  const GapSplit gap = Recording().kernel("mm", 0, 0, 1000).kernel("exp", 1, 100, 500).attributed().gap;
  EXPECT_GT(gap.bound, gap.measured);
  EXPECT_TRUE(gap.violations.empty());
  expect_causes(gap, {});
}

TEST(GapCauses, OnTheCpuDispatchIsTheHostsAndALoadersOperatorsAreInput) {
  const Attribution found = Recording()
                                .host(OnHost::Annotation, "DataLoader", 0, 600)
                                .op("flip", 100, 500)
                                .op("tiny", 600, 605)
                                .op("mm", 625, 1725)
                                .op("gloo:all_reduce", 1700, 1800, 1)
                                .attributed();
  EXPECT_NEAR(microseconds(found.gap.bound), 1000.032, 1e-6);
  expect_causes(found.gap, {{Cause::Input, 600},
                            {Cause::Host, 29.968},
                            {Cause::SlowCompute, 92.73},
                            {Cause::Contention, 2.27},
                            {Cause::Communication, 75}});
}

TEST(GapCauses, AnUnknownOperatorsOwnTimeIsUnattributed) {
  const Attribution found = Recording().op("wrapper", 0, 1500).op("mm", 100, 1200).attributed();
  expect_causes(found.gap, {{Cause::Unattributed, 400}, {Cause::SlowCompute, 100}});
  EXPECT_DOUBLE_EQ(found.kernels.at(0).calls, 1);
}

TEST(GapWindow, WorkLaunchedBeforeTheCaptureIsSetApart) {
  const Attribution found =
      Recording().before_capture(5, 400).before_capture(410, 800).kernel("mm", 0, 800, 1900).attributed();
  EXPECT_NEAR(microseconds(found.set_apart), 800, 0.01);
  EXPECT_NEAR(microseconds(found.gap.measured), 1100, 0.01);
  expect_causes(found.gap, {{Cause::SlowCompute, 100}});
}

TEST(GapWindow, IsTheMeanStepOrOneStepOrTheFile) {
  Recording recording;
  const std::vector<double> starts{0, 9000, 11000, 15000};
  for (int k = 0; k < 3; ++k) {
    recording.host(OnHost::Annotation, "ProfilerStep#" + std::to_string(k + 5), starts[k], starts[k + 1])
        .kernel("mm", starts[k] + 1, starts[k] + 500, starts[k] + 1500);
  }
  for (const auto& [step, measured, bound] : std::vector<std::tuple<std::string, double, double>>{
           {"", 3000, 1000}, {"1", 9000, 1000}, {"ProfilerStep#6", 2000, 1000}, {"all", 15000, 3000}}) {
    const GapSplit gap = recording.attributed({.step = step}, &unit_device(), 1).gap;
    EXPECT_NEAR(microseconds(gap.measured), measured, 1e-6);
    EXPECT_NEAR(microseconds(gap.bound), bound, 1e-6);
  }
  expect_error([&] { recording.attributed({.step = "4"}); }, "from 1 to 3");
}

TEST(GapWindow, TakesOneDeviceOfSeveral) {
  Recording recording;
  recording.kernel("exp", 0, 0, 300).kernel("mm", 1, 1, 1200, OnDevice::Kernel, 7);
  EXPECT_EQ(recording.attributed().operators.at(0).name, "mm");
  EXPECT_EQ(recording.attributed({.device = 0}).operators.at(0).name, "exp");
  expect_error([&] { recording.attributed({.device = 2}); }, "from 0 to 1");
}

TEST(GapViolations, AllowForTheClock) {
  EXPECT_TRUE(Recording().kernel("mm", 0, 0, 1000).attributed().gap.violations.empty());
  EXPECT_TRUE(Recording().kernel("exp", 0, 5, 204).attributed().gap.violations.empty());
  EXPECT_EQ(Recording().kernel("exp", 0, 5, 204.501).attributed().gap.violations.size(), 1);
  const GapSplit gap =
      Recording().kernel("mm", 0, 0, 700).kernel("mm", 1, 700, 1500).op("wait", 2, 2600).attributed().gap;
  ASSERT_EQ(gap.violations.size(), 1);
  EXPECT_EQ(gap.violations[0].count, 2);
  EXPECT_NEAR(microseconds(gap.violations[0].measured), 700, 1e-6);
  expect_causes(gap, {{Cause::Host, 600}});
}

TEST(GapWithModel, WhatTheModelNeedsNotDoLeavesTheBound) {
  Recording recording;
  recording.kernel("mm", 0, 0, 1500).kernel("exp", 1, 1500, 2000).kernel("flip", 2, 2000, 2900);
  const Attribution found = recording.attributed({.model = model_of(1000, 1000, 1800, 1e6)});
  expect_causes(found.gap,
                {{Cause::SlowCompute, 500}, {Cause::Fusable, 400}, {Cause::SlowMemory, 100}, {Cause::Layout, 900}});
  EXPECT_EQ(found.is_same_work, true);
  const Attribution other = recording.attributed({.model = model_of(4000, 4000, 4000, 4e6)});
  EXPECT_EQ(other.is_same_work, false);
  EXPECT_EQ(other.gap.violations.size(), 1);
}

TEST(GapWithModel, AWarmRunIsHeldAgainstTheHardFloor) {
  const ModelBounds model = model_of(100, 200, 300, 0);
  expect_causes(bare_gap(Seconds(250e-6), model), {{Cause::Unattributed, 50}});
  expect_causes(bare_gap(Seconds(120e-6), model), {{Cause::Unattributed, 20}});
  EXPECT_TRUE(bare_gap(Seconds(120e-6), model).violations.empty());
  EXPECT_EQ(bare_gap(Seconds(90e-6), model).violations.size(), 1);
}

Recording random_recording(std::mt19937& random, bool is_cpu) {
  static const std::vector<TracedOperator> operators = known_operators(nullptr);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  Recording recording;
  double now = 0;
  double step_start = 0;
  for (int k = below(30); k >= 0; --k) {
    const std::string& name = operators[below(5)].name;
    const double start = now + below(2000);
    const double end = start + (below(4) * below(1000));
    if (is_cpu) {
      recording.op(name, start, end, k + 1);
    } else if (below(8) == 0) {
      recording.before_capture(start, end);
    } else {
      recording.kernel(name, now, start, end, below(3) == 0 ? static_cast<OnDevice>(below(7)) : OnDevice::Kernel);
    }
    const double next = now + 2 + below(2500);
    if (below(3) == 0) recording.host(OnHost::Runtime, below(2) == 0 ? "Synchronize" : "DataLoader", now + 1, next);
    now = next;
    if (below(8) == 0) recording.host(OnHost::Annotation, "ProfilerStep#", std::exchange(step_start, now), now);
  }
  return recording;
}

TEST(GapCauses, AddUpAndAreNeverNegativeOnRandomTimelines) {
  for (int round = 0; round < 600; ++round) {
    SCOPED_TRACE(round);
    std::mt19937 random(round);
    const Recording recording = random_recording(random, round % 4 == 0);
    GapOptions options{.step = round % 5 == 0 ? "all" : ""};
    const auto floor = static_cast<double>(random() % 5000);
    if (round % 3 == 0) options.model = model_of(floor, 1.5 * floor, static_cast<double>(random() % 20000), 1e6);
    const Attribution found = recording.attributed(options, round % 7 == 0 ? nullptr : &unit_device(), round % 2);
    const GapSplit& gap = found.gap;
    for (const Seconds time : gap.causes.times) ASSERT_GE(time.count(), 0);
    ASSERT_NEAR(microseconds(gap.causes.total()), std::max(microseconds(gap.measured - gap.bound), 0.0), 1e-6);
    Seconds shared{};
    for (const GapRow& row : found.kernels) shared += row.wall;
    for (const HostTime& row : found.host) shared += row.time;
    ASSERT_LE(microseconds(shared), microseconds(gap.measured) + 1e-6);
  }
}

}  // namespace
}  // namespace solbound::testing
