#include "solbound/trace/rocprof.h"

#include "solbound/support/text.h"

namespace solbound {
namespace {

constexpr Int gpu_agent_type = 2;
/// Each process counts its correlations from one, and none gets this far.
constexpr int correlation_bits = 40;

/// The number in `{"handle": 7}`.
Int wrapped_number(JsonScanner& json, std::string_view wanted = "handle") {
  Int number = 0;
  json.members([&](std::string_view key) {
    if (key != wanted) return json.skip();
    number = json.integer().value_or(0);
  });
  return number;
}

void read_names_by_id(JsonScanner& json, std::string_view id_key, std::string_view name_key,
                      std::map<Int, std::string>& names) {
  json.elements([&] {
    Int id = 0;
    std::string name;
    json.members([&](std::string_view key) {
      if (key == id_key) {
        id = json.integer().value_or(0);
      } else if (key == name_key) {
        name = json.scalar();
      } else {
        json.skip();
      }
    });
    if (!name.empty()) names[id] = std::move(name);
  });
}

const std::string& name_by_id(std::map<Int, std::string>& names, Int id, std::string_view unknown) {
  std::string& name = names[id];
  if (name.empty()) name = text("{} {}", unknown, id);
  return name;
}

}  // namespace

void RocprofReader::read_agent(JsonScanner& json) {
  TracedDevice device;
  Int id = 0;
  Int type = 0;
  json.members([&](std::string_view key) {
    if (key == "id") {
      id = wrapped_number(json);
    } else if (key == "type") {
      type = json.count();
    } else if (key == "product_name") {
      device.name = json.scalar();
    } else if (key == "cu_count") {
      device.cores = json.count();
    } else if (key == "gfx_target_version") {
      const int version = json.count();
      device.major = version / 10000;
      device.minor = version / 100 % 100;
    } else if (key == "mem_banks") {
      json.elements([&] { device.memory_bytes += static_cast<double>(wrapped_number(json, "size_in_bytes")); });
    } else {
      json.skip();
    }
  });
  if (type != gpu_agent_type) return;
  process_.gpus.insert(id);
  builder_.describe_device(id, std::move(device));
}

void RocprofReader::read_strings(JsonScanner& json) {
  json.members([&](std::string_view table) {
    if (table == "marker_api") return read_names_by_id(json, "key", "value", process_.marker_names);
    if (table != "buffer_records") return json.skip();
    json.elements([&] {
      std::vector<std::string>& names = process_.operation_names.emplace_back();
      json.members([&](std::string_view key) {
        if (key != "operations") return json.skip();
        json.elements([&] { names.emplace_back(json.scalar()); });
      });
    });
  });
}

void RocprofReader::read_records(JsonScanner& json, std::string_view table) {
  static const std::map<std::string_view, Table> tables{{"kernel_dispatch", Table::Dispatch},
                                                        {"memory_copy", Table::Copy},
                                                        {"hip_api", Table::Call},
                                                        {"marker_api", Table::Marker}};
  static const std::map<std::string_view, Int Record::*> numbers{
      {"kind", &Record::kind},       {"operation", &Record::operation},   {"thread_id", &Record::thread},
      {"bytes", &Record::bytes},     {"start_timestamp", &Record::start}, {"end_timestamp", &Record::end},
      {"kernel_id", &Record::kernel}};
  static const std::map<std::string_view, Int Record::*> handles{{"agent_id", &Record::agent},
                                                                 {"dst_agent_id", &Record::agent},
                                                                 {"src_agent_id", &Record::source_agent},
                                                                 {"queue_id", &Record::queue}};
  const auto known = tables.find(table);
  if (known == tables.end()) return json.skip();
  json.elements([&] {
    Record record{known->second};
    const auto read_field = [&](std::string_view key) {
      if (const auto number = numbers.find(key); number != numbers.end()) {
        record.*number->second = json.integer().value_or(-1);
      } else if (const auto handle = handles.find(key); handle != handles.end()) {
        record.*handle->second = wrapped_number(json);
      } else if (key == "correlation_id") {
        record.correlation = wrapped_number(json, "internal");
      } else {
        json.skip();
      }
    };
    json.members([&](std::string_view key) { key == "dispatch_info" ? json.members(read_field) : read_field(key); });
    // One with no time is only counted, so it need not wait.
    record.is_timed() ? process_.records.push_back(record) : add(record);
  });
}

void RocprofReader::read(JsonScanner& json) {
  json.members([&](std::string_view key) {
    if (key == "agents") return json.elements([&] { read_agent(json); });
    if (key == "strings") return read_strings(json);
    if (key == "kernel_symbols")
      return read_names_by_id(json, "kernel_id", "formatted_kernel_name", process_.kernel_names);
    if (key == "buffer_records") return json.members([&](std::string_view table) { read_records(json, table); });
    json.skip();
  });
}

void RocprofReader::add(const Record& record) {
  const RecordedTime time{record.start, record.is_timed() ? static_cast<double>(record.end - record.start) : -1};
  const Int correlation = processes_ << correlation_bits | record.correlation;
  const auto& names = process_.operation_names;
  const bool is_named = record.kind >= 0 && record.kind < std::ssize(names) && record.operation >= 0 &&
                        record.operation < std::ssize(names[record.kind]);
  const auto operation = is_named ? std::string_view(names[record.kind][record.operation]) : "unknown";
  switch (record.table) {
    case Table::Dispatch:
      return builder_.add_device(DeviceEvent::Kind::Kernel, name_by_id(process_.kernel_names, record.kernel, "kernel"),
                                 record.agent, record.queue, time, {correlation});
    case Table::Copy: {
      const bool is_to_gpu = process_.gpus.contains(record.agent);
      const bool is_from_gpu = process_.gpus.contains(record.source_agent);
      if (!is_to_gpu && !is_from_gpu) return builder_.count_other();
      const bool is_between = is_to_gpu && is_from_gpu && record.agent != record.source_agent;
      // Copies run on engines of their own, not in a queue.
      return builder_.add_device(is_between ? DeviceEvent::Kind::CopyBetween : copy_kind(operation), operation,
                                 is_from_gpu ? record.source_agent : record.agent, none, time,
                                 {correlation, static_cast<double>(record.bytes)});
    }
    case Table::Call:
      return builder_.add_host(HostEvent::Kind::Runtime, operation, record.thread, time, correlation);
    case Table::Marker:
      return builder_.add_host(HostEvent::Kind::Annotation,
                               name_by_id(process_.marker_names, record.correlation, "marker"), record.thread, time);
  }
}

void RocprofReader::finish() {
  for (const Record& record : process_.records) add(record);
  process_ = {};
  ++processes_;
}

}  // namespace solbound
