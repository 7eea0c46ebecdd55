// LoRA adapters: many fine-tunes over one copy of a model.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string_view>

#include "drywood/model.hpp"
#include "drywood/result.hpp"

namespace drywood {

namespace detail {
struct AdapterImpl;
}

/// Immutable, cheap to copy, and safe to share between threads. A request, a chat or a sequence
/// names one, and a step may mix any number of them. An empty one stands for the model itself.
class Adapter {
 public:
  Adapter() noexcept = default;

  /// Reads a folder that PEFT saved, with a rank of at most 256. The result serves `model`, and any
  /// other with the same fingerprint. An adapter that does not fit the model's tensors, or needs
  /// more than plain LoRA, is refused. One for another model of the same shape cannot be told.
  static Result<Adapter> open(const Model& model, const std::filesystem::path& folder);

  explicit operator bool() const noexcept { return impl_ != nullptr; }
  /// 32 hex digits that differ for adapters that differ, or nothing for an empty one.
  std::string_view fingerprint() const noexcept;
  /// The memory that its weights take.
  std::size_t bytes() const noexcept;

 private:
  friend detail::Access;
  explicit Adapter(std::shared_ptr<const detail::AdapterImpl> impl) noexcept;
  std::shared_ptr<const detail::AdapterImpl> impl_;
};

}  // namespace drywood
