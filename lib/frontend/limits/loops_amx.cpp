#include "base/amx_tiles.hpp"
#include "limits/loop_bodies.hpp"

namespace drywood::limits {
namespace {

void multiply(std::size_t steps) {
  const FullAmxTiles tiles;
  for (; steps > 0; --steps) {
    _tile_dpbssd(0, 4, 6);
    _tile_dpbssd(1, 4, 7);
    _tile_dpbssd(2, 5, 6);
    _tile_dpbssd(3, 5, 7);
  }
}

}  // namespace

constinit const Loops amx_loops{"AMX", read, multiply, std::size_t{4} * 16 * 16 * 64};

}  // namespace drywood::limits
