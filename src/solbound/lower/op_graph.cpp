#include "solbound/lower/op_graph.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "solbound/ir/syntax.h"
#include "solbound/support/text.h"

namespace solbound {
namespace {

using Json = nlohmann::json;

constexpr int max_list_depth = 4;

int checked_position(const Json& value, std::size_t count, const char* what) {
  const Int position = value.get<Int>();
  if (position < 0 || position >= static_cast<Int>(count))
    fail("the op graph refers to {} {}, but has {}", what, position, count);
  return static_cast<int>(position);
}

class Reader {
 public:
  /// Rows are converted and dropped as they are parsed, so a large graph is never held as a JSON tree.
  OpGraph read(std::string_view json_text) {
    std::string table;
    const auto take_rows = [&](int depth, Json::parse_event_t event, const Json& parsed) {
      using enum Json::parse_event_t;
      if (depth == 1 && event == key) table = parsed;
      if (depth != 2 || (event != value && event != object_end && event != array_end)) return true;
      add_row(table, parsed);
      return false;
    };
    const Json rest = Json::parse(json_text, take_rows);
    if (rest.at("version") != OpGraph::format_version)
      fail("this solbound reads op graphs of version {}", OpGraph::format_version);
    return std::move(graph_);
  }

 private:
  void add_row(std::string_view table, const Json& row) {
    if (table == "nodes") {
      graph_.nodes.push_back(node(row));
    } else if (table == "storages") {
      graph_.storages.push_back(checked_position(row, graph_.layouts.size(), "layout"));
    } else if (table == "externals") {
      const auto role = syntax::find<Role>(syntax::roles, row.at("role").get<std::string>());
      if (!role || *role > Role::State) fail("an external tensor's role is input, weight or state");
      graph_.externals.push_back({storage(row.at("storage")), *role, row.at("name")});
    } else if (table == "layouts") {
      graph_.layouts.push_back(layout(row));
    } else if (table == "signatures") {
      graph_.signatures.push_back(signature(row));
    } else if (table == "kernels") {
      const KernelKind kind = row.value("constant", false) ? KernelKind::Constant : KernelKind::Plain;
      const auto phase = syntax::find<Phase>(syntax::phases, row.value("phase", "forward"));
      if (!phase) fail("a kernel's phase is forward, backward or optimizer");
      const Site site{row.value("module", ""), row.value("source", ""), *phase};
      graph_.kernels.push_back({row.at("name"), kind, std::make_shared<const Site>(site), loop(row, "loop")});
    } else if (table == "loops") {
      if (row.at("steps").get<Int>() < 1) fail("a loop has at least one step");
      graph_.loops.push_back({row.at("steps").get<Int>(), loop(row, "parent")});
    } else if (table == "slices") {
      graph_.slices.push_back(slice(row));
    } else if (table == "results") {
      graph_.results.push_back({storage(row.at(0)), checked_position(row.at(1), graph_.layouts.size(), "layout")});
    } else {
      fail("an op graph has no table '{}'", table);
    }
  }

  int storage(const Json& value) const { return checked_position(value, graph_.storages.size(), "storage"); }

  int loop(const Json& row, const char* key) const {
    return row.contains(key) && !row[key].is_null() ? checked_position(row[key], graph_.loops.size(), "loop") : none;
  }

  OpGraph::Slice slice(const Json& json) {
    const OpGraph::Slice read{storage(json.at("storage")), storage(json.at("whole")),
                              checked_position(json.at("layout"), graph_.layouts.size(), "layout"),
                              checked_position(json.at("loop"), graph_.loops.size(), "loop"), json.at("written")};
    const Shape& own = graph_.layouts[graph_.storages[read.storage]].shape;
    const Shape& shape = graph_.layouts[read.layout].shape;
    if (shape != own && shape != join({graph_.loops[read.loop].extent.constant()}, own))
      fail("a storage of shape {} is no slice of {}", shape_text(own), shape_text(shape));
    sliced_.insert(read.whole);
    if (sliced_.contains(read.storage)) fail("a slice must be stated before the slices of it");
    return read;
  }

  static OpGraph::Layout layout(const Json& json) {
    const std::string type = json.at("dtype");
    const std::optional<DType> dtype = find_dtype(type);
    if (!dtype) fail("'{}' is not an element type", type);
    const Shape shape = json.at("shape");
    OpGraph::Layout read{*dtype, shape, json.value("strides", dense_strides(shape)), json.value("offset", Int{0}),
                         json.value("complex", false)};
    if (length(shape) > max_rank) fail("a tensor has {} axes; the limit is {}", shape.size(), max_rank);
    if (read.strides.size() != shape.size() || std::ranges::any_of(shape, [](Int extent) { return extent < 0; })) {
      fail("the layout with shape {} and strides {} is not valid", shape_text(shape), shape_text(read.strides));
    }
    return read;
  }

  OpGraph::Operand operand(const Json& json, int& slots) const {
    const OpGraph::Operand read{checked_position(json.at("slot"), graph_.storages.size(), "slot"),
                                checked_position(json.at("layout"), graph_.layouts.size(), "layout")};
    slots = std::max(slots, read.slot + 1);
    return read;
  }

  OpGraph::Argument argument(const Json& json, int& slots, int depth) const {
    if (json.is_null()) return {};
    if (json.is_boolean()) return {json.get<bool>()};
    if (json.is_number_integer()) return {json.get<Int>()};
    if (json.is_number()) return {json.get<double>()};
    if (json.is_string()) return {json.get<std::string>()};
    // JSON has no number for an infinity or a NaN.
    if (json.contains("float")) return {std::strtod(json["float"].get<std::string>().c_str(), nullptr)};
    if (json.is_object()) return {operand(json, slots)};
    if (depth == max_list_depth) fail("an argument's lists nest more than {} deep", max_list_depth);
    std::vector<OpGraph::Argument> items;
    for (const Json& item : json) items.push_back(argument(item, slots, depth + 1));
    return {std::move(items)};
  }

  OpGraph::Signature signature(const Json& json) const {
    OpGraph::Signature read{json.at("op")};
    for (const auto& [name, value] : json.at("args").items()) read.arguments[name] = argument(value, read.slots, 0);
    for (const Json& output : json.at("outputs"))
      read.outputs.push_back(output.is_null() ? std::nullopt : std::optional(operand(output, read.slots)));
    return read;
  }

  OpGraph::Node node(const Json& json) const {
    OpGraph::Node read{checked_position(json.at(0), graph_.signatures.size(), "signature"),
                       checked_position(json.at(1), graph_.kernels.size(), "kernel"),
                       json.at(2) != 0 || graph_.nodes.empty()};
    const OpGraph::Signature& used = graph_.signatures[read.signature];
    if (length(json) != 3 + used.slots) fail("a node of '{}' needs {} storages", used.op, used.slots);
    read.storages.reserve(used.slots);
    for (int slot = 0; slot < used.slots; ++slot) read.storages.push_back(storage(json[3 + slot]));
    return read;
  }

  OpGraph graph_;
  std::set<int> sliced_;
};

}  // namespace

OpGraph read_op_graph(std::string_view json_text) {
  try {
    return Reader().read(json_text);
  } catch (const Json::exception& error) {
    fail("the op graph is malformed: {}", error.what());
  }
}

}  // namespace solbound
