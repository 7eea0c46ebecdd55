// What the command line can tell `serve`.
#pragma once

namespace drywood::cli {

struct ServeFlags {};

}  // namespace drywood::cli
