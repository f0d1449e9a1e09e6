#pragma once

#include <random>
#include <string>

namespace solbound::fuzzing {

/// Changes one value of JSON or Loop IR text: a number, a word, a string, or brackets with what they hold. Most results
/// still parse, so they reach the code behind the parser.
std::string mutated(std::string text, std::minstd_rand& random);

}  // namespace solbound::fuzzing
