# Run in the guest, with $GROWER and $LEAKBLAME set. Each capture is left in /run/out.
groups=/sys/fs/cgroup

# inside GROUP COMMAND...
inside() {
    echo 0 > "$groups/$1/cgroup.procs"
    shift
    exec "$@"
}

# As a container's runtime does it: the cgroup is the top of its own namespace and of its own mount.
contained() {
    group=$1
    shift
    inside "$group" unshare --cgroup --mount sh -c \
        'umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$@"' sh "$@"
}

# Each program that is started takes a good part of a second of the emulated processor.
await() {
    until grep -qs "$1" "$2"; do sleep 2; done
}

# Another cgroup uses up the host's memory, and the kernel picks the server.
mkdir $groups/host $groups/hog
echo 8G > $groups/host/memory.max
(inside host "$LEAKBLAME" run --no-report -o /run/host -- choom -n 1000 -- "$GROWER" 40 / > /run/host.log) &
recorder=$!
await taken /run/host.log
sleep 3
(inside hog "$GROWER" 1000 /) &
hog=$!
wait $recorder
kill $hog
wait

# A sidecar attaches, and its target is then killed at its own limit.
mkdir $groups/pod
echo +memory > $groups/pod/cgroup.subtree_control
mkdir $groups/pod/server $groups/pod/sidecar
echo 64M > $groups/pod/server/memory.max
(contained pod/server "$GROWER" 100 /run/go) &
server=$!
await grower /proc/$server/comm
(contained pod/sidecar "$LEAKBLAME" attach $server --no-report -o /run/sidecar 2> /run/sidecar.log) &
await Recording /run/sidecar.log
touch /run/go
wait

# The server grows past memory.high, where it is held back. Then one that stays under it.
for name in high under; do
    mkdir $groups/$name
    echo 100M > $groups/$name/memory.high
    size=$([ $name = high ] && echo 200 || echo 20)
    (inside $name "$LEAKBLAME" run --no-report -o /run/$name -- "$GROWER" "$size" / > /run/$name.log) &
    if [ $name = high ]; then
        until [ "$(cat $groups/high/memory.current)" -gt $((101 << 20)) ]; do sleep 2; done
    else
        await taken /run/under.log
    fi
    sleep 3
    busybox killall -KILL grower
    wait
done
(inside under "$LEAKBLAME" doctor > /run/out/doctor)
cp -r /run/host /run/sidecar /run/high /run/under /run/out/
