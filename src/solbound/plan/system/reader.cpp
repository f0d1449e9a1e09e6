#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "solbound/parallel/layout.h"
#include "solbound/plan/system/spec.h"
#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {
namespace {

using Json = nlohmann::ordered_json;
using Names = std::vector<std::string>;
constexpr int most_stages = 64;

int position_of(const std::string& name, const Names& known, const std::string& what) {
  const auto found = std::ranges::find(known, name);
  if (found != known.end()) return static_cast<int>(found - known.begin());
  const std::string hint = suggestion(name, known);
  const std::string listed = known.empty() ? "; the file declares none" : "; the choices are " + joined(known);
  fail("unknown {} '{}'{}", what, name, hint.empty() ? listed : hint);
}

/// One table of the file. Its errors name the key.
class Section {
 public:
  Section(const Json& table, std::string path) : table_(&table), path_(std::move(path)) {
    if (!table.is_object()) fail("{} must be a table, as in [stages.camera] or [power]", path_);
  }

  bool has(const std::string& key) const { return table_->contains(key); }
  bool has_table(const std::string& key) const { return has(key) && table_->at(key).is_object(); }
  Names keys() const {
    Names all;
    for (const auto& item : table_->items()) all.push_back(item.key());
    return all;
  }
  Section operator[](const std::string& key) const {
    static const Json empty = Json::object();
    return {has(key) ? table_->at(key) : empty, place(key)};
  }
  Section allow(const Names& known, const std::string& what = "key") const {
    for (const std::string& key : keys()) naming(key, [&] { return position_of(key, known, what); });
    return *this;
  }
  [[noreturn]] void refuse(const std::string& why) const { fail("{}: {}", path_, why); }
  void need(const std::string& key, std::string_view example) const {
    if (!has(key)) fail("{} is missing; give it like {}", place(key), example);
  }

  std::string word(const std::string& key) const {
    const Json& value = table_->at(key);
    if (!value.is_string() && !value.is_number()) fail("{} must be text in quotes", place(key));
    return value.is_string() ? value.get<std::string>() : value.dump();
  }
  int choice(const std::string& key, const Names& known, const std::string& what, int otherwise = -1) const {
    if (!has(key)) return otherwise;
    const std::string name = word(key);
    return naming(key, [&] { return position_of(name, known, what); });
  }
  /// One name or a list of them.
  std::vector<int> choices(const std::string& key, const Names& known, const std::string& what) const {
    std::vector<int> chosen;
    if (!has(key)) return chosen;
    for (const Json& each : table_->at(key).is_array() ? table_->at(key) : Json::array({table_->at(key)})) {
      if (!each.is_string()) fail("{} must be a name in quotes, or a list of them", place(key));
      const int position = naming(key, [&] { return position_of(each.get<std::string>(), known, what); });
      if (std::ranges::count(chosen, position) == 0) chosen.push_back(position);
    }
    return chosen;
  }
  double figure(const std::string& key, Dimension dimension, double otherwise = 0) const {
    if (!has(key)) return otherwise;
    if (dimension == Dimension::Power && table_->at(key).is_number())
      fail("{} needs a unit, as in \"15 W\"", place(key));
    const std::string written = word(key);
    const bool may_be_zero = key == "output" || key == "static" || key == "base";
    if (may_be_zero && (written == "0" || written == "0 B" || written == "0 W")) return 0;
    return in_range(key, naming(key, [&] { return parse_figure(written, dimension); }));
  }
  double time(const std::string& key, double otherwise = 0) const {
    if (!has(key)) return otherwise;
    if (key == "rate" && table_->at(key).is_number()) fail("{} needs a unit, as in \"30 Hz\"", place(key));
    const std::string written = word(key);
    return in_range(key, naming(key, [&] { return parse_duration(written); }));
  }
  double operations(const std::string& key) const {
    const std::string written = word(key);
    try {
      return in_range(key, parse_figure(written + "/s", Dimension::Rate));
    } catch (const InputError&) {
      fail("{}: '{}' needs a number and a unit, as in \"2 GFLOP\", \"2 GOP\" or \"1 GMAC\"", place(key), written);
    }
  }
  /// A number in degrees Celsius, or in those for each `per`.
  double degrees(const std::string& key, const std::string& per) const {
    const std::string example = per.empty() ? "\"85 C\"" : "\"1.5 C/W\"";
    need(key, example);
    std::string written = word(key);
    std::erase(written, ' ');
    double number = 0;
    const auto [end, error] = std::from_chars(written.data(), written.data() + written.size(), number);
    const bool fits = end == "C" + per || end == "\u00b0C" + per || (!per.empty() && end == "K" + per);
    if (error != std::errc() || !fits || !std::isfinite(number))
      fail("{}: '{}' needs a number and a unit, as in {}", place(key), word(key), example);
    return number;
  }

 private:
  std::string place(const std::string& key) const { return path_.empty() ? key : path_ + "." + key; }
  /// Keeps every product and quotient of figures finite.
  double in_range(const std::string& key, double value) const {
    if (value < 1e-15 || value > 1e30) fail("{}: '{}' is out of range", place(key), word(key));
    return value;
  }
  template <class Read>
  std::invoke_result_t<Read> naming(const std::string& key, Read read) const {
    try {
      return read();
    } catch (const InputError& error) {
      fail("{}: {}", place(key), error.what());
    }
  }

  const Json* table_;
  std::string path_;
};

class SystemReader {
 public:
  SystemReader(const Json& file, const Names& settings) : file_(file, ""), settings_(settings) {}

  SystemSpec read() {
    if (file_.has("version") && file_.word("version") != text("{}", system_format_version))
      fail("version must be the number {}; upgrade solbound to read a later one", system_format_version);
    file_.allow(
        {"version", "name", "buffering", "clocks", "memories", "processors", "links", "power", "stages", "chains"});
    spec_.name = file_.has("name") ? file_.word("name") : "system";
    spec_.is_double_buffered = file_.choice("buffering", {"double", "single"}, "buffering", 0) == 0;
    spec_.has_locked_clocks = file_.choice("clocks", {"free", "locked"}, "kind of clocks", 0) == 1;
    memories_ = file_["memories"].keys();
    processors_ = file_["processors"].keys();
    links_ = file_["links"].keys();
    for (const std::string& name : memories_) {
      file_["memories"][name].allow({"bandwidth"}).need("bandwidth", "\"204.8 GB/s\"");
      spec_.memories.push_back({name, file_["memories"][name].figure("bandwidth", Dimension::Bandwidth)});
    }
    for (const std::string& name : processors_) read_processor(name, file_["processors"][name]);
    for (const std::string& name : links_) read_link(name, file_["links"][name]);
    read_power(file_["power"]);
    const Names written = file_["stages"].keys();
    if (written.empty()) fail("there are no stages; add one as [stages.NAME]");
    if (length(written) > most_stages) fail("there are {} stages, and the limit is {}", written.size(), most_stages);
    for (const std::string& name : written) visit(name, written, {});
    for (const std::string& name : file_["chains"].keys()) read_chain(name, file_["chains"][name]);
    if (spec_.chains.empty()) add_whole_chains();
    return spec_;
  }

 private:
  void read_processor(const std::string& name, const Section& table) {
    table.allow({"device", "devices", "memory", "scheduling", "power"}).need("device", "\"jetson-agx-orin\"");
    if (std::ranges::count(memories_, name) > 0) table.refuse("a memory has the same name; rename one");
    SystemProcessor made{name, {}, table.choice("memory", memories_, "memory")};
    const double devices = table.figure("devices", Dimension::Count, 1);
    if (devices != std::floor(devices) || devices > most_devices_in_layout)
      table.refuse(text("devices must be a whole number from 1 to {}", most_devices_in_layout));
    made.devices = static_cast<Int>(devices);
    if (made.devices > 1 && made.memory >= 0)
      table.refuse("several devices each have their own memory; leave out memory");
    if (made.memory < 0) {
      made.memory = length(spec_.memories);
      spec_.memories.push_back({name + " memory"});
    }
    const Names kinds(scheduling_names.begin(), scheduling_names.end());
    made.scheduling = static_cast<Scheduling>(table.choice("scheduling", kinds, "scheduling", 0));
    made.states_scheduling = table.has("scheduling");
    const Section power = table["power"];
    made.static_watts = power.allow({"static", "dynamic", "exponent"}).figure("static", Dimension::Power);
    made.dynamic_watts = power.figure("dynamic", Dimension::Power);
    made.exponent = power.figure("exponent", Dimension::Count, made.exponent);
    if (made.exponent < 1 || made.exponent > 5) power.refuse("exponent must be from 1 to 5");
    spec_.processors.push_back(std::move(made));
  }

  void read_link(const std::string& name, const Section& table) {
    table.allow({"bandwidth", "latency", "between"}).need("bandwidth", "\"10 Gbit/s\"");
    SystemLink made{name, table.figure("bandwidth", Dimension::Bandwidth), table.time("latency")};
    const std::vector<int> ends = table.choices("between", join(memories_, processors_), "memory or processor");
    if (table.has("between")) {
      if (ends.size() != 2) table.refuse("between takes two memories or processors");
      for (const int side : {0, 1}) {
        const int processor = ends[side] - length(memories_);
        made.ends[side] = processor < 0 ? ends[side] : spec_.processors[processor].memory;
      }
      if (made.ends[0] == made.ends[1]) table.refuse("its two ends share a memory, so nothing would cross it");
      for (const SystemLink& other : spec_.links) {
        if (std::ranges::is_permutation(other.ends, made.ends))
          table.refuse(
              text("'{}' joins the same memories; give one link with the sum of their bandwidths", other.name));
      }
    }
    spec_.links.push_back(std::move(made));
  }

  void read_power(const Section& table) {
    SystemPower& power = spec_.power;
    power.base_watts = table.allow({"budget", "base", "thermal"}).figure("base", Dimension::Power);
    power.budget_watts = table.figure("budget", Dimension::Power, never);
    if (table.has("thermal")) {
      const Section thermal = table["thermal"];
      const double resistance = thermal.allow({"resistance", "ambient", "limit"}).degrees("resistance", "/W");
      const double rise = thermal.degrees("limit", "") - thermal.degrees("ambient", "");
      if (resistance <= 0 || rise <= 0) thermal.refuse("resistance must be above zero, and limit above ambient");
      power.thermal_watts = rise / resistance;
    }
    if (const double most = std::min(power.budget_watts, power.thermal_watts); most <= spec_.idle_watts()) {
      table.refuse(text("base and static power come to {:.4g} W and the {} allows {:.4g} W, so nothing can run",
                        spec_.idle_watts(), most == power.budget_watts ? "budget" : "thermal limit", most));
    }
  }

  /// Reads a stage after those that it needs.
  void visit(const std::string& name, const Names& written, Names path) {
    if (std::ranges::count(stages_, name) > 0) return;
    const auto repeat = std::ranges::find(path, name);
    if (repeat != path.end()) {
      fail("the stages form a cycle: {} after {}. Leave out the dependency that feeds the next run",
           joined({repeat, path.end()}, " after "), name);
    }
    path.push_back(name);
    const Section table = file_["stages"][name];
    for (const int each : table.choices("after", written, "stage")) visit(written[each], written, path);
    read_stage(name, table);
    stages_.push_back(name);
  }

  void check_keys(const Section& table) const {
    const Names common{"after", "rate", "deadline", "in_flight", "output", "samples"};
    const std::vector<std::pair<std::string, Names>> kinds{{"model", join({"model", "on", "fp32"}, settings_)},
                                                           {"link", {"link", "bytes", "time", "memory"}},
                                                           {"work", {"work", "on", "bytes", "time", "dtype", "fp32"}},
                                                           {"time", {"time", "on", "bytes"}},
                                                           {"bytes", {"bytes", "on"}}};
    Names all = common;
    for (const auto& [kind, keys] : kinds) {
      for (const std::string& key : keys) {
        if (std::ranges::count(all, key) == 0) all.push_back(key);
      }
    }
    table.allow(all);
    const auto kind = std::ranges::find_if(kinds, [&](const auto& each) { return table.has(each.first); });
    if (kind == kinds.end()) table.refuse("say what it does, with model, work, bytes, time or link");
    for (const std::string& key : table.keys()) {
      if (std::ranges::count(common, key) + std::ranges::count(kind->second, key) == 0)
        table.refuse(text("{} does not go with {}", key, kind->first));
    }
  }

  void read_stage(const std::string& name, const Section& table) {
    check_keys(table);
    SystemStage made{name, table.choices("after", stages_, "stage"), length(stages_), table.time("rate")};
    if (made.after.empty()) table.need("rate", "\"30 Hz\", or name the stages that it comes `after`");
    if (!table.has("rate")) {
      const int slowest = std::ranges::max(made.after, {}, [&](int each) { return spec_.stages[each].period; });
      made.clock = spec_.stages[slowest].clock;
      made.period = spec_.stages[slowest].period;
    }
    made.deadline = table.time("deadline", never);
    made.in_flight = table.figure("in_flight", Dimension::Count, never);
    if (made.in_flight != std::floor(made.in_flight)) table.refuse("in_flight must be a whole number of items");
    made.link = table.choice("link", links_, "link");
    made.memory = table.choice("memory", memories_, "memory");
    made.bytes = table.figure("bytes", Dimension::Size);
    if (made.link >= 0) table.need("bytes", "\"6.2 MB\"");
    if (table.has("output") || made.link >= 0) made.output_bytes = table.figure("output", Dimension::Size, made.bytes);
    if (table.has("work")) {
      using enum DType;
      made.operations = table.operations("work");
      const int type = table.choice("dtype", {"int4", "fp4", "int8", "fp8", "fp16", "bf16", "fp32", "fp64"}, "type");
      if (type >= 0) made.dtype = std::array{I4, F4, I8, F8E4M3, F16, BF16, F32, F64}[type];
    }
    const Names policies(fp32_policy_names.begin(), fp32_policy_names.end());
    made.policy = static_cast<Fp32Policy>(table.choice("fp32", policies, "policy", 0));
    made.options = read_options(table);
    spec_.stages.push_back(std::move(made));
  }

  std::vector<StageOption> read_options(const Section& table) const {
    std::vector<int> allowed = table.choices("on", processors_, "processor");
    if (table.has_table("time")) {
      if (table.has("on") || table.has("link")) table.refuse("a time for each processor does not go with on or link");
      for (const std::string& each : table["time"].allow(processors_, "processor").keys())
        allowed.push_back(position_of(each, processors_, "processor"));
    }
    if (allowed.empty()) {
      const bool is_delay = table.has("time") && !table.has("work") && !table.has("bytes");
      if (table.has("on") || table.has_table("time") || !(is_delay || table.has("link")))
        table.refuse("name the processors that it may run on, as in on = [\"gpu\"]");
      allowed = {-1};
    }
    std::vector<StageOption> options;
    for (const int each : allowed) {
      const double time = table.has_table("time") ? table["time"].time(processors_[each]) : table.time("time");
      options.push_back({each, time, {time}, {time}});
    }
    return options;
  }

  std::vector<bool> between(int from, int to) const {
    std::vector<bool> later(stages_.size());
    std::vector<bool> members(stages_.size());
    for (int k = from; k <= to; ++k)
      later[k] = k == from || std::ranges::any_of(spec_.stages[k].after, [&](int each) -> bool { return later[each]; });
    members[to] = later[to];
    for (int k = to; k > from; --k) {
      for (const int each : spec_.stages[k].after) members[each] = members[each] || (members[k] && later[each]);
    }
    return members;
  }

  void read_chain(const std::string& name, const Section& table) {
    table.allow({"from", "to", "deadline", "samples"});
    for (const char* key : {"from", "to"}) table.need(key, text("\"{}\"", stages_.front()));
    const int from = table.choice("from", stages_, "stage");
    const int to = table.choice("to", stages_, "stage");
    spec_.chains.push_back({name, from, to, table.time("deadline", never), between(from, to)});
    if (!spec_.chains.back().members[to])
      table.refuse(text("'{}' does not come after '{}'", stages_[to], stages_[from]));
  }

  void add_whole_chains() {
    for (int to = 0; to < length(stages_); ++to) {
      const auto needs_it = [&](const SystemStage& each) { return std::ranges::count(each.after, to) > 0; };
      if (std::ranges::any_of(spec_.stages, needs_it)) continue;
      for (int from = 0; from < to; ++from) {
        if (spec_.stages[from].after.empty() && between(from, to)[to])
          spec_.chains.push_back({text("{} to {}", stages_[from], stages_[to]), from, to, never, between(from, to)});
      }
    }
  }

  Section file_;
  const Names& settings_;
  Names memories_, processors_, links_, stages_;
  SystemSpec spec_;
};

}  // namespace

SystemSpec read_system(std::string_view json_text, const std::vector<std::string>& settings) {
  const Json file = Json::parse(json_text, nullptr, false);
  if (!file.is_object()) fail("a figure is not a finite number, or the description is not JSON");
  return SystemReader(file, settings).read();
}

}  // namespace solbound
