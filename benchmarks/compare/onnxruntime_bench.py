"""Times ONNX Runtime GenAI as `drywood bench` times us, for compare.py.

The folder comes from `python -m onnxruntime_genai.models.builder -p int4 -e cpu --extra_options
prune_lm_head=true`. Its greedy choice of each token is in the times.
"""

import json
import time

import numpy as np
import onnxruntime_genai as genai
from programs import bench_parser


def run(model: genai.Model, depth: int, generate: int, streams: int) -> str:
    length = depth + generate + 1
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(
        batch_size=streams, min_length=length, max_length=length, do_sample=False
    )
    generator = genai.Generator(model, parameters)
    tokens = np.random.default_rng(0).integers(100, 10_000, (streams, depth), dtype=np.int32)
    start = time.perf_counter()
    generator.append_tokens(tokens)
    generator.generate_next_token()  # This one only chooses from the prompt's logits.
    middle = time.perf_counter()
    for _ in range(generate):
        generator.generate_next_token()
    end = time.perf_counter()
    if (made := len(generator.get_sequence(0))) != length:
        raise SystemExit(f"expected {length} tokens, found {made}")
    prefill, decode = streams * depth / (middle - start), streams * generate / (end - middle)
    return json.dumps({"depth_tps": prefill, "decode_tps": decode})


def main() -> None:
    options = bench_parser(__doc__).parse_args()
    genai.disable_telemetry_events()
    config = genai.Config(options.folder)
    session = {"session_options": {"intra_op_num_threads": options.threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)
    run(model, min(options.depth, 16), 2, options.streams)
    print(run(model, options.depth, options.generate, options.streams))


if __name__ == "__main__":
    main()
