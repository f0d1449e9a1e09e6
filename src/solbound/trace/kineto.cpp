#include "solbound/trace/kineto.h"

#include <algorithm>

#include "solbound/support/text.h"
#include "solbound/trace/names.h"

namespace solbound {
namespace {

/// A tensor's `[2, 3]` or a list's `[[2, 3], [4]]`. Nothing, unless all are whole numbers.
std::vector<Shape> read_recorded_shapes(JsonScanner& json, bool is_list) {
  std::vector<Shape> nested;
  Shape flat;
  bool is_whole = json.peek() == '[';
  const auto read_extent = [&](Shape& shape) {
    const auto extent = json.integer();
    is_whole = is_whole && extent;
    shape.push_back(extent.value_or(0));
  };
  json.elements([&] {
    if (json.peek() != '[') return read_extent(flat);
    nested.emplace_back();
    json.elements([&] { read_extent(nested.back()); });
  });
  if (!is_whole || (!nested.empty() && !flat.empty())) return {};
  return is_list || !nested.empty() ? nested : std::vector<Shape>{flat};
}

bool is_tensor_type(std::string_view type) {
  for (const std::string_view other : {"", "Scalar", "Int", "Bool", "Double", "String", "Device", "None"}) {
    if (type == other) return false;
  }
  return !type.ends_with("List");
}

std::vector<RecordedArgument> read_recorded_arguments(const std::array<std::string, 4>& inputs) {
  std::vector<RecordedArgument> arguments;
  const auto for_each = [&](const std::string& column, auto read) {
    if (!column.starts_with('[')) return;
    JsonScanner json(column);
    std::size_t position = 0;
    json.elements([&] {
      if (position == arguments.size()) arguments.emplace_back();
      read(json, arguments[position++]);
    });
  };
  const auto shapes_of = [&](JsonScanner& json, const RecordedArgument& argument) {
    std::vector<Shape> shapes = read_recorded_shapes(json, argument.type.ends_with("List"));
    // What is no tensor is written like a tensor of no axes.
    if (!is_tensor_type(argument.type) && !argument.type.ends_with("List") && shapes == std::vector<Shape>(1)) {
      shapes.clear();
    }
    return shapes;
  };
  for_each(inputs[0], [](JsonScanner& json, RecordedArgument& each) { each.type = valid_utf8(json.scalar()); });
  for_each(inputs[1], [&](JsonScanner& json, RecordedArgument& each) { each.shapes = shapes_of(json, each); });
  for_each(inputs[2], [&](JsonScanner& json, RecordedArgument& each) { each.strides = shapes_of(json, each); });
  for_each(inputs[3], [](JsonScanner& json, RecordedArgument& each) { each.value = valid_utf8(json.scalar()); });
  for (RecordedArgument& each : arguments) {
    if (!std::ranges::equal(each.shapes, each.strides, {}, &Shape::size, &Shape::size)) each.strides.clear();
  }
  return arguments;
}

/// Older files have annotations among the operators, whose names have a namespace.
bool is_annotation_name(std::string_view name) {
  return name.starts_with("ProfilerStep#") || name.starts_with("Optimizer.") ||
         name.starts_with("enumerate(DataLoader)");
}

}  // namespace

int KinetoReader::arguments_of(const ChromeEvent& event) {
  if (event.inputs[1].empty()) return none;
  key_.clear();
  for (const std::string& column : event.inputs) key_.append(column).push_back('\0');
  const RecordedCollective& collective = event.collective;
  key_.append(collective.name).append(collective.group);
  if (const auto found = argument_ids_.find(key_); found != argument_ids_.end()) return found->second;
  int arguments = none;
  try {
    arguments = builder_.add_arguments(read_recorded_arguments(event.inputs));
    if (!collective.name.empty()) builder_.describe_collective(arguments, collective);
  } catch (const BrokenJson&) {  // NOLINT(bugprone-empty-catch): the operator is then one without shapes
  }
  return argument_ids_[key_] = arguments;
}

bool KinetoReader::add(const ChromeEvent& event) {
  if (event.phase != "X") return false;
  const std::string_view category = event.category;
  const std::string_view name = event.name;
  const auto on_host = [&](HostEvent::Kind kind, std::string_view title, int arguments = none) {
    builder_.add_host(kind, title, event.thread_key(), event.time(), {}, arguments);
  };
  const auto on_device = [&](DeviceEvent::Kind kind) {
    builder_.add_device(kind, name, event.device.value_or(0), event.stream.value_or(event.thread_key()), event.time(),
                        {.correlation = event.correlation,
                         .bytes = event.bytes,
                         .is_from_graph = event.is_from_graph,
                         .node = event.node});
  };
  constexpr std::string_view module_prefix = "nn.Module: ";
  if (category == "cpu_op" || category == "Operator") {
    if (is_annotation_name(name)) {
      on_host(HostEvent::Kind::Annotation, name);
    } else {
      has_operators_ = true;
      on_host(HostEvent::Kind::Operator, name, arguments_of(event));
    }
  } else if (category == "python_function" && name.starts_with(module_prefix)) {
    on_host(HostEvent::Kind::Module, name.substr(module_prefix.size()));
  } else if (category == "python_function") {
    on_host(HostEvent::Kind::Function, name);
  } else if (category == "user_annotation") {
    on_host(HostEvent::Kind::Annotation, name,
            name.starts_with("nccl:") || name.starts_with("gloo:") ? arguments_of(event) : none);
  } else if (category.ends_with("_runtime") || category.ends_with("_driver") || category == "Runtime") {
    if (category != "Runtime" && !category.starts_with("cuda")) other_accelerator_ = category;
    has_launches_ = has_launches_ || name.find("Launch") != std::string_view::npos;
    builder_.add_host(HostEvent::Kind::Runtime, name, event.thread_key(), event.time(), event.correlation, none,
                      event.kernel);
  } else if (category == "kernel" || category == "Kernel") {
    has_kernels_ = true;
    on_device(DeviceEvent::Kind::Kernel);
  } else if (category == "gpu_memcpy" || category == "Memcpy") {
    on_device(copy_kind(name));
  } else if (category == "gpu_memset" || category == "Memset") {
    on_device(DeviceEvent::Kind::Fill);
  } else {
    has_counters_ = has_counters_ || category == "cuda_profiler_range";
    if (event.correlation && event.stream && !category.starts_with("cuda")) other_accelerator_ = category;
    return false;
  }
  return true;
}

void KinetoReader::read_rank(JsonScanner& json) {
  std::optional<Int> rank;
  Int world_size = 0;
  json.members([&](std::string_view key) {
    if (key == "rank") {
      rank = json.count();
    } else if (key == "world_size") {
      world_size = json.count();
    } else {
      json.skip();
    }
  });
  builder_.set_rank(rank, world_size);
}

void KinetoReader::finish() {
  if (!has_kernels_ && !other_accelerator_.empty()) {
    std::string kind =
        valid_utf8(other_accelerator_.substr(0, std::min<std::size_t>(other_accelerator_.find('_'), 40)));
    for (char& letter : kind) letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
    fail("it ran on an accelerator ({}) whose kernels solbound cannot read, and the host's times are not theirs", kind);
  }
  if (has_counters_ && !has_kernels_) {
    builder_.warn("The file holds hardware counters in place of kernel times. Record without profiler_metrics.");
  } else if (has_launches_ && !has_kernels_) {
    builder_.warn("Kernels were launched, but the file holds none of their times.");
  }
  if (has_operators_ && argument_ids_.empty()) {
    builder_.warn("The operators have no shapes, so none has a bound. Record with record_shapes=True.");
  } else if (has_kernels_ && !has_operators_) {
    builder_.warn(std::string(no_operators_warning));
  }
}

void KinetoReader::read_devices(JsonScanner& json) {
  Int position = 0;
  json.elements([&] {
    TracedDevice device;
    Int number = position++;
    json.members([&](std::string_view key) {
      if (key == "id") {
        number = json.integer().value_or(number);
      } else if (key == "name") {
        device.name = json.scalar();
      } else if (key == "numSms") {
        device.cores = json.count();
      } else if (key == "computeMajor") {
        device.major = json.count();
      } else if (key == "computeMinor") {
        device.minor = json.count();
      } else if (key == "totalGlobalMem") {
        device.memory_bytes = static_cast<double>(std::max<Int>(json.integer().value_or(0), 0));
      } else {
        json.skip();
      }
    });
    builder_.describe_device(number, std::move(device));
  });
}

}  // namespace solbound
