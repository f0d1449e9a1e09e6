#include "solbound/diagnose/recorded/call.h"

namespace solbound::recorded {

Assumption assumption(Doubt doubt) {
  switch (doubt) {
    case Doubt::Identity:
      return {"Operands of one call with the same type and extents are taken to be one tensor."};
    case Doubt::Overlap:
      return {"Operands of one call whose extents differ are taken not to overlap. No violation rests on that.", true};
    case Doubt::Strides:
      return {"Strides are not recorded, so operands are taken to be broadcast wherever their kernel allows it."};
    case Doubt::Values:
      return {"Arguments whose values are not recorded, such as axes and flags, are taken at their cheapest."};
    case Doubt::ListType:
      return {"Tensors in lists have no recorded type. Where no kernel names it, they are taken at a byte an element."};
    case Doubt::Mask:
      return {
          "Masks have no recorded values. They are taken to leave each query one key, and to fill nothing in place."};
    case Doubt::Gradients:
      return {"A backward operator that does not record which gradients it forms is taken to form one."};
    case Doubt::Geometry:
      return {
          "Convolutions record no stride or padding. They are fitted to the shapes of the backward calls, with no "
          "dilation. No violation rests on that.",
          true};
    case Doubt::Transform:
      return {"A convolution has the floor of fast convolution unless its kernels' names show a classical one."};
    case Doubt::SelfCopy:
      return {"A copy between equal layouts on the CPU is taken to be from a tensor to itself, which costs nothing."};
    case Doubt::Inductor:
      return {
          "A compiled kernel is taken to touch all of each tensor that is no larger than its points. Its hard floor "
          "has only its stores.",
          true};
    case Doubt::Lengths:
      return {
          "Attention is taken to have no shared prefix, and no window that the trace does not show. Its hard floor is "
          "zero.",
          true};
    case Doubt::Padding:
      return {"A write to a cache is taken to skip no row as padding. Its hard floor is zero.", true};
    case Doubt::Recast:
      return {
          "A layer of Transformer Engine is taken to run at the narrowest type that its kernels name. Its hard floor "
          "is zero.",
          true};
    case Doubt::NoLengths:
      return {"Attention whose lengths or window the trace does not state is taken at their best case."};
    case Doubt::NoPoints:
      return {"A compiled kernel that records no number of points is taken to touch only its smallest tensor."};
    case Doubt::Routing:
      return {
          "All tokens are taken to pick the same experts. Experts whose weights are not recorded are taken to be one "
          "unit wide."};
  }
  return {};
}

}  // namespace solbound::recorded
