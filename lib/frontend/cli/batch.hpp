// A file with one request on each line.
#pragma once

#include "profile/load.hpp"

namespace drywood::cli {

/// A whole file of up to a million lines and 256 MiB, in the order of arrival. Fails on a bad line.
std::vector<profile::LoadRequest> read_batch_file(const std::string& path,
                                                  const GenerateOptions& defaults);

}  // namespace drywood::cli
