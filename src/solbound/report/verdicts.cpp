#include "solbound/report/verdicts.h"

#include "solbound/plan/compare.h"
#include "solbound/support/text.h"
#include "solbound/support/units.h"

namespace solbound {

void set_needs(Json& json, const std::vector<CreditKind>& credits) {
  json["credits_needed"] = Json::array();
  json["needs"] = Json::array();
  for (const CreditKind kind : credits) {
    json["credits_needed"].push_back(name(kind));
    json["needs"].push_back(phrase(kind));
  }
}

Json memory_json(const MemoryUse& memory, Bytes least, const Device& device) {
  const Figure* capacity = device.find("memory.capacity");
  return {{"weight_bytes", memory.weights.value},
          {"resident_bytes", memory.resident.value},
          {"least_resident_bytes", least.value},
          {"peak_live_bytes", memory.peak.value},
          {"capacity_bytes", capacity != nullptr ? Json(capacity->value) : Json()},
          {"fits", capacity != nullptr ? Json(least.real() <= capacity->value) : Json()}};
}

std::optional<std::string> fit_warning(const MemoryUse& memory, Bytes least, const Device& device, Int devices) {
  const Figure* capacity = device.find("memory.capacity");
  if (capacity == nullptr || memory.peak.real() <= capacity->value) return std::nullopt;
  const std::string place = devices == 1 ? device.name : text("{} x {}", devices, device.name);
  const std::string room =
      text("{} has {} of memory", devices == 1 ? ", and it" : " on each, which", size_text(capacity->value));
  if (least.real() > capacity->value) {
    return text("The model cannot fit {}: weights, inputs and outputs take at least {}{}.", place,
                size_text(least.real()), room);
  }
  if (memory.resident.real() > capacity->value) {
    return text("As written, the model does not fit {}: weights, inputs and outputs take {}{}. To fit it takes {}.",
                place, size_text(memory.resident.real()), room, tight_fit_phrase);
  }
  return text("As written, the model does not fit {}: {} are live at once{}. A fused version may fit.", place,
              size_text(memory.peak.real()), room);
}

}  // namespace solbound
