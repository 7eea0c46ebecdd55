// The whole API of `drywood::drywood`. Each optional component has a header of its own.
//
// An object that has been moved from may only be assigned to or destroyed.
#pragma once

#include "drywood/adapter.hpp"
#include "drywood/backend.hpp"
#include "drywood/backend_check.hpp"
#include "drywood/chat.hpp"
#include "drywood/chat_template.hpp"
#include "drywood/constraint.hpp"
#include "drywood/embedder.hpp"
#include "drywood/engine.hpp"
#include "drywood/health.hpp"
#include "drywood/host.hpp"
#include "drywood/kv_cache.hpp"
#include "drywood/kv_store.hpp"
#include "drywood/model.hpp"
#include "drywood/quantizer.hpp"
#include "drywood/request.hpp"
#include "drywood/result.hpp"
#include "drywood/router.hpp"
#include "drywood/runner.hpp"
#include "drywood/sampler.hpp"
#include "drywood/tokenizer.hpp"
#include "drywood/tools.hpp"
