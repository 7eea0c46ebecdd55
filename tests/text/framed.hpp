// Framed texts in the form of the golden files.
#pragma once

#include <string>
#include <vector>

#include "format/json.hpp"
#include "support/test.hpp"
#include "tokenizer/framing.hpp"

namespace drywood::test {

/// The ids and then the types of one framed text or a pair.
inline std::string framed_json(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  FramedTokens out;
  const std::vector<Token> first = unwrap(tokenizer.encode(texts[0]));
  if (texts.size() == 1) {
    append_framed(tokenizer, first, out);
  } else {
    append_framed(tokenizer, first, unwrap(tokenizer.encode(texts[1])), out);
  }
  return Json(Json::Array{out.ids, out.types}).dump();
}

}  // namespace drywood::test
