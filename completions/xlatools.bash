# Made by `xlatools completions bash`. Do not edit.
_xlatools() {
    local place=xlatools word
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        case "$place $word" in
            'xlatools help') ;;
            'xlatools bench'|'xlatools bench collective'|'xlatools bench compare'|'xlatools bench einsum'|'xlatools bench eval'|'xlatools bench gather'|'xlatools bench hlo'|'xlatools bench matrix'|'xlatools bench scatter'|'xlatools bench shape'|'xlatools capture'|'xlatools completions'|'xlatools devices'|'xlatools devices list'|'xlatools devices test'|'xlatools einsum'|'xlatools eval'|'xlatools float'|'xlatools gather'|'xlatools help'|'xlatools hlo'|'xlatools hlo bisect'|'xlatools hlo check'|'xlatools hlo compare'|'xlatools hlo compile'|'xlatools hlo convert'|'xlatools hlo diff'|'xlatools hlo extract'|'xlatools hlo fuzz'|'xlatools hlo graph'|'xlatools hlo ls'|'xlatools hlo reduce'|'xlatools hlo run'|'xlatools hlo stats'|'xlatools matrix'|'xlatools matrix batch-dot'|'xlatools matrix diagonal'|'xlatools matrix set-diagonal'|'xlatools matrix slice'|'xlatools matrix symmetrize'|'xlatools matrix transpose'|'xlatools matrix triangle'|'xlatools scatter'|'xlatools shape'|'xlatools shape decode'|'xlatools shape encode'|'xlatools shape equal'|'xlatools shape offset'|'xlatools shape reshape'|'xlatools shape scan'|'xlatools shape show'|'xlatools test'|'xlatools worker'|'xlatools worker start'|'xlatools worker status'|'xlatools worker stop') place="$place $word" ;;
            *) break ;;
        esac
    done
    local at=$COMP_CWORD current=${COMP_WORDS[COMP_CWORD]} kept= head= words= options=
    [[ $current == [=:] ]] && kept=$current
    while ((at > 1)) && [[ ${COMP_WORDS[at]} == [=:] || ${COMP_WORDS[at-1]} == [=:] ]]; do
        at=$((at - 1))
        current=${COMP_WORDS[at]}$current kept=${COMP_WORDS[at]}$kept
    done
    local previous=${COMP_WORDS[at-1]}
    [[ $current == --*=* ]] && previous=${current%%=*} head=$previous= current=${current#*=}
    [[ $current == *,* ]] && head=$head${current%,*}, current=${current##*,}
    case "$place" in
        'xlatools')
            words='bench capture completions devices einsum eval float gather help hlo matrix scatter shape test worker'
            options='--help'
            case "$previous" in
            esac ;;
        'xlatools bench')
            words='collective compare einsum eval gather hlo matrix scatter shape'
            options='--help'
            case "$previous" in
            esac ;;
        'xlatools bench collective')
            words='all-reduce all-gather reduce-scatter all-to-all collective-permute'
            options='--help --min-bytes --max-bytes --factor --type --replicas --sweep --runs --time --launches --save --plot --device --timeout --xla --cpu-devices --seed --processes --coordinator --process-id --cluster --json --quiet -q --verbose -v'
            case "$previous" in
                --min-bytes) words='' ;;
                --max-bytes) words='' ;;
                --factor) words='' ;;
                --type) words='pred s1 s2 s4 s8 s16 s32 s64 u1 u2 u4 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 f4e2m1fn f6e3m2fn f6e2m3fn f8e5m2 f8e4m3fn f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz f8e4m3 f8e3m4 f8e8m0fnu' ;;
                --replicas) words='' ;;
                --sweep) words='' ;;
                --runs) words='' ;;
                --time) words='' ;;
                --launches) words='' ;;
                --save) words='' ;;
                --plot) words='' ;;
                --device) words='cpu gpu tpu reference' ;;
                --timeout) words='' ;;
                --xla) words='' ;;
                --cpu-devices) words='' ;;
                --seed) words='' ;;
                --processes) words='' ;;
                --coordinator) words='' ;;
                --process-id) words='' ;;
                --cluster) words='slurm mpi' ;;
            esac ;;
        'xlatools bench compare')
            words=''
            options='--help --max-slowdown --save --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools bench einsum')
            words=''
            options='--help --sizes --type --accumulate --path --precision --words --strict --variant --sweep --name --profile --runs --time --launches --save --plot --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --processes --coordinator --process-id --cluster --json --quiet -q --verbose -v'
            case "$previous" in
                --type) words='pred s1 s2 s4 s8 s16 s32 s64 u1 u2 u4 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 f4e2m1fn f6e3m2fn f6e2m3fn f8e5m2 f8e4m3fn f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz f8e4m3 f8e3m4 f8e8m0fnu' ;;
                --accumulate) words='pred s1 s2 s4 s8 s16 s32 s64 u1 u2 u4 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 f4e2m1fn f6e3m2fn f6e2m3fn f8e5m2 f8e4m3fn f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz f8e4m3 f8e3m4 f8e8m0fnu' ;;
                --precision) words='highest high default' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
                --cluster) words='slurm mpi' ;;
            esac ;;
        'xlatools bench eval')
            words=''
            options='--help --variant --sweep --name --profile --runs --time --launches --save --plot --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --processes --coordinator --process-id --cluster --precision --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
                --cluster) words='slurm mpi' ;;
                --precision) words='highest high default' ;;
            esac ;;
        'xlatools bench gather')
            words=''
            options='--help --like --from --offset-dims --collapsed-slice-dims --start-index-map --index-vector-dim --slice-sizes --operand-batching-dims --start-indices-batching-dims --indices-are-sorted --variant --sweep --name --profile --runs --time --launches --save --plot --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --processes --coordinator --process-id --cluster --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
                --cluster) words='slurm mpi' ;;
            esac ;;
        'xlatools bench hlo')
            words=''
            options='--help --variant --sweep --name --profile --runs --time --launches --save --plot --arg --args --inputs --stub --fill-elided --replicas --partitions --as-is --module --entry --execution --dim --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --processes --coordinator --process-id --cluster --by --depth --json --quiet -q --verbose -v'
            case "$previous" in
                --inputs) words='random edge positive' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
                --cluster) words='slurm mpi' ;;
            esac ;;
        'xlatools bench matrix')
            words='batch-dot diagonal set-diagonal slice symmetrize transpose triangle'
            options='--help -k --upper --lower --conjugate --starts --sizes --transpose-x --transpose-y --precision --variant --sweep --name --profile --runs --time --launches --save --plot --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --processes --coordinator --process-id --cluster --json --quiet -q --verbose -v'
            case "$previous" in
                -k) words='' ;;
                --starts) words='' ;;
                --sizes) words='' ;;
                --precision) words='highest high default' ;;
                --variant) words='' ;;
                --sweep) words='' ;;
                --name) words='' ;;
                --runs) words='' ;;
                --time) words='' ;;
                --launches) words='' ;;
                --save) words='' ;;
                --plot) words='' ;;
                --device) words='cpu gpu tpu reference' ;;
                --timeout) words='' ;;
                --xla) words='' ;;
                --cpu-devices) words='' ;;
                --seed) words='' ;;
                --against) words='cpu gpu tpu reference' ;;
                --atol) words='' ;;
                --rtol) words='' ;;
                --expect) words='' ;;
                --output|-o) words='' ;;
                --emit) words='hlo stablehlo' ;;
                --processes) words='' ;;
                --coordinator) words='' ;;
                --process-id) words='' ;;
                --cluster) words='slurm mpi' ;;
            esac ;;
        'xlatools bench scatter')
            words=''
            options='--help --combine --like --from --update-window-dims --inserted-window-dims --scatter-dims-to-operand-dims --index-vector-dim --input-batching-dims --scatter-indices-batching-dims --indices-are-sorted --unique-indices --variant --sweep --name --profile --runs --time --launches --save --plot --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --processes --coordinator --process-id --cluster --json --quiet -q --verbose -v'
            case "$previous" in
                --combine) words='set add sub mul min max' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
                --cluster) words='slurm mpi' ;;
            esac ;;
        'xlatools bench shape')
            words=''
            options='--help --runs --time --launches --save --plot --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools capture')
            words=''
            options='--help --output -o --module --call --max-size --find-nan --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools completions')
            words='bash zsh fish'
            options='--help --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools devices')
            words='list test'
            options='--help --processes --coordinator --process-id --cluster --cpu-devices --timeout --json --quiet -q --verbose -v'
            case "$previous" in
                --processes) words='' ;;
                --coordinator) words='' ;;
                --process-id) words='' ;;
                --cluster) words='slurm mpi' ;;
                --cpu-devices) words='' ;;
                --timeout) words='' ;;
            esac ;;
        'xlatools devices list')
            words=''
            options='--help --processes --coordinator --process-id --cluster --cpu-devices --timeout --json --quiet -q --verbose -v'
            case "$previous" in
                --cluster) words='slurm mpi' ;;
            esac ;;
        'xlatools devices test')
            words='cpu gpu tpu reference'
            options='--help --processes --coordinator --process-id --cluster --device --scale --cpu-devices --seed --timeout --json --quiet -q --verbose -v'
            case "$previous" in
                --processes) words='' ;;
                --coordinator) words='' ;;
                --process-id) words='' ;;
                --cluster) words='slurm mpi' ;;
                --device) words='cpu gpu tpu reference' ;;
                --scale) words='' ;;
                --cpu-devices) words='' ;;
                --seed) words='' ;;
                --timeout) words='' ;;
            esac ;;
        'xlatools einsum')
            words=''
            options='--help --explain --sizes --type --accumulate --path --precision --words --strict --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --type) words='pred s1 s2 s4 s8 s16 s32 s64 u1 u2 u4 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 f4e2m1fn f6e3m2fn f6e2m3fn f8e5m2 f8e4m3fn f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz f8e4m3 f8e3m4 f8e8m0fnu' ;;
                --accumulate) words='pred s1 s2 s4 s8 s16 s32 s64 u1 u2 u4 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 f4e2m1fn f6e3m2fn f6e2m3fn f8e5m2 f8e4m3fn f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz f8e4m3 f8e3m4 f8e8m0fnu' ;;
                --precision) words='highest high default' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools eval')
            words=''
            options='--help --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools float')
            words=''
            options='--help --type --bits --split --json --quiet -q --verbose -v'
            case "$previous" in
                --type) words='f16 bf16 f32 f64 f4e2m1fn f6e3m2fn f6e2m3fn f8e5m2 f8e4m3fn f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz f8e4m3 f8e3m4 f8e8m0fnu' ;;
            esac ;;
        'xlatools gather')
            words=''
            options='--help --like --from --offset-dims --collapsed-slice-dims --start-index-map --index-vector-dim --slice-sizes --operand-batching-dims --start-indices-batching-dims --indices-are-sorted --check --explain --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools help')
            words=''
            options='--help --schema --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools hlo')
            words='bisect check compare compile convert diff extract fuzz graph ls reduce run stats'
            options='--help'
            case "$previous" in
            esac ;;
        'xlatools hlo bisect')
            words=''
            options='--help --arg --args --inputs --stub --fill-elided --replicas --partitions --module --entry --execution --dim --device --timeout --xla --cpu-devices --seed --against --atol --rtol --expect --audit --no-passes --conclusive --jax --as-is --json --quiet -q --verbose -v'
            case "$previous" in
                --inputs) words='random edge positive' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
            esac ;;
        'xlatools hlo check')
            words=''
            options='--help --module --entry --execution --dim --quiet -q --json --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools hlo compare')
            words=''
            options='--help --arg --args --inputs --stub --fill-elided --replicas --partitions --as-is --module --entry --execution --dim --device --timeout --xla --cpu-devices --seed --against --atol --rtol --logits --max-error --max-kl --conclusive --runs --depth --top --plot --json --quiet -q --verbose -v'
            case "$previous" in
                --inputs) words='random edge positive' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
            esac ;;
        'xlatools hlo compile')
            words=''
            options='--help --target --timeout --xla --cpu-devices --seed --against --atol --rtol --list-targets --output -o --passes --passes-dir --profile --top --max-flops --max-memory --forbid --arg --args --inputs --stub --fill-elided --replicas --partitions --module --entry --execution --dim --json --quiet -q --verbose -v'
            case "$previous" in
                --target) words='cpu gpu tpu tpu:v2:2x2 tpu:v3:2x2 tpu:v4:2x2x1 tpu:v5e:2x2 tpu:v5p:2x2x1 tpu:v6e:2x2 tpu:7x:2x2x1 gpu:a100 gpu:a100-40gb gpu:a100-pcie gpu:a6000 gpu:h100 gpu:h100-pcie gpu:h200 gpu:b200 gpu:b300 gpu:gb200 gpu:gb300 gpu:rtx-pro-6000' ;;
                --inputs) words='random edge positive' ;;
            esac ;;
        'xlatools hlo convert')
            words=''
            options='--help --module --entry --execution --dim --to --portable --strip-metadata --short --output -o --json --quiet -q --verbose -v'
            case "$previous" in
                --to) words='hlo stablehlo proto' ;;
            esac ;;
        'xlatools hlo diff')
            words=''
            options='--help --module --entry --execution --dim --ignore --top --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools hlo extract')
            words=''
            options='--help --arg --args --inputs --stub --fill-elided --replicas --partitions --module --entry --execution --dim --depth --output -o --save-args --iteration --device --timeout --xla --cpu-devices --seed --json --quiet -q --verbose -v'
            case "$previous" in
                --inputs) words='random edge positive' ;;
                --device) words='cpu gpu tpu reference' ;;
            esac ;;
        'xlatools hlo fuzz')
            words=''
            options='--help --device --timeout --xla --cpu-devices --seed --against --output -o --budget --modules --ops --from --partitions --jobs -j --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
            esac ;;
        'xlatools hlo graph')
            words=''
            options='--help --module --entry --execution --dim --output -o --fusions --around --depth --color --max-nodes --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools hlo ls')
            words=''
            options='--help --module --top --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools hlo reduce')
            words=''
            options='--help --arg --args --inputs --stub --fill-elided --replicas --partitions --module --entry --execution --dim --device --timeout --xla --cpu-devices --seed --against --atol --rtol --expect --audit --output -o --error --command --budget --report --save-args --json --quiet -q --verbose -v'
            case "$previous" in
                --inputs) words='random edge positive' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
            esac ;;
        'xlatools hlo run')
            words=''
            options='--help --arg --args --inputs --stub --fill-elided --replicas --partitions --as-is --module --entry --execution --dim --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --processes --coordinator --process-id --cluster --print --find-nan --finite --audit --runs --json --quiet -q --verbose -v'
            case "$previous" in
                --inputs) words='random edge positive' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
                --cluster) words='slurm mpi' ;;
            esac ;;
        'xlatools hlo stats')
            words=''
            options='--help --module --entry --execution --dim --by --depth --sort --plot --top --max-flops --max-memory --forbid --target --timeout --json --quiet -q --verbose -v'
            case "$previous" in
                --target) words='cpu gpu tpu tpu:v2:2x2 tpu:v3:2x2 tpu:v4:2x2x1 tpu:v5e:2x2 tpu:v5p:2x2x1 tpu:v6e:2x2 tpu:7x:2x2x1 gpu:a100 gpu:a100-40gb gpu:a100-pcie gpu:a6000 gpu:h100 gpu:h100-pcie gpu:h200 gpu:b200 gpu:b300 gpu:gb200 gpu:gb300 gpu:rtx-pro-6000' ;;
            esac ;;
        'xlatools matrix')
            words='batch-dot diagonal set-diagonal slice symmetrize transpose triangle'
            options='--help'
            case "$previous" in
            esac ;;
        'xlatools matrix batch-dot')
            words=''
            options='--help --transpose-x --transpose-y --precision --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --precision) words='highest high default' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools matrix diagonal')
            words=''
            options='--help -k --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools matrix set-diagonal')
            words=''
            options='--help -k --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools matrix slice')
            words=''
            options='--help --starts --sizes --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools matrix symmetrize')
            words=''
            options='--help --upper --lower --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools matrix transpose')
            words=''
            options='--help --conjugate --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools matrix triangle')
            words=''
            options='--help --upper --lower -k --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools scatter')
            words=''
            options='--help --combine --like --from --update-window-dims --inserted-window-dims --scatter-dims-to-operand-dims --index-vector-dim --input-batching-dims --scatter-indices-batching-dims --indices-are-sorted --unique-indices --check --explain --device --timeout --xla --cpu-devices --seed --against --atol --rtol --conclusive --expect --output -o --emit --json --quiet -q --verbose -v'
            case "$previous" in
                --combine) words='set add sub mul min max' ;;
                --device) words='cpu gpu tpu reference' ;;
                --against) words='cpu gpu tpu reference' ;;
                --emit) words='hlo stablehlo' ;;
            esac ;;
        'xlatools shape')
            words='decode encode equal offset reshape scan show'
            options='--help --target --sharding --mesh --json --quiet -q --verbose -v'
            case "$previous" in
                --target) words='cpu gpu tpu tpu:v2:2x2 tpu:v3:2x2 tpu:v4:2x2x1 tpu:v5e:2x2 tpu:v5p:2x2x1 tpu:v6e:2x2 tpu:7x:2x2x1 gpu:a100 gpu:a100-40gb gpu:a100-pcie gpu:a6000 gpu:h100 gpu:h100-pcie gpu:h200 gpu:b200 gpu:b300 gpu:gb200 gpu:gb300 gpu:rtx-pro-6000' ;;
                --sharding) words='' ;;
                --mesh) words='' ;;
            esac ;;
        'xlatools shape decode')
            words=''
            options='--help --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools shape encode')
            words=''
            options='--help --output -o --text --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools shape equal')
            words=''
            options='--help --ignore --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools shape offset')
            words=''
            options='--help --at --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools shape reshape')
            words=''
            options='--help --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools shape scan')
            words=''
            options='--help --top --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools shape show')
            words=''
            options='--help --target --sharding --mesh --json --quiet -q --verbose -v'
            case "$previous" in
                --target) words='cpu gpu tpu tpu:v2:2x2 tpu:v3:2x2 tpu:v4:2x2x1 tpu:v5e:2x2 tpu:v5p:2x2x1 tpu:v6e:2x2 tpu:7x:2x2x1 gpu:a100 gpu:a100-40gb gpu:a100-pcie gpu:a6000 gpu:h100 gpu:h100-pcie gpu:h200 gpu:b200 gpu:b300 gpu:gb200 gpu:gb300 gpu:rtx-pro-6000' ;;
            esac ;;
        'xlatools test')
            words=''
            options='--help -k --device --timeout --xla --cpu-devices --jobs -j --junit --conclusive --json --quiet -q --verbose -v'
            case "$previous" in
                --device) words='cpu gpu tpu reference' ;;
            esac ;;
        'xlatools worker')
            words='start status stop'
            options='--help --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools worker start')
            words=''
            options='--help --idle --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools worker status')
            words=''
            options='--help --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
        'xlatools worker stop')
            words=''
            options='--help --json --quiet -q --verbose -v'
            case "$previous" in
            esac ;;
    esac
    [[ $current == -* ]] && words=$options
    COMPREPLY=($(compgen -P "$head" -W "$words" -- "$current"))
    COMPREPLY=("${COMPREPLY[@]#"$kept"}")
}
complete -o default -F _xlatools xlatools
