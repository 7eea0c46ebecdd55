// The whole public API.
#pragma once

#include "drywood/backend.hpp"
#include "drywood/chat.hpp"
#include "drywood/chat_template.hpp"
#include "drywood/engine.hpp"
#include "drywood/host.hpp"
#include "drywood/kv_cache.hpp"
#include "drywood/kv_store.hpp"
#include "drywood/model.hpp"
#include "drywood/quantizer.hpp"
#include "drywood/request.hpp"
#include "drywood/result.hpp"
#include "drywood/runner.hpp"
#include "drywood/sampler.hpp"
#include "drywood/tokenizer.hpp"
