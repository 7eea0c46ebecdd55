// A backend that counts what it multiplies, and can fail.
#pragma once

#include <map>

#include "support/forwarding.hpp"

namespace drywood::test {

class CountingBackend final : public WrappedBackend {
 public:
  std::map<const Matrix*, std::size_t> rows;  ///< That each matrix has multiplied.
  std::size_t calls_left = SIZE_MAX;          ///< Products that succeed before one fails.

  Status linear(const LinearOp& op) override {
    if (calls_left-- == 0) return Error{ErrorCode::internal, "the test's backend failed"};
    rows[op.weights] += op.rows;
    return inner().linear(op);
  }
};

}  // namespace drywood::test
