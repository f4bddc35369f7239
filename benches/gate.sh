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

# Prints ci-smoke as a baseline, and as a candidate with this change.
scenario() {
    "$binary" scenarios ci-smoke
    printf '[[variant]]\nname = "baseline"\n[[variant]]\nname = "candidate"\n%s\n' "$1"
}

# The geometric mean of the changes that the gate found in a metric, in percent, from these logs.
measured() {
    name=$1
    shift
    awk -v metric="$name" '$1 == metric && match($0, /[-+]?[0-9,.]+%/) {
        change = substr($0, RSTART, RLENGTH); gsub(/,/, "", change); sum += log(1 + change / 100); gates++
    } END { printf "%+.0f", 100 * (exp(sum / gates) - 1) }' "$@"
}

# p99 doubles with every so many KiB of a message, and how many depends on the machine. So each try takes its size from
# the runs so far. Each line of this file is a size in KiB, and the rise that it gave in percent.
sizes=$folder/sizes
note_size() {
    echo "$kib $(measured latency.p99_ms "$1.log")" >>"$sizes"
}
if [ ! -f "$sizes" ]; then
    kib=200
    rm -rf "$folder/sizing"
    scenario "messages.size = '${kib}KiB'" >"$folder/sizing.toml"
    "$binary" run "$folder/sizing.toml" --repeat 6 --gate --out "$folder/sizing" >"$folder/sizing.log" 2>&1 || [ $? = 1 ]
    note_size "$folder/sizing"
fi

# Sets what the candidate changes, the metric that is to show it, and by what percentage that is meant to rise.
describe() {
    case $1 in
    same | same-busy) change='' metric=latency.p99_ms meant=0 ;;
    work) change='queues.max_priority = 2' metric=broker.reductions_per_msg meant=15 ;;
    memory) change='clients.count = 118' metric=peak.memory_rss_bytes meant=15 ;;
    latency)
        kib=$(awk '{ kib += $1; doublings += log(1 + $2 / 100) / log(2) } END { printf "%d", kib / doublings }' "$sizes")
        change="messages.size = '${kib}KiB'" metric=latency.p99_ms meant=100
        ;;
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
        scenario "$change" >"$folder/$case.toml"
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
        [ "$case" != latency ] || note_size "$out"
    done
done

missed=0
echo "| Candidate | Measured | Regressed | Inconclusive | Passed | Mean, s | Longest, s |"
echo "|---|---|---|---|---|---|---|"
for case in $cases; do
    describe "$case"
    rise=$(measured "$metric" "$folder/$case"-[0-9]*.log)
    # To catch a regression that is much larger than was meant shows nothing.
    awk -v name="$case" -v metric="$metric" -v rise="$rise" -v meant="$meant" '
    { count[$1]++; all += $2; if ($2 > longest) longest = $2 } END {
        printf "| %s | %s %+d%% | %d | %d | %d | %d | %d |\n", name, metric, rise, count[1], count[4], count[0], all / NR, longest
        exit longest > 180 || (meant == 0 ? count[1] > 0 : count[1] < 0.9 * NR || rise > 1.1 * meant)
    }' "$folder/$case"-[0-9]*.verdict || missed=1
done
awk '$1 == 4 { undecided++ } END { exit undecided > 0.1 * NR }' "$folder"/same-*.verdict || missed=1
[ $missed = 0 ] || echo "A target was missed."
exit $missed
