// The system's calls for memory, threads and time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <optional>

namespace drywood::os {

std::size_t page_size() noexcept;
/// Whole pages of zeros, which take memory from their first use. Null if the system refuses.
std::byte* reserve_pages(std::size_t size) noexcept;
void free_pages(std::byte* start, std::size_t size) noexcept;
/// Gives back the memory behind reserved pages, whose contents are then unspecified.
void discard_pages(std::byte* start, std::size_t size) noexcept;
/// Makes any access to these pages fault.
void forbid_pages(std::byte* start, std::size_t size) noexcept;
void prefer_huge_pages(std::byte* start, std::size_t size) noexcept;

/// The machine's memory, in bytes; `SIZE_MAX` if the system does not say.
std::size_t physical_memory() noexcept;
/// How many more bytes the process may reserve, used or not; `SIZE_MAX` if nothing limits that.
std::size_t reservable_memory();
/// How much memory Linux's control groups give the process; `SIZE_MAX` if they set no limit.
/// `root` holds `proc` and `sys`.
std::size_t memory_quota(const std::filesystem::path& root = "/");

std::uint64_t process_id() noexcept;

/// How many CPUs the calling thread may run on; at least 1.
std::size_t allowed_cpus() noexcept;
/// How many CPUs' worth of time Linux's control groups give the process; nothing if they set no
/// limit. `root` holds `proc` and `sys`.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

/// Binds the calling thread to one of its allowed CPUs, counted from 0, where the system needs that
/// to spread threads quickly.
void keep_to_cpu(std::size_t index) noexcept;
/// Lets threads of ordinary priority go before the calling one. It still gets some time, because it
/// may hold a lock that they want.
void lower_thread_priority() noexcept;
/// Puts the calling thread on another CPU of those that it may use, and leaves it as free to move
/// as it was. Returns that CPU; or -1 if there is no other, or the system has no such call.
int move_to_other_core() noexcept;

/// Whether this is an Arm CPU with dot products of bytes, which only the system can tell.
bool has_arm_dot_product() noexcept;
/// The same for its matrix multiply of bytes.
bool has_arm_i8mm() noexcept;
/// Whether the system lets this process use the AMX tiles of a CPU that has them.
bool has_amx_permission() noexcept;
/// Linux refuses if it is older than 5.16, or a thread has a signal stack too small for the tiles.
void request_amx_permission() noexcept;

std::optional<std::tm> local_time(std::time_t time) noexcept;

}  // namespace drywood::os
