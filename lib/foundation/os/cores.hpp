// The physical cores behind the CPUs that a thread may use, and how many are worth a thread.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

namespace drywood::os {

/// Speeds are on the scale of Linux's `cpu_capacity`, where the machine's fastest core has this.
constexpr unsigned full_core_speed = 1024;

/// The speed of each physical core on which the calling thread may run. Empty if the system does
/// not say.
std::vector<unsigned> core_speeds();

/// The same for the Linux CPUs numbered `allowed`, in rising order. `root` holds `sys`.
std::vector<unsigned> linux_core_speeds(std::span<const std::size_t> allowed,
                                        const std::filesystem::path& root = "/");

/// Counts the performance cores: those with at least two thirds of the best speed. Where they are
/// fewer than four, the next slower class counts too if it adds at least a third to their speed.
std::size_t useful_cores(std::vector<unsigned> speeds) noexcept;

}  // namespace drywood::os
