"""Times OpenVINO GenAI's continuous batching as `drywood bench` times us, for compare.py.

The folder comes from `optimum-cli export openvino --weight-format int4`. The pipeline cannot leave
out sampling, so its greedy choice of each token is in the times.
"""

import json
import time
from itertools import count

import numpy as np
import openvino
import openvino_genai as genai
from programs import bench_parser

REQUEST_IDS = count()


def run(pipeline: genai.ContinuousBatchingPipeline, depth: int, generate: int, streams: int) -> str:
    config = genai.GenerationConfig(max_new_tokens=generate + 1, ignore_eos=True)
    handles = []
    for _ in range(streams):
        request = next(REQUEST_IDS)
        tokens = np.random.default_rng(request).integers(100, 10_000, (1, depth))
        handles.append(pipeline.add_request(request, openvino.Tensor(tokens), config))
    start = time.perf_counter()
    while not all(handle.can_read() for handle in handles):
        pipeline.step()
    middle = time.perf_counter()
    steps = 0
    while pipeline.has_non_finished_requests():
        pipeline.step()
        steps += 1
    end = time.perf_counter()
    made = [len(handle.read_all()[0].generated_ids) for handle in handles]
    if steps != generate or made != [generate + 1] * streams:
        raise SystemExit(f"the streams did not decode together: {steps} steps made {made} tokens")
    prefill, decode = streams * depth / (middle - start), streams * generate / (end - middle)
    return json.dumps({"depth_tps": prefill, "decode_tps": decode})


def main() -> None:
    parser = bench_parser(__doc__)
    parser.add_argument("--chunk", type=int, default=512, help="most tokens of a stream in a step")
    parser.add_argument("properties", nargs="*", help="such as KV_CACHE_PRECISION=f16")
    options = parser.parse_intermixed_args()

    scheduler = genai.SchedulerConfig()
    # Room for all prompts in one step, so that no stream decodes while another still reads.
    scheduler.max_num_batched_tokens = options.chunk * options.streams
    # A block holds 32 tokens. Without a size, the cache would grow while the clock runs.
    scheduler.num_kv_blocks = options.streams * ((options.depth + options.generate) // 32 + 2)
    scheduler.enable_prefix_caching = False
    properties = dict(entry.split("=", 1) for entry in options.properties)
    properties["INFERENCE_NUM_THREADS"] = options.threads
    pipeline = genai.ContinuousBatchingPipeline(options.folder, scheduler, "CPU", properties)
    # It compiles kernels for each new shape, so the warm-up is a whole step of each phase.
    run(pipeline, min(options.depth, options.chunk // options.streams), 2, options.streams)
    print(run(pipeline, options.depth, options.generate, options.streams))


if __name__ == "__main__":
    main()
