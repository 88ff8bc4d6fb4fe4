# The inside of testbed.py. It builds the hosts, says "ready", and ends them when its input closes.
set -eu
names=$(seq -f h%g "$HOSTS")

finish() {
    for host in $names; do ip netns pids "$host"; done | xargs -r kill -9 || true
    jobs -p | xargs -r kill -9 || true
}
trap finish EXIT

until_true() {
    for _ in $(seq 600); do "$@" && return; sleep 0.05; done
    echo "gave up waiting for: $*" >&2
    return 1
}

mount -t tmpfs tmpfs /run
mkdir -m 755 /run/sshd /run/cache
mount --bind "$D/launcher/cache" /run/cache
hostname launcher
{
    echo "127.0.0.1 localhost"
    echo "10.77.0.254 launcher"
    for host in $names; do echo "10.77.0.${host#h} $host"; done
} >"$D/hosts"
: >"$D/resolv.conf"
mount --bind "$D/hosts" /etc/hosts
mount --bind "$D/resolv.conf" /etc/resolv.conf
ip link set lo up
ip link add br0 type bridge
ip addr add 10.77.0.254/24 dev br0
ip link set br0 up

for key in hostkey id stranger; do ssh-keygen -q -t ed25519 -N '' -f "$D/$key"; done
echo "h*,10.77.0.* $(cat "$D/hostkey.pub")" >"$D/known_hosts"
echo "This machine is for authorised users only." >"$D/banner"
cat >"$D/sshd_config" <<END
HostKey $D/hostkey
AuthorizedKeysFile $D/id.pub
Banner $D/banner
StrictModes no
UsePAM no
PermitRootLogin prohibit-password
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
UseDNS no
PidFile none
SetEnv HOME=/tmp DTRAIN_CACHE_DIR=/run/cache ${PYTHONPATH:+PYTHONPATH=$PYTHONPATH}
END
cat >"$D/ssh_config" <<END
Host wrong-key
  HostName h1
  IdentityFile $D/stranger
Host unknown-key
  HostName h1
  HostKeyAlias other
Host behind-jump
  HostName h2
  ProxyJump h1
Host * !wrong-key
  IdentityFile $D/id
Host *
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile $D/known_hosts
  GlobalKnownHostsFile /dev/null
END

read -ra cores <<<"$PIN"
declare -A sshd
for host in $names; do
    number=${host#h} home=$D/$host/tmp
    mkdir "$home"
    echo "echo Welcome to $host; printf 'no newline'" >"$home/.bashrc"
    while read -r path; do
        [ -z "$path" ] || { mkdir -p "$D/$host$path"; mount --bind "$path" "$D/$host$path"; }
    done <<<"$KEEP"
    # As Debian does, each host maps its own name to a loopback address.
    sed "s/^10.77.0.$number /127.0.1.1 /" "$D/hosts" >"$D/$host/hosts"
    ip netns add "$host"
    # A second interface, which comes first and leads nowhere.
    ip -n "$host" link add spare type veth peer name spare-end
    ip -n "$host" addr add "10.78.0.$number/24" dev spare
    ip link add "to-$host" type veth peer name eth0 netns "$host"
    ip link set "to-$host" master br0 up
    ip -n "$host" addr add "10.77.0.$number/24" dev eth0
    for device in lo spare eth0; do ip -n "$host" link set "$device" up; done
    ${PIN:+taskset -c ${cores[(number - 1) % ${#cores[@]}]}} \
        ip netns exec "$host" unshare --uts --ipc --mount sh -ec "
        hostname $host
        mount -t tmpfs tmpfs /dev/shm
        mount --bind $D/$host/cache /run/cache
        mount --bind $D/$host/hosts /etc/hosts
        mount --rbind $home /tmp
        exec /usr/sbin/sshd -D -e -f $D/sshd_config -o ListenAddress=10.77.0.$number" >&2 &
    sshd[$host]=$!
done
listens() { [ -n "$(ip netns exec "$1" ss -Hltn 'sport = 22')" ]; }
for host in $names; do until_true listens "$host"; done

if [ "$SLURM" ]; then
    export SLURM_CONF=$D/slurm.conf
    mkdir "$D/state"
    echo "CgroupPlugin=cgroup/v1" >"$D/cgroup.conf"
    # Slurm only checks that a GPU's device file exists.
    for number in 0 1; do mknod "/run/gpu$number" c 1 "$((3 + 2 * number))"; done
    echo "Name=gpu Type=fake File=/run/gpu[0-1] Flags=nvidia_gpu_env" >"$D/gres.conf"
    cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=launcher
SlurmUser=root
AuthInfo=socket=/run/munge.sock,cred_expire=5
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/%n/spool
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
NodeName=h[1-$HOSTS] NodeAddr=10.77.0.[1-$HOSTS] CPUs=2 Sockets=1 CoresPerSocket=2 RealMemory=1000 Gres=gpu:fake:2
PartitionName=all Nodes=ALL Default=YES
END
    mungekey -c -k "$D/munge.key"
    munged -F --force --key-file "$D/munge.key" --socket /run/munge.sock \
        --pid-file /run/munged.pid --seed-file "$D/munge.seed" >&2 &
    until_true test -S /run/munge.sock
    slurmctld -D -c >&2 &
    for host in $names; do
        mkdir "$D/$host/spool"
        nsenter -t "${sshd[$host]}" -n -m -u -i slurmd -D >&2 &
    done
    are_idle() { [ "$(sinfo -h -t idle -o %D)" = "$HOSTS" ]; }
    until_true are_idle
fi

echo ready
read -r _ || true
