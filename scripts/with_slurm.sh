#!/usr/bin/env bash
# Runs a command beside a Slurm cluster of one node, from Debian's packages slurm-wlm and iproute2.
#
# The cluster has namespaces of its own. Its only network is loopback, it cannot meet a Slurm that
# the machine already has, and its daemons and jobs end with the command.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
    for program in slurmctld slurmd sbatch munged ip unshare; do
        if ! command -v "$program" >/dev/null; then
            echo "$program is missing. On Debian: apt-get install slurm-wlm iproute2" >&2
            exit 2
        fi
    done
    if [ "$(id -u)" != 0 ]; then
        echo "Slurm's node daemon needs root. Run this with sudo." >&2
        exit 2
    fi
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    unshare --net --uts --pid --mount-proc --kill-child "$0" --inside "$state" "$@"
    exit
fi
state=$2
shift 2

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, Slurm's resolver sees no IPv4
chmod 755 "$state"
mkdir "$state/controller" "$state/node"

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost
# A requeued job waits until its credential has expired, by default for two minutes.
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/node.log
MailProg=/bin/true
# No cgroups: the machine's own stay as they are.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
# Small enough that a test's sweep needs several arrays.
MaxArraySize=3
KillWait=2
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost CPUs=2 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES
CONF

mungekey --keyfile "$state/munge.key"
munged --key-file "$state/munge.key" --socket "$state/munge.socket" --pid-file "$state/munge.pid" \
    --log-file "$state/munge.log" --seed-file "$state/munge.seed"
slurmctld
slurmd
for _ in $(seq 60); do
    if [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; then
        "$@" # not exec: this shell is the namespace's first process, and reaps the daemons' children
        exit
    fi
    sleep 1
done
echo "Slurm did not start:" >&2
tail "$state"/*.log >&2
exit 1
