#include "solbound/einsum/parts.h"

#include <algorithm>
#include <unordered_map>

namespace solbound {
namespace {

/// Past this many versions, a read is put down to the oldest one reached.
constexpr int version_limit = 64;

struct Crossed {
  Region region = nullptr;
  Bytes bytes;
};

class Boundaries {
 public:
  explicit Boundaries(const Pass& pass) : pass_(pass), program_(*pass.lifted().program), graph_(pass.graph()) {
    for (const Kernel& kernel : program_.kernels)
      parts_.kernels.push_back({"", kernel.site ? module(kernel.site->module) : none});
    for (TensorId id = 0; id < length(program_.tensors); ++id) {
      if (pass.usage()[id].escapes) leaves_kernel_[graph_.original[id]] = true;
    }
  }

  Parts run() {
    for (const Einsum& einsum : graph_.einsums) {
      const int kernel = program_.statements[einsum.statement].kernel;
      if (program_.kernels[kernel].kind == KernelKind::Constant) continue;
      for (Part* part : enclosing(kernel, entering_)) einsum.add_to(part->fused.work);
      einsum.add_to(phase(kernel)->fused.work);
      for (const int slot : einsum.form->operands()) read(kernel, einsum.tensors[slot], einsum.effect->reads[slot]);
    }
    for (const auto& [tensor, region] : graph_.kept)
      cross(pass_.usage()[tensor].last_writer, none, graph_.original[tensor], region);
    return std::move(parts_);
  }

 private:
  int module(const std::string& path) {
    if (path.empty()) return none;
    if (const auto found = modules_.find(path); found != modules_.end()) return found->second;
    const std::size_t dot = path.rfind('.');
    const int parent = dot == std::string::npos ? none : module(path.substr(0, dot));
    parts_.modules.push_back({path, parent});
    return modules_[path] = length(parts_.modules) - 1;
  }

  /// A kernel, then its modules from the inside out.
  std::vector<Part*>& enclosing(int kernel, std::vector<Part*>& chain) {
    chain.clear();
    if (kernel == none) return chain;
    chain.push_back(&parts_.kernels[kernel]);
    while (chain.back()->parent != none) chain.push_back(&parts_.modules[chain.back()->parent]);
    return chain;
  }

  Part* phase(int kernel) {
    return kernel == none ? nullptr : &parts_.phases[static_cast<std::size_t>(program_.kernels[kernel].phase())];
  }

  /// Whether a backward kernel makes for itself what a forward one kept to itself, and the lift has merged the two.
  bool is_recomputed(int writer, int reader, TensorId tensor) const {
    return !leaves_kernel_[tensor] && program_.kernels[writer].phase() == TrainingPhase::Forward &&
           program_.kernels[reader].phase() == TrainingPhase::Backward;
  }

  void read(int kernel, TensorId tensor, Region region) {
    for (int step = 0; region != nullptr; ++step) {
      const TensorId base = step < version_limit ? program_.tensors[tensor].updates : none;
      const int writer = graph_.is_stored[tensor] ? none : pass_.usage()[tensor].last_writer;
      if (writer != none && program_.kernels[writer].kind == KernelKind::Constant) return;
      if (writer != none && is_recomputed(writer, kernel, tensor)) return;
      cross(writer, kernel, tensor, base == none ? region : pool_.intersect(region, graph_.written[tensor]));
      if (base == none) return;
      region = pool_.subtract(region, graph_.written[tensor]);
      tensor = graph_.original[base];
    }
  }

  void cross(int writer, int reader, TensorId tensor, Region region) {
    if (writer == reader) return;
    std::vector<Part*>& leaving = enclosing(writer, leaving_);
    std::vector<Part*>& entering = enclosing(reader, entering_);
    for (; !leaving.empty() && !entering.empty() && leaving.back() == entering.back(); entering.pop_back())
      leaving.pop_back();
    if (phase(writer) != phase(reader) && has_phases_) {
      if (writer != none) leaving.push_back(phase(writer));
      if (reader != none) entering.push_back(phase(reader));
    }
    const Bytes own_bytes = program_.type(tensor).bytes(size(region));
    const auto add = [&](Bytes& total) {
      Crossed& crossed = crossings_.get(Key() << &total << tensor, [] { return Crossed{}; });
      const Region all = pool_.unite(crossed.region, region);
      if (all == crossed.region) return;
      const Bytes bytes = all == region ? own_bytes : program_.type(tensor).bytes(size(all));
      total += Bytes{bytes.value - crossed.bytes.value};
      crossed = {all, bytes};
    };
    for (Part* part : leaving) add(part->fused.written);
    for (Part* part : entering) add(part->fused.read);
  }

  const Pass& pass_;
  const Program& program_;
  const EinsumGraph& graph_;
  bool has_phases_ = pass_.is_training();
  /// By tensor: as written, it or one with the same values passes through memory.
  std::vector<bool> leaves_kernel_ = std::vector<bool>(program_.tensors.size());
  Pool pool_;
  Parts parts_;
  std::unordered_map<std::string, int> modules_;
  /// By a part's total and a tensor, what that has counted of it.
  Memo<Crossed> crossings_;
  // Kept for their memory.
  std::vector<Part*> leaving_;
  std::vector<Part*> entering_;
};

}  // namespace

Parts find_parts(const Pass& pass) { return Boundaries(pass).run(); }

}  // namespace solbound
