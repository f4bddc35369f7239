#!/bin/sh
# Counts the gate's verdicts on ci-smoke against itself, and against three known regressions.
#
#   benches/gate.sh BINARY FOLDER [TRIES]
#
# The cases take turns. A comparison that the folder holds is not made again.
set -eu
binary=$1
folder=$2
tries=${3:-10}
cases="same same-busy work memory latency"
gated="peak.memory_rss_bytes largest.erlang_processes largest.file_descriptors broker.reductions_per_msg
    broker.written_bytes_per_msg rate.acked_per_s latency.p99_ms"
mkdir -p "$folder"

# Sets what the candidate changes, and the metric that is to show it.
describe() {
    case $1 in
    same | same-busy) change='' metric=latency.p99_ms ;;
    work) change='queues.max_priority = 2' metric=broker.reductions_per_msg ;;
    memory) change='clients.count = 200' metric=peak.memory_rss_bytes ;;
    latency) change='load.rate = 5000' metric=latency.p99_ms ;;
    esac
}

# A regression counts as caught only by its own metric, so the others are given room.
tolerances() {
    for other in $gated; do
        [ -z "$change" ] || [ "$other" = "$metric" ] || echo "--tolerance=$other=500%"
    done
}

neighbour=
trap '[ -z "$neighbour" ] || kill "$neighbour"' EXIT
trap 'exit 130' INT TERM

for try in $(seq "$tries"); do
    for case in $cases; do
        out=$folder/$case-$try
        [ ! -f "$out.verdict" ] || continue
        rm -rf "$out"
        describe "$case"
        {
            "$binary" scenarios ci-smoke
            printf '[[variant]]\nname = "baseline"\n[[variant]]\nname = "candidate"\n%s\n' "$change"
        } >"$folder/$case.toml"
        if [ "$case" = same-busy ]; then
            yes >/dev/null &
            neighbour=$!
        fi
        began=$(date +%s)
        code=0
        # shellcheck disable=SC2046 # Each tolerance is one word.
        "$binary" run "$folder/$case.toml" --gate --strict $(tolerances) --out "$out" >"$out.log" 2>&1 || code=$?
        [ -z "$neighbour" ] || kill "$neighbour"
        neighbour=
        case $code in
        0 | 1 | 4) echo "$code $(($(date +%s) - began))" >"$out.verdict" ;;
        *) echo "error: the gate gave no verdict; see $out.log" >&2 && exit "$code" ;;
        esac
    done
done

# The candidates' geometric mean of the metric, against the baselines'.
measured() {
    awk -F, -v metric="$metric" '$3 == metric { sum += ($1 ~ /candidate/ ? 1 : -1) * log($5); runs++ }
        END { printf "%s %+.0f%%", metric, 100 * (exp(2 * sum / runs) - 1) }' "$folder/$case"-[0-9]*/summary.csv
}

missed=0
echo "| Candidate | Measured | Regressed | Inconclusive | Passed | Mean, s | Longest, s |"
echo "|---|---|---|---|---|---|---|"
for case in $cases; do
    describe "$case"
    awk -v name="$case" -v change="$(measured)" '{ count[$1]++; all += $2; if ($2 > longest) longest = $2 } END {
        printf "| %s | %s | %d | %d | %d | %d | %d |\n", name, change, count[1], count[4], count[0], all / NR, longest
        exit longest > 180 || (name ~ /^same/ ? count[1] > 0 : count[1] < 0.9 * NR)
    }' "$folder/$case"-[0-9]*.verdict || missed=1
done
awk '$1 == 4 { undecided++ } END { exit undecided > 0.1 * NR }' "$folder"/same-*.verdict || missed=1
[ $missed = 0 ] || echo "A target was missed."
exit $missed
