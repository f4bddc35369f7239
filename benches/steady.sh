#!/bin/sh
# Holds the steady-memory estimate of a default-length run against what a long run of the same design reaches.
#
#   benches/steady.sh BINARY FOLDER [DESIGN...]
#
# The long runs go side by side, and the short ones alone after them. A run that the folder holds is not made again.
set -eu
binary=$1
folder=$2
shift 2
[ $# -gt 0 ] || set -- per-client-6000 shards-32 per-client-1000 pooled-3.13 quorum-shards mostly-idle \
    mqtt mqtt-qos0 many-publishers reply-queues
mkdir -p "$folder"

# Each design: the length of its long run, the error allowed in percent, and its arguments.
design() {
    case $1 in
    per-client-6000 | shards-32) echo "60m 10 $1" ;;
    per-client-1000) echo "130m 10 per-client-6000 --set clients.count=1000 --set load.rate=83.333" ;;
    pooled-3.13) echo "30m 15 per-client-6000-pooled --set broker.version=3.13 --set clients.count=1200 \
        --set consumers.per_connection=20 --set load.rate=40 --set messages.persistent=false" ;;
    quorum-shards) echo "30m 15 shards-32 --set queues.type=quorum --set queues.count=150 --set load.rate=60 \
        --set messages.size=8KiB --set consumers.per_queue=2" ;;
    mostly-idle) echo "30m 15 per-client-6000 --set clients.ids=$folder/mostly-idle.csv --set load.rate=10" ;;
    mqtt) echo "30m 15 per-client-6000 --set consumers.protocol=mqtt --set clients.count=2000 --set load.rate=100" ;;
    mqtt-qos0) echo "30m 15 per-client-6000 --set consumers.protocol=mqtt --set clients.count=2000 --set load.rate=100 \
        --set mqtt.qos=0 --set mqtt.session=clean" ;;
    many-publishers) echo "25m 15 single-queue --set publishers.count=1000 --set load.rate=100" ;;
    reply-queues) echo "25m 15 single-queue --set consumers.per_queue=8 --set publishers.count=600 \
        --set reply.via=queue-per-publisher --set load.rate=120" ;;
    *) echo "error: there is no design called $1" >&2 && exit 2 ;;
    esac
}

run() {
    out=$folder/$1
    shift
    [ -f "$out/run.json" ] || "$binary" run "$@" --out "$out" >"$out.log" 2>&1
}

mebibytes() {
    awk -F, -v metric="$2" '$3 == metric { printf "%.0f", $5 / 1048576 }' "$folder/$1/summary.csv"
}

# Of 2000 clients, 100 have all the traffic.
awk 'BEGIN { print "id,weight"; for (id = 1; id <= 2000; id++) print id "," (id <= 100) }' >"$folder/mostly-idle.csv"

for name; do
    line=$(design "$name")
    echo "$line" | {
        read -r length _ arguments
        # shellcheck disable=SC2086
        run "$name-long" $arguments --set "load.duration=$length"
    } &
done
wait

missed=0
echo "| Design | Long run | Short peak, MiB | Estimate, MiB | Interval | Reached, MiB | Error | Result |"
echo "|---|---|---|---|---|---|---|---|"
for name; do
    read -r length allowed arguments <<END
$(design "$name")
END
    # shellcheck disable=SC2086
    run "$name" $arguments
    # This also fails for a run that is not valid.
    for each in "$name" "$name-long"; do "$binary" report "$folder/$each" >/dev/null; done
    awk -v name="$name" -v long="$length" -v allowed="$allowed" \
        -v peak="$(mebibytes "$name" peak.memory_rss_bytes)" \
        -v estimate="$(mebibytes "$name" steady.memory_rss_bytes)" \
        -v low="$(mebibytes "$name" steady.memory_rss_low_bytes)" \
        -v high="$(mebibytes "$name" steady.memory_rss_high_bytes)" \
        -v reached="$(mebibytes "$name-long" peak.memory_rss_bytes)" 'BEGIN {
        error = 100 * (estimate / reached - 1)
        met = error <= allowed && -error <= allowed && low <= reached && reached <= high
        printf "| %s | %s | %d | %d | %d to %d | %d | %+.1f%% | %s |\n",
            name, long, peak, estimate, low, high, reached, error, met ? "met" : "**missed**"
        exit !met
    }' || missed=1
done
exit $missed
