#include "model/family.hpp"

#include <array>

#include "base/error.hpp"

namespace drywood {

const Family& find_family(const JsonField& config) {
  constexpr std::array families{&llama_family,       &mistral_family, &qwen2_family,
                                &qwen3_family,       &smollm3_family, &gemma3_family,
                                &gemma3_text_family, &phi3_family,    &gpt2_family};
  const std::string& type = config["model_type"].string();
  std::string known;
  for (const Family* family : families) {
    if (family->model_type == type) return *family;
    known += format_text("{}{}", known.empty() ? "" : ", ", family->model_type);
  }
  fail(ErrorCode::unsupported, "{}: the architecture {} is not supported. Supported: {}",
       config.where(), quote(type), known);
}

}  // namespace drywood
