#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "solbound/trace/builder.h"
#include "solbound/trace/scanner.h"

namespace solbound {

/// Reads what rocprofv3 writes of one process. Records refer to tables that may come later, so they wait for `finish`.
class RocprofReader {
 public:
  explicit RocprofReader(TraceBuilder& builder) : builder_(builder) {}

  void read(JsonScanner& json);
  /// Adds the whole records that were read, and starts afresh for the next process.
  void finish();

 private:
  enum class Table : std::uint8_t { Dispatch, Copy, Call, Marker };
  struct Record {
    Table table = Table::Dispatch;
    Int kind = 0, operation = 0, thread = 0, correlation = 0, start = -1, end = -1;
    Int agent = 0, source_agent = 0, queue = 0, kernel = 0, bytes = 0;

    bool is_timed() const { return start >= 0 && end >= start; }
  };
  struct Process {
    std::vector<Record> records;
    std::set<Int> gpus;
    std::map<Int, std::string> kernel_names, marker_names;
    /// By kind, then by operation.
    std::vector<std::vector<std::string>> operation_names;
  };

  void read_agent(JsonScanner& json);
  void read_strings(JsonScanner& json);
  void read_records(JsonScanner& json, std::string_view table);
  void add(const Record& record);

  TraceBuilder& builder_;
  Process process_;
  Int processes_ = 0;
};

}  // namespace solbound
