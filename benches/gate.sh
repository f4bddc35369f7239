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
mkdir -p "$folder"

# What the candidate changes.
change() {
    case $1 in
    same | same-busy) ;;
    work) echo 'queues.max_priority = 2' ;;
    memory) echo 'clients.count = 210' ;;
    latency) echo 'consumers.round_trip = "1ms"' ;;
    esac
}

neighbour=
trap '[ -z "$neighbour" ] || kill "$neighbour"' EXIT
trap 'exit 130' INT TERM

for try in $(seq "$tries"); do
    for case in $cases; do
        out=$folder/$case-$try
        [ ! -f "$out.verdict" ] || continue
        rm -rf "$out"
        {
            "$binary" scenarios ci-smoke
            printf '[[variant]]\nname = "baseline"\n[[variant]]\nname = "candidate"\n%s\n' "$(change "$case")"
        } >"$folder/$case.toml"
        if [ "$case" = same-busy ]; then
            yes >/dev/null &
            neighbour=$!
        fi
        began=$(date +%s)
        code=0
        # More clients would be caught by their processes and descriptors, whatever their memory.
        "$binary" run "$folder/$case.toml" --gate --strict \
            --tolerance largest.erlang_processes=500% --tolerance largest.file_descriptors=500% \
            --out "$out" >"$out.log" 2>&1 || code=$?
        [ -z "$neighbour" ] || kill "$neighbour"
        neighbour=
        case $code in
        0 | 1 | 4) echo "$code $(($(date +%s) - began))" >"$out.verdict" ;;
        *) echo "error: the gate gave no verdict; see $out.log" >&2 && exit "$code" ;;
        esac
    done
done

missed=0
echo "| Candidate | Regressed | Inconclusive | Passed | Longest, s |"
echo "|---|---|---|---|---|"
for case in $cases; do
    awk -v name="$case" '{ count[$1]++; if ($2 > longest) longest = $2 } END {
        printf "| %s | %d | %d | %d | %d |\n", name, count[1], count[4], count[0], longest
        exit longest > 180 || (name ~ /^same/ ? count[1] > 0 : count[1] < 0.9 * NR)
    }' "$folder/$case"-[0-9]*.verdict || missed=1
done
awk '$1 == 4 { undecided++ } END { exit undecided > 0.1 * NR }' "$folder"/same-*.verdict || missed=1
[ $missed = 0 ] || echo "A target was missed."
exit $missed
