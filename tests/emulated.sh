#!/usr/bin/env bash
# Usage: tests/emulated.sh BUILD [MODEL.dw...]
# Cross-builds for 64-bit Arm in BUILD/aarch64, and tests on emulated CPUs: a Cortex-A72, a
# Cortex-A76, an Arm with i8mm and an x86 without AVX.
# Tiny models, and any that are named, must give the logits
# there that they give here, and stored pages and snapshots from here must serve there.
# Calibration must write the same file there.
# BUILD is a build for x86-64 with the tests and the command.
# Needs Debian with g++-aarch64-linux-gnu and qemu-user, and downloads Arm libraries through apt.
# shellcheck source=tests/support/cross.sh
source "$(dirname "$0")/support/cross.sh"
cross=$native/aarch64

fail() {
  echo "$1" >&2
  exit 1
}

unpack_arm_libraries() {
  unpack_libraries "$scratch" arm64 libpcre2-dev libpcre2-8-0 libutf8proc-dev \
    '?name(^libutf8proc[0-9]+$)'
  mkdir -p "$cross"
  mv "$scratch/root" "$cross/root"
}

# Usage: on CPU PROGRAM ARGUMENT...    where PROGRAM is a path inside a build folder
on() {
  local cpu=$1 program=$2
  shift 2
  case $cpu in
    host) "$native/$program" "$@" ;;
    Nehalem) qemu-x86_64 -cpu Nehalem "$native/$program" "$@" ;;
    avx2) qemu-x86_64 -cpu max "$native/$program" "$@" ;;
    *) qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu "${cpu/max/max,sve=off,pauth=off}" -p "${page_size[$cpu]}" \
      "$cross/$program" "$@" ;;
  esac
}
# Of QEMU 7's Arm CPUs, only `max` has i8mm.
cpus=(cortex-a72 cortex-a76 max Nehalem)
declare -A kernels=([cortex-a72]=neon [cortex-a76]=neon-dot [max]=neon-i8mm [Nehalem]=portable)
# Those of a Raspberry Pi 4, a Raspberry Pi 5 and a Graviton 3.
declare -A page_size=([cortex-a72]=4096 [cortex-a76]=16384 [max]=4096)

# Usage: compare MODEL PROMPT_TOKENS
compare() {
  local expected found cpu
  expected=$(on host tests/kernels/probe "$@")
  echo "$(basename "$1") on this CPU: $expected"
  for cpu in "${cpus[@]}"; do
    found=$(on "$cpu" tests/kernels/probe "$@")
    echo "$(basename "$1") on $cpu: $found"
    [[ $found == "${kernels[$cpu]} ${expected#* }" ]] ||
      fail "expected ${kernels[$cpu]} ${expected#* }"
  done
}

# Usage: passes CPU PROGRAM FILTER...    Some versions of Catch2 succeed when no test matches.
passes() {
  local report
  report=$(on "$@") || fail "$report"
  echo "$2 on $1, at $SECONDS s: $(grep 'All tests passed' <<<"$report")"
  [[ $report == *"All tests passed"* ]] || fail "$report"
}

# Usage: hand_over MODEL    Of the 100 tokens of its prompt, 96 fill pages.
hand_over() {
  local written expected found cpu folder=$scratch/from-host
  written=$(on host tests/kernels/probe "$1" 100 write "$folder")
  [[ $written == store*$' cached 0\n'*chat*" cached "[1-9]* ]] || fail "unexpected: $written"
  expected=${written/ cached 0/ cached 96}
  for cpu in "${cpus[@]}"; do
    found=$(on "$cpu" tests/kernels/probe "$1" 100 read "$folder")
    echo "$(basename "$1") on $cpu: ${found//$'\n'/, }"
    [[ $found == "$expected" ]] || fail "expected ${expected//$'\n'/, }"
  done
  rm -r "$folder"
}

echo "== Building"
cmake --build "$native" --target drywood_cli make_tiny_model probe test_backend
[[ -d $cross/root ]] || unpack_arm_libraries
# Without a build type only the kernels are optimised, which is by far the quickest to compile.
cmake -S .. -B "$cross" -G Ninja --log-level=WARNING --no-warn-unused-cli \
  --toolchain cmake/aarch64-linux-gnu.cmake \
  -DDRYWOOD_ARM_ROOT="$cross/root" -DCMAKE_BUILD_TYPE=None -DCMAKE_UNITY_BUILD=ON \
  -DDRYWOOD_BUILD_TOOLS=OFF -DDRYWOOD_BUILD_EXAMPLES=OFF -DDRYWOOD_BUILD_TESTS=ON \
  -DDRYWOOD_WERROR=ON
cmake --build "$cross" --target probe test_backend test_model test_embedder
kernels/check_symbols.sh "$cross/lib/libdrywood.a" aarch64

echo "== Tests"
for cpu in "${cpus[@]}"; do
  DRYWOOD_TEST_ISA=${kernels[$cpu]} passes "$cpu" tests/backend/test_backend
done
for cpu in cortex-a72 cortex-a76; do
  passes "$cpu" tests/model/test_model '[emulated]'
  passes "$cpu" tests/embedder/test_embedder '[emulated]'
done

echo "== Logits, at $SECONDS s"
for variant in plain gemma3 gpt2; do
  on host tests/make_tiny_model "$scratch/$variant" "$variant"
  on host drywood quantize "$scratch/$variant" "$scratch/$variant.dw" --effort fast >/dev/null
done
on host drywood quantize "$scratch/plain" "$scratch/calibrated.dw" --effort calibrated \
  --text-tokens 512 >/dev/null
compare "$scratch/calibrated.dw" 270 # More than one segment of attention.
for variant in plain gemma3 gpt2; do compare "$scratch/$variant.dw" 50; done
for model in "${models[@]}"; do compare "$model" 6; done

echo "== The default effort, at $SECONDS s"
on host tests/kernels/probe quantize "$scratch/plain" "$scratch/host.dw"
for cpu in "${cpus[@]}" avx2; do
  on "$cpu" tests/kernels/probe quantize "$scratch/plain" "$scratch/$cpu.dw"
  cmp "$scratch/host.dw" "$scratch/$cpu.dw" || fail "$cpu quantizes to other bytes"
done

echo "== Stored pages and snapshots, at $SECONDS s"
hand_over "$scratch/calibrated.dw"
echo "== Passed, at $SECONDS s"
