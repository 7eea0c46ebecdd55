// Refusing a backend that lacks what a model needs.
#pragma once

#include <string_view>

#include "model/model_impl.hpp"

namespace drywood {

void require_feature(bool has, const Backend& backend, std::string_view feature);
void require_model_features(const ModelImpl& model, const Backend& backend);

}  // namespace drywood
