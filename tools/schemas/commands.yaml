# Each command, and the kinds of answer that it gives besides `help` and `stopped`.
# ../output_schemas.py says how the other files here are written.

bench collective: benchmark
bench compare: benchmark_comparison
bench einsum: benchmark, not_timed, emitted
bench eval: benchmark, not_timed, emitted
bench gather: benchmark, not_timed, emitted
bench hlo: benchmark, not_timed, emitted
bench matrix: benchmark, not_timed, emitted
bench scatter: benchmark, not_timed, emitted
bench shape: benchmark
capture: captured
completions: script
devices list: inventory
devices test: device_trials
einsum: run, einsum_plan, emitted
eval: run, emitted
float: floats, float_types
gather: run, indexing_check, indexing_explanation, emitted
help: schema, version
hlo bisect: bisection, release_search
hlo check: checked_modules
hlo compare: compared_modules
hlo compile: compilation, targets
hlo convert: converted, written
hlo diff: diff
hlo extract: extraction
hlo fuzz: campaign
hlo graph: graph
hlo ls: listing
hlo reduce: reduction
hlo run: module_runs
hlo stats: stats
matrix batch-dot: run, emitted
matrix diagonal: run, emitted
matrix set-diagonal: run, emitted
matrix slice: run, emitted
matrix symmetrize: run, emitted
matrix transpose: run, emitted
matrix triangle: run, emitted
scatter: run, indexing_check, indexing_explanation, emitted
shape decode: decoded_shapes
shape encode: encoded_shape
shape equal: shape_equality
shape offset: offset
shape reshape: reshape
shape scan: scan
shape show: shown_shapes
test: test_results
worker start: started_server
worker status: server_status
worker stop: stopped_servers
