// libFuzzer's entry points, for the function of targets.h that SOLBOUND_FUZZ_TARGET names.
#include <cstdint>

#include "mutation.h"
#include "targets.h"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t room);

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  solbound::fuzzing::SOLBOUND_FUZZ_TARGET({data, size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 5 == 0) return LLVMFuzzerMutate(data, size, room);
  return solbound::fuzzing::mutated({data, size}, random).copy(data, room);
}
