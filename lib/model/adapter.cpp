// The parts of `Adapter` that every host links. `Adapter::open` is in adapter_loader.cpp.
#include "base/access.hpp"
#include "base/error.hpp"
#include "model/adapter_impl.hpp"

namespace drywood {

Adapter::Adapter(std::shared_ptr<const AdapterImpl> impl) noexcept : impl_(std::move(impl)) {}

std::string_view Adapter::fingerprint() const noexcept {
  return impl_ ? impl_->fingerprint : std::string_view();
}

std::size_t Adapter::bytes() const noexcept { return impl_ ? impl_->weights.size() : 0; }

void check_adapter(const Adapter& adapter, const Model& model) {
  const AdapterImpl* impl = Access::impl(adapter).get();
  if (impl == nullptr) return;
  if (impl->float_base ? Access::impl(*impl->float_base) == Access::impl(model)
                       : impl->base == model.info().fingerprint) {
    return;
  }
  fail(ErrorCode::invalid_argument,
       "adapter: it was opened for another model; give this one to Adapter::open");
}

}  // namespace drywood
