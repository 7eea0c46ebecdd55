// A quantized model whose row scales, column factors and norm gains can change.
#pragma once

#include <span>
#include <vector>

#include "base/memory.hpp"
#include "model/model_impl.hpp"

namespace drywood::tune {

/// Each parameter is the logarithm of a factor on a stored value, so all zeros give the original.
class Student {
 public:
  explicit Student(const Model& original);

  /// The number of parameters, with some padding that has no effect.
  std::size_t size() const noexcept { return originals_.size(); }
  /// The index of the parameter for a row scale, column factor or gain of `impl()`.
  std::size_t index(const float* value) const noexcept {
    return static_cast<std::size_t>(value - values_.as<float>());
  }

  void set(std::span<const float> parameters) noexcept;

  /// The model changes with each call of `set`, which makes its KV pages stale. It must not outlive
  /// the student.
  const Model& model() const noexcept { return model_; }
  const ModelImpl& impl() const noexcept;

 private:
  Model redirect(const Model& original);

  std::vector<float> originals_;
  Buffer values_;
  Model model_;
};

}  // namespace drywood::tune
