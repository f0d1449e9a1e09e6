#include "solbound/lower/operators.h"

namespace solbound {

// The inverse transform is the forward one with the real and imaginary parts exchanged.
View fourier(Emitter& out, const View& input, const AxisList& axes, bool inverse, double scale) {
  const int parts = input.rank() - 1;
  View current = inverse ? input.flipped(parts) : input;
  for (const int axis : axes) {
    const View rows = current.moved(axis, parts - 1);
    const View spectrum = out.declare(rows.shape, input.dtype);
    out.call(Builtin::Fft, {spectrum}, {rows});
    current = spectrum.moved(parts - 1, axis);
  }
  if (inverse) current = current.flipped(parts);
  return out.define(current.shape, input.dtype, [&](const Indices& p) { return current(p) * scale; });
}

View complete_spectrum(Emitter& out, const View& half, int axis, Int extent) {
  const int parts = half.rank() - 1;
  const Int given = (extent / 2) + 1;
  View full = out.declare(with(half.shape, axis, extent), half.dtype);
  out.assign(full.sliced(axis, 0, given), half.sliced(axis, 0, given));
  const View mirrored = half.sliced(axis, extent - given, extent - given, -1);
  out.assign(full.sliced(axis, given, extent - given),
             [&](const Indices& p) { return mirrored(p) * Scalar(1 - p[parts] * 2); });
  return full;
}

}  // namespace solbound
