// The operations of recurrent layers.
#include <cmath>

#include "backend/each_backend.hpp"
#include "support/random.hpp"

using namespace drywood;
using namespace drywood::test;

TEST_CASE("a convolution gives the same bits over any channels") {
  Random random(1);
  constexpr std::size_t rows = 11;
  constexpr std::size_t width = 57;
  const std::size_t taps = GENERATE(1, 4);
  const std::vector<float> in = random.reals((rows + taps) * width, 3);
  const std::vector<float> weights = random.reals(taps * width);
  std::vector<const float*> inputs(rows * taps);
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = &in[(i / taps + i % taps) * width];
  const std::vector<float> found = same_on_all_backends([&](Backend& backend) {
    std::vector<float> out(rows * (width + 37));
    unwrap(backend.convolve({rows, taps, inputs.data(), width, weights.data(), nullptr, 0, width,
                             Activation::identity, out.data()}));
    unwrap(backend.convolve({rows, taps, inputs.data(), width, weights.data(), in.data(), 20, 37,
                             Activation::silu, &out[rows * width]}));
    return out;
  });
  double first = 0;
  for (std::size_t tap = 0; tap < taps; ++tap) first += weights[tap * width] * in[tap * width];
  CHECK(std::abs(found[0] - first) < 1e-5);
}

TEST_CASE("a recurrence gives the same outputs and states however its rows are cut") {
  constexpr std::size_t rows = 13;
  constexpr std::size_t heads = 4;
  constexpr std::size_t size = 32;
  constexpr std::size_t slices = heads * size / codec::lanes;
  constexpr std::size_t state_floats = heads * size * size;
  Random random(2);
  const std::vector<float> keys = random.reals(rows * 4 * size, 0.3F);
  const std::vector<float> values = random.reals(rows * heads * size);
  const std::vector<float> gates = random.reals((rows + 1) * heads);
  std::vector<StatePlace> places(slices);
  for (std::size_t i = 0; i < slices; ++i)
    places[i].offset = i * size * codec::lanes * sizeof(float);
  const bool delta_rule = GENERATE(false, true);
  const bool tiled = GENERATE(false, true);

  // The result holds the outputs, the state after `cut` rows and the last state.
  const auto run = [&](Backend& backend, std::size_t cut, bool in_two) {
    std::vector<float> out(values.size() + 2 * state_floats);
    auto* middle = reinterpret_cast<std::byte*>(&out[values.size()]);
    auto* last = middle + state_floats * sizeof(float);
    const auto recur = [&](std::size_t first, const StateRun& part) {
      unwrap(backend.recur({delta_rule,
                            2,
                            size,
                            heads,
                            size,
                            tiled,
                            places,
                            {&part, 1},
                            &keys[first * 4 * size],
                            &keys[(first * 4 + 2) * size],
                            4 * size,
                            &values[first * heads * size],
                            &gates[first * heads],
                            &gates[(first + 1) * heads],
                            delta_rule ? nullptr : gates.data(),
                            &out[(first + part.replayed) * heads * size]}));
    };
    if (!in_two) {
      const StateRun::Save saves[] = {{cut, &middle}, {rows, &last}};
      recur(0, {rows, 0, nullptr, saves});
      return out;
    }
    // The first part runs two rows past its saves, and the second replays them in place.
    const StateRun::Save early[] = {{cut, &middle}, {cut, &last}};
    recur(0, {cut + 2, 0, nullptr, early});
    const StateRun::Save late{rows - cut, &last};
    recur(cut, {rows - cut, 2, &last, {&late, 1}});
    return out;
  };
  for (const std::size_t cut : {1, 6}) {
    CHECK(same_bits(
        same_on_all_backends([&](Backend& backend) { return run(backend, cut, true); }),
        same_on_all_backends([&](Backend& backend) { return run(backend, cut, false); })));
  }
}

TEST_CASE("a state that only decays never becomes subnormal") {
  constexpr std::size_t rows = 400;
  constexpr std::size_t size = codec::lanes;
  std::vector<float> in(rows * size);
  std::fill_n(in.begin(), size, 1.0F);
  const std::vector<float> decays(rows, 0.6F);
  const std::vector<float> state = same_on_all_backends([&](Backend& backend) {
    std::vector<float> last(size * size);
    auto* page = reinterpret_cast<std::byte*>(last.data());
    const StateRun::Save save{rows, &page};
    const StateRun run{rows, rows, nullptr, {&save, 1}};
    const StatePlace place;
    unwrap(backend.recur({true,
                          1,
                          size,
                          1,
                          size,
                          false,
                          {&place, 1},
                          {&run, 1},
                          in.data(),
                          in.data(),
                          size,
                          in.data(),
                          decays.data(),
                          decays.data()}));
    return last;
  });
  CHECK(std::ranges::all_of(state, [](float x) { return std::isnormal(x) && x < 1e-17F; }));
}
