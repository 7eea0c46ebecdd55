// A program that links allocator.cpp has its operator new replaced, so that it can count
// allocations and make them fail.
#pragma once

namespace drywood::test {

/// The program defines this. It is called once for each allocation, on the allocating thread.
bool allocation_fails() noexcept;

/// The number of blocks from operator new that have not been deleted.
long live_allocations() noexcept;

}  // namespace drywood::test
