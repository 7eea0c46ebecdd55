#include "hub/memory_fit.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/reporter.hpp"
#include "base/strings.hpp"
#include "os/process.hpp"

namespace drywood::hub {

std::string describe_fit(const std::string& name, const SizeEstimate& size) {
  const std::uint64_t memory = std::min(os::physical_memory(), os::memory_quota());
  const std::string text = format_text(
      "{} is supported. Its weights will take about {}{}. ", name, size_text(size.weight_bytes),
      size.context == 0
          ? ""
          : format_text(", and a context of {} tokens {}", size.context, size_text(size.kv_bytes)));
  // The system and the engine's own buffers need some room too.
  const auto fits = [&](std::uint64_t weights) {
    return weights + size.kv_bytes <= memory / 8 * 7;
  };
  if (fits(size.weight_bytes)) {
    return text + format_text("That fits the memory of {}", size_text(memory));
  }
  const std::string outlook =
      fits(size.active_bytes)
          ? format_text(
                "A token reads only about {} of the weights, so it will run from its file, and "
                "slow down whenever it needs others from the disk",
                size_text(size.active_bytes))
          : "It will run from its file, but very slowly, as every token reads the disk. A smaller "
            "model would serve better";
  return text + format_text("That does not fit the memory of {}. {}", size_text(memory), outlook);
}

}  // namespace drywood::hub
