#pragma once

#include <functional>
#include <string>

#include "solbound/support/fields.h"

namespace solbound {

/// The JSON of the one value that `visit` visits, on one line.
std::string write_json(const std::function<void(Fields&)>& visit);

template <class Result>
std::string to_json(const Result& result) {
  return write_json([&](Fields& fields) { fields.visit(result); });
}

}  // namespace solbound
