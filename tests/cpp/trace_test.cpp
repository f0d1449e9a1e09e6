#include <gtest/gtest.h>

#include "solbound/trace/builder.h"
#include "solbound/trace/names.h"
#include "solbound/trace/totals.h"

namespace solbound::testing {
namespace {

TEST(TraceBuilder, AChildThatRoundingMakesTooLongStaysAChild) {
  TraceBuilder builder("test");
  builder.add_host(HostEvent::Kind::Operator, "outer", 1, {0, 5000});
  builder.add_host(HostEvent::Kind::Operator, "inner", 1, {3000, 3000});
  builder.add_host(HostEvent::Kind::Operator, "next", 1, {5000, 1000});
  const Trace trace = builder.finish();
  EXPECT_EQ(trace.host[1].parent, 0);
  EXPECT_EQ(trace.host[1].span.end, 5000);
  EXPECT_EQ(trace.host[2].parent, none);
}

TEST(TraceBuilder, BusyTimeIsAUnionOnEachDevice) {
  TraceBuilder builder("test");
  builder.add_device(DeviceEvent::Kind::Kernel, "c", 9, 0, {0, 7});
  builder.add_device(DeviceEvent::Kind::Kernel, "a", 2, 0, {0, 10});
  builder.add_device(DeviceEvent::Kind::Fill, "b", 2, 1, {5, 10});
  const Trace trace = builder.finish();
  EXPECT_EQ(busy_time(trace, 0), 15);
  EXPECT_EQ(busy_time(trace), 22);
  EXPECT_EQ(kernel_time(trace), 17);
}

TEST(TraceNames, BytesThatAreNotUtf8AreReplaced) { EXPECT_EQ(valid_utf8("é\xC0\xAF\xED\xA0\x80!"), "é�����!"); }

}  // namespace
}  // namespace solbound::testing
